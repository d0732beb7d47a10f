"""Already done? For a tool whose `identity` names the arguments that make a call what it is.

Within a turn, the journal knows. Beyond it, each identity has a small log in the store, named by a hash. A line claims
it for a call or its undo, or frees an earlier line's claim. The last claim that stands holds it. An append names its
line's number, so of two processes only one can claim it.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections import defaultdict

from planner_core.core.arguments import Arguments
from planner_core.core.errors import ThreadBusyError
from planner_core.core.store import CLAIM_PREFIX
from planner_core.core.tool import Tool
from planner_core.core.values import Object, dumps, fingerprint
from planner_core.journal import kinds
from planner_core.journal.calls import Call, is_same
from planner_core.journal.endings import turn_at
from planner_core.journal.log import Journal, from_store
from planner_core.runtime.ledger import Asked, Verdict


class Identities:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._keys: dict[str, dict[str, None]] = defaultdict(dict)  # of this turn's calls, for each identity
        self._lines: dict[str, int] = {}  # how long each log was when it was read
        self._turns: dict[str, Journal | None] = {}  # other turns, by the hash of their first record
        self.locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # one call at a time, for each identity

    def name(self, tool: Tool, arguments: Arguments) -> str:
        start, args = self._journal.start.body, json.loads(dumps(arguments.meaning()), parse_float=_whole_if_it_is)
        reach = None if tool.once == "store" else start["user_id"] or [start["thread_id"]]
        return CLAIM_PREFIX + fingerprint(reach, tool._identity_of, [args.get(name) for name in tool.identity])

    def note(self, name: str, key: str) -> None:
        self._keys[name][key] = None

    async def verdict(self, name: str, key: str, tool: Tool, call: Asked) -> Verdict | None:
        """None if no other call holds this identity."""
        own = (self._journal.calls.get(each) for each in reversed(self._keys[name]) if each != key)
        if first := next((each for each in own if each and each.stands), None):
            return _by_ending(call, first, "")
        if not self._is_claimed_in_the_store(tool):
            return None
        lines = await from_store(self._journal.store.read(name))
        self._lines[name] = len(lines)
        undone = set()
        for line, holder in reversed(_claims(lines).items()):
            if holder["start"] == self._journal.start.hash or line in undone:
                continue
            turn = await self._turn_of(holder)
            if "undoes" in holder and turn and (undo := turn.calls.get(holder["key"])) and undo.ending == "done":
                undone.add(holder["undoes"])
            elif verdict := self._held_by(holder, turn, tool, call):
                return verdict._replace(elsewhere=f"{name}#{line}")
        return None

    def _held_by(self, holder: Object, turn: Journal | None, tool: Tool, call: Asked) -> Verdict | None:
        if turn is None:
            return Verdict("refuse", None, "made elsewhere")
        first = turn.calls.get(holder["key"])
        if first is None or first.intent is None:  # it is about to be sent, unless its turn has ended
            return None if turn.ended else Verdict("ask", None, "under way")
        if not first.stands:
            return None
        if "undoes" in holder:
            return Verdict("ask", None, "being undone")
        is_own = turn.start.body["user_id"] == self._journal.user_id
        if not is_own or (self._journal.user_id is None and turn.thread_id != self._journal.thread_id):
            return (
                Verdict("refuse", None, "made elsewhere")
                if first.ending == "done"
                else Verdict("ask", None, "under way")
            )
        if first.ending == "done" and tool.once is None:
            return Verdict("ask", first, "same identity")
        return _by_ending(call, first, " elsewhere")

    async def claim(self, name: str, key: str, tool: Tool) -> kinds.Claimed | None:
        """Comes before the intent. `ThreadBusyError` if another call has claimed it since the verdict."""
        self.note(name, key)
        if not self._is_claimed_in_the_store(tool):
            return None
        store = self._journal.store
        line = self._lines.pop(name) if name in self._lines else len(await from_store(store.read(name)))
        await from_store(store.append(name, line, dumps(_holder(self._journal, key)), labels={}))
        return {"log": name, "line": line}

    def _is_claimed_in_the_store(self, tool: Tool) -> bool:
        start = self._journal.start.body
        is_only_turn = start["temporary"] and start["user_id"] is None and tool.once != "store"
        return tool.once != "turn" and not is_only_turn

    async def _turn_of(self, holder: Object) -> Journal | None:
        turn = self._turns.get(holder["start"])
        if turn is None or not ((call := turn.calls.get(holder["key"])) and call.outcome):
            turn = await turn_at(self._journal.of_thread(holder["thread"]), holder["turn"])
            turn = self._turns[holder["start"]] = turn if turn and turn.start.hash == holder["start"] else None
        return turn


def _holder(journal: Journal, key: str) -> Object:
    return {"thread": journal.thread_id, "turn": journal.start.seq, "start": journal.start.hash, "key": key}


async def free(journal: Journal, claim: kinds.Claimed | None) -> None:
    """After a refusal or an undo. The call's own records say so too, but only for as long as its thread is kept."""
    if claim:
        await _add_to(claim, journal, {"free": claim["line"]})


async def announce_undo(journal: Journal, effect: kinds.Reversible, key: str) -> None:
    """Comes before the undo's intent. Until that is known to have ended, nobody may take the effect as standing."""
    if claim := effect.get("claim"):
        await _add_to(claim, journal, _holder(journal, key) | {"undoes": claim["line"]})


async def _add_to(claim: kinds.Claimed, journal: Journal, line: Object) -> None:
    while claim["line"] in _claims(lines := await from_store(journal.store.read(claim["log"]))):
        with contextlib.suppress(ThreadBusyError):  # another line came first
            return await from_store(journal.store.append(claim["log"], len(lines), dumps(line)))
    return None


def _claims(lines: list[str]) -> dict[int, Object]:
    """Those that have not been freed, by the number of their line."""
    claims: dict[int, Object] = {}
    for number, line in enumerate(map(json.loads, lines)):
        if "free" in line:
            claims = {at: each for at, each in claims.items() if line["free"] not in (at, each.get("undoes"))}
        else:  # a call that was cut short before its intent makes its claim again
            claims = {at: each for at, each in claims.items() if each != line} | {number: line}
    return claims


def _whole_if_it_is(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _by_ending(call: Asked, first: Call, where: str) -> Verdict:
    if first.ending != "done":
        return Verdict("ask", first, f"{first.ending}{where}")
    if first.proposal.get("owner") != call.get("owner"):
        return Verdict("ask", first, "other tool")
    return Verdict("reuse", first) if is_same(call, first.proposal) else Verdict("refuse", first, "other arguments")
