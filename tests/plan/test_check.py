import pytest
from pydantic import BaseModel

from planner_core import Step, tool
from planner_core.plan.check import MAX_STEPS, Checker
from tests.helpers import call, plan


class Customer(BaseModel):
    id: int
    manager: "Customer | None" = None


@tool(idempotent=True)
def customer(email: str) -> Customer: ...


@tool(idempotent=True)
def customers() -> list[Customer]: ...


@tool
def remind(id: int, note: str = "") -> str: ...


TOOLS = {found.name: found for found in (customer, customers, remind)}
FIND = call("s1", "customer", email="a@example.com")


def faults(*steps):
    checker = Checker(TOOLS, ["writer"], {"old": {"n": 1}}, lambda step: step.tool == "remind")
    return "\n".join(checker.faults(plan(*steps)))


def each(source, field):
    return Step(id="s2", tool="remind", for_each=source, args={"id": f"{{{{item.{field}}}}}"})


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ([], "from 1 to"),
        ([FIND, FIND], "2 steps have this id"),
        ([call("a/b", "customers")], "an id is"),
        ([call("item", "customers")], "not 'item'"),
        ([call("old", "customers")], "a finished step has this id"),
        ([call("s1", "nope")], "the tools are: customer, customers, remind"),
        ([Step(id="s1", task="x", agent="nope")], "the agents are: writer"),
        ([Step(id="s1", task="x", agent="writer", tool="remind")], "not both"),
        ([Step(id="s1")], "needs a task"),
        ([Step(id="s1", task="x", args={"a": 1})], "args need a tool"),
        ([Step(id="s1", task="x", needs=["s9"])], "no step 's9' with a result (needs takes step ids)"),
        ([call("s1", "remind", id="{{s1}}")], "its own result"),
        ([call("s1", "remind", id="{{item}}")], "needs for_each"),
        ([call("s1", "remind", id="{{old.m}}")], "the fields are: n"),
        ([FIND, call("s2", "remind", id="{{s1.manager.name}}")], "the fields are: id, manager"),
        ([FIND, call("s2", "remind", id="{{s1.id.x}}")], "plain integer"),
        ([call("s1", "customers"), call("s2", "remind", id="{{s1.id}}")], "it is a list"),
        ([call("s1", "customers"), each("{{s1}}", "name")], "the fields are: id, manager"),
        ([FIND, each("{{s1}}", "id")], "for_each needs a list"),
        ([each("all of them", "id")], "one reference"),
        ([each("{{item}}", "id")], "its own item"),
        ([call("s1", "remind", id="seven")], "id: Input should be a valid integer"),
        ([FIND, call("s2", "remind", note="{{s1.id}}")], "id: Field required"),
        ([FIND, call("s2", "remind", id=1, extra="{{s1.id}}")], "extra: no such field"),
        ([call("s1", "customer", email="{{s2}}"), call("s2", "customer", email="{{s1}}")], "cycle: s1, s2"),
        ([call("s1", "remind", id=1, note="{{s2}}"), call("s2", "remind", id=2)], "in the order listed"),
        ([FIND] * (MAX_STEPS + 1), "10,001"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_is_named(steps, fault):
    assert fault in faults(*steps)


def test_a_sound_plan_has_no_faults():
    assert not faults(
        call("s0", "remind", id="{{s3.manager.manager.id}}", note="{{old.n}} {{!name}} {{ s1[0].id }}"),
        call("s1", "customers"),
        each("{{s1}}", "id"),
        call("s3", "customer", email="x"),
        Step(id="s4", task="Sum up {{s2.0}}", agent="writer"),
    )
