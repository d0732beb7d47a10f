"""Waiting for a person's word, and checking what they would change."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from planner_core.core.arguments import as_given
from planner_core.core.signatures import ArgumentError
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object, fingerprint, parsed, to_value
from planner_core.journal import kinds
from planner_core.journal.waits import Wait, wait_at
from planner_core.runtime.halts import Pause, Undecided
from planner_core.runtime.policy import Policy
from planner_core.runtime.turn import EditCheck, Turn


class UnfitEdit(ValueError):
    def __init__(self, message: str, faults: Mapping[str, Mapping[str, str]]) -> None:
        super().__init__(message)
        self.faults = faults


def ask_body(turn: Turn, key: str, kind: kinds.Asked, shown: Object, *, chat: bool) -> kinds.Ask:
    # The digest binds the answer to this thread, turn, place and content, so it can release nothing else.
    return {"kind": kind, "shown": shown, "digest": fingerprint(turn.journal.start.hash, key, shown), "chat": chat}


def decided(turn: Turn, key: str, policy: Policy, check_edit: EditCheck | None) -> tuple[Wait, kinds.Decision]:
    """The decision on what was asked at this key. Until there is one, the turn pauses.

    `check_edit` turns an approver's edit into what the decision stores, or raises `ValueError`.
    """
    wait = wait_at(turn.journal, key)
    if wait is not None and wait.decision is not None:
        return wait, wait.decision
    if wait is None or policy.rehearsal:
        raise Undecided
    turn.edit_checks[key] = check_edit
    raise Pause({key: wait.kind})


def checked_amendment(
    entries: Sequence[kinds.Entry], given: Object, tool_named: Callable[[str], Tool | None]
) -> Object:
    """An approver's `strike` and `edits`, which name calls by key, as a decision stores them."""
    positions = {entry["key"]: position for position, entry in enumerate(entries)}
    strike, edits = given["strike"], given["edits"]
    if isinstance(strike, str) or not isinstance(edits, Mapping):
        raise ValueError("strike takes a list of the keys of calls, and edits a dict of their changes by key")
    if unknown := [key for key in (*strike, *edits) if key not in positions]:
        raise ValueError(f"no call of this list has the key {unknown[0]!r:.80}. Take it from the item's calls")
    said: Object = {"strike": sorted({positions[key] for key in strike}), "edits": {}}
    for key, changes in edits.items():
        entry = entries[positions[key]]
        try:
            said["edits"][str(positions[key])] = _edited(entry, to_value(changes), tool_named(entry["tool"]))
        except ValueError as error:
            faults = error.faults if isinstance(error, ArgumentError) else [("", str(error))]
            by_name = {name or "": message for name, message in reversed(faults)}
            raise UnfitEdit(f"call {positions[key] + 1} ({entry['tool']}): {error}", {key: by_name}) from None
    return {name: value for name, value in said.items() if value}


def _edited(entry: kinds.Entry, changes: Any, tool: Tool | None) -> Object:
    """An edit names the arguments that change, and keeps the others."""
    if not isinstance(changes, dict) or tool is None:
        raise ValueError("an edit is a dict of the arguments that change" if tool else "that tool is gone")
    asked, unknown = entry.get("asked", entry.get("before", entry["args"])), entry.get("unknown", {})
    changes = entry.get("changes", {}) | changes
    if late := unknown.keys() & changes.keys():
        raise ValueError(f"{min(late)}: it is not known yet, and cannot be edited. Strike the call instead")
    try:
        args = tool._arguments(as_given(asked, cast(Object, entry) | {"changes": changes})).sent
    except ArgumentError as error:
        if not unknown or any(name is not None and name not in unknown for name, _ in error.faults):
            raise
        args = entry["args"] | changes  # the rest is checked when it is known
    for name in changes:
        defaults = dict(_left_out(changes[name], args.get(name), name))
        for field, shown in _left_out(None, entry["args"].get(name), name):
            if defaults.get(field, shown) != shown:
                raise ValueError(f"{field} would go back to its default. Give {name} whole, with every field")
    return {"changes": changes, "args": args}


def _left_out(given: Json, valid: Json, path: str) -> Iterator[tuple[str, Json]]:
    """Each field that is not given, at any depth, with the value that it gets. A path has no positions in lists."""
    given = parsed(given)
    if isinstance(valid, list):
        for at, item in enumerate(valid):
            yield from _left_out(given[at] if isinstance(given, list) and at < len(given) else None, item, path)
    elif isinstance(valid, dict):
        if isinstance(given, dict) and len(given) == len(valid) and given.keys() != valid.keys():  # keys were respelt
            return
        for name, value in valid.items():
            is_given = isinstance(given, dict) and name in given
            if not is_given:
                yield f"{path}.{name}", value
            yield from _left_out(given[name] if is_given else None, value, f"{path}.{name}")
