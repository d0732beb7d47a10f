"""The tasks that every library is given. Only the standard library is used, as each environment imports this."""

import asyncio
import zlib
from typing import NamedTuple

MOST_CALLS = 5_000
AT_ONCE = 16  # calls in flight in the invoice job, for every subject
FIRST_KEY = "key-0"
VALUE = r"value-[0-9a-f]{8}"
JOB = """\
# Find what is due this week
due = [i for i in open_invoices() if i["due"] <= str(today + timedelta(days=7))]
orders = [purchase_order(id=i["po"]) for i in due]
paid = []
# Pay what matches its order, and report the rest
for invoice, order in zip(due, orders):
    if invoice["amount"] == order["amount"] and invoice["amount"] < 1000:
        pay(invoice=invoice["id"], amount=invoice["amount"], iban=order["iban"])
        paid.append(invoice)
    else:
        open_ticket(invoice=invoice["id"])
answer(f"Paid {len(paid)} of {len(due)} invoices, {sum(i['amount'] for i in paid):,.2f} in all.")"""


def value_of(key):
    return f"value-{zlib.crc32(key.encode()):08x}"


class Task(NamedTuple):
    """`size` look-ups, in a `chain` or independent. Each model call and each look-up takes `delay` seconds."""

    chain: bool
    size: int
    delay: float = 0

    token_delay = 0  # the replies are all short

    @property
    def warm_up(self):
        return Task(True, 20)

    @property
    def request(self):
        if self.chain:
            return f"Look up {FIRST_KEY}, then its value, and so on, {self.size} times. Give the last value."
        return f"Look up key-0 to key-{self.size - 1}, and list their values."

    @property
    def keys(self):
        keys = [FIRST_KEY]
        while len(keys) < self.size:
            keys.append(value_of(keys[-1]) if self.chain else f"key-{len(keys)}")
        return keys

    def answer_from(self, values):
        return values[-1] if self.chain else " ".join(sorted(values))

    @property
    def answer(self):
        return self.answer_from([value_of(key) for key in self.keys])

    @property
    def tool_calls(self):
        return [["lookup", key] for key in self.keys]

    @staticmethod
    def tools(script):
        async def lookup(key: str) -> str:
            """Look up the value of a key."""
            script.log.append(["lookup", key])
            if script.task.delay:
                await asyncio.sleep(script.task.delay)
            return value_of(key)

        return [lookup]


class Invoices(NamedTuple):
    """What `JOB` does. A model call takes `delay` seconds, and more for each output token."""

    size: int
    delay: float = 0
    token_delay: float = 0
    tool_delay: float = 0

    request = (
        "For every invoice due within a week, pay it if it matches its order and is under 1,000, and otherwise open a "
        "ticket. Tell me the total."
    )

    @property
    def warm_up(self):
        return Invoices(20)

    @staticmethod
    def invoice(number):
        return {"id": f"i{number}", "po": number, "amount": 10 + number % 900, "due": "2026-03-08"}

    @staticmethod
    def order(number):
        """Every third differs from its invoice."""
        return {"amount": 10 + number % 900 + (number % 3 == 2), "iban": f"PT{number}"}

    def answer_from(self, amounts):
        return f"Paid {len(amounts)} of {self.size} invoices, {sum(amounts):,.2f} in all."

    @property
    def answer(self):
        return self.answer_from([call[2] for call in self.tool_calls if call[0] == "pay"])

    @property
    def tool_calls(self):
        calls = [["open_invoices"], *(["purchase_order", n] for n in range(self.size))]
        for n in range(self.size):
            calls.append(["open_ticket", f"i{n}"] if n % 3 == 2 else ["pay", f"i{n}", 10 + n % 900, f"PT{n}"])
        return calls

    @staticmethod
    def tools(script):
        slots = asyncio.Semaphore(AT_ONCE)

        async def work(*call):
            script.log.append(call)
            if script.task.tool_delay:
                async with slots:
                    await asyncio.sleep(script.task.tool_delay)

        async def open_invoices() -> list[dict]:
            """The unpaid invoices, each with id, po, amount and due (an ISO date)."""
            await work("open_invoices")
            return [script.task.invoice(n) for n in range(script.task.size)]

        async def purchase_order(id: int) -> dict:
            """An order's amount and iban."""
            await work("purchase_order", id)
            return script.task.order(id)

        async def pay(invoice: str, amount: float, iban: str) -> dict:
            """Pay an invoice."""
            await work("pay", invoice, amount, iban)
            return {"id": f"r-{invoice}"}

        async def open_ticket(invoice: str) -> str:
            """Ask a person to look at an invoice."""
            await work("open_ticket", invoice)
            return "ok"

        return [open_invoices, purchase_order, pay, open_ticket]


class Payments(NamedTuple):
    """A given program that makes `size` instant payments. If it is `previewed`, they wait for one approval."""

    size: int
    sync: bool = False
    previewed: bool = False

    answer = "Paid."

    @property
    def warm_up(self):
        return self._replace(size=20)

    @property
    def request(self):
        return f"for number in range({self.size}):\n    pay(invoice=number, amount=10)\nanswer('Paid.')"

    @property
    def tool_calls(self):
        return [["pay", number] for number in range(self.size)]

    def tools(self, script):
        def pay_now(invoice: int, amount: float) -> str:
            script.log.append(["pay", invoice])
            return "ok"

        async def pay(invoice: int, amount: float) -> str:
            return pay_now(invoice, amount)

        return [pay_now if self.sync else pay]


LOOKUPS = {"lookup", "open_invoices", "purchase_order"}


def to_order(task):
    return [type(task).__name__, *task]


def from_order(order):
    return {"Task": Task, "Invoices": Invoices, "Payments": Payments}[order[0]](*order[1:])


class Script:
    """The task at hand, its tool calls so far, and the least that an in-process model can do to follow a chain."""

    def begin(self, task):
        self.task, self.log, self.calls = task, [], 0

    def reply(self, last_result):
        """The next key to look up, or else the answer."""
        self.calls += 1
        if self.calls > self.task.size:
            return None, last_result
        return FIRST_KEY if self.calls == 1 else last_result, None
