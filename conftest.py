"""What holds for every test: no real keys, no network but loopback, and two tiers. See docs/development.md."""

import gc
import os
from collections import Counter
from pathlib import Path

import pytest
import respx

from tests.certificates import no_certificates  # noqa: F401
from tests.offline import sitecustomize as offline
from tests.services import mongo_url, mongod, postgres, postgres_url  # noqa: F401

# Both SDKs use httpcore2, which respx does not patch by itself.
respx.mocks.HTTPCoreMocker.add_targets(
    "httpcore2._async.connection_pool.AsyncConnectionPool", "httpcore2._sync.connection_pool.ConnectionPool"
)

ROOT = Path(__file__).parent
SLOW_FOLDERS = {ROOT / "benchmarks", ROOT / "tests/processes", ROOT / "tests/slow"}

SETTINGS = (
    "OPENAI_",
    "AZURE_OPENAI_",
    "ANTHROPIC_",
    "TAVILY_",
    "MONGODB_",
    "PLANNER_MODEL",
    "PLANNER_AUDIT_KEY",
    "PLANNER_ENCRYPTION_KEY",
    "PLANNER_KEY_STORE",
)
SETTINGS += ("PG", "DATABASE_URL", "PLANNER_STORE")


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    """A developer's own keys and servers must never be reached from a test."""
    for name in [name for name in os.environ if name.startswith(SETTINGS)]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session", autouse=True)
def refusals(tmp_path_factory):
    """The file in which this process and its children note each address that they were refused."""
    (path := tmp_path_factory.mktemp("network") / "refusals").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(offline.REFUSALS, str(path))
        patch.setenv("PYTHONPATH", str(Path(offline.__file__).parent), prepend=os.pathsep)
        yield path


@pytest.fixture(autouse=True)
def only_loopback(refusals):
    yield
    if hosts := sorted(set(refusals.read_text().split())):
        refusals.write_text("")
        pytest.fail(f"The test tried to reach {', '.join(hosts)}. Use a loopback server, or mark it `download`.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Around the whole test, since a fixture of a wider scope may be what downloads."""
    with pytest.MonkeyPatch.context() as patch:
        if item.get_closest_marker("download"):
            patch.setenv(offline.ALLOWED, "1")
        return (yield)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests, and those that need a server")


def pytest_configure(config):
    if config.getoption("quick"):
        os.environ["PLANNER_NO_SERVICES"] = "1"


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("quick") and not SLOW_FOLDERS.isdisjoint(collection_path.parents)) or None


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        slow = {item for item in items if item.get_closest_marker("slow") or item.get_closest_marker("download")}
        items[:] = [item for item in items if item not in slow]
        config.hook.pytest_deselected(items=list(slow))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and tests live to the end, so the garbage collector need not walk them, now or later."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("quick"):
        terminalreporter.write_line("These were the quick tests. `make test` runs them all.")
        return
    reasons = Counter(
        report.longrepr[2].removeprefix("Skipped: ") for report in terminalreporter.stats.get("skipped", ())
    )
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"Skipped {count}: {reason}", yellow=True)
