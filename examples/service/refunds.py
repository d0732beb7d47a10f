"""The agent and its tools. A thread's `user_id` is its tenant, so a tool reaches only that tenant's orders."""

import asyncio
import os

import psycopg
from psycopg.rows import dict_row
from pydantic import BaseModel

from planner_core import Limits, Plan, PlanAndExecuteAgent, RefusedError, ToolContext, tool
from planner_core.integrations.otel import tracing
from planner_core.testing import ScriptedModel

DATABASE_URL = os.environ["DATABASE_URL"]
SAMPLE_ORDERS = """
    SELECT pg_advisory_xact_lock(1);  -- several processes may start at once
    CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, tenant text, cents int, returned bool, refunded bool);
    INSERT INTO orders VALUES
        ('o1', 'north', 3500, true, false), ('o2', 'north', 26000, true, false), ('o3', 'north', 900, true, false),
        ('o4', 'north', 1200, false, false), ('o5', 'south', 4800, true, false)
    ON CONFLICT DO NOTHING
"""
SAMPLE_PROGRAM = """
# Refund what has come back
due = [order for order in orders() if order["returned"] and not order["refunded"]]
for order in due:
    refund(order_id=order["id"], cents=order["cents"])
answer(f"Orders refunded: {len(due)}.")
"""


async def sql(query: str, *values: object) -> list[dict]:
    async with await psycopg.AsyncConnection.connect(DATABASE_URL, row_factory=dict_row) as db:
        cursor = await db.execute(query, values or None)
        return await cursor.fetchall() if cursor.description else []


class Order(BaseModel):
    id: str
    cents: int
    returned: bool
    refunded: bool


@tool(read_only=True)
async def orders(context: ToolContext) -> list[Order]:
    """All the shop's orders."""
    return [Order(**row) for row in await sql("SELECT * FROM orders WHERE tenant = %s ORDER BY id", context.user_id)]


@tool(identity=("order_id",))
async def refund(order_id: str, cents: int, context: ToolContext) -> str:
    """Refund an order in full."""
    query = "UPDATE orders SET refunded = true WHERE (tenant, id, cents) = (%s, %s, %s) AND NOT refunded RETURNING id"
    if not await sql(query, context.user_id, order_id, cents):
        raise RefusedError(f"No order {order_id} of {cents} cents is left to refund.")
    await asyncio.sleep(1)  # as a bank would take. Kill the server here, and the refund is in doubt
    return "refunded"


def stand_in(request) -> Plan | str:
    """So that the service runs with no key: whatever it is asked, it writes the same program."""
    return Plan.from_code(SAMPLE_PROGRAM) if request.role == "planner" else "Not every order was refunded."


agent = PlanAndExecuteAgent(
    name="refunds",
    model=os.environ.get("PLANNER_MODEL") or ScriptedModel(stand_in),
    tools=[orders, refund],
    plan_format="code",
    approval="effects",
    limits=Limits(tokens=50_000),
    store=DATABASE_URL,
    lease=float(os.environ.get("LEASE_SECONDS", 30)),
    on_event=tracing(),
)
