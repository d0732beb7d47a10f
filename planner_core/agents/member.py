"""An agent as the engine sees it: its settings, and the agents that it can give work to."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from planner_core.agents import arguments
from planner_core.agents.leases import LeaseRenewer, checked_lease
from planner_core.agents.manifest import tool_manifest
from planner_core.agents.models import ModelSpec, Pricing, model_from
from planner_core.agents.stores import store_from
from planner_core.context.knowledge import knowledge_text
from planner_core.core.checks import Check, checked
from planner_core.core.clock import SYSTEM_CLOCK, Clock
from planner_core.core.errors import ConfigError
from planner_core.core.limits import Limits
from planner_core.core.model import Model
from planner_core.core.prompts import Prompts, fill
from planner_core.core.store import Store
from planner_core.core.tool import Tool
from planner_core.core.usage import Price
from planner_core.core.values import Object, dumps, sha256, to_value
from planner_core.events import Listener
from planner_core.journal.kinds import Blob, Reversible
from planner_core.journal.signing import AuditKey, KeyMaterial
from planner_core.machine.brief import Brief, Report, zone
from planner_core.machine.workers import WorkerTool
from planner_core.plan.output import OutputType
from planner_core.plan.reading import UnusableReply
from planner_core.result import Result
from planner_core.runtime.scope import Scope


class Member(ABC):
    """The options of both agent classes. An agent holds only settings, so one object serves many runs at once."""

    def __init__(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        code: str | None = None,
        instructions: str | None = None,
        tools: Sequence[Any] | None = None,
        model_settings: Mapping[str, Any] | None = None,
        kb_path: str | os.PathLike[str] | None = None,
        knowledge: object = None,
        user_prompt: str = "{input}",
        prompts: Mapping[str, Any] | None = None,
        output_type: Any = None,
        store: str | Store | None = None,
        mongo_db_connection_string: str | None = None,
        db_name: str | None = None,
        audit_key: KeyMaterial | None = None,
        limits: Limits = Limits(),
        prices: Mapping[str, Price | Mapping[str, float]] | None = None,
        summarize_after: int = 4_000,
        nodes: Any = None,
        visible: bool = True,
        disabled: bool = False,
        enable_on_sections: Sequence[str] | None = ("*",),
        verbose: int = 0,
        clock: Clock = SYSTEM_CLOCK,
        timezone: str | None = None,
        require_signatures: bool | None = None,
        lease: float | None = None,
        check_input: Check | None = None,
        check_output: Check | None = None,
        on_event: Listener | None = None,
        policy: Callable[..., Any] | None = None,
    ) -> None:
        self.name = arguments.checked_id("name", "Agent" if name is None else name)
        self.code = arguments.checked_id("code", _code_of(self.name) if code is None else code)
        self._is_unnamed = name is None and code is None
        self.description = arguments.checked_text("description", description) or ""
        self.instructions = arguments.checked_text("instructions", instructions)
        self.user_prompt = arguments.checked_text("user_prompt", user_prompt) or "{input}"
        self.limits = arguments.checked_limits(limits)
        self.store = store_from(store, mongo_db_connection_string, db_name)
        self.visible = visible
        self.disabled = disabled
        self.enable_on_sections = ["*"] if enable_on_sections is None else arguments.listed(enable_on_sections)
        self.verbose = arguments.one_of("verbose", verbose, (0, 1, 2))
        if not isinstance(summarize_after, int) or summarize_after < 0:
            raise ConfigError(f"summarize_after must be a number of tokens, got {summarize_after!r}.")
        self._summarize_after = summarize_after
        self._has_store = (store, mongo_db_connection_string, db_name) != (None, None, None)
        self._tools = arguments.tools_by_name(tools)
        self._nodes = nodes
        self._clock = clock
        self._prompts = Prompts.replacing(prompts)
        self._knowledge = knowledge_text(kb_path, knowledge)
        self.output_type = output_type
        self._output = None if output_type in (None, str) else OutputType(output_type)
        self._audit_key = None if audit_key is None else AuditKey(audit_key)
        self._require_signatures = require_signatures
        if require_signatures and audit_key is None:
            raise ConfigError("require_signatures needs an audit_key to check them with.")
        self.lease = None if lease is None else checked_lease(lease, name, self.store)
        self._renewer = LeaseRenewer()
        self._check_input = arguments.checked_function("check_input", check_input)
        self._check_output = arguments.checked_function("check_output", check_output)
        self._on_event = arguments.checked_function("on_event", on_event)
        self.policy = arguments.checked_function("policy", policy)
        self._timezone = timezone
        if timezone is not None:
            zone(timezone)
        self._pricing = Pricing(prices)
        self._model_settings = model_settings
        self._models: dict[str, Model] = {}
        self._default_model: Model | None = None
        self._running: dict[tuple[asyncio.AbstractEventLoop, str], dict[asyncio.Task[Any], Any]] = {}  # by thread

    @property
    def tools(self) -> list[Tool]:
        return [tool for tool in self._tools.values() if not isinstance(tool, WorkerTool)]

    @property
    def model(self) -> Model | None:
        """A planner has up to three, and this is the one that plans."""
        return next(iter(self._models.values()), self._default_model)

    # What the engine needs of a worker.

    @abstractmethod
    async def _perform(self, scope: Scope, brief: Brief) -> Report: ...

    def _options(self) -> Object:
        given = {"timezone": self._timezone, "policy": self.policy is not None}
        return {"summarize_after": self._summarize_after} | {name: value for name, value in given.items() if value}

    def _output_check(self, speaker: str | None) -> Check | None:
        """Its own, after that of the agent to which it has handed the conversation."""
        agents = dict.fromkeys([self._speakers().get(speaker or "", self), self])
        checks = [agent._check_output for agent in agents if agent._check_output]

        async def both(text: str) -> str:
            return await checked(checks[1], await checked(checks[0], text))

        return both if len(checks) == 2 else next(iter(checks), None)

    def _available(self, section: str | None) -> bool:
        return not self.disabled and ("*" in self.enable_on_sections or section in self.enable_on_sections)

    def _tools_in_reach(self) -> Iterator[Tool]:
        return (tool for agent in self._team() for tool in agent._tools.values() if not isinstance(tool, WorkerTool))

    # What a subclass fills in or uses.

    def _colleagues(self) -> Sequence[Member]:
        """The agents that this one can give work to."""
        workers = (tool.worker for tool in self._tools.values() if isinstance(tool, WorkerTool))
        return [worker for worker in workers if isinstance(worker, Member)]

    def _speakers(self) -> Mapping[str, Member]:
        """The agents that can have the conversation, by code."""
        return {}

    @abstractmethod
    def _own_manifest(self) -> Object: ...

    @cached_property
    def _manifest(self) -> Blob:
        """What a replay must know of this agent, to do without its code."""
        value = {name.lstrip("_"): getattr(self, name) for name in ("name", "code", "user_prompt", "_is_unnamed")}
        value |= {"output": self._output and self._output.schema, "tools": [*map(tool_manifest, self._tools.values())]}
        value = to_value(value | self._own_manifest())
        return {"id": sha256(dumps(value))[:32], "value": value}

    def _given_plan(self, plan: Any, brief: Brief, section: str | None) -> Object:
        raise ConfigError("Only a PlanAndExecuteAgent can run a plan.")

    def _needs_model(self) -> bool:
        return True

    def _approval(self, approval: str, choices: Sequence[str]) -> str:
        """The first choice is the default."""
        if self.policy and arguments.one_of("approval", approval, choices) not in (choices[0], "effects"):
            raise ConfigError(f"A policy is about lists of effects, so it cannot go with approval={approval!r}.")
        return "effects" if self.policy else str(arguments.one_of("approval", approval, choices))

    def _policy_for(self, brief: Brief) -> Callable[..., Any] | None:
        return self.policy or (_missing_policy if brief.options.policy else None)

    def _use_models(self, **roles: tuple[ModelSpec | None, str, str]) -> None:
        """Set each role's model from (what was given, its provider, the argument's name)."""
        made: dict[tuple[str, str], Model] = {}
        for role, (spec, provider, argument) in roles.items():
            if spec is not None:
                model = model_from(spec, provider=provider, settings=self._model_settings, argument=argument)
                self._models[role] = made.setdefault((spec, provider), model) if isinstance(spec, str) else model
        if not self._models and (name := os.environ.get("PLANNER_MODEL")):
            self._default_model = model_from(name, settings=self._model_settings, argument="PLANNER_MODEL")

    def _background(self, brief: Brief) -> str:
        """What follows every system prompt, the most stable part first so that providers can cache it."""
        knowledge = self._knowledge and fill(self._prompts.knowledge, knowledge=self._knowledge)
        return "\n\n".join(filter(None, [knowledge, self.instructions, brief.instructions]))

    def _own_texts(self, brief: Brief) -> tuple[str, ...]:
        """What the user has written for this agent's prompts."""
        tools = (tool.description for tool in self._tools.values())
        texts = [self._knowledge, self.instructions, brief.instructions, *self._prompts.own_texts, *tools]
        return tuple(filter(None, texts))

    # The team as a whole.

    def _team(self) -> list[Member]:
        team: list[Member] = [self]
        for agent in team:
            team += [other for other in dict.fromkeys(agent._colleagues()) if other not in team]
        return team

    def _owners(self) -> dict[Tool, str]:
        """Two agents can each have a tool named "send", one for mail and one for text messages."""
        if not self._colleagues():
            return {}
        owners, by_name = {}, dict[str, dict[object, str]]()
        for agent in self._team():
            for tool in agent.tools:
                owners[tool] = by_name.setdefault(tool.name, {}).setdefault(tool.function, agent.code)
        return {tool: owner for tool, owner in owners.items() if len(by_name[tool.name]) > 1}

    def _tool_of(self, effect: Reversible) -> Tool | None:
        """The tool that made an effect. If agents have different tools of that name, it must be clear whose it was."""
        name, team = effect["tool"], [agent for agent in self._team() if effect["tool"] in agent._tools]
        named = [agent for agent in team if agent.code == effect.get("owner")]
        alone = [agent for agent in team if agent.name == (effect["agent"] or self.name) and len(agent._speakers()) < 2]
        found = ({agent._tools[name] for agent in agents} for agents in (team, alone, named))
        return next((tools.pop() for tools in found if len(tools) == 1), None)

    @property
    def _has_model(self) -> bool:
        return bool(self._models or self._default_model)

    def _all_models(self) -> list[Model]:
        models = [self._default_model, *(model for agent in self._team() for model in agent._models.values())]
        return list({id(model): model for model in models if model is not None}.values())

    def _check(self, limits: Limits, section: str | None, *, needs_model: bool = True) -> None:
        """Refuse to start live work that is bound to fail."""
        if not self._available(section):
            why = "is disabled" if self.disabled else f"runs only with section= one of {self.enable_on_sections}"
            raise ConfigError(f"The agent '{self.name}' {why}.")
        if needs_model and self._needs_model() and not self._has_model:
            raise ConfigError(
                "No model was given. Pass model='openai:ID', 'anthropic:ID' or 'local', or set PLANNER_MODEL."
            )
        for model in self._all_models():
            if hasattr(model, "check"):
                model.check()
            if limits.cost is not None and (unpriced := self._pricing.unpriced(model)):
                name = unpriced[0]
                raise ConfigError(f"Limits.cost needs a price for '{name}'. Pass prices={{'{name}': Price(...)}}.")

    def _typed(self, result: Result[Any]) -> Result[Any]:
        """Turn the stored output into a value of the output type of whichever agent answered."""
        if result.output is not None:
            output = self._speakers().get(result.agent or "", self)._output
            with contextlib.suppress(UnusableReply):  # the type has changed since, and the JSON is still the answer
                result.output = output.parse(result.output) if output else result.output
        return result


def _missing_policy(*_: object) -> None:
    raise ConfigError("This turn began under a policy, which must be asked now. Give the agent its policy=.")


def _code_of(name: str) -> str:
    """The letters and digits of a name, with the marks that belong to them: in Hindi, those are its vowels."""
    kept = (
        char if char.isalnum() or char == "_" or unicodedata.category(char)[0] == "M" else " " for char in name.lower()
    )
    return re.sub(" +", "_", "".join(kept))
