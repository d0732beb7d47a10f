"""The rule of undo: it reverses a finished effect, as that was made, and once."""

from __future__ import annotations

from typing import Any

from planner_core.audit.edits import same
from planner_core.audit.findings import demand
from planner_core.core.values import Object
from planner_core.journal.records import Record


class Undos:
    """The effects that a turn may reverse: its own, or those that the turn `before` it left standing."""

    def __init__(self, start: Object, before: Undos | None) -> None:
        self._on_request = "undo" in start
        self._standing: dict[str, Object] = {}
        self._taken: dict[str, str] = {}  # for each effect, the key of the undo that is under way or done
        for effect in start.get("undo", ()):
            if "output" in effect:
                key, made = effect["key"], _reversal(effect, effect)
                stands = before is None or same(before._standing.get(key), made)
                demand(stands, f"it is to undo '{key}', which is not an effect that the last turn left standing")
                self._standing[key] = made

    def begun(self, intent: Record[Any], options: Object) -> None:
        body = intent.body
        if "undoes" not in body:
            demand(not self._on_request, "it is a call other than an undo, in a turn that only undoes")
            return
        key = body["undoes"]
        demand(self._on_request or options.get("on_error") == "undo", "it is an undo that nobody asked for")
        demand(self._taken.setdefault(key, intent.key) == intent.key, f"it undoes '{key}' a second time")
        demand(key in self._standing, f"it undoes '{key}', which is not a finished effect")
        sent = {"tool": body["tool"], "args": body["args"]}
        demand(same(sent, self._standing[key]), f"it does not have the tool, arguments and result of '{key}'")

    def ended(self, key: str, intent: Object, outcome: Object) -> None:
        if "undoes" in intent and "output" in outcome:
            del self._standing[intent["undoes"]]
        elif "undoes" in intent:
            del self._taken[intent["undoes"]]
        elif intent and "read_only" not in intent and "output" in outcome:
            self._standing[key] = _reversal(intent, outcome)


def _reversal(call: Object, outcome: Object) -> Object:
    return {"tool": f"undo {call['tool']}", "args": {"output": outcome["output"], "args": call["args"]}}
