"""Compare the planner with the plain tool loop. Each answer goes to stderr, and the table to stdout."""

import argparse
import asyncio
import os
import sys

from planner_core import PlannerError
from planner_core.agents.models import model_from
from tests.bench.eval import report, tune
from tests.bench.eval.harness import MODES, attempt, summary

HALVES = {"tune": tune.TASKS, "report": report.TASKS, "all": tune.TASKS | report.TASKS}


async def evaluate(model, half, modes):
    attempts = {mode: [] for mode in modes}
    for mode in modes:
        for toolset, tasks in HALVES[half].items():
            for task in tasks:
                made = await attempt(mode, model, toolset(), task)
                attempts[mode].append(made)
                steps = [f"{s.tool or 'model'}({s.args}) -> {s.error or s.output}" for s in made.result.steps]
                verdict = f"{'right' if made.correct else 'WRONG'} {mode} {made.seconds:.0f} s: {task.question}"
                print(verdict, *steps, f"{made.result.status}: {made.result.response!r}", sep="\n    ", file=sys.stderr)
    return attempts


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.bench.eval", description=__doc__)
    parser.add_argument("--model", default=os.environ.get("PLANNER_MODEL") or "local")
    parser.add_argument("--half", choices=HALVES, default="report")
    parser.add_argument("--mode", choices=[*MODES, "both"], default="both")
    parser.add_argument("--max-tokens", type=int, help="a cap on each reply; a small model can run on for minutes")
    args = parser.parse_args(arguments)
    try:
        model = model_from(args.model, settings=args.max_tokens and {"max_tokens": args.max_tokens})
        attempts = asyncio.run(evaluate(model, args.half, list(MODES) if args.mode == "both" else [args.mode]))
    except PlannerError as error:
        sys.exit(f"error: {error}")
    print(f"Model: {args.model}. Tasks: {args.half}.\n\n{summary(attempts)}")


if __name__ == "__main__":
    main()
