"""Tools' schemas that a provider would refuse as they are."""

import copy

import jsonschema
import pytest

from planner_core import Message, Request
from planner_core.agents.models import model_from
from planner_core.core.messages import ToolSpec
from planner_core.providers.tool_schemas import tool_schema

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
CARD = {"type": "object", "properties": {"kind": {"const": "card"}, "number": TEXT}, "required": ["kind", "number"]}
BANK = {"type": "object", "properties": {"kind": {"const": "bank"}, "iban": TEXT}, "required": ["kind", "iban"]}
NODE = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}, "n": NUMBER}}
PAID = {"kind": "bank", "iban": "DE1"}


def having(field):
    return {"type": "object", "properties": {"a": field}}


# A schema, arguments that fit it, and arguments that even the copy must refuse.
CASES = {
    "no properties": ({"type": "object"}, {"a": 1}, []),
    "empty": ({}, {}, []),
    "oneOf": ({"oneOf": [CARD, BANK]}, PAID, {"kind": "cash"}),
    "anyOf of references": ({"anyOf": [{"$ref": "#/$defs/C"}, BANK], "$defs": {"C": CARD}}, PAID, {"iban": "DE1"}),
    "one of two fields": ({**having(TEXT), "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"b": 1}, {"a": 1}),
    "allOf": ({"allOf": [BANK, having(NUMBER)]}, PAID, {**PAID, "a": "1"}),
    "reference": ({"$ref": "#/$defs/Node", "$defs": {"Node": NODE}}, {"next": {"n": 1}}, {"next": {"n": "1"}}),
    "reference into a choice": (
        {"anyOf": [CARD, having({"$ref": "#/anyOf/0/properties/number"})]},
        {"a": "1"},
        {"a": 1},
    ),
    "not": ({**having(TEXT), "not": {"required": ["b"]}}, {"a": "1"}, {"a": 1}),
    "prefixItems": (having({"type": "array", "prefixItems": [TEXT, NUMBER]}), {"a": ["x", 1]}, {"a": [1, "x"]}),
    "draft 7 tuple": (having({"type": "array", "items": [TEXT, NUMBER]}), {"a": ["x", 1]}, {"a": [1, "x"]}),
    "bare array": (having({"anyOf": [{"type": ["array", "null"]}]}), {"a": [{}]}, {"a": 1}),
    "draft 4 flags": (having({**NUMBER, "required": True, "exclusiveMinimum": True}), {"a": 1}, {"a": "1"}),
}


def nodes(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from nodes(inner)


@pytest.mark.parametrize("case", CASES)
def test_the_copy_meets_the_rules_and_still_describes_the_arguments(case):
    original, good, bad = CASES[case]
    before = copy.deepcopy(original)
    schema = tool_schema(original)
    assert (schema["type"], type(schema["properties"]), original) == ("object", dict, before)
    assert not schema.keys() & {"oneOf", "anyOf", "allOf", "$ref", "not", "enum"}
    assert all(isinstance(node["items"], dict) for node in nodes(schema) if "array" in node.get("type", ""))
    jsonschema.Draft202012Validator.check_schema(schema)
    assert [jsonschema.Draft202012Validator(schema).is_valid(args) for args in (good, bad)] == [True, False]


def test_the_model_is_told_of_the_alternatives():
    assert (
        '(kind: "card", number: string) or (kind: "bank", iban: string)'
        in tool_schema({"oneOf": [CARD, BANK]})["description"]
    )


def test_an_ordinary_schema_is_left_alone_whatever_its_fields_are_called():
    fields = {"items": {**TEXT, "default": {"type": "array"}}, "required": True, "oneOf": {"type": "object"}}
    assert tool_schema({"type": "object", "properties": fields}) == {"type": "object", "properties": fields}


def test_a_root_that_refers_to_itself():
    assert tool_schema({"anyOf": [{"$ref": "#"}, {"$ref": "#"}, CARD]})["properties"] == CARD["properties"]


async def test_every_format_sends_the_copy(provider_of, kind):
    provider, schema = provider_of(kind), CASES["oneOf"][0]
    provider.script("Hi.")
    await model_from(provider.model).complete(
        Request("agent", "", [Message("user", "Go")], [ToolSpec("pay", "", schema)])
    )
    assert provider.requests[0].tools[0].parameters == tool_schema(schema) != schema
