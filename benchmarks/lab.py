"""Running a task on a library, in a process of its own, and checking all that it did."""

import contextlib
import http.client
import json
import subprocess
import sys
import tempfile

from benchmarks.environments import ROOT, VARIABLES, python, release
from benchmarks.measuring import check, medians
from benchmarks.tasks import Invoices, Payments, to_order

OUR_LOOP, OUR_PLANNER = "planner-core, tool loop", "planner-core, JSON steps"
OUR_PROGRAM, OUR_PROCEDURE = "planner-core, program", "planner-core, procedure"
ON_SQLITE, ON_POSTGRESQL = "planner-core, program, on SQLite", "planner-core, program, on PostgreSQL"
RELEASED_LOOP, RELEASED_PROGRAM = "The last release, tool loop", "The last release, program"
NOW, RELEASED = "Now", "The last release"
CODE_MODE, BARE_BATCH = "pydantic-ai, code mode", "Bare `asyncio` loop"
BARE, PLANNER_AGENT, DBOS = "Bare `post()` loop", "PlannerAgent", "DBOS"
LANGGRAPH, PYDANTIC_AI, OPENAI_AGENTS = FRAMEWORKS = "LangGraph `create_agent`", "pydantic-ai", "OpenAI Agents SDK"

# A subject's environment and module.
SUBJECTS = {
    OUR_PROGRAM: ("planner-core", "our_program"),
    OUR_PROCEDURE: ("planner-core", "our_procedure"),
    OUR_PLANNER: ("planner-core", "our_planner"),
    OUR_LOOP: ("planner-core", "our_loop"),
    ON_SQLITE: ("planner-core", "our_program"),
    ON_POSTGRESQL: ("planner-core-both", "our_program"),
    NOW: ("planner-core", "our_payments"),
    RELEASED: ("release", "our_payments"),
    RELEASED_LOOP: ("release", "our_loop"),
    RELEASED_PROGRAM: ("release", "our_program"),
    CODE_MODE: ("code-mode", "code_mode"),
    BARE_BATCH: ("base", "bare_batch"),
    BARE: ("planner-core", "bare_loop"),
    LANGGRAPH: ("langgraph", "langgraph"),
    PYDANTIC_AI: ("pydantic-ai", "pydantic_ai"),
    OPENAI_AGENTS: ("openai-agents", "openai_agents"),
    PLANNER_AGENT: ("planneragent", "planner_agent"),
}
ON_POSTGRES = {
    OUR_LOOP: ("planner-core-postgres", "our_loop"),
    LANGGRAPH: ("langgraph-postgres", "langgraph"),
    DBOS: ("dbos", "dbos"),
}


class Lab(contextlib.ExitStack):
    """A warmed-up process for each subject. `way` names the function of its module that builds the agent."""

    def __init__(self, way="over_http", postgres=None):
        super().__init__()
        self._way, self._postgres = way, postgres
        self._subjects, self._port = {}, None

    def compare(self, subjects, tasks, rounds):
        cases = [(subject, task) for task in tasks for subject in subjects]
        return medians(cases, lambda case: self.measure(*case), rounds)

    def measure(self, subject, task):
        process = self.warmed_up(subject, task)
        if self._port:
            self._server("PUT", json.dumps(to_order(task)))
        print(json.dumps(to_order(task)), file=process.stdin, flush=True)
        run = json.loads(process.stdout.readline() or sys.exit(f"{subject} failed on {task}."))
        run |= self._server("GET") if self._port else {}
        check(f"{subject}, {task}: the answer", run.pop("answer"), task.answer)
        check(f"{subject}, {task}: the tool calls", sorted(run.pop("log")), sorted(task.tool_calls))
        check(f"{subject}, {task}: the model calls", run["calls"], model_calls(subject, task))
        return run

    def warmed_up(self, subject, task):
        """The subject's process, which has done a small task of this kind."""
        if subject not in self._subjects:
            environment, module = (ON_POSTGRES if self._way == "on_postgres" else SUBJECTS)[subject]
            arguments = ["benchmarks.subjects", module, self._way]
            folder = self.enter_context(release()) if environment == "release" else ROOT
            variables = self._database(subject) | self._model(subject)
            self._subjects[subject] = self._start(python(environment), arguments, variables, folder)
            self.measure(subject, task.warm_up)
        return self._subjects[subject]

    def _database(self, subject):
        if subject == ON_SQLITE:
            return {"DATABASE": f"sqlite:///{self.enter_context(tempfile.TemporaryDirectory())}/runs.db"}
        if subject == ON_POSTGRESQL or self._way == "on_postgres":
            return {"DATABASE": self._postgres.new_database()}
        return {}

    def _model(self, subject):
        if self._way != "over_http":
            return {}
        self._port = self._port or int(self._start(sys.executable, ["benchmarks.server"], {}).stdout.readline())
        url = f"http://127.0.0.1:{self._port}"
        if subject == PLANNER_AGENT:  # its "openai" provider is Azure
            return {"AZURE_OPENAI_ENDPOINT": url, "AZURE_OPENAI_API_KEY": "bench"}
        return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "bench"}

    def _start(self, interpreter, arguments, variables, folder=ROOT):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen([interpreter, "-m", *arguments], cwd=folder, env=VARIABLES | variables, **pipes)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def _server(self, method, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request(method, "/", body)
            return json.load(connection.getresponse())


def model_calls(subject, task):
    if subject in (OUR_PROCEDURE, BARE_BATCH) or isinstance(task, Payments):
        return 0
    if subject in (OUR_PROGRAM, ON_SQLITE, ON_POSTGRESQL, RELEASED_PROGRAM, CODE_MODE):
        return 1
    if isinstance(task, Invoices):
        return 4
    if subject == PLANNER_AGENT:  # a plan; then for each step a call, its result and a replan
        return 1 + 3 * task.size + (0 if task.chain else 2)
    return task.size + 1 if task.chain and subject != OUR_PLANNER else 2
