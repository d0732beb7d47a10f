"""A payment run under a policy. Reviewers strike, edit, dawdle and break the rules, while the data changes.

The case keeps its own count of who has approved what, from what the reviewers were shown.
"""

import asyncio
import json
import random
from collections import Counter
from datetime import timedelta

from planner_core import ApprovalError, Limits, Plan, PlanAndExecuteAgent, Require, Step, tool
from planner_core.storage import MemoryStore
from planner_core.testing import InstantClock, ScriptedModel
from tests.helpers import assert_replays
from tests.journal.crashing import Connection, through_faults

DAY = 24 * 3600
PROGRAM = """\
for person in staff():
    if not on_hold(person["name"]):
        receipt = pay(person["name"], person["amount"])"""


def steps(name):
    args = {"to": "{{item.name}}", "amount": "{{item.amount}}"}
    return [
        Step(id=name, tool="payable", args={}),
        Step(id=f"{name}2", tool="pay", for_each=f"{{{{{name}}}}}", args=args),
    ]


PLANS = [
    Plan.from_code(PROGRAM),
    Plan.from_code(PROGRAM + '\n        mail(person["name"], f"Paid: {receipt}")'),
    Plan.from_code('[pay(it["name"], it["amount"]) for it in staff() if not on_hold(it["name"])]'),
    Plan(steps=steps("s")),
]


def approvers_for(total):
    return sum(total >= step for step in (60, 150, 300))


def total_of(calls):
    return sum(detail for name, _, detail in calls if name == "pay")


class Payroll:
    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        self.amounts = {f"p{number}": chance.randint(10, 90) for number in range(chance.randint(1, 6))}
        self.held = {name for name in self.amounts if chance.random() < 0.15}
        self.plan, self.parallel = chance.choice(PLANS), chance.choice([None, 4])
        self.is_stubborn = chance.random() < 0.4  # its planner asks for everything again, whatever was struck or edited
        self.seen, self.store, self.clock = Counter(), MemoryStore(), InstantClock()
        self.made, self.checked, self.approved, self.struck = [], 0, Counter(), set()
        self.voters = {}  # by the id of a list or a doubt
        self.held_in_time, self.has_decided = set(), False

    def agent(self):
        async def staff() -> list[dict]:
            return [{"name": name, "amount": amount} for name, amount in self.amounts.items()]

        async def payable() -> list[dict]:
            return [person for person in await staff() if person["name"] not in self.held]

        async def on_hold(name: str) -> bool:
            return name in self.held

        async def pay(to: str, amount: int) -> str:
            return await self.act("pay", to, amount)

        async def mail(to: str, text: str) -> str:
            return await self.act("mail", to, text)

        def policy(calls, context):
            total = sum(call.args["amount"] for call in calls if call.tool == "pay")
            return Require(approvers_for(total), not_requester=True, expires=timedelta(days=2))

        tools = [tool(each, read_only=True, parallel=self.parallel) for each in (staff, payable, on_hold)]
        tools += (tool(each, parallel=self.parallel, identity=("to",) * self.is_stubborn) for each in (pay, mail))
        options = {"store": Connection(self.store, self, 0.02), "clock": self.clock, "limits": Limits(parallel=4)}
        options["plan_format"] = "code" if self.plan.code else "steps"
        return PlanAndExecuteAgent(model=ScriptedModel(self.planner), tools=tools, policy=policy, **options)

    def planner(self, request):
        if not self.is_stubborn or sum(message.role == "assistant" for message in request.messages) > 1:
            return "Done."
        self.seen["replans"] += 1
        return self.plan if self.plan.code else Plan(steps=steps("again"))

    async def act(self, name, to, detail):
        roll = self.random.random()
        for _ in range(self.random.randrange(4)):
            await asyncio.sleep(0)
        if roll > 0.05:
            self.made.append((name, to, detail))
        if roll < 0.1:
            raise TimeoutError
        return f"r-{to}"

    def change_the_data(self):
        chance = self.random
        name = chance.choice([*self.amounts, f"p{len(self.amounts)}"])
        self.seen["changes of data"] += 1
        if name in self.amounts and chance.random() < 0.5:
            self.held.add(name)
            self.held_in_time |= set() if self.has_decided else {name}
        else:
            self.amounts[name] = chance.randint(10, 90)

    async def answer(self, thread, item):
        self.check()
        chance, by = self.random, self.random.choice(["ann", "bob", "cy", "di", " ANN", "u"])
        if item.kind == "in_doubt":
            return await self.settle(thread, item, by)
        if chance.random() < 0.2:
            self.change_the_data()
        if chance.random() < 0.03:
            self.clock.now += 3 * DAY
        if chance.random() < 0.02:
            return await thread.reject(item.digest, by=by)
        calls = [call for call in item.calls if not call.struck]
        strike = [call.key for call in calls if chance.random() < 0.05]
        payments = [call.key for call in calls if call.tool == "pay" and call.key not in strike]
        edits = {key: {"amount": chance.randint(1, 200)} for key in payments if chance.random() < 0.05}
        voters = set() if strike or edits else self.voters.get(item.id, set())
        is_late = self.clock.now > item.expires_at.timestamp()
        is_breach = is_late or by == "u" or by.strip().lower() in voters
        count = len(await self.store.read("t"))
        try:
            return await thread.approve(item.digest, by=by, strike=strike, edits=edits)
        except ApprovalError:
            assert is_breach
            self.seen["expired" if is_late else "breaches"] += 1
        finally:
            if said := (await self.store.read("t"))[count:]:  # the process may have died since
                assert not is_breach
                self.voters[item.id] = voters | {by.strip().lower()}
                self.seen.update(votes=1, strikes=len(strike), edits=len(edits))
                if json.loads(said[0])["header"]["kind"] == "decision":
                    self.note_approval(item, strike, edits)
        return await thread.resume()

    def note_approval(self, item, strike, edits):
        calls = []
        for call in item.calls:
            args = call.args | edits.get(call.key, {})
            assert "result of call" in call.unknown.get("text", "result of call")
            shown = (
                call.tool,
                args["to"],
                args["amount"] if call.tool == "pay" else args["text"] or f"Paid: r-{args['to']}",
            )
            if call.struck or call.key in strike:
                self.struck.add(shown)
            else:
                calls.append(shown)
        assert len(self.voters[item.id]) >= approvers_for(total_of([*self.made[: self.checked], *calls]))
        self.seen.update({"lists": 1, "further lists": self.has_decided})
        self.approved.update(calls)
        self.has_decided = True

    async def settle(self, thread, item, by):
        self.seen["in_doubt"] += 1
        if (item.tool, *item.args.values()) in self.made:
            return await thread.settle(item.id, output=f"r-{item.args['to']}", by=by)
        needed = item.require.approvers if item.require else 0
        if needed and (by == "u" or by.strip().lower() in [name.strip().lower() for name in item.approved_by]):
            try:
                await thread.settle(item.id, retry=True, by=by)
            except ApprovalError:
                return await thread.result()
            raise AssertionError(f"{by} could have it sent again.")
        result = await thread.settle(item.id, retry=True, by=by)
        assert len(item.approved_by) + 1 >= needed or len(self.made) == self.checked
        return result

    def check(self):
        """No effect has run that enough people did not approve, with just those arguments."""
        for count, call in enumerate(self.made[self.checked :], self.checked + 1):
            if self.approved[call]:
                self.approved[call] -= 1
            else:
                assert approvers_for(total_of(self.made[:count])) == 0, f"nobody approved {call}"
                assert call not in self.struck, f"{call} was struck"
                self.seen["effects that the policy allowed"] += 1
            assert call[1] not in self.held_in_time or not self.has_decided, f"{call} went by old data"
        self.checked = len(self.made)
        assert len({call[:2] for call in self.made}) == len(self.made), self.made


async def simulate(seed):
    payroll = Payroll(seed)
    agent, result = await through_faults(payroll, plan=payroll.plan)
    payroll.check()
    assert result.status in ("done", "rejected"), result.response
    done = [(call.tool, *call.args.values()) for call in result.calls if call.status == "done" and "to" in call.args]
    assert sorted(done) == sorted(payroll.made)
    if result.status == "done" and not (payroll.seen["changes of data"] or payroll.seen["replans"]):
        struck = {to for name, to, _ in payroll.struck if name == "pay"}
        assert {to for name, to, _ in done if name == "pay"} == payroll.amounts.keys() - payroll.held - struck
    await assert_replays(agent, result, "u")
    return payroll.seen + Counter({"cases": 1, "ok": result.ok, "calls made": len(payroll.made)})
