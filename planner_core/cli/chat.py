"""`planner chat`."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import sys

from planner_core.agents.arguments import read_attachments
from planner_core.cli.agents import add_agent_options, add_approval_option, add_format_option, agent_from
from planner_core.cli.options import Subparsers
from planner_core.cli.questions import read_line
from planner_core.cli.session import PAUSED, Session, add_turn_options, login_name
from planner_core.cli.terminal import note, one_line
from planner_core.core.attachments import Attachment
from planner_core.core.errors import ConfigError, ProviderError
from planner_core.journal.waits import PAUSED as WAITING


def register(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("chat", help="hold a conversation, and approve plans before they run")
    add_agent_options(parser)
    add_format_option(parser)
    add_approval_option(parser, "plan")
    add_turn_options(parser)
    parser.set_defaults(handler=chat, json=False)


def chat(args: argparse.Namespace) -> int:
    if sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")
    agent = agent_from(args)
    files = read_attachments(args.attach)
    agent._check(agent.limits, None)  # a missing key is better told before the first message is typed
    with Session(agent, args) as session:
        kept = f"Thread: {session.thread.thread_id}." if session.is_kept else "Nothing is kept without --store."
        note(f"{kept} Ctrl-C stops a turn, and Ctrl-D leaves.")
        if session.catch_up(interactive=True):
            return PAUSED
        while True:
            try:
                text = read_line("> ")
            except EOFError:
                note()
                return 0
            try:
                if text.partition(" ")[0] == "/attach":
                    files = _attached(files, text.removeprefix("/attach").strip())
                elif text:
                    sent, files = files, []
                    if session.send(text, interactive=True, attachments=sent).status in WAITING:
                        return PAUSED
            except KeyboardInterrupt:
                note()
                if (last := session.last_turn()) and last.status in (*WAITING, "cancelled"):
                    note(session.wait(session.thread.cancel(by=login_name())).response)
            except ProviderError as error:
                note(f"planner: {one_line(str(error))}")


def _attached(files: list[Attachment], path: str) -> list[Attachment]:
    try:
        files = read_attachments([*files, path.strip("\"'")])  # a terminal quotes a file that is dropped on it
        note(one_line(f"{files[-1].name} goes with your next message."))
    except ConfigError as error:
        note(f"planner: {one_line(str(error))}")
    return files
