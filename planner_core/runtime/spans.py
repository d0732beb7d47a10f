"""The start and end of live work, for listeners that build a trace. Work that is only read back reports neither."""

from __future__ import annotations

from typing import Any, Self

from planner_core.core.copies import copied
from planner_core.core.errors import StepError, describe
from planner_core.core.messages import Reply, Request
from planner_core.core.model import Model
from planner_core.core.usage import Usage
from planner_core.core.values import Json
from planner_core.events import Work, WorkFinished, WorkStarted
from planner_core.runtime.policy import Policy
from planner_core.runtime.turn import Turn


class Span:
    """`with Span(...)` reports the work inside it. The work sets `output`."""

    output: Any = None
    usage: Usage | None = None
    is_halted = False
    _has_started = False

    def __init__(self, turn: Turn, key: str, policy: Policy | None, work: Work, name: str, given: Json | Request):
        self._caller, self._name, self._given = turn.caller, name, given
        self._listener = turn.caller.listener if turn.caller.wants_spans else None
        self._where: Any = {"work": work, "key": key, "path": policy.path if policy else ""}

    def __enter__(self) -> Self:
        if self._listener and not self._has_started:
            self._has_started, given = True, self._given
            role, given = (given.role, given) if isinstance(given, Request) else (None, copied(given))
            self._listener(WorkStarted(**self._where, name=self._name, role=role, input=given))
        return self

    def replied(self, model: Model, reply: Reply) -> Reply:
        self._name, self.output = reply.model or model.name, reply
        self.usage = Usage(calls=1, cost=self._caller.cost(model, reply.tokens, reply.model), **reply.tokens._asdict())
        return reply

    def __exit__(self, _: object, raised: BaseException | None, __: object) -> None:
        if self._listener and self._has_started:
            ended = WorkFinished(**self._where, name=self._name, status="done", usage=self.usage)
            ended.output = self.output if isinstance(self.output, Reply) else copied(self.output)
            if isinstance(raised, Exception):
                ended.status, ended.error = "failed", str(raised) if isinstance(raised, StepError) else describe(raised)
            elif raised or self.is_halted:
                ended.status = "halted"
            self._listener(ended)
