"""Real runs to audit, and ways to forge their journals."""

import asyncio
import base64
import json
from datetime import timedelta

from planner_core import (
    Agent,
    Attachment,
    InDoubtError,
    PlanAndExecuteAgent,
    Price,
    Require,
    Step,
    ToolCall,
    ToolContext,
    tool,
)
from planner_core.audit.exports import Export
from planner_core.audit.verification import check
from planner_core.cli import main
from planner_core.core.values import dumps_quickly, sha256
from planner_core.journal.records import chain_start
from planner_core.testing import ScriptedModel
from tests.helpers import call, plan
from tests.machine.invoices import Office

PDF = b"%PDF-1.4 a scan"
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)


def billing(*, pace=0.0, **options):
    """An agent whose task takes two plans, a worker, a list, the executor, and both kinds of approval."""

    def taking(ticks):
        return asyncio.sleep(ticks * pace)

    @tool(idempotent=True)
    async def account(number: str) -> dict:
        await taking(3)
        return {"id": 4711, "region": "EU", "number": number}

    @tool(read_only=True)
    async def invoices(account_id: int) -> list[dict]:
        await taking(4)
        return [{"id": "INV-204", "overcharge": 120}, {"id": "INV-219", "overcharge": 35}]

    @tool(read_only=True)
    async def contract(account_id: int) -> str:
        await taking(6)
        return "Seats are billed monthly at the 2026 rate."

    @tool(idempotent=True)
    async def live_rates(region: str) -> dict:
        await taking(8)
        raise ConnectionError("the rates service did not answer")

    @tool(idempotent=True)
    async def stored_rates(region: str) -> dict:
        await taking(2)
        return {"vat": 0.21}

    @tool(idempotent=True)
    async def policy(topic: str) -> str:
        await taking(3)
        return "Overcharges are credited in full."

    @tool(needs_approval=lambda args, _: args["amount"] > 100)
    async def credit(invoice: str, amount: int, vat: float) -> str:
        await taking(3)
        return f"credited {amount} on {invoice}"

    @tool
    async def mail(account_id: int, text: str) -> str:
        await taking(3)
        return "sent"

    @tool
    async def log_case(summary: str) -> str:
        await taking(2)
        return "CASE-88"

    first = plan(
        Step(id="s1", task="Find the account", tool="account", args={"number": "A-1001"}),
        Step(id="s2", task="List its invoices", tool="invoices", args={"account_id": "{{s1.id}}"}),
        Step(id="s3", task="Read its contract", tool="contract", args={"account_id": "{{s1.id}}"}),
        Step(id="s4", task="Get the tax rate", tool="live_rates", args={"region": "{{s1.region}}"}),
        Step(id="s5", task="Work out the credit", needs=["s2", "s3", "s4"]),
    )
    amounts = {"invoice": "{{item.id}}", "amount": "{{item.overcharge}}", "vat": "{{s6.vat}}"}
    second = plan(
        Step(id="s6", task="Use the stored tax rate", tool="stored_rates", args={"region": "{{s1.region}}"}),
        Step(id="s7", task="Explain the overcharge", agent="writer", needs=["s2", "s3"]),
        Step(id="s8", task="Credit each invoice", tool="credit", for_each="{{s2}}", args=amounts),
        Step(id="s9", task="Tell the customer", tool="mail", args={"account_id": 4711, "text": "{{s7}}"}, needs=["s8"]),
        Step(id="s10", task="Record the case", tool="log_case", needs=["s8", "s7"]),
    )

    async def reply(request):
        await taking(5)
        last = request.messages[-1]
        if request.role == "agent":
            return "Two seats were billed twice." if last.role == "tool" else ToolCall("policy", {"topic": "credit"})
        if request.role == "executor":
            return ToolCall("log_case", {"summary": "Double billing, credited"})
        if request.role == "planner":
            return first if "A-1001" in last.content else "You are welcome."
        return second if "FAILED:" in last.content else "Credited 155 EUR on two invoices, and told the customer why."

    return PlanAndExecuteAgent(
        name="Billing",
        model=ScriptedModel(reply),
        tools=[account, invoices, contract, live_rates, stored_rates, credit, mail, log_case],
        workers=[Agent("writer", "Writes to customers", tools=[policy])],
        prices={"scripted": Price(input=3, output=15)},
        approval="plan",
        **options,
    )


async def start(agent):
    return await agent.run("Account A-1001 was overcharged. Put it right.", "support", thread_id="t1", turn_id="first")


async def approve_all(agent, result):
    while result.pending:
        result = await agent.thread("t1", user_id="support").approve(result.pending[0].digest, by="finance")
    return result


async def billed(**options):
    """The lines of a whole billing turn."""
    agent = billing(**options)
    assert (await approve_all(agent, await start(agent))).ok
    return await agent.store.read("t1")


async def lines_of(tools, replies, **options):
    agent = PlanAndExecuteAgent(model=ScriptedModel(replies), tools=tools, **options)
    await agent.run("Do it.", "support", thread_id="t1")
    return await agent.store.read("t1")


class Accounts(Office):
    """The accounts office, on the thread that these tests audit."""

    @property
    def thread(self):
        return self.agent.thread("t1", user_id="support")

    def run(self, text="Pay the invoices that are due this week.", **options):
        return self.agent.run(text, "support", thread_id="t1", **options)

    def lines(self):
        return self.options["store"].read("t1")


async def office_lines(*replies, by="manager", **options):
    """The lines of a turn in the accounts office, in which all that is asked is approved."""
    office = Accounts(*replies, **options)
    result = await office.run()
    while result.pending:
        result = await office.thread.approve(result.pending[0].digest, by=by)
    return await office.lines()


async def eventful():
    """Attachments, a warning, a question, a payment that is edited a day later and then reused, and its undo."""

    @tool(read_only=True)
    def scan(context: ToolContext) -> Attachment:
        context.warnings.append("The scan is blurred.")
        return Attachment(PDF, name="scan.html")

    program = 'scan()\niban = ask_user("Which account?")\npay("i0", iban=iban)\npay("i0", iban="PT9")\nanswer("Paid.")'
    office = Accounts(program, "Paid to PT9.", pay={"needs_approval": True, "identity": ("invoice",)})
    office.tools.append(scan)
    await office.run(attachments=[Attachment(PNG, name="invoice.png")])
    paused = await office.thread.reply("PT1", by="clerk")
    await office.options["clock"].sleep(86_400)
    await office.thread.approve(paused.pending[0].digest, by="finance", args={"invoice": "i0", "iban": "PT9"})
    assert (await office.thread.undo(by="manager")).ok
    return await office.lines()


RUN = """\
for invoice in ["i0", "i1", "i2", "i3", "i4"]:
    if invoice != "i3":
        pay(invoice, 100)
        open_ticket(invoice)
answer("Paid.")"""


def two_people(calls, context):
    return Require(approvers=2, not_requester=True, expires=timedelta(days=2))


async def reviewed():
    """The first approval is made void by a strike and an edit. Then one doubt is sent again, and one settled."""
    faults = {"i0": InDoubtError("no reply"), "i4": InDoubtError("no reply")}
    office = Accounts(RUN, "Paid three.", policy=two_people, faults=faults)
    (item,) = (await office.run()).pending
    await office.thread.approve(item.digest, by="ann")
    changes = {"strike": [item.calls[2].key], "edits": {item.calls[4].key: {"amount": 40}}}
    (item,) = (await office.thread.approve(item.digest, by="bo", **changes)).pending
    result = await office.thread.approve(item.digest, by="cy")
    for by in ("ann", "bo"):
        result = await office.thread.settle(result.pending[0].id, retry=True, by=by)
    result = await office.thread.settle(result.pending[0].id, output={"id": "r-i4"}, by="cy")
    assert result.status == "done"
    return await office.lines()


async def left_behind(office):
    """A turn is cancelled with a payment in doubt, which is settled after the next turn."""
    await office.run()
    await office.thread.cancel(by="ann")
    (lost,) = (await office.run("Thanks.")).pending
    await office.thread.settle(lost.id, output={"id": "r-i0"}, by="bo")
    return await office.lines()


def forgetful(**options):
    return Accounts('pay("i0")\nanswer("ok")', "Welcome.", faults={"i0": InDoubtError("no reply")}, **options)


async def wide(count):
    """The lines of a plan with this many steps, in a few layers."""

    @tool(idempotent=True)
    async def measure(sensor: int, base: int = 0) -> int:
        await asyncio.sleep(0.001 * (sensor % 3))
        if sensor == count - 2:
            raise OSError("the sensor is offline")
        return sensor + base

    layer = count // 4
    steps = [
        call(f"s{n}", "measure", sensor=n, base=f"{{{{s{n - layer}}}}}" if n >= layer else 0) for n in range(count)
    ]
    return await lines_of([measure], [plan(*steps), "Measured."], on_error="skip")


_MADE = {}


async def shared(make, *args, **options):
    """The lines that `make` gives, made once for all the tests that forge them."""
    if (key := repr((make, args, options))) not in _MADE:
        _MADE[key] = await make(*args, **options)
    return list(_MADE[key])


def verdict(lines, head=None, audit_key=None):
    return check(Export("t1", lines), head, audit_key)[0]


def save(path, lines):
    path.write_bytes(Export("t1", lines).text().encode())
    return str(path)


async def planner(*argv):
    """The command's exit status. It has a loop of its own, and so a thread."""
    return await asyncio.to_thread(main, [str(word) for word in argv])


class Forgery:
    """A journal open for editing, whose hashes are made right again afterwards."""

    def __init__(self, lines):
        self.records = [json.loads(line) for line in lines]

    def index(self, kind, key):
        return [(r["header"]["kind"], r["header"]["key"]) for r in self.records].index((kind, key))

    def body(self, kind, key):
        return self.records[self.index(kind, key)]["body"]["data"]

    def bodies(self, kind):
        return [record["body"]["data"] for record in self.records if record["header"]["kind"] == kind]

    def remove(self, kind, key):
        return self.records.pop(self.index(kind, key))

    def move(self, place, *, before):
        record = self.remove(*place)
        self.records.insert(self.index(*before), record)

    def add(self, kind, key, body, *, before):
        at = self.index(*before)
        header = {**self.records[at]["header"], "kind": kind, "key": key}
        self.records.insert(at, {"header": header, "body": {"salt": "0" * 32, "data": body}})

    def lines(self):
        lines, previous = [], chain_start("t1")
        for seq, record in enumerate(self.records):
            header = {**record["header"], "seq": seq, "sha256": sha256(dumps_quickly(record["body"]))}
            previous = sha256(previous + dumps_quickly(header))
            signature = {name: record[name] for name in ("key_id", "mac") if name in record}
            lines.append(dumps_quickly({"header": header, "hash": previous, **signature, "body": record["body"]}))
        return lines
