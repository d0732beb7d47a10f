"""A small model needs worked examples to write programs. Larger ones need none, so they are added here."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from planner_core.core.messages import Message, Request
from planner_core.providers.local.examples import EXAMPLES

_FIRST_FUNCTION = re.compile(r"^def \w+\(", re.MULTILINE)
_FAILURE = re.compile(r"FAILED:\nline \d+: .*\n(\w+): ")
_CURABLE = re.compile(r"^line \d+: .*(did you mean `|is a tool: call it)", re.MULTILINE)  # faults that show the call
_MAY_GO_ON = "or write a program for what is left"  # from the prompt `reprogrammer`

# A program begins with a comment, where the model can think, and has nothing after it.
_RULES = r"""
program ::= "<program>\n# Wanted:" line+ "</program>"
line ::= ([^<`\n] [^\n]*)? "\n"
words ::= [^<`#\n ] [^\x00]*
"""


def with_coaching(request: Request) -> Request:
    """A request for a program, with the examples and a grammar.

    The functions move from the system prompt to the first message, as in the examples. All before them is then the
    same for any agent, and is read only once.
    """
    start = _FIRST_FUNCTION.search(request.system)
    if request.role not in ("planner", "replanner") or not start or "<program>" not in request.system[: start.start()]:
        return request
    rules, functions = request.system[: start.start()].rstrip(), request.system[start.start() :]
    first, *others = _without_failed_programs(request.messages)
    if first.role == "user":
        first = replace(first, content=f"Functions:\n{functions}\n\nRequest: {first.content}")
    else:
        first, others = Message("user", f"Functions:\n{functions}"), [first, *others]
    examples = [each for asked, said in EXAMPLES for each in (Message("user", asked), Message("assistant", said))]
    grammar = f"root ::= {'program' if _must_repair(request.messages[-1]) else 'program | words'}{_RULES}"
    return replace(request, system=rules, messages=[*examples, first, *others], grammar={"gbnf": grammar})


def _without_failed_programs(messages: Sequence[Message]) -> list[Message]:
    """A small model copies a program that it can see, faults and all. It is shown only the report of the failure."""
    failed = {place - 1 for place, each in enumerate(messages) if _FAILURE.match(each.content)}
    return [each for place, each in enumerate(messages) if not (place in failed and each.role == "assistant")]


def _must_repair(last: Message) -> bool:
    """After a fault of the program's own, an answer in words would be made up. A tool's error may be the answer."""
    failure = _FAILURE.match(last.content)
    if failure is None:
        return bool(_CURABLE.search(last.content))
    return failure[1] != "ToolError" and _MAY_GO_ON in last.content
