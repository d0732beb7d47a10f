"""Records of formats 1 and 2, upgraded as they are read. No other module asks which format a record has.

An upgrade changes no stored text. It adds what the engine that wrote the record knew, and did not write down.
"""

from __future__ import annotations

import contextlib
import re
from decimal import Decimal
from typing import Any, TypeVar

from planner_core.core.tool import Tool
from planner_core.core.validation import ArgumentError
from planner_core.core.values import Json, Object

T = TypeVar("T")

_CALL_OF_A_LOOP = re.compile(r"(.+)/@\d+\.\d+")


def upgraded(header: Object, body: Object) -> Object:
    if header["v"] == 1:
        _from_format_1(header["kind"], body)
    match header["kind"]:
        case "intent" | "ask":
            body["as_asked"] = True
        case "plan":  # its results were plain JSON, its waves were other ones, and its success mended any failure
            body["earlier_rules"] = True
        case "turn" | "value":
            effects = body.get("undo") or body.get("value")
            for effect in effects if isinstance(effects, list) else ():
                if isinstance(effect, dict) and effect.keys() - {"output"} == {"key", "tool", "args", "agent"}:
                    effect["as_asked"] = True
        case "outcome" if isinstance(body.get("output"), str):
            body["types"] = "str"  # so a program gets it as text, even if it is JSON
        case "outcome" if "error" in body and (loop := _CALL_OF_A_LOOP.fullmatch(header["key"])):
            body["loop"] = loop[1]
        case "decision" if "args" in body:  # an edit of a guarded call, which replaced all of its arguments
            body["edits"] = {"0": {"args": body["args"], "changes": body["args"]}}
        case "pause" | "end":
            for item in body["result"]["pending"]:
                item["key"] = item["id"]
            if header["kind"] == "end" and not body["result"].get("ok"):
                body["unfinished"] = [header["seq"]]
    return body


def _from_format_1(kind: str, body: Object) -> None:
    if kind == "outcome" and body.get("error", "").startswith("CancelledError"):
        body["gave_up"] = True
    elif kind == "worker":
        body["lenient"] = True
    elif kind == "end" and [message["role"] for message in body["memory"][:2]] == ["user", "user"]:
        body["memory"][0]["trusted"] = False  # a summary


def add_meaning(intent: Any, tool: Tool) -> None:
    """Their intents have the arguments as asked. Add what they mean, or a repeat in other words looks new."""
    if intent and "as_asked" in intent:
        with contextlib.suppress(ArgumentError):
            intent["means"] = tool._arguments(intent["args"]).meaning()


def with_numbers(args: Json, recorded: Json) -> Json:
    """Their programs passed every Decimal as a number. This spells today's arguments so, where the record does."""
    if isinstance(args, dict) and isinstance(recorded, dict):
        return {name: with_numbers(each, recorded.get(name)) for name, each in args.items()}
    if isinstance(args, list) and isinstance(recorded, list) and len(args) == len(recorded):
        return list(map(with_numbers, args, recorded))
    with contextlib.suppress(ArithmeticError):
        if isinstance(args, str) and type(recorded) in (int, float) and Decimal(args) == Decimal(str(recorded)):
            return recorded
    return args


def with_format_1_codes(agents: dict[str, T]) -> dict[str, T]:
    """There, a code that is made from a name lacks the name's combining marks."""
    return {re.sub(r"\W+", "_", code): agent for code, agent in agents.items()} | agents
