"""The ASGI app: who is let in, and the three pages. Links are relative, so it works under any path.

The pages are inbox.jinja and run.jinja, within layout.jinja. A run shows sheet.jinja, or a form from forms.jinja.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlencode, urlsplit

import jinja2
from markupsafe import Markup
from pydantic import TypeAdapter
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from planner_core.agents.arguments import checked_function, checked_id
from planner_core.agents.base import BaseAgent
from planner_core.audit import report_thread
from planner_core.core.awaiting import awaited
from planner_core.core.errors import ConfigError, PlannerError, StoreError
from planner_core.core.store import ThreadInfo
from planner_core.core.values import plural
from planner_core.core.visible import visible
from planner_core.integrations.review import values
from planner_core.integrations.review.desk import Desk, LastTurn, id_of
from planner_core.integrations.review.page import Page, name_of

RUNS_A_PAGE = 20
_HERE = Path(__file__).parent
_ASSETS = ("review.css", "review.js")
_POLICY = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'"
_HEADERS = {
    "content-security-policy": f"{_POLICY}; form-action 'self'; frame-ancestors 'none'",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class Reviewer:
    """Who is signed in. `name` is recorded with each decision, and `users` are those whose threads they may review."""

    name: str
    _: KW_ONLY
    users: Collection[str] | Literal["all"]

    def __post_init__(self) -> None:
        checked_id("A Reviewer's name", self.name)
        if self.users != "all" and (isinstance(self.users, str) or not isinstance(self.users, Collection)):
            raise ConfigError(f"users must be a list of user ids, or 'all'. Got {self.users!r:.80}.")

    def _may_see(self, user_id: str | None) -> bool:
        return self.users == "all" or (bool(user_id) and user_id in self.users)


class App:
    """Serves the review pages. `authenticate` gives a request's `Reviewer`, or None to refuse it.

    `deps` is a function from a `ThreadInfo` to that turn's deps, as for `recover`. With `audit_key`, a report
    checks the signatures.
    """

    def __init__(
        self,
        agent: BaseAgent[Any],
        *,
        authenticate: Callable[[Request], Reviewer | Awaitable[Reviewer | None] | None],
        deps: Callable[[ThreadInfo], Any] | None = None,
        audit_key: Any = None,
    ) -> None:
        if not isinstance(agent, BaseAgent):
            raise ConfigError(f"agent must be an Agent or a PlanAndExecuteAgent, not {type(agent).__name__}.")
        if not callable(authenticate):
            raise ConfigError("authenticate must be a function that gives a request's Reviewer, or None to refuse it.")
        self._agent, self._authenticate, self._audit_key = agent, authenticate, audit_key
        self._desk = Desk(agent, checked_function("deps", deps))
        routes = [Route("/", self._inbox), Route("/run", self._run, methods=["GET", "POST"])]
        routes += [Route("/report", self._report), *(Route(f"/{name}", _asset) for name in _ASSETS)]
        handlers: dict[Any, Any] = {HTTPException: self._refused, StoreError: self._refused}
        self._app = Starlette(routes=routes, exception_handlers=handlers, lifespan=self._lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    async def aclose(self) -> None:
        """Wait for the runs that are under way, then close the agent."""
        while self._desk.tasks:
            await asyncio.wait(list(self._desk.tasks))
        await self._agent.aclose()

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        yield
        await self.aclose()

    async def _reviewer(self, request: Request) -> Reviewer:
        if (reviewer := await awaited(self._authenticate(request))) is None:
            raise HTTPException(401, "You are not signed in. Sign in, or open the link that you were given.")
        if not isinstance(reviewer, Reviewer):
            raise ConfigError(f"authenticate must return a review.Reviewer or None, not {type(reviewer).__name__}.")
        return reviewer

    def _page(self, template: str, status: int = 200, **given: Any) -> Response:
        return HTMLResponse(_templates().get_template(template).render(given), status, _HEADERS)

    async def _refused(self, _: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return self._page("layout.jinja", error.status_code, problem=error.detail)
        return self._page("layout.jinja", 503, problem=f"The records cannot be read just now. {error}")

    async def _inbox(self, request: Request) -> Response:
        reviewer, query = await self._reviewer(request), request.query_params
        tab, search, after = query.get("tab", "waiting"), query.get("search", "").strip(), query.get("after")

        def fitting(listing: list[ThreadInfo]) -> list[ThreadInfo]:
            ours = (info for info in listing if info.labels.get("agent", self._agent.name) == self._agent.name)
            seen = (info for info in ours if reviewer._may_see(info.user_id))
            return [info for info in seen if search.casefold() in f"{info.user_id} {info.thread_id}".casefold()]

        statuses: Any = ("in_doubt", "needs_input", "needs_approval", "running")
        *paused, running = [fitting(await self._agent.threads(status=status)) for status in statuses]
        interrupted = [info for info in running if info.alive is False]
        waiting = list({info.thread_id: info for listing in (*paused, interrupted) for info in listing}.values())
        tabs = {"waiting": waiting, "running": [info for info in running if info.alive is not False]}
        if tab in tabs:  # the longest wait first
            listed = sorted((i for i in tabs[tab] if not after or i.cursor > after), key=lambda info: info.cursor)
        else:
            listed = []
            while len(listed) <= RUNS_A_PAGE and (some := await self._page_of_threads(after)):
                listed += (info for info in fitting(some) if info.status not in statuses)
                after = some[-1].cursor
        runs = [(info, await self._readable(info)) for info in listed[:RUNS_A_PAGE]]
        more = listed[RUNS_A_PAGE - 1].cursor if len(listed) > RUNS_A_PAGE else None
        counts = {name: len(listing) for name, listing in tabs.items()}
        return self._page("inbox.jinja", reviewer=reviewer, runs=runs, tab=tab, search=search, counts=counts, more=more)

    async def _page_of_threads(self, after: str | None) -> list[ThreadInfo]:
        try:
            return await self._agent.threads(limit=1000, after=after)
        except ConfigError:
            raise HTTPException(400, "That link is not complete.") from None

    async def _readable(self, info: ThreadInfo) -> LastTurn | None:
        """One thread that is damaged, erased or just deleted must not hide the others."""
        try:
            return await self._desk.read(info, in_brief=True)
        except PlannerError:
            return None

    async def _info(self, request: Request, reviewer: Reviewer) -> ThreadInfo:
        thread_id, user_id = request.query_params.get("thread"), request.query_params.get("user")
        if reviewer._may_see(user_id):
            with contextlib.suppress(ConfigError):
                for info in await (self._agent.threads(user_id=user_id) if user_id else self._agent.threads()):
                    if info.thread_id == thread_id:
                        return info
        raise HTTPException(404, "There is no such run, or it is not yours to review.")

    async def _run(self, request: Request) -> Response:
        reviewer = await self._reviewer(request)
        form = await _form(request, reviewer) if request.method == "POST" else {}
        info = await self._info(request, reviewer)
        try:
            page = Page(await self._desk.read(info), form, request.query_params.get("item"))
            move = page.move(reviewer.name)
        except (ValueError, LookupError):
            raise HTTPException(400, "What was sent cannot be read, so nothing was changed.") from None
        # A second resume would take over from the first, and put the call that it is making in doubt.
        if move and not (page.verb == "resume" and info.thread_id in self._desk.tasks.values()):
            try:
                await self._desk.decide(info, move)
            except Exception as error:  # `deps` and `check_input` may raise anything
                page = Page(await self._desk.read(await self._info(request, reviewer)), form, None)
                page.refuse(error)
            else:
                return RedirectResponse(_link("run", info), 303, _HEADERS)
        is_ours = info.thread_id in self._desk.tasks.values()
        return self._page("run.jinja", reviewer=reviewer, page=page, shown=page.turn_to_rows(), is_ours=is_ours)

    async def _report(self, request: Request) -> Response:
        info = await self._info(request, await self._reviewer(request))
        html = await report_thread(self._agent.store, info.thread_id, audit_key=self._audit_key)
        # The report has a policy of its own, which names its script by hash, but cannot forbid framing.
        return HTMLResponse(html, headers=_HEADERS | {"content-security-policy": "frame-ancestors 'none'"})


async def _asset(request: Request) -> Response:
    name = request.url.path.rpartition("/")[2]
    return FileResponse(_HERE / name, headers=_HEADERS | {"cache-control": "no-cache"})


async def _form(request: Request, reviewer: Reviewer) -> dict[str, str]:
    """A form from one of our own pages. A browser says where a request comes from, and no page can change that."""
    headers = request.headers
    is_own_origin = urlsplit(headers.get("origin", "")).netloc == headers.get("host")
    if not (headers["sec-fetch-site"] == "same-origin" if "sec-fetch-site" in headers else is_own_origin):
        raise HTTPException(403, "That request came from another site, so nothing was changed.")
    try:
        form = TypeAdapter(dict[str, str]).validate_json(await request.body())
    except ValueError:
        raise HTTPException(400, "What was sent cannot be read, so nothing was changed.") from None
    if form.get("shown-to") != visible(reviewer.name):
        raise HTTPException(409, f"You are now signed in as {reviewer.name}. Reload the page; nothing was changed.")
    return form


def _link(page: str, info: ThreadInfo, **more: str) -> str:
    return f"{page}?{urlencode({'thread': info.thread_id, 'user': info.user_id or '', **more})}"


def _from_now(moment: datetime) -> str:
    seconds = (moment - datetime.now(UTC)).total_seconds()
    for unit, length, least in (("day", 86400, 1.5), ("hour", 3600, 1), ("minute", 60, 1)):
        if abs(seconds) >= least * length:
            span = plural(round(abs(seconds) / length), unit)
            return f"in {span}" if seconds > 0 else f"{span} ago"
    return "in under a minute" if seconds > 0 else "just now"


@cache
def _templates() -> jinja2.Environment:
    """Every value that a template prints is escaped, and has its hidden characters spelt out."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else visible("" if value is None else str(value)),
    )
    templates.filters |= {"words": values.words, "figure": values.figure, "text": values.text_of, "of": plural}
    templates.filters |= {"from_now": _from_now, "n": "{:,}".format}
    templates.globals |= {"values_of": values.values_of, "link": _link, "id_of": id_of, "name_of": name_of}
    templates.globals["as_json"] = lambda draft: json.dumps(draft.model_dump(mode="json"))
    return templates
