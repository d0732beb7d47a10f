"""Three real members on loopback, with MongoDB's default election timing."""

import pymongo

from tests.services import Mongod


class ReplicaSet:
    def __init__(self, folder, stack):
        self.members = {}
        for name in "abc":
            (folder / name).mkdir()
            member = Mongod(folder / name, "--replSet", "rs", "--oplogSize", "128").start()
            stack.callback(member.kill)
            self.members[f"127.0.0.1:{member.port}"] = member
        config = {"_id": "rs", "members": [{"_id": n, "host": host} for n, host in enumerate(self.members)]}
        with pymongo.MongoClient(member.url, directConnection=True) as client:
            client.admin.command("replSetInitiate", config)
        self.url = f"mongodb://{','.join(self.members)}/test?replicaSet=rs"
        with self.client() as client:
            client.test.ready.insert_one({})  # returns once all three members have it

    def client(self):
        return pymongo.MongoClient(self.url, serverSelectionTimeoutMS=120_000, w=3)

    def primary(self):
        with self.client() as client:
            return self.members[client.admin.command("hello")["me"]]
