"""Random plans, programs, workers, replans, approvals, kills, store faults and lost replies, held against a ledger.

python -m tests.journal.simulation 3000 [payments] [hotel] [payroll]
"""

import asyncio
import logging
import random
import sys
import traceback
from collections import Counter
from functools import cached_property

from planner_core import Agent, Limits, Plan, PlanAndExecuteAgent, Step, ToolCall, tool
from planner_core.storage import MemoryStore
from planner_core.testing import InstantClock, ScriptedModel
from tests.helpers import assert_replays
from tests.journal import hotel, payroll
from tests.journal.crashing import Connection, through_faults


class World:
    """Every payee is owed one payment. The planner is forgetful: each of its plans asks for all of them again."""

    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        self.ledger, self.seen, self.store = Counter(), Counter(), MemoryStore()
        names = (f"p{number}" for number in range(100))
        kinds = ["pay", "wire", "each", "clerk", "manager", "look"]
        self.jobs = [
            (kind, [next(names) for _ in range(chance.randint(1, 3))])
            for kind in chance.choices(kinds, k=chance.randint(1, 5))
        ]
        self.jobs = [(kind, payees[:1] if kind in ("pay", "wire") else payees) for kind, payees in self.jobs]
        self.owed = {payee for kind, payees in self.jobs if kind != "look" for payee in payees}
        self.tool_options = {"sequential": chance.choice([None, False]), "identity": chance.choice([(), ("to",)])}
        self.tool_options["parallel"] = None if self.tool_options["sequential"] is False else chance.choice([None, 4])
        self.options = {
            "approval": chance.choice(["never", "never", "plan", "effects"]),
            "on_error": chance.choice(["replan", "replan", "skip", "stop"]),
            "limits": Limits(parallel=chance.choice([1, 2, 8]), model_calls=1000),
        }
        if self.options["on_error"] != "skip" and chance.random() < 0.6:
            self.options |= {"plan_format": "code", "quarantine": chance.random() < 0.3}
        self.shown = set()

    @cached_property
    def tools(self):
        async def pay(to: str) -> str:
            roll = self.random.random()
            self.seen["paid unseen"] += self.options["approval"] == "effects" and to not in self.shown
            for _ in range(self.random.randrange(3)):
                await asyncio.sleep(0)
            if roll < 0.15:
                raise ConnectionRefusedError if roll < 0.1 else TimeoutError
            self.ledger[to] += 1
            if roll < 0.25:
                raise RuntimeError from ConnectionResetError()
            return f"paid {to}"

        @tool(read_only=True, parallel=self.tool_options["parallel"])
        async def look() -> str:
            if self.random.random() < 0.3:
                raise TimeoutError
            return "fine"

        return [tool(pay, **self.tool_options), tool(pay, name="wire", needs_approval=True, **self.tool_options), look]

    def agent(self):
        tools = self.tools
        clerk = Agent("clerk", model=ScriptedModel(self.clerk), tools=tools)
        manager = PlanAndExecuteAgent(name="manager", model=ScriptedModel(self.manager), tools=tools, workers=[clerk])
        return PlanAndExecuteAgent(
            model=ScriptedModel(lambda request: self.decide(request, self.jobs, "plan_format" in self.options)),
            tools=tools,
            workers=[clerk, manager],
            store=Connection(self.store, self, 0.04),
            clock=InstantClock(),
            **self.options,
        )

    def decide(self, request, jobs, as_program=False):
        said = request.messages[-1].content
        if request.role == "replanner":
            has_failed = any(word in said.partition("The request was")[0] for word in ("FAILED", "STOPPED", "SKIPPED"))
            if "No more " in said or len(request.messages) > 24 or (not has_failed and self.random.random() < 0.8):
                return "That is all."
        self.seen["replans"] += request.role == "replanner"
        if as_program:
            self.seen["programs"] += 1
            return Plan.from_code("\n".join(self.statement(*job) for job in self.random.sample(jobs, len(jobs))))
        steps = [self.step(f"s{len(request.messages)}-{number}", *job) for number, job in enumerate(jobs)]
        return Plan(steps=self.random.sample(steps, len(steps)))

    def step(self, name, kind, payees):
        if kind == "each":
            return Step(id=name, tool="pay", for_each=payees, args={"to": "{{item}}"})
        if kind in ("clerk", "manager"):
            return Step(id=name, agent=kind, task=" ".join(payees))
        return Step(id=name, tool=kind, args={} if kind == "look" else {"to": payees[0]})

    def statement(self, kind, payees):
        if kind == "each":
            return f"for payee in {payees}:\n    pay(payee + look()[:0])"
        if kind in ("clerk", "manager"):
            return f"{kind}({' '.join(payees)!r})"
        return "seen = [look(), look()]" if kind == "look" else f"receipt = {kind}({payees[0]!r})"

    def clerk(self, request):
        payees = request.messages[0].content.rpartition("Your task: ")[2].split()
        done = sum(message.role == "tool" for message in request.messages)
        if done == len(payees) or any(message.is_error for message in request.messages):
            return "Finished, I think."
        return ToolCall("pay", {"to": payees[done]})

    def manager(self, request):
        task = next(message.content for message in request.messages if "Your task: " in message.content)
        first, *rest = task.rpartition("Your task: ")[2].split()
        return self.decide(request, [("wire", [first]), *[("clerk", rest)] * bool(rest)])

    async def answer(self, thread, item):
        """Approve all, and settle doubts at the bank."""
        self.check(await thread.result())
        return await self.word_on(thread, item)

    def word_on(self, thread, item):
        self.seen[item.kind] += 1
        if item.kind != "in_doubt":
            self.shown |= {call.args.get("to") for call in item.calls}
            return thread.approve(item.digest)
        payees = [item.args["to"]] if "to" in item.args else item.args["task"].split()
        if all(self.ledger[payee] for payee in payees):
            return thread.settle(item.id, output=f"paid {payees[0]}")
        return thread.settle(item.id, retry=True) if self.random.random() < 0.5 else thread.settle(item.id, error="No.")

    def check(self, result):
        """Each effect happened once, or the turn says that it does not know."""
        assert all(count <= 1 for count in self.ledger.values()), self.ledger
        assert not self.seen["paid unseen"]
        paid = {payee for payee, count in self.ledger.items() if count}
        calls = [call for call in result.calls if "to" in call.args]
        done = {call.args["to"] for call in calls if call.status in ("done", "reused")}
        assert done <= paid <= done | {call.args["to"] for call in calls if call.status == "in_doubt"}
        if result.ok and self.options["on_error"] != "skip":
            assert paid == self.owed


async def simulate(seed):
    world = World(seed)
    agent, result = await through_faults(world)
    world.check(result)
    await assert_replays(agent, result, "u")
    return world.seen + Counter({"payments": world.ledger.total(), "ok": result.ok, "cases": 1})


SIMULATIONS = {"payments": simulate, "hotel": hotel.simulate, "payroll": payroll.simulate}


async def main(count, names):
    logging.disable(logging.WARNING)  # each outcome that a dying process could not store
    failures = 0
    for name in names:
        total = Counter()
        for seed in range(count):
            try:
                total += await SIMULATIONS[name](seed)
            except Exception as error:
                failures += 1
                line = traceback.extract_tb(error.__traceback__)[-1].line
                print(f"{name}, seed {seed}: {error!r:.300} at `{line}`", flush=True)
        print(name, dict(sorted(total.items())), flush=True)
    return f"{failures} cases failed." if failures else None


if __name__ == "__main__":
    sys.exit(asyncio.run(main(int(sys.argv[1]), sys.argv[2:] or SIMULATIONS)))
