"""Running tasks, and adding up how they went."""

import time
from dataclasses import dataclass

from planner_core import Agent, Limits, PlanAndExecuteAgent, PlannerError, Result
from tests.bench.eval.checks import Task
from tests.bench.eval.loop_prompt import INSTRUCTIONS, WithExamples

LIMITS = Limits(model_calls=8)

MODES = {
    "planner": lambda model, tools: PlanAndExecuteAgent(model=model, tools=tools, limits=LIMITS),
    "loop": lambda model, tools: Agent(
        model=WithExamples(model), tools=tools, limits=LIMITS, instructions=INSTRUCTIONS
    ),
}


@dataclass(frozen=True)
class Attempt:
    task: Task
    result: Result
    seconds: float

    @property
    def correct(self):
        # A turn that stopped lists its raw results, which is no answer.
        return self.result.status == "done" and self.task.accepts(self.result.response)


async def attempt(mode, model, tools, task):
    start = time.perf_counter()
    async with MODES[mode](model, tools) as agent:
        try:
            result = await agent.run(task.question)
        except PlannerError as error:
            if error.result is None or not error.result.usage.calls:
                raise  # the model cannot be reached at all, which says nothing about its answers
            result = error.result
    return Attempt(task, result, time.perf_counter() - start)


def summary(attempts):
    """A Markdown table with a column for each mode."""
    kinds = dict.fromkeys(each.task.kind for some in attempts.values() for each in some)
    columns = [_column(some, kinds) for some in attempts.values()]
    lines = [["", *attempts], ["---"] * (len(attempts) + 1)]
    lines += [[row, *(column[row] for column in columns)] for row in columns[0]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _column(attempts, kinds):
    def score(some):
        return f"{sum(each.correct for each in some)} of {len(some)}"

    def total(name):
        counts = [getattr(each.result.usage, name) for each in attempts]
        return "unknown" if None in counts else f"{sum(counts):,}"

    return {
        "Correct": score(attempts),
        **{kind: score([each for each in attempts if each.task.kind == kind]) for kind in kinds},
        "Model calls": total("calls"),
        "Input tokens": total("input_tokens"),
        "of which cached": total("cached_tokens"),
        "Output tokens": total("output_tokens"),
        "Seconds": f"{sum(each.seconds for each in attempts):,.0f}",
    }
