"""GOAP beside pyperplan, which is GPL: it is only run, as a command on PDDL files.

pyperplan gets A* with the fastest of its admissible heuristics for each problem, and is charged only the search time
that it logs: parsing, grounding and its own pruning are free. Our time includes all setup.
"""

import math
import re
import resource
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.environments import VARIABLES, python
from benchmarks.measuring import Target, check, medians, shown, table
from planner_core.goap import GOAPPlanner, NoPlanError, SearchLimitError
from tests.goap import problems

HEURISTICS = ("blind", "lmcut", "hmax")
PATIENCE = 8  # seconds of search
STARTUP = 1  # more than pyperplan needs to start and to read any of these problems

INDEPENDENT = "12 independent sub-goals"
CRAFTING = {f"Crafting, 4 layers, seed {seed}": problems.crafting(4, 6, seed) for seed in range(3)}
CRAFTING["Crafting, 5 layers"] = problems.crafting(5, 8, 0)
PROBLEMS = {
    "Chain of 3": problems.chain(3),
    "Chain of 30, 300 irrelevant actions": problems.chain(30, 300),
    "4 independent sub-goals": problems.independent(4),
    INDEPENDENT: problems.independent(12),
    **CRAFTING,
    "Gripper, 8 balls": problems.gripper(8),
    "6 blocks": problems.blocks(6),
    "7 blocks": problems.blocks(7),
    "8 blocks": problems.blocks(8),
    "Unsolvable: a missing fact": problems.missing_fact(8),
    "Unsolvable: one ticket, two uses": problems.one_ticket(7),
    "Unsolvable: a ring of 6 blocks": problems.blocks(6, cyclic=True),
}


def write_pddl(folder, actions, goal, state):
    def atoms(facts):
        return " ".join(f"({name})" if holds else f"(not ({name}))" for name, holds in facts.items())

    parts = [state, goal.conditions, *(part for action in actions for part in (action.preconditions, action.effects))]
    predicates = atoms({name: True for part in parts for name in part})
    operators = "\n".join(
        f"(:action {action.name} :parameters ()"
        f" :precondition (and {atoms(action.preconditions)}) :effect (and {atoms(action.effects)}))"
        for action in actions
    )
    domain = f"(define (domain bench) (:requirements :strips) (:predicates {predicates})\n{operators})"
    problem = f"(define (problem one) (:domain bench) (:init {atoms(state)}) (:goal (and {atoms(goal.conditions)})))"
    Path(folder, "domain.pddl").write_text(domain)
    Path(folder, "problem.pddl").write_text(problem)


def pyperplan(folder, heuristic, patience=None):
    """Its seconds of search, infinite if it ran out of time, and its plan's length."""

    def limit():
        resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(patience + STARTUP),) * 2)

    done = subprocess.run(
        [python("pyperplan").with_name("pyperplan"), "-s", "astar", "-H", heuristic, "domain.pddl", "problem.pddl"],
        cwd=folder,
        env=VARIABLES,
        capture_output=True,
        text=True,
        preexec_fn=None if patience is None else limit,
    )
    if patience is not None and done.returncode in (-signal.SIGKILL, -signal.SIGXCPU):
        return math.inf, None
    check(f"pyperplan's exit code ({done.stderr[-300:]})", done.returncode, 0)
    length = re.search(r"Plan length: (\d+)", done.stdout)
    return float(re.search(r"Search time: (\S+)", done.stdout)[1]), length and int(length[1])


def ours(actions, goal, state, optimal=True):
    began = time.process_time()
    try:
        plan = GOAPPlanner(actions, goal, optimal=optimal).plan(state)
    except NoPlanError:
        plan = None
    except SearchLimitError as error:
        raise SystemExit(str(error)) from None
    seconds = time.process_time() - began
    return seconds, plan and problems.price(plan, goal, state)[1]


def compare(name, problem, rounds):
    """Our plan's length, both times, and pyperplan's heuristic: None if it never finished, and its time is a bound."""
    _, length = ours(*problem)
    with tempfile.TemporaryDirectory() as folder:
        write_pddl(folder, *problem)
        best, heuristic = PATIENCE, None
        for candidate in HEURISTICS:
            seconds, _ = pyperplan(folder, candidate, best)
            if seconds < 0.1:  # under a limit, Linux counts CPU time in whole ticks
                seconds, _ = pyperplan(folder, candidate)
            if seconds < (best if heuristic else math.inf):
                best, heuristic = seconds, candidate

        def measure(solve):
            seconds, found = solve()
            check(f"{name}: the length of the best plan", found, length)
            return {"seconds": seconds}

        solvers = [lambda: ours(*problem), *[lambda: pyperplan(folder, heuristic)] * bool(heuristic)]
        times = [run["seconds"] for run in medians(solvers, measure, rounds).values()]
    return length, times[0], times[1] if heuristic else PATIENCE, heuristic


def quick(rounds):
    """The search with `optimal=False`. Actions and conditions are shuffled, so that their order gives no hint."""

    def families(count, seeds):
        awkward = problems.awkward_blocks(count).values()
        yield f"{count} blocks, random", [problems.shuffled(problems.random_blocks(count, n), n) for n in range(seeds)]
        yield f"{count} blocks, adversarial", [problems.shuffled(each, n) for each in awkward for n in range(3)]

    rows = []
    for name, family in families(15, 50):
        times, lengths = zip(*(ours(*problem, optimal=False) for problem in family), strict=True)
        check(f"{name}: problems with no plan", lengths.count(None), 0)
        rows.append([name, len(family), statistics.median(times) * 1000, max(times) * 1000, max(lengths)])
    table("GOAP, optimal=False", ["", "Problems", "Median CPU ms", "Slowest CPU ms", "Longest plan"], rows)
    excess = []
    for name, family in families(6, 50):
        ratios = [(ours(*problem, optimal=False)[1] or 1) / (ours(*problem)[1] or 1) for problem in family]
        excess.append([name, len(family), statistics.mean(ratios), max(ratios)])
    table("GOAP, optimal=False: its plan's length over the best", ["", "Problems", "Mean", "Worst"], excess)
    slowest = max(row[3] for row in rows) / 1000
    yield Target("GOAP, 15 blocks with optimal=False: CPU time, at the most", slowest, 1, unit=" s")


def goap(rounds):
    rows, gains = [], {}
    for name, problem in PROBLEMS.items():
        length, our_time, their_time, heuristic = compare(name, problem, rounds)
        gains[name], over = their_time / our_time, "" if heuristic else "over "
        theirs = [over + shown(float(their_time * 1000)), heuristic or "none finished", f"{over}{shown(gains[name])}x"]
        rows.append([name, len(problem[0]), length or "none", our_time * 1000, *theirs])
    header = ["", "Actions", "Best plan", "Ours, CPU ms", "pyperplan, CPU ms", "Its heuristic", "Its time over ours"]
    table("GOAP, optimal", header, rows)
    yield Target(f"GOAP, {INDEPENDENT}: pyperplan's time over ours", gains[INDEPENDENT], 100, True)
    yield Target("GOAP, crafting: pyperplan's time over ours, at the least", min(map(gains.get, CRAFTING)), 10, True)
