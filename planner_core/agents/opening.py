"""From the arguments of `run` to the first record of a turn."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from planner_core.agents import arguments, turns
from planner_core.agents.member import Member
from planner_core.agents.runner import Move, Runner
from planner_core.core.checks import checked
from planner_core.core.errors import ConfigError
from planner_core.core.limits import Limits
from planner_core.core.messages import Message
from planner_core.core.prompts import fill
from planner_core.core.values import fingerprint, to_value
from planner_core.machine.brief import Brief, Options
from planner_core.version import __version__


@dataclass(frozen=True)
class Opening:
    user_input: str
    user_id: str | None
    config: Mapping[str, Any] | None
    thread_id: str | None = None
    turn_id: str | None = None
    plan: Any = None
    variables: Mapping[str, Any] | None = None
    instructions: str | None = None
    history: Iterable[Message | Mapping[str, str]] | None = None
    limits: Limits | None = None
    section: str | None = None
    inputs: Mapping[str, Any] | None = None
    attachments: Any = None
    tools: Iterable[str] | None = None
    may_reply: bool = True

    async def prepare(self, agent: Member, deps: Any, nodes: Any, *, kept: bool = False) -> tuple[Runner, Move]:
        """Check the arguments, touching no store, and return the move that takes the message.

        A thread that is `kept` is not dropped at its end, even if it has no id and the agent no store.
        """
        if not isinstance(self.user_input, str) or not self.user_input.strip():
            raise ConfigError(f"user_input must be text that is not blank, got {self.user_input!r:.80}.")
        given = arguments.checked_limits(self.limits)._as_given() if self.limits else None
        limits = agent.limits.replace(**given) if given else agent.limits
        thread_id, limits = arguments.read_config(self.config, self.thread_id, limits)
        is_new = thread_id is None and self.turn_id is None
        if self.turn_id is not None:
            arguments.checked_id("turn_id", self.turn_id)
        is_anonymous = thread_id is None and self.user_id is None
        if thread_id is None:
            unique = uuid.uuid4().hex if is_new else fingerprint(str(self.user_id), self.turn_id)[:32]
            thread_id = arguments.OWNERLESS + unique if self.user_id is None else unique
        arguments.checked_owner(thread_id, self.user_id)
        templates = [member.user_prompt for member in agent._team() if member._available(self.section)]
        try:
            variables, unfit = arguments.read_variables(self.variables, templates), None
        except ConfigError as error:
            variables, unfit = {}, error
        inputs, input_types = arguments.read_inputs(self.inputs)
        files = arguments.read_attachments(self.attachments)
        tools = (
            None
            if self.tools is None
            else [arguments.one_of("tools", name, agent._tools) for name in arguments.listed(self.tools)]
        )
        options = Options(**(as_recorded := agent._options()))
        brief = Brief("", options, files=tuple(files), inputs=inputs, input_types=input_types, tools=tools)
        plan = None if self.plan is None else agent._given_plan(self.plan, brief, self.section)
        is_program = plan is not None and "code" in plan["steps"][0]
        if inputs and not is_program and options.plan_format != "code":
            raise ConfigError(
                "inputs are a program's variables. Pass plan_format='code', or a plan from Plan.from_code."
            )
        said = await checked(agent._check_input, self.user_input)
        start: dict[str, Any] = {
            "version": __version__,
            "thread_id": thread_id,
            "user_id": self.user_id,
            "turn_id": self.turn_id,
            "temporary": is_new and not (agent._has_store or kept),
            "name": agent.name,
            "input": said,
            "user_prompt": agent.user_prompt,
            "variables": variables,
            "prompt": fill(agent.user_prompt, **variables, input=said),
            "instructions": arguments.checked_text("instructions", self.instructions),
            "history": arguments.read_history(self.history),
            "plan": plan,
            "section": self.section,
            "options": as_recorded,
            "limits": limits._as_dict(),
        }
        extras = {
            "lease": agent.lease,
            "has_deps": deps is not None,
            "inputs": inputs,
            "input_types": input_types,
            "attachments": [file.reference() for file in files],
            "without_model": is_program and not agent._has_model,
        }
        start |= {name: value for name, value in extras.items() if value} | ({} if tools is None else {"tools": tools})
        runner = Runner(agent, thread_id, self.user_id, deps, nodes)
        may_reply = self.may_reply and self.plan is None and not files
        begin = partial(turns.begin, runner, to_value(start), files, is_new=is_new, is_anonymous=is_anonymous)
        return runner, partial(begin, may_reply=may_reply, unfit=unfit)
