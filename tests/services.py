"""Real servers on loopback for tests."""

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

STORES = ["memory", "sqlite", "mongo", "postgres"]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
INSTALLED_BY_CI = os.pathsep.join([str(CACHE / "planner-core-ci/services/bin"), "/usr/sbin"])
# PostgreSQL and PgBouncer refuse to run as root.
AS_NOBODY = {"user": "nobody", "group": 65534, "extra_groups": []} if os.name == "posix" and os.geteuid() == 0 else {}


def program(name):
    """The path of a program that a test needs. Without it the test is skipped, unless skipping is forbidden."""
    if os.environ.get("PLANNER_NO_SERVICES"):
        pytest.skip(f"the quick tests do not start {name}")
    if path := shutil.which(name) or shutil.which(name, path=INSTALLED_BY_CI):
        return path
    if os.environ.get("PLANNER_REQUIRE_SERVICES"):
        pytest.fail(f"{name} is not on PATH")
    return pytest.skip(f"{name} is not on PATH. `.ci/run` installs it, or see docs/development.md.")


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


class Postgres:
    """A server with a folder of its own. `restart()` is a crash and a recovery. `close()` removes everything."""

    def __init__(self, *options):
        self.port = free_port()
        self.url = f"postgresql://planner@127.0.0.1:{self.port}"
        self._programs = Path(program("postgres")).resolve().parent
        self._options = options
        self._folder = Path(tempfile.mkdtemp(prefix="planner-postgres-"))  # pytest's own folders are private
        if AS_NOBODY:
            shutil.chown(self._folder, "nobody")
            if not all(folder.stat().st_mode & 0o001 for folder in self._programs.parents):
                self._programs = _copy_postgres(self._programs.parent, self._folder / "installed")
        command = [self._programs / "initdb", "data", "-U", "planner", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self._folder, **AS_NOBODY)

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        with open(self._folder / "log", "ab") as log:
            self.process = subprocess.Popen([*command, *self._options], stderr=log, cwd=self._folder, **AS_NOBODY)
        # The port opens before recovery has ended, and the pid file's last line says when that is.
        status, deadline = self._folder / "data/postmaster.pid", time.monotonic() + 120
        while not (status.exists() and status.read_text().split()[-1:] == ["ready"]):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"postgres did not start:\n{(self._folder / 'log').read_text()}")
            time.sleep(0.05)
        return self

    def kill(self):
        self.process.send_signal(signal.SIGQUIT)  # no checkpoint and no goodbyes, but no orphaned backends either
        self.process.wait()

    def restart(self):
        self.kill()
        return self.start()

    def close(self):
        self.kill()
        shutil.rmtree(self._folder)

    def new_database(self):
        """The URL of an empty database."""
        import psycopg

        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


def _copy_postgres(prefix, target):
    """Copy what the server needs out of a conda prefix that only root can enter, and give the folder of programs."""
    needed = [prefix / name for name in ("bin/postgres", "bin/initdb", "lib/plpgsql.so", "lib/dict_snowball.so")]
    linked = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", *needed], text=True))
    needed += (path for path in map(Path, map(os.path.normpath, linked)) if path.is_relative_to(prefix))
    for pattern in ("*", "extension/plpgsql*", "timezonesets/*", "tsearch_data/*"):
        needed += filter(Path.is_file, (prefix / "share").glob(pattern))
    for path in set(needed):
        copy = target / path.relative_to(prefix)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    return target / "bin"


@pytest.fixture(scope="session")
def postgres():
    server = Postgres().start()
    yield server
    server.close()


@pytest.fixture
def postgres_url(postgres):
    """The URL of an empty database."""
    return postgres.new_database()


def store_url(kind, request, folder):
    """The URL of an empty store of one of the `STORES`."""
    urls = {"memory": "memory", "sqlite": f"sqlite:///{folder / 'runs.db'}"}
    return urls.get(kind) or request.getfixturevalue(f"{kind}_url")
