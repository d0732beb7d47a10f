"""What `planner review --demo` shows: a payment run, a question and a doubt, with made-up suppliers and no model."""

from __future__ import annotations

import asyncio
import itertools
import random
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import Field

from planner_core.agents.planner import PlanAndExecuteAgent
from planner_core.cli.options import drop_models
from planner_core.core.errors import InDoubtError
from planner_core.core.tool import tool
from planner_core.plan.graph import Plan
from planner_core.preview import Require

APPROVERS = ("Controller", "Treasurer")
_PLACES = (
    "Alder",
    "Birchwood",
    "Cobalt",
    "Dunmore",
    "Eastgate",
    "Fernhill",
    "Granite",
    "Harbour",
    "Juniper",
    "Kestrel",
)
_TRADES = ("Freight", "Packaging", "Office Supply", "Tooling", "Catering", "Print Works", "Energy", "Cleaning")
_JOBS = {
    "payment-run": (
        "accounts-payable",
        "Pay the supplier invoices that are due this week, except those on hold",
        """
paid = 0
for number in invoices_due():
    invoice = invoice_register(number)
    if invoice["on_hold"]:
        continue
    pay_supplier(invoice["supplier"], invoice["reference"], invoice["account"], invoice["amount"], invoice["currency"])
    paid += 1
answer(f"Paid {paid} invoices.")
""",
    ),
    "cost-centre": (
        "purchasing",
        "Book the trade fair stand to the right cost centre",
        """
centre = ask_user("The order for the trade fair stand names no cost centre. Which one pays?", ["Marketing", "Sales"])
answer(book_cost("Trade fair stand", centre))
""",
    ),
    "refund": (
        "customer-care",
        "Refund order 58213, which arrived damaged",
        'refund_customer("58213", "240.00", "EUR")\nanswer("Order 58213 is refunded.")',
    ),
}


def _invoices() -> dict[str, dict[str, Any]]:
    dice, invoices = random.Random(7), {}
    accounts = {
        f"{place} {trade}": f"XX{dice.randint(10, 99)} {dice.randint(1000, 9999)} {dice.randint(1000, 9999)}"
        for place, trade in itertools.product(_PLACES, _TRADES)
    }
    for number in range(2001, 2241):
        supplier = dice.choice(list(accounts))
        invoices[f"INV-{number}"] = {
            "supplier": supplier,
            "reference": f"{supplier[:2].upper()}-{dice.randint(10000, 99999)}",
            "account": accounts[supplier],
            "amount": f"{dice.randint(9_000, 320_000) / 100:.2f}",
            "currency": "GBP" if supplier.startswith(("Dunmore", "Kestrel")) else "EUR",
            "on_hold": number % 34 == 0,
        }
    # For the reviewer to find: a slipped decimal point, an invoice that was entered twice, and hidden characters.
    invoices["INV-2004"]["amount"] = "184250.00"
    invoices["INV-2019"] = invoices["INV-2011"]
    invoices["INV-2087"]["account"] = "XX41 \u202e7730 2296"
    return invoices


def _policy(calls: Sequence[Any], context: object) -> Require:
    if all(call.tool != "pay_supplier" for call in calls):
        return Require(approvers=0)
    return Require(approvers=2, not_requester=True, expires=timedelta(days=2))


async def waiting_agent() -> PlanAndExecuteAgent[Any]:
    invoices, receipts, refunds = _invoices(), itertools.count(70001), itertools.count()

    @tool(read_only=True)
    def invoices_due() -> list[str]:
        return list(invoices)

    @tool(read_only=True)
    def invoice_register(number: str) -> dict[str, Any]:
        return invoices[number]

    async def pay_supplier(
        supplier: str,
        reference: str,
        account: str,
        amount: Annotated[Decimal, Field(gt=0, decimal_places=2)],
        currency: Literal["EUR", "GBP"],
    ) -> str:
        await asyncio.sleep(0.02)  # so that there is progress to watch
        return f"Bank receipt {next(receipts)}"

    def book_cost(what: str, cost_centre: str) -> str:
        return f"{what} is booked to {cost_centre}."

    def refund_customer(order: str, amount: Decimal, currency: str) -> str:
        if next(refunds) == 0:
            raise InDoubtError("The bank gave it the reference RF-4471, and the line dropped before it confirmed.")
        return "RF-4472"

    tools = [invoices_due, invoice_register, pay_supplier, book_cost, refund_customer]
    agent = PlanAndExecuteAgent[Any](name="Payments", tools=tools, plan_format="code", policy=_policy)
    drop_models(agent)  # $PLANNER_MODEL must not make the demo call a provider
    for thread_id, (user_id, request, code) in _JOBS.items():
        await agent.run(request, user_id, thread_id=thread_id, plan=Plan.from_code(code.strip()))
    return agent
