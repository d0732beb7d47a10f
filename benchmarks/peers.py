"""The sections that measure our overhead beside other libraries'.

In `tasks`, each model call and tool takes 200 ms, and a tool loop asks for all independent look-ups at once. JSON steps
send more bytes than a loop does, because their prompt holds worked examples and a schema, and is sent twice.
"""

from benchmarks.environments import distributions, output_of
from benchmarks.lab import (
    BARE,
    FRAMEWORKS,
    LANGGRAPH,
    OPENAI_AGENTS,
    OUR_LOOP,
    OUR_PLANNER,
    OUR_PROGRAM,
    PLANNER_AGENT,
    PYDANTIC_AI,
    RELEASED_LOOP,
    Lab,
)
from benchmarks.measuring import Target, medians, table
from benchmarks.tasks import Task

SHORT, LONG = Task(True, 20), Task(True, 200)
DELAY = 0.2


def cpu_per_call(title, subjects, rounds, way):
    """A chain of look-ups with no delay. The short one is noisier, and cheap, so it gets more rounds."""
    with Lab(way) as lab:
        runs = lab.compare(subjects, [SHORT], rounds * 3) | lab.compare(subjects, [LONG], rounds)
    cost = {case: run["cpu"] / run["calls"] * 1e6 for case, run in runs.items()}
    table(
        title, ["", "20 tool calls, µs", "200 tool calls, µs"], [[s, cost[s, SHORT], cost[s, LONG]] for s in subjects]
    )
    return cost


def engine(rounds):
    title = "Engine CPU per model turn and tool call"
    cost = cpu_per_call(title, [OUR_LOOP, RELEASED_LOOP, *FRAMEWORKS], rounds, "in_process")
    for task in (SHORT, LONG):
        best = min(cost[peer, task] for peer in FRAMEWORKS)
        yield Target(
            f"Engine CPU at {task.size} calls: the best peer's over ours", best / cost[OUR_LOOP, task], 10, True
        )


def over_http(rounds):
    subjects = [OUR_LOOP, BARE, *FRAMEWORKS]
    cost = cpu_per_call("Client CPU per model call over HTTP", subjects, rounds, "over_http")
    for task in (SHORT, LONG):
        ratio = cost[OUR_LOOP, task] / cost[BARE, task]
        yield Target(f"Client CPU over HTTP at {task.size} calls: ours over a bare loop's", ratio, 1.3)


def tasks(rounds):
    lookups, chain = Task(False, 8, DELAY), Task(True, 5, DELAY)
    subjects = [OUR_PROGRAM, OUR_PLANNER, OUR_LOOP, BARE, *FRAMEWORKS, PLANNER_AGENT]
    with Lab() as lab:
        runs = lab.compare(subjects, [lookups, chain], 1)  # the time is nearly all waiting, and hardly varies
    for task, name, waits in ((lookups, "8 look-ups", 2 + 1), (chain, "Chain of 5", 2 + chain.size)):
        rows = [[subject, *(runs[subject, task][key] for key in ("calls", "bytes", "wall"))] for subject in subjects]
        table(name, ["", "Model calls", "Request bytes", "Seconds"], rows)
        ours, theirs = runs[OUR_PLANNER, task]["wall"], runs[PLANNER_AGENT, task]["wall"]
        loop = min(runs[subject, task]["wall"] for subject in (BARE, *FRAMEWORKS))
        name += ", as JSON steps"
        yield Target(f"{name}: PlannerAgent's time over ours", theirs / ours, 3 if task.chain else 10, True)
        if task.chain:
            yield Target(f"{name}: the fastest tool loop's time over ours", loop / ours, 1.5, True)
        else:
            yield Target(f"{name}: our time over the fastest tool loop's", ours / loop, 1.1)
        yield Target(f"{name}: our time over the critical path", ours / (waits * DELAY), 1.15)
        yield Target(f"{name}: model calls", runs[OUR_PLANNER, task]["calls"], 2, unit="")
    program, fewest = runs[OUR_PROGRAM, chain], min(runs[peer, chain]["bytes"] for peer in (BARE, *FRAMEWORKS))
    yield Target("Chain of 5, as a program: model calls", program["calls"], 1, unit="")
    yield Target(
        "Chain of 5, as a program: request bytes, against the best loop's", program["bytes"], fewest - 1, unit=""
    )


def imports(rounds):
    agent = "from planner_core import PlanAndExecuteAgent"
    light = {
        "pydantic, with one model defined": ("base", "import pydantic; pydantic.create_model('M', x=(int, 0))"),
        "planner-core": ("base", agent),
    }
    heavy = {
        "openai": ("planner-core", "from openai import AsyncOpenAI"),
        "planner-core, with the OpenAI adapter and SDK": (
            "planner-core",
            f"{agent}; import planner_core.providers.openai_chat; from openai import AsyncOpenAI",
        ),
        LANGGRAPH: ("langgraph", "from langchain.agents import create_agent; from langchain_openai import ChatOpenAI"),
        PYDANTIC_AI: ("pydantic-ai", "from pydantic_ai import Agent; import pydantic_ai.models.openai"),
        OPENAI_AGENTS: ("openai-agents", "from agents import Agent, OpenAIChatCompletionsModel"),
        PLANNER_AGENT: ("planneragent", "from PlannerAgent.agent import PlanAndExecuteAgent"),
    }
    cases = light | heavy

    def measure(name):
        environment, statement = cases[name]
        code = f"import time; began = time.process_time(); {statement}; print(time.process_time() - began)"
        return {"ms": float(output_of(environment, code)) * 1000}

    medians([name for name, (_, code) in cases.items() if agent in code], measure, 1)  # pip has compiled the others
    times = medians(light, measure, rounds * 7) | medians(heavy, measure, rounds)
    # An environment of ours lacks only planner-core itself.
    counts = {name: len(distributions(env)) + 1 if agent in code else None for name, (env, code) in cases.items()}
    counts |= {name: len(distributions(cases[name][0])) for name in (*FRAMEWORKS, PLANNER_AGENT)}
    rows = [[name, times[name]["ms"], counts[name] or ""] for name in cases]
    table("Cold import", ["", "CPU, ms", "Distributions"], rows)
    pydantic, ours = (times[name]["ms"] for name in light)
    yield Target("Cold import of the agent class: ours over pydantic's with one model", ours / pydantic, 1.5)
    yield Target("Distributions in the base install", counts["planner-core"], 9, unit="")
