"""What a node of the machine is given: the state of the work, and journaled ways to act."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property, partial
from typing import Any

from planner_core.awaiting import awaited
from planner_core.engine.crew import Crew
from planner_core.engine.jobs import Job, run_all
from planner_core.engine.loop import ToolLoop
from planner_core.engine.names import CallNames
from planner_core.engine.progress import Progress
from planner_core.engine.workers import Assignment, delegate, use_tool
from planner_core.errors import ConfigError
from planner_core.events import PlanMade
from planner_core.journal.mismatch import expect
from planner_core.journal.model_calls import Conversation
from planner_core.journal.turn import Place
from planner_core.output import OutputType
from planner_core.plan.graph import Plan, Step
from planner_core.plan.reading import UnusableReply, read_plan
from planner_core.result import StepResult
from planner_core.tooling import Tool
from planner_core.values import Json, Object, as_text, to_value


class Run:
    """A planner's work on one request.

    A node runs again on every resume and replay, so it must reach the outside world only through these methods, and
    make its calls in the same order each time. `state` is for nodes to share; it is rebuilt that way, not stored.
    """

    def __init__(self, crew: Crew, assignment: Assignment, place: Place) -> None:
        self.state: dict[str, Any] = {}
        self.last_steps: list[StepResult] = []
        self.crew = crew
        self.assignment = assignment
        self.options = assignment.options
        self.progress = Progress(assignment.steps)
        self.home = self.place = place
        self.names = CallNames()
        self.fixed = False  # the plan was approved or given, so no model may change its calls
        self.cleared = False  # the plan may run

    @property
    def request(self) -> str:
        return self.assignment.request

    @property
    def deps(self) -> Any:
        return self.place.turn.host.deps

    @property
    def plan(self) -> Plan | None:
        return self.assignment.plan

    @property
    def steps(self) -> list[StepResult]:
        return self.assignment.steps

    @property
    def remaining(self) -> list[Step]:
        return [task.step for task in self.progress.todo]

    def ask(
        self, prompt: str, *, output_type: Any = None, system: str = "", role: str = "replanner"
    ) -> Coroutine[Any, Any, Any]:
        """Ask a model for text, or for a value of `output_type`. Usage is reported under `role`.

        The role "planner" uses the planner model, "executor" the agent model, and any other the replanner model.
        """
        place, crew = self.next_place(), self.crew
        output = None if output_type is None else OutputType(output_type)
        model = crew.models.get(role, crew.models["replanner"])
        loop = ToolLoop(role, model, crew.system(system), crew.prompts, Conversation(place), output=output)
        loop.conversation.say(as_text(to_value(prompt)))

        async def answer() -> Any:
            value = await loop.answer(place)
            return output.parse(value) if output else value

        return self._awaited_here(answer)

    def call(self, tool: str | Tool, /, **args: Any) -> Coroutine[Any, Any, Json]:
        """Call a tool, or one of the agent's by name. A failure raises `StepError`."""
        if not isinstance(tool, str | Tool):
            raise ConfigError(f"run.call takes a Tool or a tool's name, got {tool!r:.80}. Put @tool above a function.")
        name, found = (tool.name, tool) if isinstance(tool, Tool) else (tool, self.crew.tools.get(tool))
        place = self.next_place(counted=True)
        return self._awaited_here(partial(_copied, use_tool, place, name, found, to_value(args)))

    def delegate(self, worker: str, task: str) -> Coroutine[Any, Any, Json]:
        """Give a task to one of the agent's workers, by name. A failure raises `StepError`."""
        if not isinstance(worker, str):
            raise ConfigError(f"run.delegate takes a worker's name, got {worker!r:.80}.")
        place, found = self.next_place(counted=True), self.crew.workers.get(worker)
        return self._awaited_here(partial(_copied, delegate, place, worker, found, as_text(to_value(task))))

    async def gather(self, *calls: Awaitable[Any]) -> list[Any]:
        """Await calls, or chains of calls, side by side. Each finishes before a pause or a failure unwinds."""
        outputs: list[Any] = [None] * len(calls)
        name = next(self.names.own())

        async def collect(index: int) -> None:
            with self.names.under(f"{name}:{index + 1}:"):
                outputs[index] = await calls[index]

        await run_all([Job(partial(collect, index)) for index in range(len(calls))])
        return outputs

    async def remember(self, compute: Callable[[], Any]) -> Json:
        """Compute a value once, such as the time or a costly search; a resume or replay gets the recorded one."""

        async def record() -> Object:
            with self.names.under(None):  # a rerun skips this, and would not meet a call made here
                return {"value": to_value(await awaited(compute()))}

        return to_value((await self.next_place().once("value", record))["value"])

    async def propose(self, plan: Plan | Object | list[Any]) -> str:
        """Let a plan replace the steps that have not started. Returns the edge to take: "approve" or "execute"."""
        place = self.next_place()
        try:
            plan = self.checked(plan) if place.recorded("plan") is None else read_plan(plan)
        except UnusableReply as error:
            raise ConfigError(f"The plan is not valid: {error}") from None
        edge = await self.adopt(place, plan, given=True)
        expect(place.key, "the plan", self.plan and self.plan.to_value(), plan.to_value())
        return edge

    def tell(self, text: str) -> None:
        """Add a message to the planner's and replanner's conversation."""
        self.conversation.say(as_text(to_value(text)))

    def answer(self, response: Any, *, ok: bool | None = None) -> None:
        """Set the response: text, or a value that also becomes the output. `ok` overrides what the steps say."""
        value = to_value(response)
        output_type = None if ok is False and isinstance(value, str) else self.crew.output
        value = output_type.check(value) if output_type else value
        self.assignment.response, self.assignment.output_type = as_text(value), output_type
        self.assignment.output = value if output_type or not isinstance(value, str) else None
        if ok is not None:
            self.assignment.ok = ok

    # The rest is for the built-in phases, and is not public.

    @cached_property
    def conversation(self) -> Conversation:
        conversation = Conversation(self.place, self.assignment.history)
        conversation.say(self.request)
        return conversation

    def next_place(self, *, counted: bool = False) -> Place:
        # Taken when a call is made and not when it is awaited, so that gathered calls keep their keys.
        place = self.place.at(next(self.names.own()))
        if counted:
            place.unit = (place.key, 1)
        return place

    async def _awaited_here(self, work: Callable[[], Awaitable[Any]]) -> Any:
        self.names.own()  # any other task could outlive a pause
        return await work()

    def checked(self, value: Json) -> Plan:
        plan = self.progress.without_finished(read_plan(value))
        if faults := self.crew.faults(plan, self.progress.outputs):
            raise UnusableReply("\n".join(faults))
        return plan

    async def adopt(self, place: Place, plan: Plan | None, *, given: bool = False) -> str:
        """Put a plan in force: the recorded one, if there is one."""
        replan = self.cleared
        needs_approval = self.options["approval"] != "never"
        body = {"plan": plan and plan.to_value(), "scope": self.home.key, "replan": replan, "approval": needs_approval}
        await place.once("plan", body, "replan" if replan else None)
        record = place.turn.journal.get("plan", place.key)
        assert record is not None
        self.progress.revision += 1
        self.progress.earlier.new_plan(record.seq)
        self.replace_plan(Plan(**record.body["plan"]), place)
        if self.options["on_error"] == "replan":
            self.steps[:] = [step for step in self.steps if step.status != "skipped"]
        self.fixed, self.cleared = given, not needs_approval
        return "approve" if needs_approval else "execute"

    def replace_plan(self, plan: Plan, place: Place) -> None:
        self.assignment.plan = plan
        self.progress.adopt(plan, [any(tool.has_effects for tool in self.crew.reach(step)) for step in plan.steps])
        place.turn.emit(place.key, PlanMade, path=place.path, revision=self.progress.revision, plan=plan)


async def _copied(call: Callable[..., Awaitable[Json]], *args: Any) -> Json:
    """A node may change what it is given, and must get the same again when it is rerun."""
    return to_value(await call(*args))
