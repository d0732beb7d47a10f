"""Several processes that make their moves at the same moment, and may be killed in the middle of one."""

import asyncio
import multiprocessing
import os
import signal
from pathlib import Path

from planner_core import PlannerError
from planner_core.agents.stores import store_from

# A fork of a process that has only imported the library starts at once, and inherits no connection.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["planner_core", "planner_core.machine.program", "pymongo", "psycopg", "pytest"])


class Member:
    """One process's store, and its way to the bank's statement. It is killed at step number `dies_at`.

    There is a step before and after each write to the store and each payment.
    """

    def __init__(self, url, statement, dies_at, pipe):
        self.store, self._statement, self._steps_left, self._pipe = store_from(url), statement, dies_at, pipe
        self.store.append = self._watched(self.store.append)
        self.store.append_many = self._watched(self.store.append_many)

    def _watched(self, write):
        async def watched(*args, **options):
            if self._pipe:  # all have read what they go by, and none has written
                pipe, self._pipe = self._pipe, None
                pipe.send("ready")
                pipe.recv()
            self._step()
            await write(*args, **options)
            self._step()

        return watched

    def _step(self):
        if self._steps_left is not None:
            if self._steps_left == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            self._steps_left -= 1

    def pay(self, invoice):
        self._step()
        with open(self._statement, "ab", buffering=0) as statement:
            statement.write(f"{invoice}\n".encode())
        self._step()
        return f"receipt {invoice}"


def _serve(url, statement, dies_at, pipe, move, args):
    async def main():
        member = Member(url, statement, dies_at, pipe)
        try:
            return await move(member, *args)
        except PlannerError as error:
            return type(error).__name__
        finally:
            await member.store.aclose()

    pipe.send(asyncio.run(main()))


class Crowd:
    def __init__(self, url, folder):
        self.url, self._statement = url, Path(folder) / "statement"
        self._statement.touch()

    @property
    def paid(self):
        return self._statement.read_text().split()

    def here(self, move, *args):
        """Make a move in this process, with nobody to race."""

        async def main():
            member = Member(self.url, self._statement, None, None)
            try:
                return await move(member, *args)
            finally:
                await member.store.aclose()

        return asyncio.run(main())

    def race(self, move, arguments, deaths=None):
        """What `move(member, *args)` gave in each process, or the name of its error, or "killed"."""
        runners = []
        try:
            for args, dies_at in zip(arguments, deaths or [None] * len(arguments), strict=True):
                ours, theirs = _CONTEXT.Pipe()
                process = _CONTEXT.Process(target=_serve, args=(self.url, self._statement, dies_at, theirs, move, args))
                process.start()
                theirs.close()
                runners.append((process, ours))
            assert [pipe.recv() for _, pipe in runners] == ["ready"] * len(runners)
            for _, pipe in runners:
                pipe.send("go")
            return [_ending(*runner) for runner in runners]
        finally:
            for process, pipe in runners:
                process.kill()
                process.join()
                pipe.close()


def _ending(process, pipe):
    try:
        return pipe.recv()
    except EOFError:
        process.join()
        assert process.exitcode == -signal.SIGKILL
        return "killed"
