"""`PlanAndExecuteAgent`."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast

from planner_core.agents import arguments
from planner_core.agents.base import BaseAgent
from planner_core.agents.member import Member
from planner_core.agents.models import ModelSpec
from planner_core.agents.options import RunOptions, SharedOptions
from planner_core.agents.stores import store_from
from planner_core.core.errors import ConfigError, PlannerError
from planner_core.core.model import Model
from planner_core.core.values import Object
from planner_core.machine.brief import Brief, Options, Report
from planner_core.machine.catalogue import as_catalogue
from planner_core.machine.config import Config
from planner_core.machine.progress import Progress
from planner_core.machine.run import Run, format_class, format_name
from planner_core.machine.table import Strategy, drive
from planner_core.machine.workers import WorkerTool, available_in
from planner_core.plan.graph import Plan
from planner_core.plan.reading import UnusableReply, read_plan
from planner_core.result import Output
from planner_core.runtime.scope import Scope

if TYPE_CHECKING:
    from typing_extensions import TypeForm

_ROLES = ("planner", "replanner", "executor")


class PlanAndExecuteAgent(BaseAgent[Output]):
    """Plans a graph of calls, runs it, and answers. `shared` are the options of both agent classes."""

    def __init__(
        self,
        *,
        model: ModelSpec | None = None,
        planner_model: ModelSpec | None = None,
        replanner_model: ModelSpec | None = None,
        agent_model: ModelSpec | None = None,
        planner_provider: str = "openai",
        replanner_provider: str = "openai",
        agent_provider: str = "openai",
        workers: Sequence[BaseAgent] = (),
        strategy: Strategy | None = None,
        approval: Literal["never", "plan", "chat", "effects", "unplanned"] = "unplanned",
        replan: Literal["when_needed", "every_step", "never"] = "when_needed",
        on_error: Literal["replan", "skip", "stop", "undo"] = "replan",
        on_worker_fault: Literal["raise", "fail"] = "raise",
        plan_format: Literal["steps", "code"] = "steps",
        quarantine: bool = False,
        tools_in_full: int | None = None,
        name: str | None = None,
        description: str | None = None,
        output_type: TypeForm[Output] | None = None,
        **shared: Unpack[SharedOptions],
    ) -> None:
        arguments.refuse_unknown(shared, PlanAndExecuteAgent.__init__, BaseAgent.__init__)
        if not isinstance(strategy, Strategy | None):
            raise ConfigError(f"strategy must be a Strategy, got {strategy!r:.80}.")
        self.strategy = strategy or Strategy.default()
        shared["tools"] = [shared.get("tools"), self.strategy.tools]
        super().__init__(name, description, output_type=output_type, **shared)
        self.approval = self._approval(approval, ("unplanned", "never", "plan", "chat", "effects"))
        self.replan = arguments.one_of("replan", replan, ("when_needed", "every_step", "never"))
        self.on_error = arguments.one_of("on_error", on_error, ("replan", "skip", "stop", "undo"))
        self.on_worker_fault = arguments.one_of("on_worker_fault", on_worker_fault, ("raise", "fail"))
        self.plan_format = arguments.one_of("plan_format", plan_format, ("steps", "code"))
        self.quarantine = arguments.one_of("quarantine", quarantine, (False, True))
        self.tools_in_full = tools_in_full
        if quarantine and plan_format != "code":
            raise ConfigError("quarantine=True needs plan_format='code'.")
        if quarantine and (quoting := [name for name, tool in self._tools.items() if tool._quotes_untrusted]):
            raise ConfigError(
                f"The description of '{quoting[0]}' shows the planner sample cells, which quarantine forbids. "
                "Give tables() samples=False, or trusted=True if outsiders cannot write the data."
            )
        if tools_in_full is not None and (type(tools_in_full) is not int or tools_in_full < 1):
            raise ConfigError(f"tools_in_full must be a count, such as 10, got {tools_in_full!r:.80}.")
        team = distinct_agents([*arguments.listed(workers), *self.strategy.workers])
        self._workers = {worker.name: worker for worker in team}
        self._has_own_strategy = strategy is not None
        given = {
            "planner": (planner_model, planner_provider, "planner_model"),
            "replanner": (replanner_model, replanner_provider, "replanner_model"),
            "executor": (agent_model, agent_provider, "agent_model"),
        }
        self._use_models(**{role: (model, of[1], "model") if of[0] is None else of for role, of in given.items()})

    async def draft(self, user_input: str, user_id: str | None = None, **options: Unpack[RunOptions]) -> Plan:
        """Have the planner write a plan, and check it. Nothing runs, and nothing is stored. `options` are `run`'s."""
        drafter = copy.copy(self)
        drafter.approval, drafter.store, drafter.strategy = "plan", store_from(None), Strategy.default()
        drafter.lease = drafter._check_output = drafter.policy = None
        result = await drafter.run(user_input, user_id, **options)
        if result.status != "needs_approval" or result.plan is None:
            error = PlannerError(f"The planner wrote no plan. It said: {result.response}")
            error.result = result
            raise error
        return result.plan

    def save_graph_diagram(self, save_path: str | os.PathLike[str]) -> None:
        """Draw the strategy's table, offline, as .png, .jpg, .svg or Mermaid (.mmd)."""
        from planner_core.agents.diagram import save_diagram

        save_diagram(self.strategy.start, self.strategy.edges, save_path)

    async def _perform(self, scope: Scope, brief: Brief) -> Report:
        fallback = next(iter(self._models.values()), scope.policy.model)
        models = {role: self._models.get(role, fallback) for role in _ROLES}
        config = self._config(brief, scope.start["section"], models, scope.now)
        options = brief.options
        scope = scope.gated(options.approval, self._policy_for(brief), quarantine=options.quarantine)
        if options.tools_in_full:
            config = as_catalogue(config, brief.request, options.tools_in_full)
        if options.on_worker_fault == "fail":
            scope = scope.with_policy(faults_below=min(scope.policy.depth, scope.policy.faults_below))
        return await drive(self.strategy, Run(config, brief, scope.with_policy(model=models["executor"])))

    def _config(self, brief: Brief, section: str | None, models: dict[str, Model | None], now: datetime) -> Config:
        tools = {name: tool for name, tool in self._tools.items() if available_in(section, tool)}
        if brief.tools is not None:
            tools = {name: tools[name] for name in brief.tools if name in tools}
        is_program = brief.plan is not None and brief.plan.code is not None
        workers = {name: worker for name, worker in self._workers.items() if available_in(section, worker)}
        return Config(
            options=brief.options._replace(plan_format="code") if is_program else brief.options,
            models=models,
            tools=self._tools,
            workers=self._workers,
            on_offer=(tools, workers),
            prompts=self._prompts,
            background=self._background(brief),
            output=self._output,
            own=(*self._own_texts(brief), *(worker.description for worker in workers.values())),
            now=brief.options.local(now),
            tool_of=self._tool_of,
        )

    def _options(self) -> Object:
        # A record leaves these out at their defaults.
        later = {
            name: getattr(self, name) for name in ("on_worker_fault", "plan_format", "quarantine", "tools_in_full")
        }
        changed = {name: value for name, value in later.items() if value != Options._field_defaults[name]}
        return {
            **super()._options(),
            "approval": self.approval,
            "replan": self.replan,
            "on_error": self.on_error,
            **changed,
        }

    def _own_manifest(self) -> Object:
        return {"strategy": "own" if self._has_own_strategy else "built-in"}

    def _colleagues(self) -> Sequence[Member]:
        return [*self._workers.values(), *super()._colleagues()]

    def _needs_model(self) -> bool:
        return not self._has_own_strategy

    def _given_plan(self, plan: Any, brief: Brief, section: str | None) -> Object:
        config = self._config(brief, section, {}, datetime.now(UTC))
        try:
            if isinstance(plan, str):
                raise UnusableReply("it is text; for a program, pass Plan.from_code(text)")
            given = read_plan(plan)
            if faults := (form := format_class(format_name(given))(Progress(config, brief, cast(Scope, None)))).faults(
                given
            ):
                raise UnusableReply("; ".join(faults))
        except UnusableReply as error:
            raise ConfigError(f"The plan is not valid: {error}") from None
        if given.code is not None and not self._has_model:
            for name in sorted(cast(Any, form).reaches(given)):
                if _lacks_a_model(name, config.callables.get(name)):
                    raise ConfigError(
                        f"The program calls {name}, which needs a model. Pass model=..., or set PLANNER_MODEL."
                    )
        return given.to_value()


def _lacks_a_model(name: str, target: object) -> bool:
    if target is None:
        return name in ("extract", "write")
    worker = target.worker if isinstance(target, WorkerTool) else target
    return isinstance(worker, Member) and worker._needs_model() and not worker._has_model


def distinct_agents(agents: Sequence[Any]) -> list[BaseAgent]:
    for index, agent in enumerate(agents):
        if not isinstance(agent, BaseAgent):
            raise ConfigError(f"{agent!r:.80} is not an agent. Pass an Agent or a PlanAndExecuteAgent.")
        for trait in ("name", "code"):
            if any(getattr(other, trait) == getattr(agent, trait) for other in agents[:index]):
                raise ConfigError(f"Two agents have the {trait} '{getattr(agent, trait)}'. Give each its own.")
    return list(agents)
