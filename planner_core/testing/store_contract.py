"""What the engine relies on in a store, as checks that run under any test runner or none."""

from __future__ import annotations

import inspect

from planner_core.core.errors import describe
from planner_core.core.store import Batches, ConditionalDelete, Leases, Pages, Ranges, Store
from planner_core.testing import optional_store_rules as optional
from planner_core.testing.store_rules import Rules, StoreRules

_OPTIONAL = {
    Batches: optional.BatchRules,
    Leases: optional.LeaseRules,
    Pages: optional.PageRules,
    Ranges: optional.RangeRules,
    ConditionalDelete: optional.ConditionalDeleteRules,
}


async def check_store(store: Store) -> None:
    """Raise `AssertionError`, naming each rule that the store breaks. Optional protocols are checked if it has them.

    The checks write threads under random ids and delete them afterwards. Other threads are left alone.
    """
    broken = []
    for kind in (StoreRules, *(rules for protocol, rules in _OPTIONAL.items() if isinstance(store, protocol))):
        for name, _ in inspect.getmembers(kind, inspect.iscoroutinefunction):
            try:
                if not name.startswith("_"):
                    await _check(kind(store), name)
            except Exception as error:
                broken.append(f"- {name.replace('_', ' ')}: {describe(error)}")
    await store.aclose()
    if broken:
        raise AssertionError("\n".join([f"{type(store).__name__} breaks the store contract:", *broken]))


async def _check(rules: Rules, name: str) -> None:
    try:
        await getattr(rules, name)()
    finally:
        for thread_id in rules.used:
            if isinstance(rules, optional.LeaseRules):
                await rules.store.hold(thread_id, "check", 1, force=True)
                await rules.store.release(thread_id, "check")
            await rules.store.delete(thread_id)
