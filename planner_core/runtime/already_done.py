"""Already done? This asks the tool's `identity` and the ledger, and puts their verdict in words."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from planner_core.core.prompts import fill
from planner_core.core.signatures import ArgumentError
from planner_core.core.tool import Tool
from planner_core.core.values import dumps, shorten
from planner_core.journal import kinds
from planner_core.journal.calls import Call, in_words, is_under
from planner_core.journal.log import Journal
from planner_core.runtime.identity import Identities
from planner_core.runtime.ledger import MAKE, Failures, Ledger, Verdict, judge
from planner_core.runtime.passage import Passage
from planner_core.runtime.policy import Policy


class History:
    """Each plan has a ledger of its own, in its `Policy`. These `ledgers` hold for all the work of the turn."""

    def __init__(self, journal: Journal, unfinished: Sequence[Ledger]) -> None:
        self.ledgers = list(unfinished)
        self.identities = Identities(journal)
        self._journal, self._failures = journal, Failures(journal.calls)
        self._closed: dict[Call, None] = {}  # the effects of workers that may be asked again with no new plan

    def applies_to(self, call: Passage) -> bool:
        has_past = call.identity or call.policy.ledgers or self.ledgers or self._journal.calls.has_failures
        return bool(has_past and call.arguments)

    async def lock_identity(self, call: Passage) -> asyncio.Lock | None:
        """Of two such calls side by side, the second waits. Otherwise neither would find the other's intent."""
        if call.arguments is None:
            return None
        call.identity = self.identities.name(call.tool, call.arguments)
        await self.identities.locks[call.identity].acquire()
        return self.identities.locks[call.identity]

    async def verdict(self, call: Passage) -> Verdict:
        past, policy, intent = call.past, call.policy, call.intent
        verdict = await self.identities.verdict(call.identity, call.key, call.tool, intent) if call.identity else None
        # A person's leave is about one earlier call. If another has taken the identity since, they are asked again.
        waived = past.doubt.get("of") if past and past.retry and past.doubt else None
        if verdict and waived != verdict.place:
            return verdict
        if "undoes" in intent:
            return MAKE
        failure = self._failures.like(intent) if self._journal.calls.has_failures else None
        if past and (past.retry or past.was_asked):  # the ledger has had its say
            return Verdict("make", failure or (verdict and verdict.attempt_at(intent)))
        return judge(intent, (*policy.ledgers, *self.ledgers), failure, policy.again, call.turn.caller.clock.time())

    def note_identity(self, call: Passage, tool: Tool, sent: kinds.Intent) -> None:
        with contextlib.suppress(ArgumentError):
            self.identities.note(self.identities.name(tool, tool._restored(call.asked.args, sent)), call.key)

    def note(self, policy: Policy, effect: Mapping[str, Any], reused: Call | None) -> None:
        for ledger in (*policy.ledgers, *(() if policy.rehearsal else self.ledgers)):
            ledger.note(effect, reused)
            if reused and "retraces" in effect and ledger.has(reused.key):
                break  # to the plans around this one, that call was made long ago

    def close(self, effects: Sequence[Call]) -> None:
        if not self._closed:
            self.ledgers.insert(0, Ledger(()))
        self.ledgers[0].add(effect for effect in effects if effect not in self._closed)
        self._closed |= dict.fromkeys(effects)

    def reopen(self, key: str) -> None:
        if self._closed:
            self._closed = {effect: None for effect in self._closed if not is_under(effect.key, key)}
            self.ledgers[:1] = [Ledger(self._closed)] if self._closed else []


_FAILED = "It failed before ({error}), and may have acted all the same."
_UNDER_WAY = "A call with the same {identity} is under way or lost in another turn."
_WORDS = {
    ("refuse", "repeat"): "Not run: {earlier} was done already, and gave {output}. Use that result, or if you mean a "
    'second call, write again(...) around it in a program, or "again": true on its step.',
    ("refuse", "too early"): "Not run: this plan repeats a part of what was done, but not {earlier}, which was done "
    "after that. Nothing new has run. Leave out all that is done. To make a call a second time, write again(...) "
    'around it in a program, or "again": true on its step.',
    ("refuse", "other arguments"): "Not run: a call with the same {identity} was made already, at {key}.",
    ("refuse", "made elsewhere"): "Not run: a call with the same {identity} was made already, in another thread. If "
    "that may be repeated, the tool needs once='turn'.",
    ("ask", "repeat"): "It was done earlier in this turn, and gave {output}.",
    ("ask", "earlier turn"): "An earlier turn, which left work undone, has made it ({result}).",
    ("ask", "same identity"): "An earlier turn has made {earlier}, with the same {identity}, and it gave {output}.",
    ("ask", "other tool"): "Another agent's tool of this name has made a call with the same {identity}, which may be "
    "another thing.",
    ("ask", "failed"): _FAILED,
    ("ask", "failed elsewhere"): _FAILED,
    ("ask", "lost elsewhere"): _UNDER_WAY,
    ("ask", "under way"): _UNDER_WAY,
    ("ask", "being undone"): "A call with the same {identity} was made, and it is not known whether its undo has "
    "acted.",
}
_IF_IT_STANDS = "If that result stands, settle with it as the output; to make the call again, with retry=True."
_IF_IT_ACTED = "If that one acted, settle with its output; to make the call again, with retry=True."
# What a developer can do about each doubt, by the verdict's `why`.
CURES_FOR = {
    "repeat": f"{_IF_IT_STANDS} To be asked less, mark the tool read_only or idempotent if it is, or give it an "
    "identity.",
    "earlier turn": f"{_IF_IT_STANDS} To be asked less, mark the tool read_only or idempotent if it is, or give it an "
    "identity and once='user'.",
    "same identity": f"{_IF_IT_STANDS} To be asked less, give the tool once='user' or once='store' to reuse such a "
    "result, or once='turn' to repeat.",
    "other tool": _IF_IT_STANDS,
    **dict.fromkeys(
        ("failed", "failed elsewhere"),
        f"{_IF_IT_ACTED} To be asked less, mark a look-up read_only, have the tool raise RefusedError when nothing "
        "happened, or give it idempotent or find.",
    ),
    **dict.fromkeys(("lost elsewhere", "under way"), f"{_IF_IT_ACTED} To be asked less, give the tool find."),
    "being undone": "If it stands, settle with its output; to make the call again, with retry=True.",
}


def words_for(verdict: Verdict, tool: Tool | None, **given: str) -> str:
    """For the planner if the call is refused, and for a person if it is put to one."""
    facts = {"identity": " and ".join(tool.identity if tool else ())}
    if earlier := verdict.earlier:
        output = shorten(dumps((earlier.outcome or {}).get("output")), 300)
        result = f"it gave {output}" if earlier.ending == "done" else "it may have acted"
        facts |= {"earlier": in_words(earlier.proposal), "key": earlier.key, "output": output, "result": result}
        facts["error"] = shorten(earlier.error, 300)
    return fill(_WORDS[verdict.action, verdict.why], **facts | given)
