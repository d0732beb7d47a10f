"""Reading runs, and carrying out decisions on them."""

from __future__ import annotations

import asyncio
import copy
import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from planner_core.agents.base import BaseAgent
from planner_core.agents.thread import Overview, Thread
from planner_core.core.awaiting import awaited
from planner_core.core.errors import ThreadBusyError, describe
from planner_core.core.store import Store, ThreadInfo
from planner_core.events import detailed
from planner_core.integrations.review.sheet import Sheet, Total, totals_of
from planner_core.journal import kinds
from planner_core.journal.records import Line
from planner_core.preview import ListedCall
from planner_core.result import Pending, Result

_RUNS_KEPT, _BRIEFS_KEPT = 4, 200  # a run of 5,000 rows takes some 50 MB
_TRIES = 20
_BRIEF_SECONDS = 0.5  # work that ends sooner needs no page of progress
_MORE_THAN_PROGRESS = (kinds.TURN, kinds.ASK, kinds.VOTE, kinds.DECISION, kinds.PAUSE, kinds.END)
_NO_LIST = Pending(kind="effects", id="")
_log = logging.getLogger("planner_core")

Move = Callable[[Thread[Any]], Awaitable[Result[Any]]]


class LastTurn:
    """The last turn of a thread. One that is running has no `result`, which would take long to work out."""

    def __init__(self, info: ThreadInfo, seen: Overview, last_record: str) -> None:
        self.info, self.request, self.settled_by, self.result = info, seen.request, seen.settled_by, seen.result
        doubts = [each for each in seen.result.pending if each.kind == "in_doubt"] if seen.result else []
        self.reviews = [*_unlisted(seen), *seen.reviews, *doubts]
        names = (name for each in self.reviews for name in (*each.approved_by, each.decided_by))
        self.deciders = list(dict.fromkeys(filter(None, (*names, *seen.settled_by))))
        self.mark = hash(last_record)  # the record itself may name every row
        self.seq = None if seen.result else Line(last_record).record.seq  # how far a running turn has been read
        self.totals: dict[str, Total] = {}
        self._sheets: dict[int, Sheet] = {}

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

    def sheet(self, item: Pending | None) -> Sheet:
        if id(item) not in self._sheets:
            self._sheets[id(item)] = Sheet(item or _NO_LIST, self.result)
        return self._sheets[id(item)]

    @cached_property
    def done(self) -> dict[str, Total]:
        sheets = (self.sheet(each) for each in self.reviews if each.status == "approved")
        return totals_of(action for sheet in sheets for action in sheet.actions if action.state == "done")

    async def keeps_up(self, store: Store) -> bool:
        """Mark the listed calls that a running turn has sent since. False if anything more has happened."""
        if self.seq is None:
            return False
        mark, lines = self.mark, await store.read(self.info.thread_id, self.seq)
        if not lines or hash(lines[0]) != mark:  # it was deleted
            return False
        lists = {each.id: each.calls for each in self.reviews}
        for line in lines[1:]:
            record = Line(line).record
            if record.kind in _MORE_THAN_PROGRESS:
                return False
            place = record.body.get("listed", {"list": record.key, "entry": 0})  # a guarded call is a list of one
            if record.kind == kinds.INTENT and lists.get(place["list"]):
                lists[place["list"]][place["entry"]].made_as = record.key
            self.mark, self.seq = hash(line), record.seq
        return True

    def in_brief(self) -> LastTurn:
        """Only what the inbox shows, with `totals` in place of the rows."""
        brief, item = copy.copy(self), self.item()
        is_open = item is not None and self.is_open(item)
        brief.totals = self.sheet(item).planned if is_open or not self.result else self.done
        brief.reviews, brief._sheets = [item.model_copy(update={"calls": [], "items": []})] if item else [], {}
        if self.result:
            brief.result = Result(
                status=self.result.status, ok=self.result.ok, pending=brief.reviews if is_open else []
            )
        return brief


def _unlisted(seen: Overview) -> list[Pending]:
    """The effects that were on no list, as one more list."""
    keys = seen.effects - {call.made_as for each in seen.reviews for call in each.calls}
    if seen.result is None or not keys:
        return []
    calls = [
        ListedCall(key=call.key, made_as=call.key, tool=call.tool, args=call.args, sources=call.sources)
        for call in seen.result.calls
        if call.key in keys
    ]
    items = [each.model_copy(update={"error": None}) for each in seen.result.items if not keys.isdisjoint(each.calls)]
    return [Pending(kind="effects", id="unlisted", status="approved", calls=calls, items=items)]


def id_of(item: Pending) -> str:
    """A guarded call and a doubt about it have the same `id`."""
    return f"{item.kind}:{item.id}"


class Desk:
    """Reads runs, and makes each decision in a task that outlives its request: a closed page must not stop a run."""

    def __init__(self, agent: BaseAgent[Any], deps: Callable[[ThreadInfo], Any] | None) -> None:
        self._agent, self._deps = agent, deps
        self.tasks: dict[asyncio.Task[Any], str] = {}
        self._runs: dict[str, LastTurn] = {}
        self._briefs: dict[str, LastTurn] = {}

    async def read(self, info: ThreadInfo, *, in_brief: bool = False) -> LastTurn:
        """A long run is slow to read, so it is kept until it changes. Of its progress, only what is new is read."""
        recent, most = (self._briefs, _BRIEFS_KEPT) if in_brief else (self._runs, _RUNS_KEPT)
        store, thread_id = self._agent.store, info.thread_id
        run, last_record = recent.get(thread_id), "".join(await store.read(thread_id, -1))
        if run is None or run.mark != hash(last_record):
            if in_brief:
                run = (await self.read(info)).in_brief()
            elif run is None or not await run.keeps_up(store):
                seen = await self._agent.thread(thread_id, user_id=info.user_id or None).overview()
                run = LastTurn(info, seen, last_record)
        recent.pop(thread_id, None)
        recent[thread_id], run.info = run, info
        if len(recent) > most:
            del recent[next(iter(recent))]
        return run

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
