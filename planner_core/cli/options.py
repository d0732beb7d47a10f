"""What the options name: a store, keys, a user, and an agent, made of --model, --data and --tools or the user's own."""

from __future__ import annotations

import contextlib
import functools
import getpass
import importlib
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Coroutine
from typing import Any

from planner_core import storage
from planner_core.agents.arguments import OWNERLESS
from planner_core.agents.base import BaseAgent
from planner_core.agents.planner import PlanAndExecuteAgent
from planner_core.agents.stores import store_from
from planner_core.cli.commands import CODE, STORE_URLS, name_of
from planner_core.cli.inputs import table_options
from planner_core.cli.terminal import note
from planner_core.context.files import read_exact
from planner_core.core.awaiting import awaited
from planner_core.core.errors import ConfigError, describe
from planner_core.core.store import Store, ThreadInfo

# So that a repeat of a turn id waits for a run that is still going, and `planner threads` can tell that it is.
_LEASE_SECONDS = 10


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container can run under a user id that has no name
        return "user"


def owner_of(args: Namespace) -> str | None:
    return args.user or (None if (args.thread or "").startswith(OWNERLESS) else login_name())


def store_url(args: Namespace) -> str | None:
    return os.environ.get("MONGODB_URI") if args.store is None else args.store


def named_store(args: Namespace, *, may_be_new: bool = False) -> Store:
    """The caller closes it."""
    url, keys = store_url(args), args.key_store or os.environ.get("PLANNER_KEY_STORE")
    if not url:
        raise ConfigError(f"No store was given. Pass --store {STORE_URLS}, or set MONGODB_URI.")
    for each in () if may_be_new else (url, keys or ""):
        if (path := each.removeprefix("sqlite:///")) != each and not os.path.exists(os.path.expanduser(path)):
            raise ConfigError(f"There is no store at '{path}'. Check the path; an absolute one follows sqlite:///.")
    if (key := os.environ.get("PLANNER_ENCRYPTION_KEY")) is None:
        if keys:
            raise ConfigError("A key store was given, but no key. Set PLANNER_ENCRYPTION_KEY.")
        return store_from(url)
    if not re.fullmatch("[0-9a-fA-F]{64}", key.strip()):
        raise ConfigError("PLANNER_ENCRYPTION_KEY must be 64 hexadecimal digits, as `openssl rand -hex 32` writes.")
    if not keys:
        raise ConfigError("PLANNER_ENCRYPTION_KEY needs its key store. Pass --key-store, or set PLANNER_KEY_STORE.")
    return storage.EncryptedStore(store_from(url), bytes.fromhex(key), keys=keys)


def audit_key() -> str | None:
    """A shared secret, or either half of an Ed25519 pair as PEM text."""
    key, path = os.environ.get("PLANNER_AUDIT_KEY"), os.environ.get("PLANNER_AUDIT_KEY_FILE")
    if key is not None and path is not None:
        raise ConfigError("Set PLANNER_AUDIT_KEY or PLANNER_AUDIT_KEY_FILE, not both.")
    if path:
        key = read_exact(path).strip()
    if "" in (key, path):  # as when a secret is missing in CI: going on without signatures would mislead
        name = "PLANNER_AUDIT_KEY" if path is None else "PLANNER_AUDIT_KEY_FILE"
        raise ConfigError(f"{name} is empty. Give it the agent's audit_key, or unset it.")
    return key


def load(spec: str) -> Any:
    """The object that `module:name` names. The working folder is searched first, as by `python -m`."""
    module_name, _, name = spec.rpartition(":")
    if not module_name or not name:
        raise ConfigError(f"'{spec}' is not of the form module:name. For `search` in shop.py, write shop:search.")
    module_name = module_name.removeprefix("./").removesuffix(".py").replace("/", ".")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        with contextlib.redirect_stdout(sys.stderr):
            module = importlib.import_module(module_name)
    except Exception as error:
        raise ConfigError(f"Cannot import '{module_name}' from this folder: {describe(error)}") from error
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise ConfigError(f"The module '{module_name}' has no '{name}'. Check the name after the colon.") from None


def deps_from(args: Namespace) -> Callable[[ThreadInfo], Coroutine[Any, Any, Any]] | None:
    if args.deps is None:
        return None
    if not callable(function := load(args.deps)):
        raise ConfigError(f"--deps must name a function of a ThreadInfo, and '{args.deps}' is not a function.")

    async def deps(info: ThreadInfo) -> Any:
        try:
            return await awaited(function(info))
        except Exception as error:
            raise ConfigError(f"--deps {args.deps} failed, given the thread's ThreadInfo: {describe(error)}") from error

    return deps


def own_agent(args: Namespace) -> BaseAgent:
    for option in (*CODE, "--approval", "--plan-format"):
        if getattr(args, name_of(option)):
            raise ConfigError(f"--agent brings its own models, tools and settings. Leave out {option}.")
    if not isinstance(agent := load(args.agent), BaseAgent):
        raise ConfigError(f"'{args.agent}' is not an agent. Name an Agent or a PlanAndExecuteAgent.")
    if args.store and agent._has_store:
        note(f"'{args.agent}' has a store of its own, so --store is not used.")
        args.store = None
    return agent


def agent_from(
    args: Namespace, *, model: str | None = "local", approval: Any = "unplanned", needs_store: bool = False
) -> BaseAgent:
    """`model` and `approval` are the command's defaults."""
    if args.agent is not None:
        agent = own_agent(args)
        if not agent._has_store and (needs_store or store_url(args)):
            agent.store, agent._has_store = named_store(args, may_be_new=not needs_store), True
        return agent
    from planner_core import tools  # each is imported when it is named, and `tables` is slow to load

    if args.quarantine and args.plan_format == "steps":
        raise ConfigError("--quarantine works on programs. Leave out --plan-format steps.")
    store = named_store(args, may_be_new=not needs_store) if needs_store or store_url(args) else None
    # Under quarantine, sample cells in the tool's description must not reach the planner.
    data = args.data and tools.tables(*args.data, **table_options(args), samples=not args.quarantine)
    return PlanAndExecuteAgent(
        name="planner",
        lease=None if store is None else _LEASE_SECONDS,
        model=args.model or os.environ.get("PLANNER_MODEL") or model,
        tools=[data, tools.calculator, *map(load, args.tools)],
        kb_path=args.kb,
        store=store,
        audit_key=audit_key(),
        approval=args.approval or approval,
        plan_format=args.plan_format or ("code" if args.quarantine else "steps"),
        quarantine=bool(args.quarantine),
    )


def drop_models(agent: BaseAgent) -> None:
    """For a turn that asks no model, and so must not need a key or an extra for one."""
    agent._models, agent._default_model = {}, None
