"""A tool as a planner of programs is shown it: a Python signature, with all else in a comment."""

from __future__ import annotations

import re

from planner_core.core.schemas import Notation
from planner_core.core.tool import Tool
from planner_core.core.values import Json, Object, dumps, to_value
from planner_core.plan.programs import identifiers

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None", "object": "dict"}
_ABOUT_STEPS = re.compile(r'(?<=\. )[^.\n]*"\{\{s1\.\w+\}\}"\.')  # a sentence on references, which programs lack


def python_signature(name: str, tool: Tool) -> str:
    """Such as `def pay(invoice: str, amount: float) -> {"id": str}  # Pay an invoice. amount: in euros`.

    A tool whose schema has alternatives gets a line for each.
    """
    writer = _Python(parameters := _as_shown(tool.parameters))
    ways = writer.calls(parameters)
    by_name = "properties" not in tool.parameters or len(ways) > 1  # then no order is defined
    calls = dict.fromkeys(f"def {name}({', '.join(writer.parameters(way, by_name))})" for way in ways)
    remarks = {
        f"{parameter}: {field['description']}": None
        for way in ways
        for parameter, field in zip(identifiers(_fields(way)), _fields(way).values(), strict=True)
        if isinstance(field, dict) and field.get("description")
    }
    arrow = ""
    if returns := _as_shown(tool.returns):
        shape = writer.turn_to(returns).bare(returns)
        arrow = "" if shape == writer.ANY else f" -> {shape}"
        if returns.get("description"):
            remarks[f"Returns: {returns['description']}"] = None
    description = _ABOUT_STEPS.sub("", tool.description)
    comment = f"{description} {'; '.join(remark.rstrip('. ') for remark in remarks)}".strip()
    return "\n".join(_one_line(call + arrow) for call in calls) + _comment(comment)


def _as_shown(schema: Json) -> Json:
    """Whether a definition is closed is not shown, so that must not make a result's differ from a parameter's."""
    if not isinstance(schema, dict) or not isinstance(defined := schema.get("$defs"), dict):
        return schema
    closed = {"additionalProperties": False}
    return schema | {"$defs": {name: closed | it if isinstance(it, dict) else it for name, it in defined.items()}}


def _fields(way: Object) -> Object:
    return way.get("properties") or {}


def _one_line(text: str) -> str:
    return " ".join(line.strip() for line in text.splitlines())


def _comment(text: str) -> str:
    return f"  # {' '.join(text.split())}" if text else ""


class _Python(Notation):
    ANY, OBJECT = "Any", "dict"
    LIST, TUPLE, MAP, DEFINITION = "list[{}]", "tuple[{}]", "dict[{}, {}]", "({} := {})"

    def parameters(self, way: Object, by_name: bool) -> list[str]:
        fields, after_optional = _fields(way), False
        parts = ["*"] if by_name and fields else []
        for spelled, (name, field) in zip(identifiers(fields), fields.items(), strict=True):
            part = spelled if (shape := self.of(field)) == self.ANY else f"{spelled}: {shape}"
            if name not in way.get("required", ()):
                has_default, after_optional = isinstance(field, dict) and "default" in field, True
                part += f" = {self.literal(field['default']) if has_default else '...'}"
            elif after_optional and not by_name:  # in Python, only one that is given by name may follow an optional one
                parts, by_name = [*parts, "*"], True
            parts.append(part)
        return [*parts, "**others"] if way.get("additionalProperties") else parts

    def shape(self, shape: Object) -> str:
        if shape.get("required") == ["attachment"] == list(shape.get("properties", ())):
            return "Attachment"
        if "python" in shape.get("propertyNames", ()):
            return self.MAP.format(shape["propertyNames"]["python"], self.of(shape.get("additionalProperties")))
        return super().shape(shape).replace("list[Any]", "list")

    def plain(self, shape: Object) -> str:
        name = _TYPES.get(str(shape.get("type")), self.ANY)
        if "python" in shape:
            return str(shape["python"])
        return f"str({shape['format']})" if name == "str" and "format" in shape else name

    def key(self, name: str) -> str:
        return dumps(name)

    def literal(self, value: Json) -> str:
        return dumps(value) if isinstance(value, str) else repr(to_value(value))
