"""Every command and option, and the parser that they make."""

from __future__ import annotations

import argparse
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, get_args

from planner_core.cli.terminal import one_line
from planner_core.core.errors import scrub
from planner_core.core.limits import Limits
from planner_core.preview import ROWS
from planner_core.result import Status
from planner_core.version import __version__

STORE_URLS = "sqlite:///FILE, postgresql://HOST/DB or mongodb://HOST/DB"


def _value(metavar: str, help: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **more}


def _values(metavar: str | tuple[str, ...], help: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": f"{help}; may repeat", "action": "append", "default": [], **more}


def _choice(choices: Sequence[str], help: str) -> dict[str, Any]:
    return {"choices": choices, "help": help}


def _switch(help: str) -> dict[str, Any]:
    return {"action": "store_true", "help": help}


_OPTIONS = {
    "question": _value("QUESTION", "the question, in quotes"),
    "request": _value("REQUEST", "what the program is to do, in quotes"),
    "file": _value("FILE", "the program"),
    "thread": _value("THREAD", "the thread's id"),
    "source": _value("THREAD|FILE", "a thread's id, or a file from `planner export`"),
    "dest": _value("DEST", "the copy's folder, such as shop/_vendor/planner_core", type=Path),
    # The agent.
    "--model": _value("M", "openai:ID, anthropic:ID, azure:DEPLOYMENT or local (default: $PLANNER_MODEL, or local)"),
    "--data": _values("FILE", "CSV, Excel, JSON or SQLite to query"),
    "--decimal": _value("MARK", "the decimal mark, if a table leaves it open: a point or a comma", choices=(".", ",")),
    "--dates": _choice(("dmy", "mdy"), "the order in a table's dates, such as 01/02/2026"),
    "--encoding": _value("NAME", "that of tables which are not UTF-8, such as cp1250"),
    "--header": _value("N", "the line of a table that has the column names", type=int),
    "--totals": {"action": argparse.BooleanOptionalAction, "help": "leave out rows of totals, or keep every row"},
    "--kb": _value("FILE", "a knowledge base: JSON, Markdown or text"),
    "--tools": _values("MODULE:NAME", "a tool, or a list of tools"),
    "--quarantine": _switch("keep data from the planner, and ask before a call uses it"),
    "--plan-format": _choice(("steps", "code"), "JSON steps, or a program (default: steps; code with --quarantine)"),
    "--approval": _choice(
        ("unplanned", "effects", "plan", "never"),
        "ask before side effects chosen after reading outside text (the default), all of them, or a plan (as in chat)",
    ),
    "--agent": _value("MODULE:NAME", "your own agent, with its own models, tools, policy and store"),
    "--deps": _value("MODULE:NAME", "a function from a ThreadInfo to that turn's deps"),
    # The thread and its turn.
    "--store": _value("URL", f"where threads are kept: {STORE_URLS} (default: $MONGODB_URI)"),
    "--key-store": _value("URL", "the data keys of an encrypted store (default: $PLANNER_KEY_STORE)"),
    "--user": _value("ID", "the owner (for one thread, the default is your login name; nobody for an anon- id)"),
    "--thread": _value("ID", "continue this thread, or begin it"),
    "--turn-id": _value("ID", "a repeat with this id finishes or shows the first run"),
    "--attach": _values("FILE", "an image or a PDF for the turn"),
    "--input": _values("NAME=VALUE", "a variable: text, a number, true, false, null, JSON, or @FILE for its rows"),
    "--text": _values("NAME=VALUE", "a variable that is always text"),
    "--parallel": _value("N", f"calls at once (default: {Limits.parallel})", type=int),
    "--on-error": _choice(("stop", "skip", "undo"), "stop (the default), skip the item, or undo the effects"),
    "--all-rows": _switch(f"list every call to approve, not {ROWS} for each tool"),
    "--items": _value("FILE.csv", "write what became of each item of a batch", type=Path),
    "--json": _switch("write JSON to stdout"),
    # Decisions.
    "--approve": _value("DIGEST", "approve this plan, call or list of calls"),
    "--strike": _values("N", "with --approve: leave out these calls of the list, such as 3 or 3,7-9"),
    "--edit": _values(("N", "NAME=VALUE"), "with --approve: change an argument of call N", nargs=2),
    "--reject": _value("DIGEST", "reject it"),
    "--feedback": _value("TEXT", "with --reject: what to change"),
    "--reply": _value("TEXT", "answer the program's question"),
    "--settle": _value("ID", "say what became of this call in doubt"),
    "--output": _value("JSON", "with --settle: it took effect, with this result"),
    "--error": _value("TEXT", "with --settle: it did not take effect"),
    "--retry": _switch("with --settle: call again, once it cannot be running"),
    "--cancel": _switch("abandon the turn"),
    "--undo": _switch("reverse the effects of a turn that has ended"),
    # Looking after a store.
    "--status": _value("STATUS", "only these: %(choices)s", choices=get_args(Status)),
    "--limit": _value("N", "only a page of this many", type=int),
    "--after": _value("CURSOR", "go on from where a page ended"),
    "--delete": _switch("remove its records too; this works in any store"),
    "--yes": _switch("do not ask first"),
    "--watch": _switch("keep looking, until SIGTERM or Ctrl-C"),
    "--demo": _switch("a made-up payment run, which needs no key or download"),
    "--port": _value("N", "on 127.0.0.1 (default: any that is free)", type=int, default=0),
    # Audits and copies.
    "--head": _value("HASH", "the hash that the thread must end with"),
    "--prompts": _switch("add every exact prompt"),
    "--full": _switch("do not shorten long arguments and results"),
    "--redact": _switch("withhold the records' bodies"),
    "-o --output": _value("FILE", "write to this file (default: stdout, or run.html for a report)"),
    "--turn": _value("N", "only this turn: 0 is the first, and -1 the last", type=int),
    "--package": _value("NAME", "its import name, such as shop._vendor.planner_core"),
    "--check": _switch("write nothing, and report how the copy has drifted"),
    "--with": _value("A,B", "the adapters to copy, such as anthropic,sqlite", dest="choices", default=""),
}


class _OneOf(NamedTuple):
    options: Sequence[str]
    required: bool = False


# A later command must be given these again, since a journal holds no code.
TABLE = ("--decimal", "--dates", "--encoding", "--header", "--totals")
CODE = ("--model", "--data", "--kb", "--tools", "--quarantine")
STORE = ("--store", "--key-store")

_AGENT = ("--agent", *CODE, *TABLE)
_TURNS = (*_AGENT, *STORE, "--user", "--thread", "--approval", "--attach", "--parallel")
_OUTPUT = ("--all-rows", "--items", "--json")
_ONE_TURN = (*_TURNS, "--turn-id", *_OUTPUT)
_MOVE = _OneOf(("--approve", "--reject", "--reply", "--settle", "--cancel", "--undo"))
_DECISION = (_MOVE, "--strike", "--edit", _OneOf(("--feedback", "--output", "--error", "--retry")))
_CHECKED = ("source", *STORE, "--head")

# `planner ask` is the function `ask` of the module `turns`. It may be async, and returns the exit status.
_COMMANDS: dict[str, tuple[str, Sequence[str | _OneOf]]] = {
    "turns.ask": ("answer one question", ("question", "--plan-format", *_ONE_TURN)),
    "turns.demo": ("answer a question about sample data; needs no key", ("--model", "--plan-format", "--json")),
    "turns.chat": ("hold a conversation, and approve plans before they run", ("--plan-format", *_TURNS)),
    "turns.draft": ("have the model write a program, and run nothing", ("request", "--input", "--text", *_AGENT)),
    "turns.run": ("run a saved program, with no model", ("file", "--input", "--text", "--on-error", *_ONE_TURN)),
    "turns.resume": (
        "finish a thread's last turn, decide what it waits for, or undo it",
        ("thread", *_DECISION, *_AGENT, "--deps", *STORE, "--user", *_OUTPUT),
    ),
    "threads.threads": (
        "list the threads of a store, the latest first",
        (*STORE, "--user", "--status", "--limit", "--after", "--json"),
    ),
    "threads.erase": (
        "destroy what a thread of an encrypted store says, for good",
        ("thread", *STORE, "--user", "--delete", "--yes"),
    ),
    "threads.recover": ("finish the turns whose processes have died", (_OneOf(["--agent"], True), "--deps", "--watch")),
    "review.review": ("review runs in a browser", (_OneOf(("--agent", "--demo"), True), "--deps", "--port")),
    "audit.show": ("print a thread's plans, calls, approvals and usage", (*_CHECKED, "--prompts", "--full")),
    "audit.export": ("print a thread's records as JSON Lines", ("source", *STORE, "--redact", "-o --output")),
    "audit.verify": ("check that a thread's records are intact and obey the rules", _CHECKED),
    "audit.report": ("write a thread as one HTML page", (*_CHECKED, "-o --output")),
    "audit.replay": ("recompute a thread's turns from its records, calling nothing", (*_CHECKED, "--agent", "--turn")),
    "vendor.vendor": (
        "copy the engine into your own package, or check such a copy",
        ("dest", _OneOf(("--package", "--check"), True), "--with"),
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {one_line(scrub(message))}. See '{self.prog} --help'.\n")


def name_of(option: str) -> str:
    """Its attribute among the parsed arguments."""
    return option.lstrip("-").replace("-", "_")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """An option that the command does not take has its default too."""
    parser = _Parser(prog="planner", description="Plan, run and inspect the work of an agent.")
    parser.add_argument("--version", action="version", version=f"planner-core {__version__}")
    parser.set_defaults(**{name_of(option): spec.get("default") for option, spec in _OPTIONS.items()})
    subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for place, (summary, options) in _COMMANDS.items():
        module, name = f"{__package__}.{place}".rsplit(".", 1)
        if not importlib.util.find_spec(module):  # a vendored copy holds only some
            continue
        command = subparsers.add_parser(name, help=summary)
        command.set_defaults(handler=f"{module}:{name}")
        for each in options:
            holder = command if isinstance(each, str) else command.add_mutually_exclusive_group(required=each.required)
            for option in [each] if isinstance(each, str) else each.options:
                holder.add_argument(*option.split(), **_OPTIONS[option])
    return parser.parse_args(argv)
