import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest

from planner_core.cli import main
from planner_core.cli.vendor import MANIFEST, _choices
from planner_core.cli.vendoring import CHOICES, copy_of, entry_points, source_files
from tests.model_server import ModelServer

PACKAGE = "myapp._vendor.planner_core"
ROOT = Path(__file__).parents[2]

PROGRAM = """
import importlib, importlib.util, os, pkgutil, sys

def watch(event, args):
    if event in ("socket.connect", "socket.bind", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto",
                 "subprocess.Popen", "os.system"):
        print("CONNECTION", event, flush=True)
        os._exit(3)
    if event == "open" and isinstance(args[0], str) and args[0].startswith(sys.argv[1]) and args[2] & os.O_ACCMODE:
        print("WRITE", args[0], flush=True)
        os._exit(4)

sys.addaudithook(watch)
sys.path.insert(0, sys.argv[1])
assert importlib.util.find_spec("planner_core") is None

from myapp._vendor import planner_core as engine
from myapp._vendor.planner_core.cli import main
from myapp._vendor.planner_core.testing import ScriptedModel

for module in pkgutil.walk_packages(engine.__path__, engine.__name__ + "."):
    importlib.import_module(module.name)

def add(a: int, b: int) -> int:
    return a + b

model = ScriptedModel([{"steps": [{"id": "s1", "tool": "add", "args": {"a": 2, "b": 3}}]}, "Five."])
agent = engine.PlanAndExecuteAgent(model=model, tools=[add], store="sqlite:///runs.db")
result = agent.run_sync("2 + 3?", "u1", thread_id="t1")
print("OUTPUT", result.steps[0].output)
assert main(["export", "t1", "--store", "sqlite:///runs.db", "-o", "run.jsonl"]) == 0
assert main(["report", "run.jsonl", "--head", result.head, "-o", "run.html"]) == 0

engine.Agent(model="anthropic:claude-sonnet-5-6")
for lacking in ({"model": "openai:gpt-6-sol"}, {"model": "local"}, {"store": "mongodb://127.0.0.1/db"},
                {"store": "postgresql://127.0.0.1/db"}):
    try:
        engine.Agent(**lacking)
    except engine.ConfigError as error:
        print(error)

if sys.argv[2:]:
    import socket
    socket.socket().bind(("127.0.0.1", 0))
"""


def vendor(folder, choices="", package=PACKAGE):
    return main(["vendor", str(folder), "--package", package, "--with", choices])


def check(folder):
    return main(["vendor", str(folder), "--check"])


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "app/myapp/_vendor/planner_core"


@pytest.fixture
def copy(dest, capsys):
    assert vendor(dest, "anthropic,sqlite") == 0
    capsys.readouterr()
    return dest


def fresh_python(folder, requirements):
    """A new environment that holds these distributions and what they need, linked from this one, and nothing else."""
    venv.create(folder, symlinks=True)
    site = next(folder.glob("lib/*/site-packages"))
    waiting = [line for line in requirements if not line.startswith("#")]
    while waiting:
        name, _, marker = waiting.pop().partition(";")
        found = next(iter(metadata.distributions(name=re.match(r"[\w.-]+", name)[0])), None)
        if found is None or "extra" in marker:
            continue
        new = [top for top in {file.parts[0] for file in found.files} - {".."} if not (site / top).exists()]
        for top in new:
            (site / top).symlink_to(found.locate_file(top))
        waiting += (found.requires or []) if new else []
    return folder / "bin/python"


@pytest.mark.parametrize("form", ["folder", "zip"])
def test_a_read_only_copy_runs_alone_and_opens_no_connection(copy, tmp_path, form):
    app = tmp_path / "app"
    python = fresh_python(tmp_path / "env", (copy / "requirements.txt").read_text().splitlines())
    location = shutil.make_archive(tmp_path / "app", "zip", app) if form == "zip" else app
    for path in [Path(location), *app.rglob("*")]:
        path.chmod(0o555)
    before = contents(app)

    def run(*argv):
        command = [python, "-I", "-B", "-c", PROGRAM, location, *argv]
        return subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)

    done = run()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "OUTPUT 5" in done.stdout
    assert "class TurnView" in (tmp_path / "run.html").read_text()
    assert re.findall(r"vendored without .* adding (\w+) to --with", done.stdout) == [
        "openai",
        "local",
        "mongo",
        "postgres",
    ]
    assert contents(app) == before
    if form == "folder":  # the watch itself works
        (tmp_path / "runs.db").unlink()
        assert run("open a socket").returncode == 3


@pytest.mark.parametrize(("choice", "model"), [("anthropic", "anthropic:claude-sonnet-5-6"), ("openai", "gpt-6-sol")])
def test_a_copys_adapter_works_with_only_its_requirements(dest, tmp_path, choice, model):
    vendor(dest, choice)
    python = fresh_python(tmp_path / "env", (dest / "requirements.txt").read_text().splitlines())
    program = f"from {PACKAGE} import Agent; print(Agent(model={model!r}).run_sync('Hello?').response)"
    with ModelServer(["Hello."]) as server:
        done = subprocess.run([python, "-c", program], cwd=tmp_path / "app", env=server.env, capture_output=True)
    assert done.stdout == b"Hello.\n", done.stderr


def test_a_copy_holds_only_what_was_chosen(copy):
    names = set(contents(copy))
    assert {"providers/anthropic.py", "storage/sqlite.py", "cli/audit.py", "audit/report.js", "py.typed"} <= names
    unwanted = (
        "openai|azure|mongo|postgres|encrypted|keyring|local|^tools/|^integrations/|cli/(turns|session|vendor|sales)"
    )
    assert [name for name in names if re.search(unwanted, name)] == []
    assert (copy / "LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()
    required = re.findall(r"^[\w-]+", (copy / "requirements.txt").read_text(), re.MULTILINE)
    assert sorted(required) == ["anthropic", "chardet", "pydantic", "sqlglot", "structlog"]


def test_a_copy_needs_what_the_project_declares():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = {extra for _, extra in CHOICES.values() if extra}
    declared = [
        *project["dependencies"],
        *(each for extra in extras for each in project["optional-dependencies"][extra]),
    ]
    listed = copy_of(PACKAGE, list(CHOICES))["requirements.txt"].decode().splitlines()
    assert {line for line in listed if line[0] != "#"} == set(declared)


def test_a_copy_is_imported_from_its_bytecode_until_a_file_changes(copy, tmp_path):
    def compiled():
        command = [sys.executable, "-B", "-v", "-c", f"from {PACKAGE} import Agent"]
        said = subprocess.run(command, cwd=tmp_path / "app", capture_output=True, text=True, check=True).stderr
        return re.findall(rf"code object from {re.escape(str(copy))}/(\S+\.py)$", said, re.MULTILINE)

    os.utime(copy / "events.py", (0, 0))  # as after a checkout, or in an image
    assert compiled() == []
    (copy / "events.py").write_text((copy / "events.py").read_text() + "\n")
    assert compiled() == ["events.py"]


@pytest.mark.parametrize(
    ("choice", "present", "absent"),
    [
        ("calculator", "tools/arithmetic.py", "sql|database|search|mongo|mcp|langchain|retrieval|roles"),
        ("tables", "tools/database.py", "arithmetic|search|mongo|mcp|langchain|retrieval|roles"),
        ("mongo-query", "tools/mongo_rules.py", "arithmetic|sql|search|mcp"),
        ("tools", "tools/mcp_client.py", "retrieval|roles"),
        ("postgres", "storage/postgres_connection.py", "sqlite|mongo|keyring"),
        ("crypto", "storage/keyring.py", "sqlite|mongo|postgres"),
    ],
)
def test_a_choice_brings_what_it_imports_and_no_more(choice, present, absent):
    names = copy_of(PACKAGE, [choice])
    assert present in names
    assert [name for name in names if re.match(f"(tools|storage)/({absent})", name)] == []


def test_a_copy_with_one_tool_runs_it_and_names_the_choice_for_each_other(dest, tmp_path):
    assert (vendor(dest, "calculator,crypto"), check(dest)) == (0, 0)
    python = fresh_python(tmp_path / "env", (dest / "requirements.txt").read_text().splitlines())
    program = f"""
from {PACKAGE} import Agent, ConfigError, ToolCall, storage, testing, tools
model = testing.ScriptedModel([ToolCall(name="calculator", args={{"expression": "6 * 7"}}), "Done."])
store = storage.EncryptedStore("memory", bytes(32), keys="memory")
assert Agent(model=model, tools=[tools.calculator], store=store).run_sync("6 * 7?").ok
for name in tools.__all__:
    try:
        getattr(tools, name)
    except ConfigError as error:
        print(error)
"""
    done = subprocess.run([python, "-c", program], cwd=tmp_path / "app", env={}, capture_output=True, text=True)
    asked_for = re.findall(r"adding (\S+) to --with", done.stdout)
    assert len(asked_for) >= 5, done.stderr
    assert (vendor(dest, ",".join(["calculator", "crypto", *asked_for])), check(dest)) == (0, 0)
    assert {name for name in copy_of(PACKAGE, ["tools"]) if name.startswith("tools/")} <= contents(dest).keys()


def test_each_choice_that_an_error_asks_for_brings_the_missing_module(dest, tmp_path):
    vendor(dest, "calculator")
    program = f"""
import types
from {PACKAGE} import Agent, ConfigError, providers, storage, tools
wishes = [lambda p=p, name=name: getattr(p, name) for p in (providers, storage, tools) for name in p.__all__]
wishes += [lambda m=m: Agent(model=m) for m in ("openai:a", "azure:a", "anthropic:a", "local")]
wishes += [lambda: Agent(tools=[types.SimpleNamespace(args_schema=None, ainvoke=None)])]
for wish in wishes:
    try:
        wish()
    except ConfigError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path / "app", capture_output=True, text=True)
    asked = re.findall(rf"without {PACKAGE}\.(\S+)\. .* adding (\S+) to --with", done.stdout)
    assert (done.returncode, len(asked)) == (0, len(done.stdout.splitlines())) and len(asked) > 15, done.stderr
    paths = source_files()
    for module, word in set(asked):
        (choice,) = _choices(word)
        stem = module.replace(".", "/")
        assert {f"{stem}.py", f"{stem}/__init__.py"} & set(entry_points(choice, paths)), (module, word)


def test_nothing_but_the_import_prefix_is_rewritten():
    source, everything = source_files(), copy_of(PACKAGE, list(CHOICES))
    for name in everything.keys() - {"LICENSE", "requirements.txt"}:
        assert everything[name].replace(PACKAGE.encode(), b"planner_core") == source[name]
        for node in ast.walk(ast.parse(everything[name])) if name.endswith(".py") else ():
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            named = [*modules, getattr(node, "module", None), getattr(node, "value", None)]
            left = [text for text in named if isinstance(text, str) and text.startswith("planner_core")]
            assert left == [] or (isinstance(node, ast.Constant) and left == ["planner_core"]), name
    assert b'DEFAULT_DATABASE = "planner_core"' in everything["storage/mongo.py"]


def test_every_file_but_the_other_commands_belongs_to_some_choice():
    left = source_files().keys() - copy_of(PACKAGE, list(CHOICES))
    assert [name for name in left if "cli/" not in name] == []


def test_every_choice_adds_something():
    optional = source_files().keys() - copy_of(PACKAGE, [])
    assert [choice for choice in CHOICES if not entry_points(choice, optional)] == []


def test_check_reports_each_kind_of_drift(copy, capsys):
    assert check(copy) == 0
    capsys.readouterr()
    (copy / "events.py").write_text("changed")
    (copy / "result.py").unlink()
    (copy / "agents/extra.py").touch()
    assert check(copy) == 1
    assert capsys.readouterr().out == "agents/extra.py: added\nevents.py: changed\nresult.py: missing\n"


def test_check_sees_through_an_edited_manifest(copy, capsys):
    (copy / "result.py").unlink()
    (copy / MANIFEST).write_text(re.sub(r".*  result.py\n", "", (copy / MANIFEST).read_text()))
    assert check(copy) == 1
    assert "result.py: differs from the installed planner-core" in capsys.readouterr().out


def test_a_copy_of_another_version_is_checked_against_its_manifest_and_can_be_upgraded(copy, capsys):
    (copy / MANIFEST).write_text(re.sub(r"planner-core \S+", "planner-core 0.0.1", (copy / MANIFEST).read_text()))
    assert check(copy) == 0
    assert "The copy is of planner-core 0.0.1" in capsys.readouterr().out
    assert vendor(copy, "sqlite") == 0
    assert "0.0.1" not in (copy / MANIFEST).read_text()


@pytest.mark.skipif(not shutil.which("sha256sum"), reason="needs sha256sum")
def test_the_manifest_can_be_checked_without_planner_core(copy):
    assert subprocess.run(["sha256sum", "--quiet", "--strict", "-c", MANIFEST], cwd=copy).returncode == 0


def test_vendoring_again_drops_only_what_is_no_longer_chosen(dest):
    vendor(dest, "local,mongo")
    (dest / "NOTES.md").write_text("ours")
    assert vendor(dest, "mongo") == 0
    assert {name for name in contents(dest) if not name.endswith(".pyc")} == {
        *copy_of(PACKAGE, ["mongo"]),
        MANIFEST,
        "NOTES.md",
    }
    assert not (dest / "providers/local").exists()


@pytest.mark.parametrize("name", ["events.py", "LICENSE", "machine", MANIFEST])
def test_a_file_that_it_did_not_write_is_never_overwritten(dest, capsys, name):
    dest.mkdir(parents=True)
    (dest / name).write_text("ours")
    assert vendor(dest) == 1
    assert name in capsys.readouterr().err
    assert contents(dest) == {name: b"ours"}


@pytest.mark.parametrize("name", ["events.py", "storage/sqlite.py"])
def test_an_edit_is_neither_overwritten_nor_removed(copy, capsys, name):
    (copy / name).write_text("patched")
    before = contents(copy)
    assert vendor(copy, "mongo") == 1
    assert "has been edited" in capsys.readouterr().err
    assert contents(copy) == before


def test_nothing_outside_the_folder_is_touched(copy, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    shutil.rmtree(copy / "machine")
    (copy / "machine").symlink_to(tmp_path / "elsewhere")
    assert vendor(copy) == 1
    assert os.listdir(tmp_path / "elsewhere") == []
    (copy / "machine").unlink()
    shutil.copy(copy / "LICENSE", copy.parent)
    (copy / MANIFEST).write_text((copy / MANIFEST).read_text().replace("  LICENSE", "  ../LICENSE"))
    assert vendor(copy) == 1
    assert (copy.parent / "LICENSE").exists()


def test_mistakes_are_named(dest, capsys):
    for status, said in [
        (lambda: vendor(dest, "oracle"), "The choices are: openai"),
        (lambda: vendor(dest, package="my-app.planner_core"), "not an import name"),
        (lambda: vendor(dest.parent), "must end in myapp/_vendor/planner_core"),
        (lambda: check(dest), "has no MANIFEST.sha256"),
    ]:
        assert status() == 1
        assert said in capsys.readouterr().err
    assert not dest.parent.exists()
