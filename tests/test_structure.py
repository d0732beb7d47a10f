"""The promises about shape: what is public, and which floor may import which."""

import ast
import enum
import functools
import graphlib
import importlib
import inspect
import re
import sys
from pathlib import Path

import pydantic
import pytest

import planner_core
from planner_core import Plan, PlanAndExecuteAgent, result
from planner_core.agents.member import Member

ROOT = Path(__file__).parent.parent
PUBLIC = ["", ".audit", ".events", ".goap", ".providers", ".providers.local", ".storage", ".testing", ".tools"]
PUBLIC += [".tools.retrieval", ".tools.roles", ".integrations.otel", ".integrations.ag_ui", ".integrations.review"]
RUN = {"request", "deps", "plan", "steps", "remaining", "ask", "call", "delegate", "gather", "remember"}
RUN |= {"propose", "tell", "answer", "state", "last_steps", "next_move", "carry_out"}
DOCUMENTED_IN_FULL = ["Agent", "PlanAndExecuteAgent", "Result", "StepResult", "CallResult", "Pending", "ListedCall"]
DOCUMENTED_IN_FULL += ["Source", "Usage", "Plan", "Step", "ThreadInfo", "Request", "Message", "Reply", "Tokens"]
MADE_BY_THE_LIBRARY = ("Run", "Thread")
INTERNAL = {"to_value", "from_value", "inputs", "has_effects", "runs_alone", "spec", "validate", "invoke"}
FLOORS = [
    {"core", "version"},
    {"plan", "program", "context"},
    {"preview"},
    {"result", "providers", "storage"},
    {"events"},
    {"journal"},
    {"runtime"},
    {"machine"},
    {"goap"},
    {"agents"},
    {"audit", "testing", "integrations", "tools"},
    {"cli"},
    {"__init__"},
]


def public():
    for suffix in PUBLIC:
        module = importlib.import_module(f"planner_core{suffix}")
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)
    for name in ("StepResult", "Pending"):
        yield f"planner_core.result.{name}", getattr(result, name)


def parameters(function):
    listed = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    bare = [parameter.replace(annotation=parameter.empty) for parameter in listed]
    return re.sub(r"<[^<>]*>", "...", str(inspect.Signature(bare)))


def surface():
    for path, thing in public():
        if not inspect.isclass(thing):
            yield path + (parameters(thing) if inspect.isfunction(thing) else "")
            continue
        if issubclass(thing, Exception):
            yield f"{path}: {', '.join(base.__name__ for base in thing.__bases__)}"
            continue
        if issubclass(thing, pydantic.BaseModel | enum.Enum):
            yield f"{path}: {', '.join(getattr(thing, 'model_fields', thing))}"
        else:
            yield path
        if thing.__name__ == "Run":  # attributes that are set in __init__
            source = inspect.getsource(thing.__init__)
            yield from (f"{path}.{name}" for name in RUN & set(re.findall(r"self\.(\w+)(?::.*)? = ", source)))
        ours = [kind for kind in thing.__mro__ if kind.__module__.startswith("planner_core")]
        for kind in ours:
            for name, member in vars(kind).items():
                if name in INTERNAL or (thing.__name__ == "Run" and name not in RUN):
                    continue
                if name == "__init__":
                    if not (thing.__name__ in MADE_BY_THE_LIBRARY or getattr(thing, "_is_protocol", False)):
                        yield path + parameters(member)
                elif not name.startswith("_") and not name.startswith("model_"):
                    if isinstance(member, property):
                        yield f"{path}.{name}"
                    elif inspect.isfunction(member) or isinstance(member, classmethod):
                        prefix = "async " * inspect.iscoroutinefunction(member)
                        yield f"{prefix}{path}.{name}{parameters(getattr(thing, name))}"


def test_the_public_names_and_signatures_are_as_pinned():
    assert sorted(set(surface())) == (ROOT / "tests/public_api.txt").read_text().splitlines()


def test_the_api_page_lists_every_public_name():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    assert {path.rpartition(".")[2] for path, _ in public()} | RUN <= words


def test_the_api_page_has_every_option_and_field():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    kinds = [getattr(planner_core, name) for name in DOCUMENTED_IN_FULL]
    takers = [*kinds, Member, planner_core.Agent.run]
    assert {name for taker in takers for name in inspect.signature(taker).parameters} - words <= {"self", "shared"}
    assert {name for kind in kinds for name in getattr(kind, "model_fields", ())} <= words


@functools.cache
def modules():
    """Each file of the package as its top folder, its path and its syntax tree."""
    package = ROOT / "planner_core"
    return [
        (top.stem, file.relative_to(package), ast.parse(file.read_text()))
        for top in package.iterdir()
        for file in (top.rglob("*.py") if top.is_dir() else [top] * (top.suffix == ".py"))
    ]


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom | ast.Import):
            names = (f"{node.module}.{each.name}" if hasattr(node, "module") else each.name for each in node.names)
            yield from (name.split(".")[1:] for name in names if name.startswith("planner_core."))


def test_a_floor_imports_only_from_those_below_it():
    floor = {name: number for number, names in enumerate(FLOORS) for name in names}
    upward = [
        f"{path} imports {'.'.join(target)}"
        for top, path, tree in modules()
        for target in imports(tree)
        if floor[target[0]] > floor[top]
    ]
    assert upward == []


def test_the_machine_and_goap_reach_the_outside_only_through_a_scope():
    # Types, and functions that only put a call into words.
    harmless = {"Summary", "Call", "in_words", "some"}
    reaching = []
    for top, path, tree in modules():
        if top in ("machine", "goap"):
            ours = [name for name in imports(tree) if name[0] == "journal" or name[:2] == ["runtime", "turn"]]
            used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
            reaching += [(path, name) for name in ours if name[-1] not in harmless and name[:2] != ["journal", "kinds"]]
            reaching += [(path, name) for name in used & {"turn", "journal", "store", "complete", "invoke"}]
    assert reaching == []


def test_no_file_of_the_engine_imports_itself_through_others():
    engine = {
        (top, path.stem): {tuple(name[:2]) for name in imports(tree)}
        for top, path, tree in modules()
        if top in ("machine", "runtime", "journal")
    }
    assert ("runtime", "turn") in engine["runtime", "door"]
    graphlib.TopologicalSorter(engine).prepare()  # raises CycleError, which names the files


@pytest.mark.parametrize("name", ["runtime/ledger", "runtime/already_done", "runtime/identity", "machine/carried"])
def test_no_pattern_and_no_plan_has_a_say_in_what_is_a_repeat(name):
    source = (ROOT / "planner_core" / f"{name}.py").read_text()
    assert not re.search(r"^(import|from) (re|regex|ast|tokenize|planner_core\.(plan|program))\b", source, re.M)


async def test_a_tool_call_enters_few_frames():
    async def pay(invoice: int) -> int:
        return invoice

    async def frames_for(calls):
        plan, entered = Plan.from_code(f"for invoice in range({calls}):\n    pay(invoice)\nanswer(1)"), []
        sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_globals.get("__name__", "")))
        try:
            assert (await agent.run("Pay", plan=plan)).ok
        finally:
            sys.setprofile(None)
        return sum(name.startswith("planner_core") for name in entered)

    agent = PlanAndExecuteAgent(tools=[pay])
    await frames_for(1)
    assert (await frames_for(200) - await frames_for(100)) / 100 <= 110


def test_the_readers_guide_names_code_and_tests_that_exist():
    guide = (ROOT / "docs/reading-guide.md").read_text()
    references = re.findall(r"\[`(\w+)`\]\(\.\./([^)]+\.py)\)", guide)
    assert len(references) > 30
    assert [(name, path) for name, path in references if f" {name}(" not in (ROOT / path).read_text()] == []
