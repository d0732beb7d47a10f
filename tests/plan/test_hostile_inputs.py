"""Small inputs that once took all the time or memory there was. Each runs in a process that has little of either."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

from planner_core import Plan, PlanAndExecuteAgent, Step, Tool, tool
from planner_core.core.errors import StepError
from planner_core.core.schemas import fields_notation, notation
from planner_core.core.signatures import ArgumentError
from planner_core.plan.output import OutputType
from planner_core.plan.reading import UnusableReply, without_thinking
from planner_core.plan.references import find_references, follow_schema, reference_faults, resolve, whole_reference
from planner_core.plan.signature_text import python_signature

def refusal(work, *args):
    try:
        work(*args)
    except (StepError, ArgumentError, UnusableReply) as error:
        return str(error)
    raise AssertionError("not refused")
"""

CASES = {
    "an open reference": """
        text = "{{a." + " " * 800_000
        assert not list(find_references(text))
        assert "1,000 characters" in refusal(resolve, text, {"a": 1})
        assert "1,000 characters" in next(reference_faults(text, ["a"]))
        for text in ("{{" + " " * 800_000, "{" * 800_000, "{{a" * 200_000, "{{" + "a" * 800_000 + " b}}"):
            assert resolve(text, {}) == text and not list(reference_faults(text, ["s1"]))
    """,
    "doubling": """
        def double(twice, last):
            for _ in range(40):
                last = resolve(twice, {"s": last})
        for twice in ("{{s}}{{s}}", ["{{s}}", "{{s}}"], {"a": "{{s}}", "b": "{{s}}"}):
            assert "8,000,000 characters" in refusal(double, twice, "x")
        def add_up(before, last):
            for _ in range(90):
                before, last = last, resolve(["{{a}}", "{{b}}"], {"a": before, "b": last})
        assert "64,000,000 characters" in refusal(add_up, [], [[]])
    """,
    "a plan that doubles": """
        import asyncio
        from planner_core.testing import ScriptedModel
        @tool(read_only=True)
        def echo(value):
            return value
        for twice in (lambda one: one + one, lambda one: [one, one]):
            steps = [Step(id="s0", tool="echo", args={"value": "x"})]
            steps += (Step(id=f"s{n + 1}", tool="echo", args={"value": twice("{{s%d}}" % n)}) for n in range(40))
            agent = PlanAndExecuteAgent(model=ScriptedModel(["No."]), tools=[echo], replan="never")
            result = asyncio.run(agent.run("Double it", plan=Plan(steps=steps)))
            assert any("8,000,000 characters" in (step.error or "") for step in result.steps)
    """,
    "many references": """
        for large in ("x" * 10**6, [{"n": "x" * 90}] * 10**4):
            for many in ("{{s}}" * 2000, ["{{s}}"] * 2000):
                assert "8,000,000 characters" in refusal(resolve, many, {"s": large})
        assert len(resolve(["{{a}}", "{{b}}"], {"a": "x" * 60_000_000, "b": "y" * 20_000_000})) == 2
    """,
    "patterns": """
        slow, text = "^([a-z]+ ?)+$", "a" * 40 + "!"
        schema = {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "properties": {"x": {"pattern": slow}, "more": {"$ref": "#"}},
            "patternProperties": {slow: {}},
            "additionalProperties": False,
        }
        validate = Tool("t", "", schema, lambda **_: 1).validate
        assert validate({"x": "a b", "c d": 1}) == {"x": "a b", "c d": 1}
        assert "does not match" in refusal(validate, {"x": text})
        assert "does not match" in refusal(validate, {"more": {"x": text}})
        assert "not allowed" in refusal(validate, {text: 1})
    """,
    "self-reference": """
        node = {"$ref": "#/$defs/Node"}
        fields = {f"field{n}": {"anyOf": [node] * 6} for n in range(6)}
        for shape in ({"properties": fields}, {"anyOf": [node] * 99 + [{"properties": fields}]}):
            schema = {"properties": {"tree": node}, "$defs": {"Node": shape}}
            made = Tool("t", "", schema, lambda **_: 1, returns=schema)
            for text in (notation(schema, schema), fields_notation(schema, schema), python_signature("t", made)):
                assert text.count("field5") == 1, text
            assert follow_schema(whole_reference("{{s.tree" + ".field1" * 60 + "}}"), schema, schema)
    """,
    "replies": """
        for piece in ('"', '\\\\"', "`", "```a ", "[", "[ ", "[1 ", '{"', "a </think> b"):
            text = "." + piece * 200_000 + "`</think>`"
            without_thinking(text)
            refusal(OutputType(list[int]).read, text)
    """,
}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these limits")
@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_it_ends_within_the_limits(name):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(CASES[name])], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
