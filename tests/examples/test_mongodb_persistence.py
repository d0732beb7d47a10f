import os
import subprocess
import sys

import pymongo

from examples import mongodb_persistence
from tests.helpers import assert_replays, call, plan, prompt_of
from tests.model_server import ModelServer


async def test_a_second_process_continues_the_conversation(mongo_url, monkeypatch):
    url, _, database = mongo_url.rpartition("/")
    monkeypatch.setenv("MONGODB_URI", url)
    with pymongo.MongoClient(url) as client:
        client[database].orders.insert_many([{"user_id": user} for user in ("u1", "u2", "u1")])
    with ModelServer(["Noted.", plan(call("s1", "mongo_count", collection="orders")), "Two."]) as server:
        env = {**os.environ, **server.env, "PLANNER_MODEL": "openai:gpt-6-sol"}
        said = [
            subprocess.check_output([sys.executable, mongodb_persistence.__file__, "u1", text, database], env=env)
            for text in ("Spell numbers out.", "How many orders do I have?")
        ]
    assert said == [b"Noted.\n(2 messages in chat-u1)\n", b"Two.\n(4 messages in chat-u1)\n"]
    assert "Spell numbers out." in prompt_of(server.requests[1])
    async with mongodb_persistence.build("openai:gpt-6-sol", database) as agent:
        result = await agent.thread("chat-u1", user_id="u1").result()
        assert result.steps[0].output == 2
        await assert_replays(agent, result, "u1")
