"""Giving the executor model one piece of work. It gets all of its input, or the work fails."""

from __future__ import annotations

from planner_core.core.errors import StepError
from planner_core.core.limits import StopReason
from planner_core.core.values import Json
from planner_core.machine.config import Config
from planner_core.machine.loop import ToolLoop
from planner_core.machine.workers import Task
from planner_core.plan.output import OutputType
from planner_core.runtime.conversation import Conversation
from planner_core.runtime.halts import Stop
from planner_core.runtime.model_call import ROOM_CHARS
from planner_core.runtime.scope import Scope


async def refuse_if_too_long(scope: Scope, request: str) -> None:
    """A model that is shown a third of a list gives a wrong total, and nobody can tell."""
    budget = scope.limits.prompt_chars or ROOM_CHARS + len(scope.start["prompt"])
    if ((call := scope.past.call) and call.error and not call.proposal) if scope.has_begun else len(request) > budget:
        await scope.refuse(
            f"Not run: its input has {len(request):,} characters, and a prompt may have {budget:,}. "
            "Give it a part at a time, use a tool, or raise Limits.prompt_chars."
        )


async def ask_executor(
    config: Config,
    scope: Scope,
    system: str,
    task: Task,
    *,
    tool: str | None = None,
    output: OutputType | None = None,
) -> Json:
    """Text, a value of the `output` type, or the result of the `tool`."""
    await refuse_if_too_long(scope, task.request)
    conversation = Conversation(sources=task.sources)
    conversation.say(task.request, files=dict.fromkeys(task.files))
    offered = {tool: config.tools[tool]} if tool and tool in config.tools else {}
    model, system = config.model("executor"), config.system(system)
    loop = ToolLoop("executor", model, system, config.prompts, conversation, offered, output, own=config.own)
    loop.files = task.files
    try:
        return await (loop.answer(scope) if tool is None else loop.call_once(scope, tool))
    except Stop as stop:
        if stop.reason not in (StopReason.INVALID_OUTPUT, StopReason.PROMPT_CHARS):
            raise
        raise StepError(stop.message) from None
