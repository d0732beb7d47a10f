import asyncio
import json
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from planner_core import Agent


class Actor:
    """The test's end of `actor.py`."""

    def __init__(self, store, ledger):
        command = [sys.executable, "-m", "tests.processes.actor", store, ledger]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes)

    def send(self, move, thread_id="t", **options):
        print(json.dumps({"thread_id": thread_id, "move": move, **options}), file=self.process.stdin, flush=True)

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def do(self, move, thread_id="t", **options):
        self.send(move, thread_id, **options)
        return self.receive()

    def hold(self, point, move="run", thread_id="t", **options):
        assert self.do(move, thread_id, hold=point, **options) == {"held": point}

    def release(self):
        print(file=self.process.stdin, flush=True)

    def kill(self):
        with self.process:
            self.process.kill()


class Stage:
    """A store, the processes that share it, and a count of what they did."""

    def __init__(self, store, folder):
        self.store = store
        self._ledger = folder / "ledger"
        self._ledger.touch()
        self._actors = []

    def actor(self):
        self._actors.append(Actor(self.store, self._ledger))
        return self._actors[-1]

    def counts(self, thread_id="t"):
        lines = map(str.split, self._ledger.read_text().splitlines())
        return Counter(what for thread, what in lines if thread == thread_id)

    def inputs(self, thread_id="t"):
        history = asyncio.run(Agent(store=self.store).thread(thread_id, user_id="u1").history())
        return [message.content for message in history if message.role == "user"]

    def statuses(self):
        return {info.thread_id: info.status for info in asyncio.run(Agent(store=self.store).threads())}

    def close(self):
        for actor in self._actors:
            actor.kill()


@pytest.fixture
def new_stage(tmp_path):
    with ExitStack() as stack:
        yield lambda store: stack.enter_context(closing(Stage(store, tmp_path)))


@pytest.fixture(params=["sqlite", "mongo"])
def stage(request, new_stage, tmp_path):
    return new_stage(request.getfixturevalue("mongo_url") if request.param == "mongo" else f"sqlite:///{tmp_path}/db")
