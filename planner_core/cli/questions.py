"""Asking a person about a plan, calls that need approval, a call in doubt, or what a program wants to know."""

from __future__ import annotations

import re
import shlex
from collections.abc import Coroutine, Iterator
from typing import Any

from planner_core.agents.thread import Thread
from planner_core.cli.inputs import json_or_text
from planner_core.cli.terminal import note, one_line, read_line
from planner_core.core.errors import ConfigError
from planner_core.core.values import as_text, dumps
from planner_core.core.visible import visible
from planner_core.plan.graph import Plan, lines_of
from planner_core.preview import Draft
from planner_core.result import Pending, Result

Move = Coroutine[Any, Any, Result[Any]]

_YES, _NO = ("y", "yes", "ok", "approve"), ("n", "no", "cancel", "reject")


def plan_lines(plan: Plan) -> list[str]:
    """A program's lines are numbered, as its errors name them. That also keeps them from passing for anything else."""
    lines = [f"{line.number:4} | {line.text}".rstrip() for line in lines_of(plan)]
    return lines or [f"  {one_line(visible(str(step)))}" for step in plan.steps]


def question(item: Pending, rows: int | None) -> str:
    """All that is to be decided. Only a list of calls is shortened, to `rows` for each tool, and then it says so."""
    if item.plan is not None:
        return "\n".join([f"This {'program' if item.plan.code else 'plan'} needs approval:", *plan_lines(item.plan)])
    if item.kind == "effects":
        return item._preview(rows)
    if item.kind == "question":
        choices = f" ({' / '.join(one_line(as_text(each)) for each in item.choices)})" if item.choices else ""
        return visible(f"The program asks: {item.question}{choices}").replace("\n", "\n  | ")
    call = one_line(visible(f"{item.tool}({dumps(item.calls[0].args if item.calls else item.args)})"))
    if item.kind == "tool":
        return f"This call needs approval: {call}\n{item._requirement()}".rstrip()
    return f"This call is in doubt: {call}\n  {one_line(item._doubt())}"


def is_shortened(item: Pending, rows: int | None) -> bool:
    return item.table(rows) != item.table()


def option_for(item: Pending) -> str:
    """The option of `planner resume` that goes on from here, and what it is about."""
    option = f"--approve {item.digest}" if item.digest else f"--settle {shlex.quote(item.id)}"
    about = f"{len(item.calls):,} listed" if item.kind == "effects" else question(item, None).splitlines()[0]
    return f"{'--reply TEXT' if item.kind == 'question' else option}  # {one_line(about, 100)}"


class Changes:
    """An approver's draft of one item, which they change by the numbers that its list shows."""

    def __init__(self, item: Pending) -> None:
        self.item, self._draft = item, Draft()

    def strike(self, numbers: str) -> None:
        keys = []
        for part in re.split(r"[,\s]+", numbers.strip()):
            first, last = sorted(map(self._position, part.split("-", 1) if "-" in part else [part, part]))
            keys += [call.key for call in self.item.calls[first : last + 1]]
        self._draft.strikes.update(keys)

    def edit(self, number: str, change: str) -> None:
        call, (name, equals, text) = self.item.calls[self._position(number)], map(str.strip, change.partition("="))
        if not equals or name not in (names := [each for each in call.args if each not in call.unknown]):
            raise ConfigError(f"An edit is NAME=VALUE, and call {number} has these to edit: {', '.join(names)}.")
        value = json_or_text(text)
        is_text = isinstance(call.args[name], str) and not isinstance(value, str)  # such as an account of digits
        self._draft.edits.setdefault(call.key, {})[name] = text if is_text else value

    def shown(self, rows: int | None) -> str:
        return question(self.item.model_copy(update={"calls": [*map(self._draft.applied_to, self.item.calls)]}), rows)

    def approve(self, thread: Thread, by: str) -> Move:
        return thread.approve(self.item.digest or "", by=by, strike=list(self._draft.strikes), edits=self._draft.edits)

    def _position(self, number: str) -> int:
        if not (number.isdecimal() and 1 <= int(number) <= len(self.item.calls)):
            raise ConfigError(f"'{number}' is not the number of a listed call. There are {len(self.item.calls):,}.")
        return int(number) - 1


def ask_about(changes: Changes, thread: Thread, by: str, rows: int | None) -> Move | None:
    """The move that the person chooses, or None if the input ends first."""
    item = changes.item
    note(changes.shown(rows))
    if item.kind == "question":
        reply = next(_replies("Your reply: "), None)
        return None if reply is None else thread.reply(reply, by=by, digest=item.digest)
    if item.digest is None:
        return _ask_about_doubt(item, thread, by)
    options = '"strike 1,4-6", "edit 1 NAME=VALUE", ' if item.calls else ""
    if is_shortened(item, rows):
        options += '"all" to see every row, '
    for reply in _replies(f"Approve? yes, no, {options}or what to change: "):
        verb, _, rest = reply.partition(" ")
        if _word(reply) in _YES:
            return changes.approve(thread, by)
        if not item.calls or (_word(reply) != "all" and verb.lower() not in ("strike", "edit")):
            return thread.reject(item.digest, by=by, feedback=None if _word(reply) in _NO else reply)
        try:
            if verb.lower() == "strike":
                changes.strike(rest)
            elif verb.lower() == "edit":
                number, _, change = rest.strip().partition(" ")
                changes.edit(number, change)
            note(changes.shown(rows if rest else None))
        except ConfigError as error:
            note(one_line(str(error)))
    return None


def _ask_about_doubt(item: Pending, thread: Thread, by: str) -> Move | None:
    for word in map(_word, _replies("Did it take effect? yes, no, or retry (only if it cannot still be running): ")):
        if word in ("y", "yes"):
            output = read_line("Its result, as JSON or text: ")
            return None if output is None else thread.settle(item.id, output=json_or_text(output), by=by)
        if word in ("n", "no"):
            return thread.settle(item.id, error="A person found that it did not take effect.", by=by)
        if word == "retry":
            return thread.settle(item.id, retry=True, by=by)
    return None


def _replies(prompt: str) -> Iterator[str]:
    """Until the input ends. A blank line decides nothing."""
    return filter(None, iter(lambda: read_line(prompt), None))


def _word(reply: str) -> str:
    return reply.lower().rstrip(".! ")
