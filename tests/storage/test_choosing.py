import subprocess
import sys

import pytest

from planner_core import Agent, ConfigError
from planner_core.storage import MemoryStore, MongoStore, PostgresStore, SQLiteStore

URL = "mongodb://127.0.0.1:1"


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({}, MemoryStore),
        ({"store": "memory"}, MemoryStore),
        ({"store": "sqlite:///runs.db"}, SQLiteStore),
        ({"store": "postgresql://127.0.0.1:1/app"}, PostgresStore),
        ({"store": "postgres://127.0.0.1:1/app"}, PostgresStore),
        ({"store": URL}, MongoStore),
        ({"store": URL, "db_name": "app"}, MongoStore),
        ({"mongo_db_connection_string": URL, "db_name": "app"}, MongoStore),
    ],
)
def test_options_choose_the_store(options, kind):
    assert type(Agent(**options).store) is kind


def test_db_name_alone_takes_the_server_from_the_environment(monkeypatch):
    monkeypatch.setenv("MONGODB_URI", URL)
    assert (type(Agent(db_name="app").store), type(Agent().store)) == (MongoStore, MemoryStore)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"store": "runs.db"}, "Use 'sqlite:///FILE'"),
        ({"store": "mysql://app:hunter2@127.0.0.1"}, r"app:\*\*\*@"),
        ({"store": MemoryStore}, "an object with the methods"),
        ({"store": "sqlite:///"}, "needs a file"),
        ({"store": "sqlite:///runs.db?timeout=30"}, "takes no options"),
        ({"store": "sqlite:///file::memory:"}, "takes no options"),
        ({"store": "sqlite:///runs.db\n"}, "more than a path"),
        ({"store": "sqlite:///runs.db", "db_name": "app"}, "only with a MongoDB URL"),
        ({"store": URL, "mongo_db_connection_string": URL}, "not both"),
        ({"db_name": "app"}, "set MONGODB_URI"),
        ({"mongo_db_connection_string": ""}, "needs a URL"),
        ({"mongo_db_connection_string": "sqlite:///runs.db"}, "Use mongodb://"),
    ],
)
def test_a_mistake_is_never_a_silent_memory_store(options, message):
    with pytest.raises(ConfigError, match=message):
        Agent(**options)


@pytest.mark.parametrize("given", ["host=db password=hunter2", "Server=db;Pwd=hunter2", "mysql://app:hunter2=@db"])
def test_a_connection_string_that_is_not_understood_keeps_its_password(given):
    with pytest.raises(ConfigError, match="not understood") as raised:
        Agent(store=given)
    assert "hunter2" not in str(raised.value)


@pytest.mark.slow
def test_a_missing_driver_gives_the_install_line():
    code = f"import sys; sys.modules['pymongo'] = None; import planner_core; planner_core.Agent(store='{URL}')"
    assert "planner-core[mongo]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
