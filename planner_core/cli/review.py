"""`planner review`: the review pages, on this computer alone.

A link holds its token in its path. So no cookie reaches other servers on this host, and each tab can be another person.
"""

from __future__ import annotations

import secrets
import socket
from argparse import Namespace
from typing import Any

from planner_core.cli.options import audit_key, deps_from, login_name, own_agent
from planner_core.cli.review_demo import APPROVERS, waiting_agent
from planner_core.cli.terminal import note, one_line, show
from planner_core.core.errors import ConfigError, require


async def review(args: Namespace) -> int:
    uvicorn = require("uvicorn", "review")
    from planner_core.integrations.review import App, Reviewer

    agent = await waiting_agent() if args.demo else own_agent(args)
    if not (args.demo or agent._has_store):
        raise ConfigError(f"'{args.agent}' keeps no runs. Give the agent a store, such as 'sqlite:///runs.db'.")
    names = {secrets.token_urlsafe(24): name for name in (APPROVERS if args.demo else [login_name()])}

    def authenticate(request: Any) -> Reviewer | None:
        given = request.path_params["token"].encode()
        known = (name for token, name in names.items() if secrets.compare_digest(token.encode(), given))
        return next((Reviewer(name, users="all") for name in known), None)

    key = None if args.demo else audit_key()
    pages = App(agent, authenticate=authenticate, deps=deps_from(args), audit_key=key)
    routing = require("starlette.routing", "review")
    site = routing.Router([routing.Mount("/{token}", pages)])
    try:
        listener = socket.create_server(("127.0.0.1", args.port))
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot use port {args.port}: {error}. Choose another, or leave out --port.") from None
    if args.demo:
        note("A made-up payment run waits for two approvers. Open each link in a tab of its own, and play both.")
    for token, name in names.items():
        show(one_line(f"Sign in as {name}: http://127.0.0.1:{listener.getsockname()[1]}/{token}/"))
    note("Whoever has a link can decide in that name. Ctrl-C stops, once the runs under way have ended.")
    try:
        await uvicorn.Server(uvicorn.Config(site, log_level="warning", lifespan="off")).serve([listener])
    finally:
        await pages.aclose()
    return 0
