"""Web pages on which people review an agent's runs: `review.App(agent, authenticate=...)` is an ASGI app.

`app` admits a request and answers it, `desk` reads and decides one run, and `sheet` turns a list of calls into rows and
totals. All state is in the agent's store or in the reviewer's browser, so any process can take any request.
"""

from planner_core.core.errors import require

require("starlette", "review")
require("jinja2", "review")

from planner_core.integrations.review.app import App, Reviewer  # noqa: E402

__all__ = ["App", "Reviewer"]
