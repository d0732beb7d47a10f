"""The options that commands share."""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib
import os
import re
import sys
from typing import Any, TypeAlias

from planner_core import storage
from planner_core.agents.stores import store_from
from planner_core.context.files import read_exact
from planner_core.core.errors import ConfigError, describe
from planner_core.core.store import Store

Subparsers: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


_URLS = "sqlite:///FILE, postgresql://HOST/DB or mongodb://HOST/DB"


def add_store_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store",
        metavar="URL",
        default=os.environ.get("MONGODB_URI") or None,
        help=f"where threads are kept: {_URLS} (default: $MONGODB_URI)",
    )
    parser.add_argument(
        "--key-store",
        metavar="URL",
        default=os.environ.get("PLANNER_KEY_STORE") or None,
        help="the data keys of a store encrypted with $PLANNER_ENCRYPTION_KEY (default: $PLANNER_KEY_STORE)",
    )


def existing_store(args: argparse.Namespace) -> Store:
    """The store of a command that works on threads which are already there. The caller closes it."""
    require_store(args)
    return named_store(args)


def require_store(args: argparse.Namespace) -> None:
    if not args.store:
        raise ConfigError(f"No store was given. Pass --store {_URLS}, or set MONGODB_URI.")
    for url in filter(None, [args.store, args.key_store]):
        if (path := url.removeprefix("sqlite:///")) != url and not os.path.exists(os.path.expanduser(path)):
            raise ConfigError(f"There is no store at '{path}'. Check the path; an absolute one follows sqlite:///.")


def named_store(args: argparse.Namespace) -> Store:
    """The store that --store names. The caller closes it."""
    store, key = store_from(args.store), _encryption_key()
    if key is None and args.key_store:
        raise ConfigError("A key store was given, but no key. Set PLANNER_ENCRYPTION_KEY.")
    if key is not None:
        if not args.key_store:
            raise ConfigError("PLANNER_ENCRYPTION_KEY needs its key store. Pass --key-store, or set PLANNER_KEY_STORE.")
        store = storage.EncryptedStore(store, key, keys=args.key_store)
    return store


def _encryption_key() -> bytes | None:
    key = os.environ.get("PLANNER_ENCRYPTION_KEY")
    if key is not None and not re.fullmatch("[0-9a-fA-F]{64}", key.strip()):
        raise ConfigError("PLANNER_ENCRYPTION_KEY must be 64 hexadecimal digits, as `openssl rand -hex 32` writes.")
    return None if key is None else bytes.fromhex(key)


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
