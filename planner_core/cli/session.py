"""One thread's turns, as seen from a terminal."""

from __future__ import annotations

import argparse
import asyncio
import getpass
import os
import re
import shlex
import sys
import uuid
from collections.abc import Coroutine
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Self

from planner_core.agents.arguments import OWNERLESS, checked_id
from planner_core.agents.base import BaseAgent
from planner_core.agents.thread import Thread
from planner_core.cli.agents import AGENT_OPTIONS, flag
from planner_core.cli.items import check_sheet, write_sheet
from planner_core.cli.options import add_store_option
from planner_core.cli.progress import Progress
from planner_core.cli.questions import Changes, ask_about, option_for, question
from planner_core.cli.terminal import note, one_line
from planner_core.core.errors import ApprovalError, ConfigError, PlannerError, scrub
from planner_core.core.limits import Limits
from planner_core.core.values import fingerprint
from planner_core.integrations.approving import is_barred, renewed
from planner_core.journal.log import Journal, from_store
from planner_core.journal.waits import PAUSED as WAITING
from planner_core.machine.brief import Brief, Options
from planner_core.plan.graph import Plan
from planner_core.preview import ROWS
from planner_core.result import Result

PAUSED, SOME_FAILED = 3, 4
_DEFAULTS = {"store": "MONGODB_URI", "key_store": "PLANNER_KEY_STORE"}


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="write JSON to stdout")


def add_thread_options(parser: argparse.ArgumentParser) -> None:
    add_store_option(parser)
    parser.add_argument("--user", help="who owns the thread (default: your login name; nobody for an anon- id)")


def add_turn_options(parser: argparse.ArgumentParser) -> None:
    add_thread_options(parser)
    parser.add_argument("--parallel", type=int, metavar="N", help=f"calls at once (default: {Limits.parallel})")
    parser.add_argument("--thread", metavar="ID", help="continue this thread, or begin it")
    parser.add_argument(
        "--attach", action="append", default=[], metavar="FILE", help="an image or a PDF for the turn; may repeat"
    )


def add_single_turn_options(parser: argparse.ArgumentParser) -> None:
    add_turn_options(parser)
    parser.add_argument("--turn-id", metavar="ID", help="a repeat with this id finishes or shows the first run")
    add_output_options(parser)


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all-rows", action="store_true", help=f"list every call to approve, not {ROWS} for each tool")
    parser.add_argument("--items", type=Path, metavar="FILE.csv", help="write what became of each item of a batch")
    add_json_option(parser)


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container can run under a user id that has no name
        return "user"


def owner_of(thread_id: str | None, args: argparse.Namespace) -> str | None:
    return args.user or (None if (thread_id or "").startswith(OWNERLESS) else login_name())


class Session:
    """One thread. The event loop stands still between moves, so that Ctrl-C at a question takes effect at once."""

    def __init__(self, agent: BaseAgent, args: argparse.Namespace) -> None:
        user_id = owner_of(args.thread, args)
        self._turn_id, self._sheet = getattr(args, "turn_id", None), getattr(args, "items", None)
        if self._sheet:
            check_sheet(self._sheet)
        if self._turn_id is not None:
            checked_id("--turn-id", self._turn_id)
            if not agent._has_store:
                raise ConfigError("--turn-id needs a store, to remember the turn in. Pass --store sqlite:///FILE.")
        new_id = fingerprint(user_id, self._turn_id)[:32] if self._turn_id else uuid.uuid4().hex[:12]
        self._agent = agent
        self._args = args
        self._rows = None if getattr(args, "all_rows", False) else ROWS
        self._loop = asyncio.Runner()
        self._progress = Progress(as_json=args.json, rows=self._rows, expects_overlap=args.parallel is not None)
        self.is_kept = agent._has_store
        self.thread: Thread = agent.thread(args.thread or new_id, user_id=user_id, on_event=self._progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._loop:
            self._loop.run(self._agent.aclose())

    @property
    def can_ask(self) -> bool:
        return sys.stdin.isatty() and not self._args.json

    def wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        self._progress.discard_text()
        try:
            with redirect_stdout(sys.stderr if self._args.json else sys.stdout):  # a tool's print would spoil the JSON
                return self._loop.run(work)
        except BaseException:
            self._progress.discard_text()
            raise

    def last_turn(self) -> Result[Any] | None:
        """How the thread stands, or None if it is new."""
        if not self.wait(from_store(self._agent.store.read(self.thread.thread_id, -1))):
            return None
        result: Result[Any] = self.wait(self.thread.result())
        self._progress.knows(result.plan)
        return result

    def take_up(self) -> Journal:
        """The last turn's records. An agent that is made of options takes the name of the one that began it."""
        journal = self.thread._runner().journal
        self.wait(journal.load(whole=True))
        if self._args.agent is None:
            self._agent.name = journal.start.body["name"]
        return journal

    def check_tools(self, result: Result[Any], journal: Journal) -> None:
        """Refuse to go on without code that the turn needs: it would fail, and use up any approval."""
        start = journal.start.body
        if start["name"] != self._agent.name:
            raise ConfigError(f"The agent '{start['name']}' began the turn. Give the --agent or --tools that began it.")
        if start["options"].get("policy") and self._agent.policy is None:
            raise ConfigError("The turn is under a policy. Name the agent that has it, with --agent MODULE:NAME.")
        if "has_deps" in start and self.thread._deps is None:
            raise ConfigError("The turn's tools need deps. Give `planner resume` --deps MODULE:NAME.")
        needed = [step.tool for step in result.steps if step.status not in ("done", "failed", "skipped")]
        needed += [item.tool for item in result.pending] + [call.tool for item in result.pending for call in item.calls]
        self.require_tools([*needed, *(effect["tool"] for effect in start.get("undo", ()))])
        if start["options"].get("quarantine") and self._args.data and not self._args.quarantine:
            raise ConfigError("The turn is under quarantine. Add --quarantine, which keeps --data from the planner.")
        if (plan := result.plan) and plan.code is not None and plan.steps[0].id == "s1":
            # A program names its tools only in its text. A later one may also call what an earlier one defined.
            variables = set(re.findall(r"\w+", plan.code)) - set(re.findall(r"(\w+)\(", plan.code))
            brief = Brief("", Options(**start["options"]), inputs=dict.fromkeys(variables))
            try:
                self._agent._given_plan(plan, brief, start["section"])
            except ConfigError as error:
                raise ConfigError(f"Give the --tools and --data that began the turn. {error}") from None

    def require_tools(self, names: list[str | None]) -> None:
        team = self._agent._team()
        on_offer = {name for agent in team for name in (*agent._tools, agent.name)}
        if missing := sorted({name.removeprefix("undo ") for name in names if name} - on_offer):
            raise ConfigError(f"The turn needs the tool '{missing[0]}'. Give the --tools and --data that began it.")

    def catch_up(self, *, interactive: bool) -> Result[Any] | None:
        """Deal with an open turn before a new message. Returns its result if it is still paused."""
        last = self.last_turn()
        if last is not None and last.status == "running":
            raise ConfigError(
                "The thread's last turn is open. If nothing is running it, "
                f"finish it with `planner resume {self.thread.thread_id}`, or add --cancel."
            )
        if last is None or last.status not in WAITING:
            return None
        self.check_tools(last, self.take_up())
        note("The thread's last turn must be decided first.")
        last = self.follow(renewed(last, self.thread), interactive=interactive)
        return last if last.status in WAITING else None

    def one_turn(self, text: str, plan: Plan | None = None, inputs: dict[str, Any] | None = None) -> Result[Any]:
        """The turn of a command that takes only one."""
        if self.is_kept:
            note(f"Thread: {self.thread.thread_id}")
        tag = self._turn_id and f"turn:{self._turn_id}"
        if tag and self.wait(from_store(self._agent.store.find(self.thread.thread_id, tag))) is not None:
            note("This turn id has been used before. That run is awaited, finished or shown, and not repeated.")
            self._progress.knows(plan)
        elif self._args.thread and (paused := self.catch_up(interactive=self.can_ask)):
            return paused
        given = {"plan": plan, "inputs": inputs, "attachments": self._args.attach, "turn_id": self._turn_id}
        return self.send(text, interactive=self.can_ask, **given)

    def send(self, text: str, *, interactive: bool, **options: Any) -> Result[Any]:
        thread, parallel = self.thread, self._args.parallel
        options |= {"thread_id": thread.thread_id, "limits": None if parallel is None else Limits(parallel=parallel)}
        turn = self._agent.run(text, thread.user_id, on_event=self._progress, **options)
        return self.follow(turn, interactive=interactive)

    def follow(self, move: Coroutine[Any, Any, Result[Any]], *, interactive: bool) -> Result[Any]:
        """Make a move and show what comes of it. If `interactive`, ask about whatever the turn then waits for."""
        by, changes = login_name(), None
        try:
            result: Result[Any] = self.wait(move)
            while interactive and result.status in WAITING:
                item = result.pending[0]
                if is_barred(by, item, self.thread.user_id):
                    break
                self._progress.warn(result)  # before the decision, which a warning may change
                if changes is None or changes.item != item:  # one bad edit must not cost the others
                    changes = Changes(item)
                if (decision := ask_about(changes, self.thread, by, self._rows)) is None:
                    break
                try:
                    result = self.wait(decision)
                except ApprovalError as error:
                    note(one_line(str(error)))
                    result = self.wait(renewed(self.wait(self.thread.result()), self.thread))
        except PlannerError as error:
            if error.result is not None:
                self._write_items(error.result)
                if self._args.json:
                    self._progress.finish(error.result)
            raise
        self._progress.finish(result)
        self._write_items(result)
        if result.pending:
            self._explain_pause(result)
        return result

    def _write_items(self, result: Result[Any]) -> None:
        if self._sheet:
            write_sheet(self._sheet, result)

    def _explain_pause(self, result: Result[Any]) -> None:
        if not self.is_kept:
            note("This turn is not kept, since there is no --store. Give one to decide later.")
            return
        words = ["planner", "resume", self.thread.thread_id]
        for name in ("agent", "deps", *AGENT_OPTIONS, "store", "key_store", "user", "items"):
            values = getattr(self._args, name, None)
            if values is True or (values is False and name == "totals"):
                words.append(flag(name if values else f"no_{name}"))
            elif values and not (name in _DEFAULTS and values == os.environ.get(_DEFAULTS[name])):
                for value in values if isinstance(values, list) else [values]:
                    words += [flag(name), scrub(str(value))]
        if not self._args.user and self.thread.user_id:  # the approver may have another login
            words += ["--user", self.thread.user_id]
        note(f"To decide, run: {one_line(shlex.join(words))}")
        for item in result.pending:
            note(f"  {one_line(option_for(item))}  # {one_line(question(item, 0).splitlines()[0], 100)}")


def exit_status(result: Result[Any]) -> int:
    if result.status == "done" and not result.ok and any(item.status == "failed" for item in result.items):
        return SOME_FAILED
    return PAUSED if result.status in WAITING else 0 if result.ok else 1
