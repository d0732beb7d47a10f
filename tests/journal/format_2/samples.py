"""The recorded scenes, put back in a store as they stood at any record."""

import json
from pathlib import Path

from tests.journal.format_2.shop import SCENES

SCENES_FOLDER = Path(__file__).with_name("scenes")
STORES_FOLDER = Path(__file__).with_name("stores")
IN_STORES = {"program": 8, "preview_loop": 9, "guarded": 6, "identity": None}  # how many records; None is all


class Sample:
    def __init__(self, name):
        self.name, self.path = name, SCENES_FOLDER / f"{name}.jsonl"
        self.lines = self.path.read_text().splitlines()
        records = [json.loads(line) for line in self.lines]
        self.kinds = [record["header"]["kind"] for record in records]
        self.bodies = [record["body"]["data"] for record in records]
        notes = json.loads(self.path.with_suffix(".json").read_text())
        self.effects, self.appends = notes["effects"], notes["appends"]

    async def put(self, store, count=None):
        for seq, (line, append) in enumerate(zip(self.lines[:count], self.appends, strict=False)):
            await store.append(self.name, seq, line, labels=append["labels"], tag=append["tag"])

    def worlds(self, count):
        """The effects that there may have been after `count` records: a tool may have acted before the next one."""
        made = [append["made"] for append in self.appends[count - 1 : count + 1]]
        acting = self.kinds[count - 1] == "intent"
        return [self.effects[:number] for number in sorted(set(made if acting else made[:1]))]


async def finish(name, shop, agent, pending, result=None):
    """Decide all that the thread waits for. Gives the last result, and the kinds of the things that were decided."""
    scene, thread, decided = SCENES[name], agent.thread(name, user_id="u"), []
    undoing = scene.undo and len(await thread.history()) <= 2
    while pending or undoing:
        if pending:
            decided.append(pending[0]["kind"])
            assert len(decided) < 10, f"it keeps asking: {pending}"
            result = await shop.decide(thread, pending[0], scene)
        else:
            result, undoing = await thread.undo(by="ann"), False
        pending = [item.model_dump() for item in result.pending]
    return result, decided
