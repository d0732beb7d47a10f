"""Reversing finished effects, the last first. Each undo is a call like any other: recorded, and made once."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from planner_core.core.errors import RefusedError, StepError
from planner_core.core.marks import from_recorded
from planner_core.core.media import with_attachments
from planner_core.core.signatures import Signature, ToolContext
from planner_core.core.sources import Source
from planner_core.core.tool import Tool
from planner_core.core.values import Object, at_most, shorten
from planner_core.journal import kinds
from planner_core.journal.kinds import Reversible
from planner_core.runtime.passage import Proposal
from planner_core.runtime.policy import Gate
from planner_core.runtime.scope import Scope

_LISTED = 20
_FAILED_BEFORE = "It failed before ({}), and may have acted all the same."
_CURES = (
    "If it did, settle with any output; to make it again, with retry=True. To be asked less, have the undo raise "
    "RefusedError when nothing happened."
)


async def undo(
    scope: Scope, effects: Sequence[Reversible], tool_of: Callable[[Reversible], Tool | None]
) -> tuple[str, bool]:
    """Say what was undone and what was not, and whether all was."""
    undone, left, named, failure = [], [], [], None
    reversers: dict[Tool, _Reverser] = {}
    # The caller asked for it, so it waits for no list, stands in for no earlier call, and no limit cuts it short.
    scope = scope.with_policy(gate=Gate(), ledgers=(), spending=())
    for number, effect in enumerate(effects, 1):
        here, tool = scope.at(f"@{number}"), tool_of(effect)
        label = f"{effect['tool']}({shorten(effect['args'], 200)})"
        if "left" in effect:
            named.append(f"{label}: {effect['left']}")
        elif "output" not in effect:
            left.append(f"{label}: it is not known whether it took effect, or was undone")
        elif failure:
            left.append(f"{label}: not tried")  # an earlier effect may be what a later one depends on
        elif not here.has_begun and (tool is None or tool.undo is None):
            left.append(f"{label}: {'it has no undo' if tool else 'the agent does not have its tool'}")
        else:
            if tool and tool.undo and tool not in reversers:
                reversers[tool] = _Reverser(tool, tool.undo)
            try:
                args = {"output": effect["output"], "args": effect["args"]}
                # Or a planner under quarantine would read the original call's output in this one's arguments.
                sources = dict.fromkeys(args, frozenset([Source(effect["tool"], effect["key"], effect["key"], False)]))
                reverser = reversers[tool].of(effect) if tool in reversers else None
                name = f"undo {effect['tool']}"
                if "undo_error" in effect:
                    doubt: Any = {"tool": name, "args": args, "of": effect["key"], "undoes": effect["key"]}
                    doubt |= {"reason": _FAILED_BEFORE.format(effect["undo_error"]), "cures": _CURES}
                    await here.record(kinds.DOUBT, doubt)
                await here.past.announce_undo(effect)
                await here.call(Proposal(name, reverser, args, sources, undoes=effect["key"]))
                await here.past.free_identity(effect)
                undone.append(label)
            except StepError as error:
                failure = error
                left.append(f"{label}: its undo failed: {error}")
    titled = {"Undone:": at_most(_LISTED, undone), "Could not be undone:": left, "Left as they are:": named}
    text = "\n".join("\n- ".join([title, *lines]) for title, lines in titled.items() if lines)
    return text or "There was nothing to undo.", not left


class _Reverser(Tool):
    """Gives `undo` the output, and then the very arguments that were sent."""

    def __init__(self, tool: Tool, function: Callable[..., Any]) -> None:
        wants_context = Signature(function, {}).context

        def reverse(output: Any, args: Object, context: ToolContext[Any]) -> Any:
            sent, once, *_ = tool._restored(self._effect.get("asked", args), self._effect)
            if "as_asked" in self._effect and tool._restored(args, self._effect).sent != once:
                raise RefusedError("The values that were generated for the call are not recorded. Undo it by hand.")
            extra = {wants_context: context} if wants_context else {}
            output = from_recorded(output, self._effect.get("types"))
            return function(output, **with_attachments(sent, context.attachments), **extra)

        async def reverse_here(output: Any, args: Object, context: ToolContext[Any]) -> Any:
            return await reverse(output, args, context)

        is_async = inspect.iscoroutinefunction(function)
        super().__init__("undo", function=reverse_here if is_async else reverse, timeout=tool.timeout)

    def of(self, effect: Reversible) -> Tool:
        self._effect = effect
        return self
