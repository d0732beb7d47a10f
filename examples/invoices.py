"""Pay this week's invoices: one model call, one approval of every effect, and no model at all next week.

python examples/invoices.py                    # needs no key: a ScriptedModel replies with invoices.plan
python examples/invoices.py openai:gpt-6-sol   # a real model writes the program

The same program also runs from a shell:

planner run examples/invoices.plan --tools examples.invoices:tools --input day=2026-03-06 --input limit=1000

The books are made up and kept in memory, so each process begins with the same ones.
"""

import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path

from planner_core import Plan, PlanAndExecuteAgent, RefusedError, tool
from planner_core.testing import ScriptedModel

REQUEST = (
    "For every invoice due by `day`, pay it if it matches its order and is under `limit`. "
    "Otherwise open a ticket. Mail me the total."
)


@dataclass
class Invoice:
    id: str
    order: str
    amount: float
    due: str  # as 2026-03-31


@dataclass
class Order:
    amount: float
    account: str


INVOICES = [
    Invoice("INV-101", "PO-1", 420.0, "2026-03-02"),
    Invoice("INV-102", "PO-2", 75.5, "2026-03-04"),
    Invoice("INV-103", "PO-3", 990.0, "2026-03-05"),
    Invoice("INV-104", "PO-4", 2400.0, "2026-03-06"),
    Invoice("INV-105", "PO-5", 310.25, "2026-03-06"),
    Invoice("INV-106", "PO-6", 128.0, "2026-03-10"),
    Invoice("INV-107", "PO-7", 640.0, "2026-03-13"),
    Invoice("INV-108", "PO-8", 55.0, "2026-03-20"),
]
ORDERS = {invoice.order: Order(invoice.amount, f"ACCT-{invoice.order[3:]:0>4}") for invoice in INVOICES}
ORDERS["PO-3"].amount = 909.0  # so its invoice does not match

handled: dict[str, str] = {}
mails: list[str] = []


@tool(read_only=True)
def open_invoices() -> list[Invoice]:
    """The invoices that have been neither paid nor ticketed. `due` is a date such as 2026-03-31."""
    return [invoice for invoice in INVOICES if invoice.id not in handled]


@tool(read_only=True)
def purchase_order(id: str) -> Order:
    """What was ordered, and the vendor's account."""
    return ORDERS[id]


@tool(identity=("invoice",), parallel=4)  # no invoice is paid twice, whatever a program says
def pay(invoice: str, amount: float, account: str) -> None:
    """Pay an invoice."""
    if invoice in handled:
        raise RefusedError(f"{invoice} is no longer open.")  # which tells the engine that nothing happened
    handled[invoice] = f"paid {amount:.2f} to {account}"


@tool(parallel=4)  # the loop's items overlap, since each tool in it allows that
def open_ticket(invoice: str, reason: str) -> None:
    """Ask a person to look at an invoice."""
    handled[invoice] = f"ticket: {reason}"


@tool
def mail_me(text: str) -> None:
    """Send the user a mail."""
    mails.append(text)


tools = [open_invoices, purchase_order, pay, open_ticket, mail_me]


async def main(model_name: str | None = None) -> None:
    if model_name is None:
        print("No model was named, so a ScriptedModel gives the program in invoices.plan.\n")
    model = model_name or ScriptedModel([Plan.from_code(Path(__file__).with_suffix(".plan").read_text())])

    # This week: the model writes a program, and the turn pauses before the first effect with a list of them all.
    async with PlanAndExecuteAgent(model=model, tools=tools, plan_format="code", approval="effects") as agent:
        result = await agent.run(REQUEST, "finance", thread_id="week-10", inputs={"day": "2026-03-06", "limit": 1000})
        print(f"Request: {REQUEST}\n\nProgram:\n{result.plan}\n")
        thread = agent.thread("week-10", user_id="finance")
        while result.status == "needs_approval":
            print(f"{result.pending[0].table()}\n\nGo ahead? yes or no: ", end="", flush=True)
            if sys.stdin.readline().strip().lower() in ("y", "yes"):
                result = await thread.approve(result.pending[0].digest, by="manager")
            else:
                result = await thread.cancel(by="manager")
    print(f"\nThis week: {result.response} Model calls: {result.usage.calls}.")
    if not result.ok or result.plan is None:
        return

    # Next week: the program is a procedure, for an agent that has no model.
    procedure, inputs = Plan.from_code(result.plan.code), {"day": "2026-03-13", "limit": 1000}
    result = await PlanAndExecuteAgent(tools=tools).run("Pay the invoices", plan=procedure, inputs=inputs)
    print(f"Next week: {result.response} Model calls: {result.usage.calls}.")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:2]))
