"""What a small model needs to plan: a thought before its steps, and worked examples of programs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from planner_core.core.messages import Message, Request
from planner_core.core.values import Object, dumps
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
_FORM = re.compile(r'^\{(?="(steps|answer)": )', re.MULTILINE)  # as the planner's prompt shows its replies

# For the default worked examples, each known by a part of its reply.
_THOUGHTS = {
    '"Jane Austen."': "Common knowledge.",
    '{"title": "Rain"}': "I need the album, then its list of tracks, then the seconds for each track, then the sum.",
    '"(200 + 340) / 60"': "s4 failed for a passing reason, so I try it again.",
    '"The album Sky is': "s5 gives the minutes.",
    "JOIN bands USING": "The only filter is the country. It is in bands, so I join that table.",
    '"I could not find any sales."': "There is no such data.",
}


def with_thought(request: Request) -> Request:
    """A request for steps or an answer, with a `thought` first in its grammar, its prompt and its examples.

    No other model is asked for one: Claude may refuse.
    """
    forms = (request.grammar or {}).get("anyOf", ())
    if request.grammar is None or [form.get("required") for form in forms] != [["steps"], ["answer"]]:
        return request
    return replace(
        request,
        system=_FORM.sub('{"thought": "...", ', request.system),
        messages=[_example(message) for message in request.messages],
        grammar={**request.grammar, "anyOf": [_thought_first(form) for form in forms]},
    )


def _thought_first(form: Object) -> Object:
    fields = {"thought": {"type": "string"}, **form["properties"]}
    return {**form, "properties": fields, "required": list(fields)}


def _example(message: Message) -> Message:
    if message.role == "assistant" and _FORM.match(message.content):
        for part, thought in _THOUGHTS.items():
            if part in message.content:
                return replace(message, content=f'{{"thought": {dumps(thought)}, {message.content[1:]}')
    return message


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
