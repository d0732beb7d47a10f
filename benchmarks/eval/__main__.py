"""Score a model on checkable tasks. Each answer goes to stderr, and a table for each suite to stdout."""

import argparse
import asyncio
import hashlib
import json
import os
import random
import sys
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks import bfcl_cases
from benchmarks.eval import bfcl, held_out, report, tune, tune_programs
from benchmarks.eval.checks import with_tools
from benchmarks.eval.harness import MODEL_CALLS, Attempt, attempt, summary
from planner_core import PlannerError, __version__
from planner_core.agents.models import model_from

SUITES = ("basics", "chains", "rows", "bfcl")
FORMATS = ("steps", "code")
SERVERS = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "AZURE_OPENAI_ENDPOINT")
HALVES = {
    "tune": [*with_tools(tune.TASKS), *tune_programs.TASKS],
    "report": [*with_tools(report.TASKS), *held_out.TASKS],
}
HALVES["all"] = HALVES["tune"] + HALVES["report"]


def tasks_of(suite, args):
    if suite == "bfcl":
        cases = bfcl_cases.load(args.bfcl_data or bfcl_cases.installed(), args.bfcl_sets)
        return [bfcl.Task(case) for case in cases]
    return [task for task in HALVES[args.half] if suite == (task.kind if task.kind in SUITES else "basics")]


def sample(tasks, size, seed):
    """In their own order, so that tasks with the same tools stay together and a prompt cache serves them."""
    if size is None or size >= len(tasks):
        return tasks
    return [tasks[index] for index in sorted(random.Random(seed).sample(range(len(tasks)), size))]


async def evaluate(model, modes, tasks, log, settings):
    """What the log already holds, for this model with these settings, is not tried again."""
    earlier = [Attempt(**json.loads(line)) for line in log.read_text().splitlines()] if log and log.exists() else []
    known = {(each.mode, each.task): each for each in earlier if (each.model, each.settings) == (model.name, settings)}
    attempts = []
    for mode in modes:
        for task in tasks:
            if (made := known.get((mode, task.id))) is None:
                made = replace(await attempt(mode, model, task, settings["model_calls"]), settings=settings)
                if log:
                    with log.open("a") as file:
                        print(json.dumps(asdict(made)), file=file)
            attempts.append(made)
            heading = f"{made.verdict} {mode} {task.id} {made.seconds:.0f} s: {task.request[:200]!r}"
            print(heading, *made.calls[:8], f"{made.status}: {made.response!r}", sep="\n    ", file=sys.stderr)
    return attempts


async def run(args):
    settings = {name: value for name in ("max_tokens", "thinking_tokens") if (value := getattr(args, name))}
    model = model_from(args.model, settings=settings or None)
    # All else that can change an attempt: the library's prompts, and the server behind a model's name.
    servers = {name: os.environ[name] for name in SERVERS if os.environ.get(name)}
    where = hashlib.sha256(json.dumps(servers).encode()).hexdigest()[:16]  # a URL may hold a password
    settings = {**settings, "model_calls": args.model_calls, "version": __version__, "server": where}
    formats = FORMATS if args.plan_format == "both" else [args.plan_format]
    modes = {"planner": formats, "loop": ["loop"], "both": [*formats, "loop"]}[args.mode]
    for suite in args.suites:
        if not (fitting := [mode for mode in modes if (suite, mode) != ("bfcl", "loop")]):
            print("bfcl scores plans, so it is left out for the tool loop.", file=sys.stderr)
            continue
        every = tasks_of(suite, args)
        tasks = sample(every, args.sample, args.seed)
        attempts = await evaluate(model, fitting, tasks, args.log, settings)
        half = "" if suite == "bfcl" else f", half: {args.half}"
        drawn = f": {len(tasks)} of {len(every):,} tasks, seed {args.seed}" * (len(tasks) < len(every))
        print(f"## {suite} on {args.model}{half}{drawn}\n\n{summary(attempts)}\n", flush=True)


def count(text):
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"give a whole number above 0, not '{text}'")
    return int(text)


def sample_size(text):
    return None if text == "all" else count(text)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.eval", description=__doc__)
    parser.add_argument("--model", default=os.environ.get("PLANNER_MODEL") or "local")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--half", choices=HALVES, default="report")
    parser.add_argument("--plan-format", choices=[*FORMATS, "both"], default="both")
    parser.add_argument("--mode", choices=["planner", "loop", "both"], default="planner", help="loop is a plain Agent")
    parser.add_argument("--sample", type=sample_size, default=40, metavar="N|all", help="most tasks of a suite (40)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the sample")
    parser.add_argument("--max-tokens", type=count, help="a cap on each reply; a small model can run on for minutes")
    parser.add_argument("--thinking-tokens", type=count, help="lets the embedded model think")
    parser.add_argument("--model-calls", type=count, default=MODEL_CALLS, help="most calls for a task (8; bfcl has 4)")
    parser.add_argument("--log", type=Path, metavar="FILE", help="keep each attempt here, and go on from those it has")
    parser.add_argument("--bfcl-sets", nargs="+", choices=bfcl_cases.SETS, default=bfcl_cases.SETS, metavar="SET")
    parser.add_argument("--bfcl-data", type=Path, metavar="FOLDER", help="BFCL's data, in place of installing it")
    try:
        asyncio.run(run(parser.parse_args(arguments)))
    except (PlannerError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
