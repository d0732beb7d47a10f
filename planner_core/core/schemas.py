"""Reading JSON Schema: what a schema allows, and how to say so in few tokens."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Self

from planner_core.core.values import Json, Object, dumps, to_value

# The keywords whose values are schemas: by name, and alone or in a list. Any other value is data.
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_NESTED = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "additionalItems"}
_NESTED |= {"contains", "additionalProperties", "propertyNames", "contentSchema"}
_MAX_NESTING = 60
_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<", "multipleOf": "step "}
_CONSTRAINTS = {
    "integer": _BOUNDS,
    "number": _BOUNDS,
    "string": {"minLength": "length>=", "maxLength": "length<=", "pattern": "pattern "},
    "array": {"minItems": "length>=", "maxItems": "length<="},
    "object": {"minProperties": "length>=", "maxProperties": "length<="},
}


def options(schema: Json, root: Object) -> list[Object]:
    """The alternatives that a schema allows, each once, with local references followed. `{}` stands for anything."""
    found: list[Object] = []
    waiting, seen = [schema], set()
    while waiting:
        if id(schema := waiting.pop()) in seen:
            continue
        seen.add(id(schema))
        if not isinstance(schema, dict):
            found.append({})
        elif "$ref" in schema and "properties" not in schema:
            waiting.append(_target(schema["$ref"], root))
        elif choices := _choices(schema := _joined(schema, root)):
            waiting += reversed(choices)
        else:
            found += _by_type(schema)
    return found or [{}]


def forms(schema: Json, root: Object) -> list[Object]:
    """Like `options`, but an object's own alternatives are spelt out too, each with the fields that they share."""
    return [
        _joined({"allOf": [shape, choice]}, root)
        for shape in options(schema, root)
        for choice in shape.get("anyOf") or shape.get("oneOf") or [{}]
    ]


def child(shape: Object, key: str | int) -> Json:
    """The schema of an object's field or an array's item, if the shape gives one."""
    if isinstance(key, str):
        return shape.get("properties", {}).get(key, shape.get("additionalProperties"))
    first, rest = tuple_items(shape)
    return first[key] if -len(first) <= key < len(first) and (key >= 0 or not rest) else rest


def tuple_items(shape: Object) -> tuple[list[Json], Json]:
    """A tuple's items, and the schema of any others."""
    if isinstance(items := shape.get("items"), list):  # as draft 7 writes a tuple
        return items, shape.get("additionalItems")
    return shape.get("prefixItems", []), items


def _target(reference: Json, root: Object) -> Json:
    target: Json = root if isinstance(reference, str) and reference.startswith("#") else None
    for part in str(reference).split("/")[1:]:
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        target = target.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    return target


def _choices(schema: Object) -> list[Json]:
    return [] if schema.get("properties") else schema.get("anyOf") or schema.get("oneOf") or []


def _by_type(schema: Object) -> list[Object]:
    return [{**schema, "type": kind} for kind in schema["type"]] if isinstance(schema.get("type"), list) else [schema]


def _joined(schema: Object, root: Object) -> Object:
    """One schema that has the keywords and fields of all the parts of an `allOf`."""
    if "allOf" not in schema and "$ref" not in schema:
        return schema
    joined: Object = {}
    parts, seen = [schema], set()
    for part in parts:
        if isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            parts += [*part.get("allOf", ()), _target(part.get("$ref"), root)]
            fields = dict(part.get("properties", {}))
            for name, field in joined.get("properties", {}).items():
                both = isinstance(field, dict) and isinstance(fields.get(name), dict)
                fields[name] = fields[name] | field if both else field
            required = [*joined.get("required", ()), *part.get("required", ())]
            fields = {**joined.get("properties", {}), **fields}
            joined = part | joined | ({"properties": fields} if fields else {}) | {"required": required}
    return {keyword: value for keyword, value in joined.items() if keyword not in ("allOf", "$ref")}


def rewritten(schema: Json, change: Callable[[Object], Object]) -> Json:
    """A schema with `change` applied to each schema in it, the innermost first. It may alter what it is given."""
    if isinstance(schema, list):
        return [rewritten(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: rewritten(item, change) for name, item in value.items()}
        elif keyword in _NESTED:
            copy[keyword] = rewritten(value, change)
    return change(copy)


def without_titles(schema: Json) -> Json:
    """Drop the titles that pydantic derives from names: they cost tokens and say nothing new."""
    return rewritten(schema, lambda part: {keyword: value for keyword, value in part.items() if keyword != "title"})


def notation(schema: Json, root: Object) -> str:
    """A schema in a short notation for prompts, such as `{stars: integer(>=1, <=5), tags?: [string]}`."""
    return Notation(root).bare(schema) + _remark(schema)


def fields_notation(schema: Object, root: Object) -> str:
    """What stands between the brackets of a call."""
    writer = Notation(root)
    return ") or (".join(dict.fromkeys(writer.fields(form) for form in writer.calls(schema)))


class Notation:
    """Writes schemas out. A definition that is used again gets a name, so the text grows only as the schema does."""

    ANY, OBJECT = "any", "object"
    LIST, TUPLE, MAP, DEFINITION = "[{}]", "[{}]", "{{<{}>: {}}}", "{}=({})"

    def __init__(self, root: Object) -> None:
        self._names: dict[int, str] = {}
        self._defined_as: Object = {}
        self._depth = 0
        self.turn_to(root)

    def turn_to(self, root: Object) -> Self:
        """Go on with another schema. Names that are already defined stay so."""
        self.root = root
        self._uses = Counter(id(_target(reference, root)) for reference in _references(root))
        return self

    def bare(self, schema: Json) -> str:
        """The schema, without its own description."""
        return self._defined(schema, "Self", {}) if self._uses[id(schema)] else self.of(schema)

    def calls(self, parameters: Object) -> list[Object]:
        """The ways to call a tool with these parameters."""
        if len(ways := forms(parameters, self.root)) == 1:
            for itself in (parameters, _target(parameters.get("$ref"), self.root) or parameters):
                self._names[id(itself)] = "{the same arguments}"
        return ways

    def of(self, schema: Json, beside: Object | None = None) -> str:
        if not isinstance(schema, dict) or self._depth > _MAX_NESTING:
            return self.ANY
        self._depth += 1
        beside = (beside or {}) | schema  # a constraint can stand beside `anyOf` or `$ref`
        if "$ref" in schema and "properties" not in schema:
            name = str(schema["$ref"]).rpartition("/")[2].replace("#", "Self")
            target = _target(schema["$ref"], self.root)
            texts = [self._defined(target, name, beside) if isinstance(target, dict) else self.ANY]
        elif choices := _choices(schema):
            texts = [self.of(choice, beside) for choice in choices]
        elif "allOf" in schema or "$ref" in schema:
            own = {keyword: value for keyword, value in schema.items() if keyword not in ("allOf", "$ref")}
            parts = [*schema.get("allOf", ()), *([{"$ref": schema["$ref"]}] if "$ref" in schema else []), own]
            shown = [part for part in (self.of(part, beside) for part in parts) if part not in (self.ANY, self.OBJECT)]
            texts = [" & ".join(shown) or self.plain(_joined(schema, self.root))]
        else:
            texts = [self.shape(shape) + _constraints(beside | shape) for shape in _by_type(schema)]
        self._depth -= 1
        return " | ".join(dict.fromkeys(texts))

    def _defined(self, target: Object, name: str, beside: Object) -> str:
        if id(target) in self._names:
            return self._names[id(target)]
        if self._defined_as.get(name) == target:
            return name
        self._names[id(target)] = name
        text = self.of(target, beside) + (_remark(target) if "enum" in target else "")
        if self._uses[id(target)] + (target is self.root) < 2:
            return text
        self._defined_as[name] = target
        return self.DEFINITION.format(name, text)

    def shape(self, shape: Object) -> str:
        if "enum" in shape or "const" in shape:
            return " | ".join(map(self.literal, shape.get("enum") or [shape.get("const")]))
        first, rest = tuple_items(shape)
        if first:
            return self.TUPLE.format(", ".join([*map(self.of, first), *([f"{self.of(rest)}..."] if rest else [])]))
        if shape.get("type") == "array":
            return self.LIST.format(self.of(rest))
        if shape.get("properties"):
            return f"{{{self.fields(shape)}}}"
        others = next(iter(shape.get("patternProperties", {}).values()), shape.get("additionalProperties"))
        if others and isinstance(others, dict):
            return self.MAP.format(self.of({"type": "string", **(shape.get("propertyNames") or {})}), self.of(others))
        return self.plain(shape)

    def fields(self, shape: Object) -> str:
        parts = []
        for name, field in shape.get("properties", {}).items():
            part = f"{self.key(name)}{'' if name in shape.get('required', ()) else '?'}: {self.of(field)}"
            if isinstance(field, dict) and field.get("default") is not None:
                part += f" = {self.literal(field['default'])}"
            parts.append(part + _remark(field))
        return ", ".join(parts)

    def plain(self, shape: Object) -> str:
        return str(shape.get("format") or shape.get("type", self.ANY))

    def key(self, name: str) -> str:
        return name

    def literal(self, value: Json) -> str:
        return dumps(to_value(value))  # a default may be infinite


def _references(schema: Json) -> Iterator[str]:
    if isinstance(schema, dict) and isinstance(schema.get("$ref"), str):
        yield schema["$ref"]
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _references(part)


def _remark(schema: Json) -> str:
    return f" ({schema['description']})" if isinstance(schema, dict) and schema.get("description") else ""


def _constraints(schema: Object) -> str:
    parts = [
        f"{sign}{schema[keyword]}"
        for keyword, sign in _CONSTRAINTS.get(str(schema.get("type")), {}).items()
        if type(schema.get(keyword)) in (int, float, str) and not tuple_items(schema)[0]
    ]
    return f"({', '.join(parts)})" if parts else ""
