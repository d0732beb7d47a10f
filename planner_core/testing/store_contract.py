"""What the engine relies on in a store, for any test runner or none: that it answers as `MemoryStore` does.

A rule is a list of steps, which are taken on both stores. After each, all that the two show must be the same. A step
that is a list is a race, which has to end as if its calls had come one by one, the winners first.
"""

from __future__ import annotations

import asyncio
import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

from planner_core.core.errors import ThreadBusyError, describe
from planner_core.core.store import CLAIM_PREFIX, Entry, Store, ThreadInfo
from planner_core.storage.memory import MemoryStore

ODD = ["a'b\"c\\", "%", "_", "$ne", "a.b", "a/../b", "*", "1", "01", "1.0", "x", "X", "x ", "é", "e\u0301", "雪🙂"]
_LONG, _BRIEF = 3600, 0.005  # seconds: a lease that outlasts the check, and one that is over after a tick
_TICK = 0.02  # longer than one step of a coarse clock
_READING = ("read", "read_range", "find", "threads", "page")
_ON_THIS_LOOP = 4  # of a race's calls. The others come from other threads, each with an event loop of its own


class Call:
    """A method of a store, with the short name of a thread, and its other arguments."""

    def __init__(self, method: str, thread: str = "t", *args: Any, **options: Any) -> None:
        self.method, self.thread, self.args, self.options = method, thread, args, options

    def __repr__(self) -> str:
        return f"{self.method}{(self.thread, *self.args)!r:.80}"


def _add(seq: int, text: str = "a", thread: str = "t", tag: str | None = None, **labels: str) -> Call:
    return Call("append", thread, seq, text, labels=labels if labels or not seq else None, tag=tag)


def _thread(*texts: str) -> list[Call]:
    return [_add(seq, text) for seq, text in enumerate(texts)]


def _hold(holder: str, seconds: float = _LONG, thread: str = "t", **options: bool) -> Call:
    return Call("hold", thread, holder, seconds, **options)


def _rules() -> dict[str, list[Any]]:
    first, delete = _add(0), Call("delete")
    return {
        "an unknown thread is empty": [
            *(Call("read", "t", start) for start in (3, -1)),
            Call("find", "t", "x"),
            delete,
        ],
        "read is a slice": [
            *_thread(*ODD[:12]),
            *(Call("read", "t", n) for n in (1, 11, 12, 500, -1, -12, -13, -1024)),
        ],
        "text is kept exactly": _thread('{"b": 1.0,  "a":1e3, "$ref":"\\u0000"}', " \u2028\x85\x7f ", "1", "1", *ODD),
        "a record can pass 16 megabytes": _thread("before", "".join(f"{n}{'🙂' * 1000}" for n in range(4300)), "after"),
        "only the next number is accepted": [
            *_thread("a", "b"),
            *(_add(seq, "late", tag="late", status="late") for seq in (0, 1, 3)),
            _add(1, thread="unknown", status="late"),
        ],
        "a race has one winner": [[_add(seq, n, tag=f"{seq}{n}", by=n) for n in "abcdef"] for seq in range(4)],
        "a race for a claim has one winner": [[_add(seq, n, "claim") for n in "abcdef"] for seq in range(3)],
        "a claim outlives the deletion of other threads": [first, _add(0, "a", "claim"), delete, _add(0, "b", "claim")],
        "threads do not mix": [
            [_add(0, odd, odd, user_id=odd) for odd in ODD],
            *(Call("threads", user_id=odd) for odd in ODD),
            [Call("delete", odd) for odd in ODD[::2]],
        ],
        "find gives the first record with a tag": [
            [first, _add(0, thread="other")],
            *(_add(seq, tag=tag) for seq, tag in enumerate([*ODD, *ODD[:2]], 1)),
        ],
        "labels stay until they are replaced": [
            *(_add(0, status="running", extra=""), _add(1), _add(2, status="done")),
            *(Call("threads", status=status) for status in ("running", "done")),
        ],
        "a listing matches every label and has the latest first": [
            *(_add(0, "a", name, user_id=user, status=status) for name, user, status in ("b1x", "c2x", "a1y")),
            *(Call("threads", **labels) for labels in ({}, {"user_id": "1"}, {"user_id": "1", "status": "x"})),
            *(Call("threads", user_id="x"), _add(1, "b", "b", status="y"), Call("threads")),
        ],
        "updated is now in utc": [first],
        "a deleted thread leaves nothing": [first, _add(0, "b", "other"), _add(1, tag="old"), delete, _add(2), first],
        "it opens again after closing": [first, Call("aclose"), Call("aclose"), _add(1)],
        "it works on other event loops": [[_add(seq, thread=name) for name in "abcdef"] for seq in range(2)],
        "a batch is its appends in turn": [
            Call("append_many", "t", 0, [Entry("a", {"status": "running"}), Entry("b", tag="x")]),
            Call("append_many", "t", 2, [Entry("c", {}, "x"), Entry("d", {"status": "done"}, "y"), *map(Entry, ODD)]),
            *(_add(4 + len(ODD)), Call("find", "t", "x"), Call("find", "t", "y")),
        ],
        "a race of batches has one winner": [first, [Call("append_many", "t", 1, [Entry(n)] * 3) for n in "abcdef"]],
        "a lease has one holder": [
            *(first, _hold("$a"), _hold("b"), _hold("$a"), _hold("b", thread="other"), Call("release", "t", "b")),
            *(_hold("b", force=True), _hold("$a"), Call("release", "t", "b"), _hold("$a")),
        ],
        "a lease lapses unless it is renewed": [first, _hold("a", _BRIEF), _hold("a"), _hold("b", _BRIEF)],
        "a race for a lease has one winner": [[_hold(n) for n in "abcdef"], _hold("x", _BRIEF, force=True)] * 2,
        "a live lease needs no thread, and a lapsed one goes with it": [
            *(_hold("a"), first, delete),
            *(first, _hold("a", _BRIEF), delete, first),
        ],
        "a cursor keeps its place while threads change": [
            *(_add(0, thread=name) for name in "abcde"),
            *(Call("page"), Call("delete", "d"), _add(1, "b", "e", status="done"), Call("page")),
        ],
        "a range is a slice": [
            *(Call("read_range", "t", 0, 5), *_thread(*ODD[:12]), _add(0, thread="other")),
            *(
                Call("read_range", "t", *ends)
                for ends in ((0, 0), (0, 11), (2, 3), (9, 12), (5, 2), (11, 99), (98, 99))
            ),
        ],
        "only the right count deletes": [
            *(*_thread("a", "b"), Call("delete_if", "t", 0), Call("delete_if", "t", 1), Call("delete_if", "t", 3)),
            *(_add(2), Call("delete_if", "t", 3), Call("delete_if", "t", 3)),
        ],
        "an append and a conditional deletion never both succeed": [
            step for order in (1, -1) * 5 for step in (first, [Call("delete_if", "t", 1), _add(1)][::order], delete)
        ],
    }


class _Subject:
    """A store in which one rule's threads have a random mark, in their ids and among their labels."""

    def __init__(self, store: Any, calls: list[Call]) -> None:
        self._store, self._mark, self._cursor = store, uuid.uuid4().hex, None
        self._ids = {call.thread: self._mark + call.thread for call in calls}
        if "claim" in self._ids:
            self._ids["claim"] = CLAIM_PREFIX + self._mark * 2

    async def answer(self, call: Call) -> Any:
        """False for a refusal."""
        method, args, options = getattr(self._store, call.method), list(call.args), dict(call.options)
        if call.method == "threads":
            return list(map(self._name, await method(self._marked(options))))
        if call.method == "page":
            page = await method(self._marked({}), 2, self._cursor)
            self._cursor = page[-1].cursor
            return list(map(self._name, page))
        if call.method == "append_many":
            args[1] = [entry._replace(labels=self._marked(entry.labels)) for entry in args[1]]
        elif call.method == "append" and call.thread != "claim":
            options["labels"] = self._marked(options["labels"])
        try:
            answer = await (method() if call.method == "aclose" else method(self._ids[call.thread], *args, **options))
        except ThreadBusyError:
            return False
        return answer if call.method in (*_READING, "hold", "delete_if") else None

    async def shown(self, calls: list[Call]) -> dict[str, Any]:
        """All that can be seen of these calls' threads and tags."""
        tags = {call.options.get("tag") for call in calls} - {None}
        shown: dict[str, Any] = {}
        listing = await self._store.threads(self._marked({}))
        for name, thread_id in {call.thread: self._ids[call.thread] for call in calls}.items():
            shown[f"read of {name!r}"] = list(texts := await self._store.read(thread_id))
            texts.clear()  # which must not change the store
            shown |= {f"find of {tag!r} in {name!r}": await self._store.find(thread_id, tag) for tag in tags}
            own = [info for info in listing if info.thread_id == thread_id]
            shown[f"labels and alive of {name!r}"] = [({**info.labels, "check": ""}, info.alive) for info in own]
        shown["whether updated is now in UTC"] = all(_is_now_in_utc(info.updated) for info in listing)
        shown["whether pages add up to the listing"] = not hasattr(self._store, "page") or await self._pages_are(
            listing
        )
        return shown

    async def clean_up(self) -> None:
        for thread_id in self._ids.values():
            if hasattr(self._store, "hold"):
                await self._store.hold(thread_id, "check", 1, force=True)
                await self._store.release(thread_id, "check")
            await self._store.delete(thread_id)

    async def _pages_are(self, listing: list[ThreadInfo]) -> bool:
        whole = sorted(listing, key=lambda info: (info.updated, info.thread_id), reverse=True)
        cursors = {start: whole[start - 1].cursor if start else None for start in range(0, len(whole) + 1, 3)}
        return all([await self._store.page(self._marked({}), 3, at) == whole[n : n + 3] for n, at in cursors.items()])

    def _marked(self, labels: Any) -> Any:
        return None if labels is None else {**labels, "check": self._mark}

    def _name(self, info: ThreadInfo) -> str:
        return info.thread_id.removeprefix(self._mark)


def _is_now_in_utc(moment: datetime) -> bool:
    return moment.utcoffset() == timedelta(0) and abs(datetime.now(UTC) - moment) < timedelta(minutes=10)


async def check_store(store: Store) -> None:
    """Raise `AssertionError`, naming each rule that the store breaks. Optional protocols are checked if it has them.

    The checks write threads under random ids and delete them afterwards. Other threads are left alone.
    """
    broken = []
    for rule, written in _rules().items():
        steps = [step if isinstance(step, list) else [step] for step in written]
        if all(hasattr(store, call.method) for step in steps for call in step):
            try:
                await _check(store, steps)
            except Exception as error:
                broken.append(f"- {rule}: {describe(error)}")
    await store.aclose()
    if broken:
        raise AssertionError("\n".join([f"{type(store).__name__} breaks the store contract:", *broken]))


async def _check(store: Store, steps: list[list[Call]]) -> None:
    calls = [call for step in steps for call in step]
    subject, model = _Subject(store, calls), _Subject(MemoryStore(), calls)
    is_timed = any(call.method in ("threads", "page", "hold") for call in calls)  # an order, or a lease's end
    try:
        for step in steps:
            elsewhere = (asyncio.to_thread(asyncio.run, subject.answer(call)) for call in step[_ON_THIS_LOOP:])
            answers = await asyncio.gather(*map(subject.answer, step[:_ON_THIS_LOOP]), *elsewhere)
            for call, answer in sorted(zip(step, answers, strict=True), key=lambda pair: pair[1] is False):
                _expect_all("in turn", {call: answer}, {call: await model.answer(call)})
            if step[0].method not in _READING:
                await asyncio.sleep(_TICK if is_timed else 0)
                _expect_all(f"after {step[0]}", await subject.shown(step), await model.shown(step))
        _expect_all("at the end", await subject.shown(calls), await model.shown(calls))
    finally:
        await subject.clean_up()


def _expect_all(when: str, found: dict[Any, Any], wanted: dict[Any, Any]) -> None:
    for what in wanted:
        if found[what] != wanted[what]:  # not `assert`, which -O would remove
            raise AssertionError(f"{when}, {what} gave {found[what]!r:.200}, not {wanted[what]!r:.200}")
