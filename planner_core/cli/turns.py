"""The commands that run turns: `ask`, `demo`, `chat`, `draft`, `run` and `resume`."""

from __future__ import annotations

import contextlib
import importlib
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, get_args

from planner_core.agents.arguments import read_attachments
from planner_core.agents.planner import PlanAndExecuteAgent
from planner_core.agents.thread import Thread
from planner_core.cli.inputs import inputs_from, json_or_text
from planner_core.cli.options import agent_from, drop_models, login_name
from planner_core.cli.questions import Changes, Move
from planner_core.cli.session import WAITS, Session, exit_status
from planner_core.cli.terminal import complain, note, one_line, read_line, show
from planner_core.context.files import read_exact
from planner_core.core.errors import ApprovalError, ConfigError, ProviderError
from planner_core.journal.waits import PAUSED
from planner_core.plan.graph import Plan
from planner_core.result import Result, Status

DEMO_DATA = Path(__file__).with_name("sales.csv")
DEMO_QUESTION = "Find the total revenue of the North region, then calculate a 7.5% commission on it."

_ASKS_A_MODEL = re.compile(r"\b(?:extract|write)\b")
_FOR_LATER = (
    "This program is saved, and runs later without you, with other values in its variables. "
    "It must do the whole job, and end with answer(...)."
)


def ask(args: Namespace) -> int:
    with Session(agent_from(args), args) as session:
        return exit_status(session.one_turn(args.question))


def demo(args: Namespace) -> int:
    note(f"Data: {DEMO_DATA.name}\nQuestion: {DEMO_QUESTION}")
    args.question, args.data, args.store = DEMO_QUESTION, [DEMO_DATA], ""
    return ask(args)


def chat(args: Namespace) -> int:
    if sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")
    agent, files = agent_from(args, approval="plan"), read_attachments(args.attach)
    agent._check(agent.limits, None)  # a missing key is better told before the first message is typed
    with Session(agent, args, always_asks=True) as session:
        kept = f"Thread: {session.thread.thread_id}." if agent._has_store else "Nothing is kept without --store."
        note(f"{kept} Ctrl-C stops a turn, and Ctrl-D leaves.")
        if session.catch_up():
            return WAITS
        while (text := read_line("> ")) is not None:
            try:
                if text.partition(" ")[0] == "/attach":  # a terminal quotes a file that is dropped on it
                    files = read_attachments([*files, text.removeprefix("/attach").strip().strip("\"'")])
                    note(one_line(f"{files[-1].name} goes with your next message."))
                elif text:
                    sent, files = files, []
                    if session.send(text, attachments=sent).status in PAUSED:
                        return WAITS
            except KeyboardInterrupt:
                note()
                if (last := session.last_turn()) and last.status in (*PAUSED, "cancelled"):
                    note(session.wait(session.thread.cancel(by=login_name())).response)
            except (ConfigError, ProviderError) as error:
                complain(error)
    return 0


async def draft(args: Namespace) -> int:
    inputs, args.store = inputs_from(args), ""
    async with _planner(args, model="local") as agent:
        agent.plan_format = "code"
        plan = await agent.draft(args.request, login_name(), inputs=inputs, instructions=_FOR_LATER)
    show(plan.code or "")
    note("Nothing was run. Read the program, and then give it to `planner run`.")
    return 0


def run(args: Namespace) -> int:
    """No model plans the program, and none mends it."""
    plan, inputs, agent = _read_program(args.file), inputs_from(args), _planner(args, model=None)
    agent.on_error = args.on_error or agent.on_error
    calls_a_worker = any(not colleague._has_model for colleague in agent._team()[1:])
    if calls_a_worker or _ASKS_A_MODEL.search(re.sub(r"(?m)^\s*#.*", "", plan.code or "")):
        # Nobody may be watching, so the model does not get to improvise.
        agent.replan, agent.on_error = "never", "stop" if agent.on_error == "replan" else agent.on_error
    else:
        drop_models(agent)
    with Session(agent, args) as session:
        try:
            return exit_status(session.one_turn(f"Run {Path(args.file).name}", plan, inputs))
        except ConfigError as error:
            if "is not defined" not in str(error):
                raise
            raise ConfigError(f"{error} Variables come from --input, and tools from --tools and --data.") from None


def _planner(args: Namespace, model: str | None) -> PlanAndExecuteAgent:
    if not isinstance(agent := agent_from(args, model=model), PlanAndExecuteAgent):
        raise ConfigError(f"'{args.agent}' cannot work with programs. Name a PlanAndExecuteAgent, or give --tools.")
    return agent


def _read_program(path: str) -> Plan:
    text = read_exact(path)
    try:
        plan = Plan.from_code(text)
    except ConfigError as error:
        raise ConfigError(f"'{path}' is not a program: {error}") from None
    if not plan.steps:
        raise ConfigError(f"'{path}' holds no statement. Write the program in it.")
    return plan


def resume(args: Namespace) -> int:
    if (args.settle is None) == (args.output is not None or args.error is not None or args.retry):
        raise ConfigError("--settle goes with one of --output, --error and --retry.")
    if args.feedback is not None and args.reject is None:
        raise ConfigError("--feedback goes with --reject.")
    if (args.strike or args.edit) and args.approve is None:
        raise ConfigError("--strike and --edit go with --approve.")
    with Session(agent_from(args, needs_store=True), args) as session:
        if (last := session.last_turn(take_up=get_args(Status))) is None:
            raise ConfigError(f"There is no thread '{args.thread}'. `planner threads` lists those in the store.")
        result = session.follow(_move(session.thread, args, last))
    is_as_asked = result.status == ("cancelled" if args.cancel else "rejected" if args.reject else None)
    return 0 if is_as_asked else exit_status(result)


def _move(thread: Thread, args: Namespace, last: Result[Any]) -> Move:
    by = login_name()
    if args.strike or args.edit:
        if (item := next((item for item in last.pending if item.digest == args.approve), None)) is None:
            raise ApprovalError("Nothing pending has that digest. The list may have been decided or changed since.")
        changes = Changes(item)
        for numbers in args.strike:
            changes.strike(numbers)
        for number, change in args.edit:
            changes.edit(number, change)
        return changes.approve(thread, by)
    if args.approve is not None:
        return thread.approve(args.approve, by=by)
    if args.reject is not None:
        return thread.reject(args.reject, by=by, feedback=args.feedback)
    if args.reply is not None:
        return thread.reply(args.reply, by=by)
    if args.settle is not None:
        output = ... if args.output is None else json_or_text(args.output)
        return thread.settle(args.settle, output=output, error=args.error, retry=args.retry, by=by)
    if args.undo:
        return thread.undo(by=by)
    return thread.cancel(by=by) if args.cancel else thread.resume()
