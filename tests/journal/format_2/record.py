"""Records the samples that are missing. Only the release that writes format 2 can do this: commit c738f63.

With that commit's `planner_core` on the path: `python -P -m tests.journal.format_2.record`.

Beside each journal, `NAME.json` has the `effects` in their order, and for each record what its append was given and
how many effects had been `made` by then.
"""

import asyncio
import json
import subprocess
import tempfile
from pathlib import Path

from bson import json_util
from pymongo import MongoClient

from planner_core import StoreError
from planner_core.storage import EncryptedStore, MemoryStore, MongoStore, PostgresStore, SQLiteStore
from tests.journal.format_2.samples import IN_STORES, SCENES_FOLDER, STORES_FOLDER, Sample, finish
from tests.journal.format_2.shop import ENCRYPTION_KEY, SCENES, Shop
from tests.services import Mongod, Postgres


class Recorder(MemoryStore):
    def __init__(self, shop, dies_at):
        super().__init__()
        self.shop, self.dies_at, self.appends = shop, dies_at, []

    async def append(self, thread_id, seq, text, *, labels=None, tag=None):
        assert text.startswith('{"header":{"v":2,'), "this is not the release that writes format 2"
        if self.dies_at is not None and seq >= self.dies_at:
            raise StoreError("killed")
        await super().append(thread_id, seq, text, labels=labels, tag=tag)
        self.appends.append({"labels": labels, "tag": tag, "made": len(self.shop.effects)})


async def record_scene(name):
    scene, shop = SCENES[name], Shop()
    store = Recorder(shop, dies_at=7 if name == "loop" else None)  # so that one sample holds a takeover
    agent = scene.agent(shop, store)
    try:
        result = await agent.run("Go", "u", thread_id=name, turn_id="job", **scene.run)
    except StoreError:
        store.dies_at = None
        result = await agent.thread(name, user_id="u").resume()
    if name == "plan_edited":  # and one a message that decides nothing
        result = await agent.run("Is it done?", "u", thread_id=name)
    await finish(name, shop, agent, [item.model_dump() for item in result.pending], result)
    assert [effect for effect, _ in shop.effects] == scene.effects, (name, shop.effects)
    (SCENES_FOLDER / f"{name}.jsonl").write_text("".join(f"{line}\n" for line in await store.read(name)))
    (SCENES_FOLDER / f"{name}.json").write_text(json.dumps({"effects": shop.effects, "appends": store.appends}) + "\n")


async def fill(store):
    for name in IN_STORES:
        await Sample(name).put(store, IN_STORES[name])
    await store.hold("program", "a runner that was killed", 0.001)
    if isinstance(store, EncryptedStore):
        await Sample("handoff").put(store)
        await store.erase("handoff")
    await store.aclose()


async def record_stores():
    await fill(SQLiteStore(STORES_FOLDER / "threads.sqlite"))
    sealed, keys = (f"sqlite:///{STORES_FOLDER / name}" for name in ("encrypted.sqlite", "keys.sqlite"))
    await fill(EncryptedStore(sealed, ENCRYPTION_KEY, keys=keys))

    postgres = Postgres().start()
    try:
        await fill(PostgresStore(url := postgres.new_database()))
        dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    finally:
        postgres.close()
    statements = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\", "SET "))]
    (STORES_FOLDER / "postgres.sql").write_text("\n".join(statements) + "\n")

    with tempfile.TemporaryDirectory() as folder:
        mongod = Mongod(Path(folder)).start()
        try:
            await fill(MongoStore(url := f"{mongod.url}/samples"))
            with MongoClient(url) as client:
                database = client.get_default_database()
                collections = {
                    name: {"indexes": list(database[name].list_indexes()), "documents": list(database[name].find())}
                    for name in database.list_collection_names()
                }
        finally:
            mongod.kill()
    text = json_util.dumps(collections, json_options=json_util.CANONICAL_JSON_OPTIONS)
    (STORES_FOLDER / "mongodb.json").write_text(text + "\n")


async def main():
    for name in SCENES:
        if not (SCENES_FOLDER / f"{name}.jsonl").exists():
            await record_scene(name)
    if not any(STORES_FOLDER.iterdir()):
        await record_stores()


if __name__ == "__main__":
    asyncio.run(main())
