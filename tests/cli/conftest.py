import contextlib
import importlib
import io
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from planner_core.cli import main
from tests.model_server import ModelServer

COMMAND = [sys.executable, "-m", "planner_core.cli"]


class Shell:
    """Runs `planner` in a folder that holds shop.py, against a loopback model."""

    def __init__(self, stack):
        self._stack, self._apart = stack, False
        self.env = {**os.environ, "PLANNER_MODEL": "openai:gpt-6-sol", "LOGNAME": "operator", "TERM": "dumb"}

    def serve(self, replies):
        server = self._stack.enter_context(ModelServer(replies))
        self.env |= server.env
        return server

    def without(self, variable):
        del self.env[variable]
        return self

    def __call__(self, *words, typed="", status=0):
        """In this process, which is far quicker, until a command is to be killed: a later one might be too."""
        self._apart |= status < 0
        if self._apart:
            done = subprocess.run([*COMMAND, *words], env=self.env, input=typed, capture_output=True, encoding="utf-8")
        else:
            done = self._in_process(words, typed)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    def _in_process(self, words, typed):
        encoding = self.env.get("PYTHONIOENCODING", "utf-8")
        pipes = {"stdin": io.BytesIO(typed.encode()), "stdout": io.BytesIO(), "stderr": io.BytesIO()}
        streams = {name: io.TextIOWrapper(pipe, encoding, write_through=True) for name, pipe in pipes.items()}
        status = self._main(words, streams)
        return subprocess.CompletedProcess(
            words, status, *(pipes[name].getvalue().decode() for name in ("stdout", "stderr"))
        )

    def _main(self, words, streams):
        importlib.invalidate_caches()
        with mock.patch.dict(os.environ, self.env, clear=True), mock.patch.multiple(sys, path=[*sys.path], **streams):
            try:
                status = main([str(word) for word in words])
            except SystemExit as exit:
                status = exit.code
        # The next command must load the user's modules afresh, as a new process would.
        for file in Path.cwd().glob("*.py"):
            if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
                del sys.modules[file.stem]
        return status

    def start(self, *words, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen([*COMMAND, *words], env=self.env, encoding="utf-8", **pipes | options)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def in_terminal(self, *words):
        """On a thread of this process, so `wait` for it before the next command."""

        def command():
            with open(theirs, encoding="utf-8") as keys, open(os.dup(theirs), "w", encoding="utf-8") as screen:
                return self._main(words, {"stdin": keys, "stdout": screen, "stderr": screen})

        ours, theirs = pty.openpty()
        ended = self._stack.enter_context(ThreadPoolExecutor()).submit(command)
        self._stack.callback(os.close, ours)  # which ends a command that still reads
        return Terminal(ours, ended.result)

    def start_in_terminal(self, *words):
        """As a process, which can be interrupted."""
        ours, theirs = pty.openpty()
        self._stack.callback(os.close, ours)
        process = self.start(*words, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        return Terminal(ours, process.wait, process)

    def refunds(self):
        return [int(line) for line in Path("refunds.txt").read_text().split()]


class Terminal:
    def __init__(self, descriptor, wait, process=None):
        self._descriptor, self.wait, self.process, self._unread = descriptor, wait, process, b""

    def until(self, text):
        """What has been written, up to and with this text."""
        while text.encode() not in self._unread:
            try:
                self._unread += os.read(self._descriptor, 4096)
            except OSError:
                pytest.fail(f"The program ended before {text!r}: {self._unread.decode()}")
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode().replace("\r\n", "\n") + text

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def interrupt(self):
        # Python's readline misses a signal that comes between its prompt and its wait, so let it fall asleep first.
        stat = Path(f"/proc/{self.process.pid}/stat")
        while stat.exists() and stat.read_text().rpartition(")")[2].split()[0] == "R":
            time.sleep(0.01)
        self.process.send_signal(signal.SIGINT)


@pytest.fixture
def planner(tmp_path, monkeypatch, no_real_keys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)
    Path("refunds.txt").touch()
    with contextlib.ExitStack() as stack:
        # A background job ignores Ctrl-C, and would pass that on to the command.
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        stack.callback(sys.modules.pop, "shop", None)
        yield Shell(stack)
