"""One run in front of one reviewer: what it is waiting for, and what a submitted form does to it."""

from __future__ import annotations

import asyncio
import json
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from planner_core.agents.base import BaseAgent
from planner_core.agents.thread import Thread
from planner_core.core.awaiting import awaited
from planner_core.core.errors import ApprovalError, PlannerError, ThreadBusyError, describe
from planner_core.core.store import ThreadInfo
from planner_core.events import detailed
from planner_core.integrations.review import sheet
from planner_core.integrations.review.sheet import Draft
from planner_core.journal.waits import OPEN
from planner_core.preview import ListedCall
from planner_core.result import Pending, Result

DECISIONS = ("approve", "reject", "answer", "happened", "did-not", "retry", "resume")
ROWS_A_PAGE = 50
_RUNS_KEPT, _BRIEFS_KEPT = 4, 200  # a run of 5,000 rows takes some 50 MB
_TRIES = 20
_BRIEF_SECONDS = 0.5  # work that ends sooner needs no page of progress
_log = logging.getLogger("planner_core")

Move = Callable[[Thread[Any]], Awaitable[Result[Any]]]


@dataclass
class LastTurn:
    """The last turn of a thread. One that is running has no `result`, which would take long to work out."""

    info: ThreadInfo
    request: str
    reviews: list[Pending]
    settled_by: list[str]
    deciders: list[str]
    result: Result[Any] | None
    totals: dict[str, sheet.Total] = field(default_factory=dict)  # in place of the rows, when it is `in_brief`
    worded: dict[int, list[sheet.Value]] = field(default_factory=dict)

    @property
    def status(self) -> str:
        return self.result.status if self.result else "interrupted" if self.info.alive is False else "running"

    def item(self, id: str | None = None) -> Pending | None:
        """The one asked for, or else the first that is open, or else the latest of those that did most."""
        wanted = [each for each in self.reviews if id_of(each) == id] or list(filter(self.is_open, self.reviews))
        by_work = sorted(self.reviews, key=lambda each: sum(call.made_as is not None for call in each.calls))
        return next(iter(wanted or reversed(by_work)), None)

    def is_open(self, item: Pending) -> bool:
        """A turn runs for a moment after an approval that is not yet enough, and its list stays open meanwhile."""
        return any(each is item for each in self.result.pending) if self.result else item.status == "waiting"

    def has_expired(self, item: Pending) -> bool:
        return self.is_open(item) and item.expires_at is not None and item.expires_at < datetime.now(UTC)

    def actions(self, item: Pending, draft: Draft) -> list[sheet.Action]:
        made = {call.key: call for call in self.result.calls} if self.result else {}
        is_over = self.result is not None and self.status not in OPEN
        return sheet.actions_of(item, draft, made, self.worded, is_over=is_over)

    def done(self) -> dict[str, sheet.Total]:
        lists = (each for each in self.reviews if each.status == "approved")
        return sheet.totals_of((action for each in lists for action in self.actions(each, Draft())), ("done",))

    def in_brief(self) -> LastTurn:
        """Only what the inbox shows."""
        item = self.item()
        is_open = item is not None and self.is_open(item)
        totals = sheet.totals_of(self.actions(item, Draft())) if item and (is_open or not self.result) else self.done()
        shown = [item.model_copy(update={"calls": [], "items": []})] if item else []
        result = self.result and Result(status=self.result.status, ok=self.result.ok, pending=shown if is_open else [])
        return replace(self, reviews=shown, result=result, totals=totals, worded={})


async def _unlisted(thread: Thread[Any], reviews: list[Pending], result: Result[Any]) -> list[Pending]:
    """The effects that were on no list, as one more list. The records say which calls were sent as effects."""
    listed, journal = {call.made_as for each in reviews for call in each.calls}, thread._runner().journal
    others, tools = [call for call in result.calls if call.key not in listed], list(thread._agent._tools_in_reach())
    look_ups = {tool.name for tool in tools if tool.read_only} - {tool.name for tool in tools if not tool.read_only}
    if any(call.tool not in look_ups for call in others):  # a long run is slow to read again
        await journal.load(whole=True)
    sent = {key for key, call in journal.calls.items() if call.is_effect and call.intent}
    calls = [
        ListedCall(key=call.key, made_as=call.key, tool=call.tool, args=call.args, sources=call.sources)
        for call in others
        if call.key in sent and "undoes" not in journal.calls[call.key].proposal
    ]
    keys = {call.key for call in calls}
    items = [each.model_copy(update={"error": None}) for each in result.items if not keys.isdisjoint(each.calls)]
    return [Pending(kind="effects", id="unlisted", status="approved", calls=calls, items=items)] if calls else []


def id_of(item: Pending) -> str:
    """A guarded call and a doubt about it have the same `id`."""
    return f"{item.kind}:{item.id}"


def name_of(item: Pending) -> str:
    """An id comes again in later turns, and a digest changes with each strike. This does neither."""
    return f"{id_of(item)} {item.asked_at}"


class Page:
    """A run's page after a form, which may be empty. A form acts only on the very item that it was drawn for."""

    def __init__(self, run: LastTurn, form: Mapping[str, str], wanted: str | None) -> None:
        self.run, self.form, self.item = run, {"group": "all", **form}, run.item(form.get("item") or wanted)
        item = self.item
        self.is_waiting = item is not None and run.is_open(item) and not run.has_expired(item)
        self.is_same = item is not None and form.get("name") == name_of(item)
        self.is_current = self.is_same and self.is_waiting and form["digest"] == ((item and item.digest) or "")
        self.draft = Draft.model_validate_json(form.get("draft", "{}") if self.is_same else "{}")
        self.had_changes = bool(self.draft.strikes or self.draft.edits)
        self.verb, _, number = form.get("do", "").partition(":")
        self.is_current &= self.verb != "retry" or run.status == "in_doubt"  # a run that has ended sends nothing
        self.errors: dict[str, str] = {}
        self.refusal: str | None = None
        self.editing = 0
        self.page = int(number) if self.verb == "page" else 1 if self.verb == "find" else int(form.get("page", 1))
        self._lay_out()
        if self.is_waiting and self.is_same:
            self._change(int(number or 0))

    def _lay_out(self) -> None:
        self.actions = self.run.actions(self.item, self.draft) if self.item else []
        ran = self.run.result.items if self.run.result else ()
        self.rows = sheet.rows_of(self.item, self.actions, ran) if self.item else []
        self.found = sheet.chosen(self.rows, *(self.form.get(name, "") for name in ("search", "group", "order")))

    def _change(self, number: int) -> None:
        was = self.draft.model_copy(deep=True)
        # Whatever is pressed, an open correction is kept, so that the old value is never approved by mistake.
        if (editing := int(self.form.get("editing", 0))) and self.verb != "discard":
            for action in self.rows[editing - 1].actions:
                self.errors |= sheet.correct(action, self.form, self.draft)
        if self.errors:
            self.draft, self.editing, self.verb = was, editing, ""
        elif self.verb == "edit":
            self.editing = self.rows[number - 1].number
        elif self.verb == "clear":
            self.draft = Draft()
        elif self.verb in ("strike", "restore"):
            rows = [self.rows[number - 1]] if number else self.found
            keys = {action.call.key for row in rows for action in row.actions}
            self.draft.strikes = self.draft.strikes | keys if self.verb == "strike" else self.draft.strikes - keys
        if self.draft != was:
            self._lay_out()

    @property
    def edits(self) -> dict[str, dict[str, Any]]:
        return {key: edit for key, edit in self.draft.edits.items() if key not in self.draft.strikes}

    def move(self, by: str) -> Move | None:
        """The decision that the form asks for, if it can still be made."""
        item, text = self.item, self.form.get("text", "").strip()
        if self.verb == "resume":
            is_stuck = self.run.status in ("running", "interrupted", "failed") and not self.run.info.alive
            return Thread.resume if is_stuck or (item and self.run.has_expired(item)) else None
        if item is None or not self.is_current or self.verb not in DECISIONS:
            return None
        digest = item.digest or ""
        match self.verb:
            case "approve":
                return lambda thread: thread.approve(digest, by=by, strike=list(self.draft.strikes), edits=self.edits)
            case "reject":
                return lambda thread: thread.reject(digest, by=by, feedback=text or None)
            case "answer":
                answer = item.choices[int(self.form["choice"])] if item.choices else text
                return lambda thread: thread.reply(answer, by=by, digest=digest)
            case "happened":
                output = json.loads(text) if text.startswith(("{", "[")) else text or None
                return lambda thread: thread.settle(item.id, output=output, by=by)
            case "did-not":
                return lambda thread: thread.settle(item.id, error=f"{by} found that it did not happen.", by=by)
        return lambda thread: thread.settle(item.id, retry=True, by=by)

    def refuse(self, error: Exception) -> None:
        """Show why a decision was not recorded: beside the value, if it is a correction that the tool does not take."""
        self.refusal = str(error) if isinstance(error, PlannerError) else describe(error)
        if isinstance(error, ApprovalError) and error.faults and self.is_current:
            action = next(action for action in self.actions if action.call.key in error.faults)
            fault = error.faults[action.call.key]
            changed = [at for at, value in enumerate(action.values) if value.before is not None]
            blamed = [at for at in changed if action.values[at].path[-1] in fault] or changed
            self.errors = {f"value-{action.number}-{at}": fault for at in blamed}
            self.editing = next(row.number for row in self.rows if action in row.actions)
            self.refusal = f"The correction in row {self.editing:,} is not accepted."

    def table(self) -> dict[str, Any]:
        """What the template needs of the rows. One that is being corrected is always among those shown."""
        if self.editing and (row := self.rows[self.editing - 1]) not in self.found:
            self.form, self.found = {**self.form, "search": "", "group": "all", "order": ""}, self.rows
        pages = max(1, -(-len(self.found) // ROWS_A_PAGE))
        page = self.found.index(row) // ROWS_A_PAGE + 1 if self.editing else min(max(self.page, 1), pages)
        shapes = {(action.call.tool, *(value.name for value in action.values)) for action in self.actions}
        groups = Counter(row.state for row in self.rows)
        groups["all"], groups["corrected"] = len(self.rows), sum(row.is_in("corrected") for row in self.rows)
        groups["care"] = sum(bool(row.cares) and row.state != "struck" for row in self.rows)
        refers = any(action.call.unknown for action in self.actions)  # to other calls, by their numbers
        return {
            "shown": self.found[(page - 1) * ROWS_A_PAGE : page * ROWS_A_PAGE],
            "number": page,
            "pages": pages,
            "columns": self.actions[0].values if len(shapes) == 1 and not refers else None,
            "refers": refers,
            "width": max([2, *map(len, shapes)]) - 1,
            "groups": groups,
            "states": Counter(action.state for action in self.actions),
            "planned": sheet.totals_of(self.actions),
            "done": self.run.done(),
        }


class Desk:
    """Reads runs, and makes each decision in a task that outlives its request: a closed page must not stop a run."""

    def __init__(self, agent: BaseAgent[Any], deps: Callable[[ThreadInfo], Any] | None) -> None:
        self._agent, self._deps = agent, deps
        self.tasks: dict[asyncio.Task[Any], str] = {}
        self._runs: dict[str, tuple[int, LastTurn]] = {}
        self._briefs: dict[str, tuple[int, LastTurn]] = {}

    async def read(self, info: ThreadInfo, *, in_brief: bool = False) -> LastTurn:
        """A long run is slow to read, so it is kept for as long as the store gives the same last record."""
        recent, most = (self._briefs, _BRIEFS_KEPT) if in_brief else (self._runs, _RUNS_KEPT)
        last = hash(tuple(await self._agent.store.read(info.thread_id, -1)))  # the record itself may name every row
        if (kept := recent.pop(info.thread_id, None)) is None or kept[0] != last:
            kept = last, (await self.read(info)).in_brief() if in_brief else await self._last_turn(info)
        recent[info.thread_id] = kept
        if len(recent) > most:
            del recent[next(iter(recent))]
        return replace(kept[1], info=info)

    async def _last_turn(self, info: ThreadInfo) -> LastTurn:
        thread = self._agent.thread(info.thread_id, user_id=info.user_id or None)
        seen = await thread.overview()
        unlisted = await _unlisted(thread, seen.reviews, seen.result) if seen.result else []
        doubts = [each for each in seen.result.pending if each.kind == "in_doubt"] if seen.result else []
        reviews = [*unlisted, *seen.reviews, *doubts]
        names = (name for each in reviews for name in (*each.approved_by, each.decided_by))
        deciders = list(dict.fromkeys(filter(None, (*names, *seen.settled_by))))
        return LastTurn(info, seen.request, reviews, seen.settled_by, deciders, seen.result)

    async def decide(self, info: ThreadInfo, move: Move) -> None:
        """Return once the decision is recorded, and raise if it is refused."""
        recorded = asyncio.Event()
        task = asyncio.create_task(self._carry_out(info, move, recorded))
        self.tasks[task] = info.thread_id
        task.add_done_callback(self.tasks.pop)
        task.add_done_callback(lambda _: recorded.set())
        await recorded.wait()
        await asyncio.wait([task], timeout=_BRIEF_SECONDS)
        if task.done():
            task.result()

    async def _carry_out(self, info: ThreadInfo, move: Move, recorded: asyncio.Event) -> None:
        deps = self._deps and await awaited(self._deps(info))
        # The first event comes when work begins, which is after the decision is in the store.
        listener = detailed(lambda _: recorded.set())
        thread = self._agent.thread(info.thread_id, user_id=info.user_id or None, deps=deps, on_event=listener)
        for tried in range(1, _TRIES + 1):
            try:
                await move(thread)
                return
            except Exception as error:
                if recorded.is_set():
                    _log.warning("The turn on thread '%s' has failed: %s", info.thread_id, describe(error))
                    return
                # Someone else wrote first. The move names its digest or id, so trying again cannot decide anything new.
                if not isinstance(error, ThreadBusyError) or tried == _TRIES:
                    raise
            await asyncio.sleep(0.05 * tried)
