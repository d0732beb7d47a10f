"""An agent as an AG-UI endpoint: `ag_ui.App(agent, authenticate=...)` is an ASGI app.

`app` speaks HTTP, `runs` makes the moves that a request asks for, `messages` reads the client's history, `stream` words
what happens as events, and `interrupts` says who may decide what. All state is in the agent's store.
"""

from planner_core.core.errors import require

require("ag_ui.core", "ag-ui")
require("starlette", "ag-ui")

from planner_core.integrations.ag_ui.app import App, Request  # noqa: E402
from planner_core.integrations.ag_ui.interrupts import User  # noqa: E402

__all__ = ["App", "Request", "User"]
