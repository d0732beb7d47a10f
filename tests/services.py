"""Real servers on loopback for tests."""

import os
import shutil
import socket
import subprocess
import time
import uuid

import pytest


def program(name):
    """The path of a program that a test needs. Without it the test is skipped, unless skipping is forbidden."""
    if path := shutil.which(name):
        return path
    if os.environ.get("PLANNER_REQUIRE_SERVICES"):
        pytest.fail(f"{name} is not on PATH")
    return pytest.skip(f"{name} is not on PATH; see docs/development.md")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for_port(port, process, seconds=120):
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise RuntimeError(f"{process.args[0]} did not open port {port}")


class Mongod:
    def __init__(self, folder, *options):
        self.port = free_port()
        self.url = f"mongodb://127.0.0.1:{self.port}"
        self.command = [program("mongod"), "--dbpath", str(folder), "--port", str(self.port), *options]
        self.command += ["--bind_ip", "127.0.0.1", "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"]

    def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL)
        wait_for_port(self.port, self.process)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="session")
def mongod(tmp_path_factory):
    server = Mongod(tmp_path_factory.mktemp("mongod")).start()
    yield server
    server.kill()


@pytest.fixture
def mongo_url(mongod):
    """The URL of an empty database."""
    return f"{mongod.url}/test_{uuid.uuid4().hex}"
