"""A verdict in words: for the planner if the call is refused, and for a person if it is put to one."""

from __future__ import annotations

from planner_core.core.prompts import fill
from planner_core.core.tool import Tool
from planner_core.core.values import dumps, shorten
from planner_core.journal.calls import in_words
from planner_core.runtime.ledger import Verdict

_IF_IT_STANDS = "If that result stands, settle with it as the output; to make the call again, with retry=True."
_IF_IT_ACTED = "If that one acted, settle with its output; to make the call again, with retry=True."
_FAILED = (
    "It failed before ({error}), and may have acted all the same. " + _IF_IT_ACTED + " To be asked less, mark a "
    "look-up read_only, have the tool raise RefusedError when nothing happened, or give it idempotent or find."
)
_UNDER_WAY = (
    "A call with the same {identity} is under way or lost in another turn. " + _IF_IT_ACTED + " To be asked less, "
    "give the tool find."
)
_WORDS = {
    ("refuse", "repeat"): "Not run: {earlier} was done already, and gave {output}. Use that result, or if you mean a "
    'second call, write again(...) around it in a program, or "again": true on its step.',
    ("refuse", "too early"): "Not run: this plan repeats a part of what was done, but not {earlier}, which was done "
    "after that. Nothing new has run. Leave out all that is done. To make a call a second time, write again(...) "
    'around it in a program, or "again": true on its step.',
    ("refuse", "other arguments"): "Not run: a call with the same {identity} was made already, at {key}.",
    ("refuse", "made elsewhere"): "Not run: a call with the same {identity} was made already, in another thread. If "
    "that may be repeated, the tool needs once='turn'.",
    ("ask", "repeat"): "It was done earlier in this turn, and gave {output}. " + _IF_IT_STANDS + " To be asked less, "
    "mark the tool read_only or idempotent if it is, or give it an identity.",
    ("ask", "earlier turn"): "An earlier turn, which did not finish, has made it ({result}). " + _IF_IT_STANDS + " To "
    "be asked less, mark the tool read_only or idempotent if it is, or give it an identity and once='user'.",
    ("ask", "same identity"): "An earlier turn has made {earlier}, with the same {identity}, and it gave {output}. "
    + _IF_IT_STANDS
    + " To be asked less, give the tool once='user' or once='store' to reuse such a result, or once='turn' to repeat.",
    ("ask", "other tool"): "Another agent's tool of this name has made a call with the same {identity}, which may be "
    "another thing. " + _IF_IT_STANDS,
    ("ask", "failed"): _FAILED,
    ("ask", "failed elsewhere"): _FAILED,
    ("ask", "lost elsewhere"): _UNDER_WAY,
    ("ask", "under way"): _UNDER_WAY,
}


def words_for(verdict: Verdict, tool: Tool | None, **given: str) -> str:
    facts = {"identity": " and ".join(tool.identity if tool else ())}
    if earlier := verdict.earlier:
        output = shorten(dumps((earlier.outcome or {}).get("output")), 300)
        result = f"it gave {output}" if earlier.ending == "done" else "it may have acted"
        facts |= {"earlier": in_words(earlier.proposal), "key": earlier.key, "output": output, "result": result}
        facts["error"] = shorten(earlier.error, 300)
    return fill(_WORDS[verdict.action, verdict.why], **facts | given)
