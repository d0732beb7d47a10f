"""Web pages on which people review an agent's runs: `review.App(agent, authenticate=...)` is an ASGI app.

`app` admits a request, `desk` reads and decides runs, `page` applies a form, and `sheet` and `values` turn a list of
calls into rows and totals. All state is in the agent's store or the browser, so any process can take any request.
"""

from planner_core.core.errors import require

require("starlette", "review")
require("jinja2", "review")

from planner_core.integrations.review.app import App, Reviewer  # noqa: E402

__all__ = ["App", "Reviewer"]
