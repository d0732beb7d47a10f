"""The options that are passed on as keywords, so that a type checker can catch a misspelt one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from planner_core.agents.arguments import Attachable
from planner_core.core.checks import Check
from planner_core.core.clock import Clock
from planner_core.core.limits import Limits
from planner_core.core.messages import Message
from planner_core.core.store import Store
from planner_core.core.usage import Price
from planner_core.core.values import Object
from planner_core.events import Listener
from planner_core.journal.signing import KeyMaterial
from planner_core.plan.graph import Plan


class SharedOptions(TypedDict, total=False):
    """Those of both agent classes. `Member.__init__` has their defaults."""

    code: str | None
    instructions: str | None
    tools: Sequence[Any] | None
    model_settings: Mapping[str, Any] | None
    kb_path: str | os.PathLike[str] | None
    knowledge: object
    user_prompt: str
    prompts: Mapping[str, Any] | None
    store: str | Store | None
    mongo_db_connection_string: str | None
    db_name: str | None
    audit_key: KeyMaterial | None
    limits: Limits
    prices: Mapping[str, Price | Mapping[str, float]] | None
    summarize_after: int
    nodes: Any
    visible: bool
    disabled: bool
    enable_on_sections: Sequence[str] | None
    verbose: int
    clock: Clock
    timezone: str | None
    require_signatures: bool | None
    lease: float | None
    check_input: Check | None
    check_output: Check | None
    on_event: Listener | None
    policy: Callable[..., Any] | None


class RunOptions(TypedDict, total=False):
    """The keywords of `run`."""

    thread_id: str | None
    turn_id: str | None
    plan: Plan | Object | None
    deps: Any
    variables: Mapping[str, Any] | None
    instructions: str | None
    history: Iterable[Message | Mapping[str, str]] | None
    limits: Limits | None
    on_event: Listener | None
    section: str | None
    nodes: Any
    inputs: Mapping[str, Any] | None
    attachments: Iterable[Attachable] | None
    tools: Iterable[str] | None
    may_reply: bool
