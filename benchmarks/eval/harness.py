"""Running tasks, and adding up how they went.

A task has an `id`, a `kind` and a `request`. `build()` gives fresh tools and the ledger of their effects, and
`verdict(status, response, ledger)` says "right", "wrong" or "stopped". It may have options `for_agent` and `for_run`.
"""

import time
from dataclasses import dataclass

from benchmarks.eval.loop_prompt import INSTRUCTIONS, WithExamples
from planner_core import Agent, Limits, PlanAndExecuteAgent, PlannerError

MODEL_CALLS = 8
VERDICTS = {"right": "Right", "wrong": "Wrong", "stopped": "Stopped, and said so"}
FIGURES = {"calls": "Model calls", "input_tokens": "Input tokens", "cached_tokens": "of which cached"}
FIGURES |= {"output_tokens": "Output tokens"}


@dataclass(frozen=True)
class Attempt:
    """Plain data, so that a log can hold it. `mode` is a plan format, or "loop"."""

    model: str
    mode: str
    task: str
    kind: str
    verdict: str
    status: str
    response: str
    calls: list
    usage: dict
    seconds: float
    settings: dict | None = None  # all else that could have changed it


def _agent(mode, model, tools, limits, **options):
    if mode == "loop":
        return Agent(model=WithExamples(model), tools=tools, limits=limits, instructions=INSTRUCTIONS)
    return PlanAndExecuteAgent(model=model, tools=tools, plan_format=mode, limits=limits, **options)


async def attempt(mode, model, task, model_calls=MODEL_CALLS):
    start, (tools, ledger) = time.perf_counter(), task.build()
    options = {"limits": Limits(model_calls=model_calls), **getattr(task, "for_agent", {})}
    async with _agent(mode, model, tools, **options) as agent:
        try:
            result = await agent.run(task.request, **getattr(task, "for_run", {}))
        except PlannerError as error:
            if error.result is None or not error.result.usage.calls:
                raise  # the model cannot be reached at all, which says nothing about its answers
            result = error.result
    return Attempt(
        model.name,
        mode,
        task.id,
        task.kind,
        task.verdict(result.status, result.response, ledger),
        result.status,
        result.response,
        [f"{call.tool}({call.args}) -> {call.error or call.output}"[:200] for call in result.calls],
        {name: getattr(result.usage, name) for name in FIGURES},
        time.perf_counter() - start,
    )


def summary(attempts):
    """A Markdown table with a column for each mode."""
    modes, kinds = dict.fromkeys(each.mode for each in attempts), dict.fromkeys(each.kind for each in attempts)
    columns = [_column([each for each in attempts if each.mode == mode], kinds) for mode in modes]
    lines = [["", *modes], ["---"] * (len(modes) + 1)]
    lines += [[row, *(column[row] for column in columns)] for row in columns[0]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _column(attempts, kinds):
    def share(some, verdict):
        return f"{sum(each.verdict == verdict for each in some)} of {len(some)}"

    def total(name):
        counts = [each.usage[name] for each in attempts]
        return "unknown" if None in counts else f"{sum(counts):,}"

    by_kind = {f"Right: {kind}": share([each for each in attempts if each.kind == kind], "right") for kind in kinds}
    return {
        **{title: share(attempts, verdict) for verdict, title in VERDICTS.items()},
        **(by_kind if len(kinds) > 1 else {}),
        **{title: total(name) for name, title in FIGURES.items()},
        "Seconds": f"{sum(each.seconds for each in attempts):,.0f}",
    }
