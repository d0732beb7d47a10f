"""The sections that measure us beside other libraries."""

import contextlib
import http.client
import json
import subprocess
import sys

from tests.bench.environments import ROOT, VARIABLES, distributions, output_of, python
from tests.bench.measuring import Target, check, medians, table
from tests.bench.tasks import Task

OUR_LOOP, OUR_PLANNER = "planner-core `Agent`", "planner-core `PlanAndExecuteAgent`"
BARE, PLANNER_AGENT = "Bare `post()` loop", "PlannerAgent"
LANGGRAPH, PYDANTIC_AI, OPENAI_AGENTS = FRAMEWORKS = "LangGraph `create_agent`", "pydantic-ai", "openai-agents"

# A subject's environment and module.
SUBJECTS = {
    OUR_PLANNER: ("planner-core", "our_planner"),
    OUR_LOOP: ("planner-core", "our_loop"),
    BARE: ("planner-core", "bare_loop"),
    LANGGRAPH: ("langgraph", "langgraph"),
    PYDANTIC_AI: ("pydantic-ai", "pydantic_ai"),
    OPENAI_AGENTS: ("openai-agents", "openai_agents"),
    PLANNER_AGENT: ("planneragent", "planner_agent"),
}
SHORT, LONG = Task(True, 20), Task(True, 200)
DELAY = 0.2


class Lab(contextlib.ExitStack):
    """The model server, and a warmed-up process for each subject."""

    def __enter__(self):
        self._port = int(self._start(sys.executable, "tests.bench.server", env=VARIABLES).stdout.readline())
        self._subjects, self._warm = {}, set()
        return self

    def compare(self, subjects, tasks, rounds, *, http=True):
        cases = [(subject, task) for task in tasks for subject in subjects]
        return medians(cases, lambda case: self._measure(*case, http), rounds)

    def _measure(self, subject, task, http):
        if (subject, http) not in self._warm:
            self._warm.add((subject, http))
            self._measure(subject, SHORT, http)
        process = self._subjects.get(subject) or self._subjects.setdefault(subject, self._subject(*SUBJECTS[subject]))
        self._server("PUT", json.dumps(task))
        print(json.dumps({"task": task, "http": http}), file=process.stdin, flush=True)
        run = json.loads(process.stdout.readline() or sys.exit(f"{subject} failed on {task}."))
        run |= self._server("GET") if http else {}
        check(f"{subject}, {task}: the answer", run.pop("answer"), task.answer)
        check(f"{subject}, {task}: the look-ups", sorted(run.pop("keys")), sorted(task.keys))
        check(f"{subject}, {task}: the model calls", run["calls"], model_calls(subject, task))
        return run

    def _subject(self, environment, module):
        url = f"http://127.0.0.1:{self._port}"
        model = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "bench"}
        if module == "planner_agent":  # its "openai" provider is Azure
            model = {"AZURE_OPENAI_ENDPOINT": url, "AZURE_OPENAI_API_KEY": "bench"}
        return self._start(python(environment), "tests.bench.subjects", module, env=VARIABLES | model)

    def _start(self, interpreter, *arguments, env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = self.enter_context(subprocess.Popen([interpreter, "-m", *arguments], cwd=ROOT, env=env, **pipes))
        self.callback(process.kill)
        return process

    def _server(self, method, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request(method, "/", body)
            return json.load(connection.getresponse())


def model_calls(subject, task):
    if subject == PLANNER_AGENT:  # a plan; then for each step a call, its result and a replan
        return 1 + 3 * task.size + (0 if task.chain else 2)
    return task.size + 1 if task.chain and subject != OUR_PLANNER else 2


def cpu_per_call(title, subjects, rounds, *, http):
    """A chain of look-ups with no delay. The short one is noisier, and cheap, so it gets more rounds."""
    with Lab() as lab:
        runs = lab.compare(subjects, [SHORT], rounds * 3, http=http) | lab.compare(subjects, [LONG], rounds, http=http)
    cost = {case: run["cpu"] / run["calls"] * 1e6 for case, run in runs.items()}
    table(
        title, ["", "20 tool calls, µs", "200 tool calls, µs"], [[s, cost[s, SHORT], cost[s, LONG]] for s in subjects]
    )
    return cost


def engine(rounds):
    title = "Engine CPU per model turn and tool call (in-process model; ours with its journal in memory)"
    cost = cpu_per_call(title, [OUR_LOOP, *FRAMEWORKS], rounds, http=False)
    for task in (SHORT, LONG):
        best = min(cost[peer, task] for peer in FRAMEWORKS)
        yield Target(
            f"Engine CPU at {task.size} calls: the best peer's over ours", best / cost[OUR_LOOP, task], 15, True
        )


def over_http(rounds):
    subjects = [subject for subject in SUBJECTS if subject != OUR_PLANNER]
    cost = cpu_per_call("Client CPU per model call over HTTP", subjects, rounds, http=True)
    for task in (SHORT, LONG):
        ratio = cost[OUR_LOOP, task] / cost[BARE, task]
        yield Target(f"Client CPU over HTTP at {task.size} calls: ours over a bare loop's", ratio, 1.3)


def tasks(rounds):
    lookups, chain = Task(False, 8, DELAY), Task(True, 5, DELAY)
    with Lab() as lab:
        runs = lab.compare(SUBJECTS, [lookups, chain], rounds)
    for task, name, waits in ((lookups, "8 look-ups", 2 + 1), (chain, "Chain of 5", 2 + chain.size)):
        rows = [[subject, *(runs[subject, task][key] for key in ("calls", "bytes", "wall"))] for subject in SUBJECTS]
        table(f"{name} (200 ms per model call and tool)", ["", "Model calls", "Request bytes", "Seconds"], rows)
        ours, theirs = runs[OUR_PLANNER, task]["wall"], runs[PLANNER_AGENT, task]["wall"]
        loop = min(runs[subject, task]["wall"] for subject in (BARE, *FRAMEWORKS))
        yield Target(f"{name}: PlannerAgent's time over ours", theirs / ours, 3 if task.chain else 10, True)
        if task.chain:
            yield Target(f"{name}: the fastest tool loop's time over ours", loop / ours, 1.5, True)
        else:
            yield Target(f"{name}: our time over the fastest tool loop's", ours / loop, 1.1)
        yield Target(f"{name}: our time over the critical path", ours / (waits * DELAY), 1.15)
        yield Target(f"{name}: our model calls", runs[OUR_PLANNER, task]["calls"], 2, unit="")


def imports(rounds):
    agent = "from planner_core import PlanAndExecuteAgent"
    light = {"pydantic's `BaseModel`": ("base", "from pydantic import BaseModel"), "planner-core": ("base", agent)}
    light["pydantic, with one model defined"] = ("base", "import pydantic; pydantic.create_model('M', x=(int, 0))")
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
    times = medians(light, measure, rounds * 3) | medians(heavy, measure, rounds)
    # An environment of ours lacks only planner-core itself.
    counts = {name: len(distributions(env)) + 1 if agent in code else None for name, (env, code) in cases.items()}
    counts |= {name: len(distributions(cases[name][0])) for name in (*FRAMEWORKS, PLANNER_AGENT)}
    rows = [[name, times[name]["ms"], counts[name] or ""] for name in cases]
    table("Cold import", ["", "CPU, ms", "Distributions"], rows)
    pydantic, ours, _ = (times[name]["ms"] for name in light)
    yield Target("Cold import of the agent class: ours over pydantic's", ours / pydantic, 2)
    yield Target("Distributions in the base install", counts["planner-core"], 8, unit="")
