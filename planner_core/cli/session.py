"""One thread's turns, as seen from a terminal."""

from __future__ import annotations

import asyncio
import re
import shlex
import sys
import uuid
from argparse import Namespace
from collections.abc import Collection, Coroutine, Iterable
from contextlib import redirect_stdout
from typing import Any, Self, TypeVar

from planner_core.agents.arguments import checked_id
from planner_core.agents.base import BaseAgent
from planner_core.agents.runner import Runner
from planner_core.agents.thread import Thread
from planner_core.cli.commands import CODE, STORE, TABLE, name_of
from planner_core.cli.items import check_sheet, write_sheet
from planner_core.cli.options import deps_from, drop_models, login_name, owner_of
from planner_core.cli.progress import Progress
from planner_core.cli.questions import Changes, Move, ask_about, option_for
from planner_core.cli.terminal import note, one_line
from planner_core.core.errors import ApprovalError, ConfigError, PlannerError, scrub
from planner_core.core.limits import Limits
from planner_core.core.values import fingerprint
from planner_core.journal.log import from_store
from planner_core.journal.results import reversible
from planner_core.journal.waits import PAUSED
from planner_core.machine.brief import Brief, Options
from planner_core.plan.graph import Plan
from planner_core.result import Result

WAITS, SOME_FAILED = 3, 4
T = TypeVar("T")


def exit_status(result: Result[Any]) -> int:
    if result.status == "done" and not result.ok and any(item.status == "failed" for item in result.items):
        return SOME_FAILED
    return WAITS if result.status in PAUSED else 0 if result.ok else 1


class Session:
    """One thread. The event loop stands still between moves, so that Ctrl-C at a question takes effect at once."""

    def __init__(self, agent: BaseAgent, args: Namespace, *, always_asks: bool = False) -> None:
        if args.items:
            check_sheet(args.items)
        if args.turn_id is not None and checked_id("--turn-id", args.turn_id) and not agent._has_store:
            raise ConfigError("--turn-id needs a store, to remember the turn in. Pass --store sqlite:///FILE.")
        user_id = owner_of(args)
        new_id = fingerprint(user_id, args.turn_id)[:32] if args.turn_id else uuid.uuid4().hex[:12]
        self._agent, self._args, self._loop, self._progress = agent, args, asyncio.Runner(), Progress(args)
        self._asks = always_asks or (sys.stdin.isatty() and not args.json)
        self.thread: Thread = agent.thread(args.thread or new_id, user_id=user_id, on_event=self._progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._loop:
            self._loop.run(self._agent.aclose())

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        self._progress.discard_text()
        try:
            with redirect_stdout(sys.stderr if self._args.json else sys.stdout):  # a tool's print would spoil the JSON
                return self._loop.run(work)
        except BaseException:
            self._progress.discard_text()
            raise

    def last_turn(self, take_up: Collection[str] = ()) -> Result[Any] | None:
        """How the thread stands, or None if it is new. With one of these statuses, get ready to go on with it."""
        runner = self.thread._runner()
        self.wait(runner.journal.load(whole=True))
        if runner.journal.last is None:
            return None
        last = self.wait(self.thread.result()) if runner.journal.status == "running" else runner.last_result()
        if last.status in take_up:
            self._take_up(last, runner)
        return last

    def _take_up(self, last: Result[Any], runner: Runner) -> None:
        """Refuse if code is missing: the turn would fail, and use up any approval."""
        agent, args, start = self._agent, self._args, runner.journal.start.body
        self._progress.knows(last.plan)
        if args.agent is None:  # one that is made of options stands in for the one that began the turn
            agent.name = start["name"]
        if deps := deps_from(args):
            threads = self.wait(agent.threads(user_id=self.thread.user_id or ...))
            info = next(info for info in threads if info.thread_id == args.thread)
            self.thread._deps = self.wait(deps(info))
        if args.command == "resume" and (args.undo or "without_model" in start):
            drop_models(agent)
        if args.undo:
            self._require_tools(effect["tool"] for effect in reversible(runner.journal))
        elif not args.cancel and last.status not in ("done", "stopped", "rejected"):
            runner.check(ConfigError, runs=False)
            self._require_code(last, start)

    def _require_code(self, last: Result[Any], start: Any) -> None:
        if start["options"].get("policy") and self._agent.policy is None:
            raise ConfigError("The turn is under a policy. Name the agent that has it, with --agent MODULE:NAME.")
        if start["options"].get("quarantine") and self._args.data and not self._args.quarantine:
            raise ConfigError("The turn is under quarantine. Add --quarantine, which keeps --data from the planner.")
        needed = [step.tool for step in last.steps if step.status not in ("done", "failed", "skipped")]
        needed += [item.tool for item in last.pending] + [call.tool for item in last.pending for call in item.calls]
        self._require_tools([*needed, *(effect["tool"] for effect in start.get("undo", ()))])
        if (plan := last.plan) and plan.code is not None and plan.steps[0].id == "s1":
            # A program names its tools only in its text. A later one may also call what an earlier one defined.
            variables = set(re.findall(r"\w+", plan.code)) - set(re.findall(r"(\w+)\(", plan.code))
            brief = Brief("", Options(**start["options"]), inputs=dict.fromkeys(variables))
            try:
                self._agent._given_plan(plan, brief, start["section"])
            except ConfigError as error:
                raise ConfigError(f"Give the --tools and --data that began the turn. {error}") from None

    def _require_tools(self, names: Iterable[str | None]) -> None:
        on_offer = {name for agent in self._agent._team() for name in (*agent._tools, agent.name)}
        if missing := sorted({name.removeprefix("undo ") for name in names if name} - on_offer):
            raise ConfigError(f"The turn needs the tool '{missing[0]}'. Give the --tools and --data that began it.")

    def catch_up(self) -> Result[Any] | None:
        """Deal with a paused turn before a new message. Returns its result if it is still paused."""
        if (last := self.last_turn(PAUSED)) is None or last.status not in PAUSED:
            return None
        note("The thread's last turn must be decided first.")
        last = self.follow(self.thread.result(renew=True))
        return last if last.status in PAUSED else None

    def one_turn(self, text: str, plan: Plan | None = None, inputs: dict[str, Any] | None = None) -> Result[Any]:
        """The turn of a command that takes only one."""
        thread_id, turn_id = self.thread.thread_id, self._args.turn_id
        if self._agent._has_store:
            note(f"Thread: {thread_id}")
        if turn_id and self.wait(from_store(self._agent.store.find(thread_id, f"turn:{turn_id}"))) is not None:
            note("This turn id has been used before. That run is awaited, finished or shown, and not repeated.")
            self._progress.knows(plan)
        elif self._args.thread and (paused := self.catch_up()):
            return paused
        return self.send(text, plan=plan, inputs=inputs, attachments=self._args.attach, turn_id=turn_id)

    def send(self, text: str, **options: Any) -> Result[Any]:
        thread, parallel = self.thread, self._args.parallel
        options |= {"thread_id": thread.thread_id, "limits": None if parallel is None else Limits(parallel=parallel)}
        return self.follow(self._agent.run(text, thread.user_id, on_event=self._progress, **options))

    def follow(self, move: Move) -> Result[Any]:
        """Make a move and show what comes of it. If there is someone to ask, ask about whatever then waits."""
        try:
            result = self._decided(self.wait(move))
        except PlannerError as error:
            if error.result is not None:
                self._progress.fail(error.result)
            raise
        except KeyboardInterrupt:
            write_sheet(self._args.items, self._args.items and self.last_turn())
            raise
        self._progress.finish(result)
        if result.pending and self._agent._has_store:
            note(one_line(f"To decide, run: {self._resume_line()}"))
            note("\n".join(f"  {one_line(option_for(item))}" for item in result.pending))
        elif result.pending:
            note("This turn is not kept, since there is no --store. Give one to decide later.")
        return result

    def _decided(self, result: Result[Any]) -> Result[Any]:
        by, changes = login_name(), None
        while self._asks and result.status in PAUSED and not result.pending[0].bars(by, self.thread.user_id):
            self._progress.warn(result)  # before the decision, which a warning may change
            if changes is None or changes.item != result.pending[0]:  # one bad edit must not cost the others
                changes = Changes(result.pending[0])
            if (decision := ask_about(changes, self.thread, by, self._progress.rows)) is None:
                break
            try:
                result = self.wait(decision)
            except ApprovalError as error:
                note(one_line(str(error)))
                result = self.wait(self.thread.result(renew=True))
        return result

    def _resume_line(self) -> str:
        words = ["planner", "resume", self.thread.thread_id]
        for option in ("--agent", "--deps", *CODE, *TABLE, *STORE, "--items"):
            given = getattr(self._args, name_of(option))
            if given is True or (given is False and option == "--totals"):
                words.append(option if given else "--no-totals")
            elif given:
                for value in given if isinstance(given, list) else [given]:
                    words += [option, scrub(str(value))]
        owner = ["--user", self.thread.user_id] if self.thread.user_id else []  # the approver may have another login
        return shlex.join([*words, *owner])
