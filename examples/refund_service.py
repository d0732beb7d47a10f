"""A refund service: customers chat over server-sent events, and large refunds wait in a manager's inbox.

PLANNER_MODEL=openai:gpt-6-sol uvicorn examples.refund_service:create_app --factory
curl -N localhost:8000/threads/t1/messages -H 'X-User: c1' --json '{"text": "Refund my desk"}'
curl localhost:8000/inbox -H 'X-User: m1'
curl localhost:8000/inbox/t1 -H 'X-User: m1' --json '{"customer": "c1", "digest": "...", "approve": true}'

X-User stands in for your authentication: a gateway must set it, never the client.
"""

import json
import sqlite3
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

from planner_core import (
    ApprovalError,
    ConfigError,
    PlanAndExecuteAgent,
    PlannerError,
    ThreadAccessError,
    ThreadBusyError,
    ToolContext,
    tool,
)

MANAGERS = {"m1", "m2"}
LARGE = 100
SAMPLE_ORDERS = """
    CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, customer TEXT, item TEXT, total REAL, refunded INT);
    INSERT OR IGNORE INTO orders VALUES
        ('o1', 'c1', 'kettle', 35, 0), ('o2', 'c1', 'desk', 260, 0), ('o3', 'c2', 'lamp', 48, 0);
"""
REFUSALS = {ThreadAccessError: 404, ThreadBusyError: 409, ApprovalError: 409, ConfigError: 400}


@dataclass
class Account:
    """One request's `deps`: the orders of one customer. No model sees it, and no journal holds it."""

    database: Path
    customer: str

    def execute(self, sql: str, **values: str) -> list[dict]:
        with closing(sqlite3.connect(self.database)) as db, db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(sql, {"customer": self.customer, **values})]


class Order(BaseModel):
    id: str
    item: str
    total: float
    refunded: bool


@tool(idempotent=True)
def orders(context: ToolContext[Account]) -> list[Order]:
    """The customer's orders."""
    return [Order(**row) for row in context.deps.execute("SELECT * FROM orders WHERE customer = :customer")]


def is_large(args, context) -> bool:
    return any(order.id == args["order_id"] and order.total > LARGE for order in orders(context))


@tool(needs_approval=is_large)
def refund(order_id: str, context: ToolContext[Account]) -> str:
    """Refund an order in full."""
    sql = "UPDATE orders SET refunded = 1 WHERE id = :id AND customer = :customer AND NOT refunded RETURNING total"
    if not (changed := context.deps.execute(sql, id=order_id)):
        raise ValueError(f"The customer has no order {order_id} that can be refunded.")
    return f"refunded {changed[0]['total']:.2f}"


class Message(BaseModel):
    text: str


class Decision(BaseModel):
    customer: str
    digest: str
    approve: bool
    feedback: str | None = None


def manager(x_user: Annotated[str, Header()]) -> str:
    if x_user not in MANAGERS:
        raise HTTPException(403, "Only a manager may do this.")
    return x_user


async def server_sent(first, events):
    # If the client leaves, closing the stream cancels the turn. A refund that has begun still ends and is recorded.
    async with aclosing(events):
        try:
            yield f"event: {first.type}\ndata: {first.to_json()}\n\n"
            async for event in events:
                yield f"event: {event.type}\ndata: {event.to_json()}\n\n"
        except PlannerError as error:
            yield f"event: error\ndata: {json.dumps({'detail': str(error)})}\n\n"


def create_app(model=None, folder=Path()):
    database = folder / "orders.db"
    with closing(sqlite3.connect(database)) as db:
        db.executescript(SAMPLE_ORDERS)
    agent = PlanAndExecuteAgent(model=model, tools=[orders, refund], store=f"sqlite:///{folder / 'threads.db'}")

    @asynccontextmanager
    async def lifespan(_):
        async with agent:
            yield

    app = FastAPI(lifespan=lifespan)
    app.state.agent = agent

    @app.exception_handler(PlannerError)
    async def refuse(_, error):
        return JSONResponse({"detail": str(error)}, REFUSALS.get(type(error), 502))

    @app.post("/threads/{thread_id}/messages")
    async def send(
        thread_id: str,
        message: Message,
        x_user: Annotated[str, Header()],
        idempotency_key: Annotated[str | None, Header()] = None,
    ):
        options = {"thread_id": thread_id, "turn_id": idempotency_key, "deps": Account(database, x_user)}
        events = agent.stream(message.text, x_user, stream_mode="events", **options)
        first = await anext(events)  # a refusal is raised here, while it can still be an HTTP status
        return StreamingResponse(server_sent(first, events), media_type="text/event-stream")

    @app.get("/threads/{thread_id}")
    async def outcome(thread_id: str, x_user: Annotated[str, Header()]):
        return await agent.thread(thread_id, user_id=x_user).result()

    @app.get("/inbox", dependencies=[Depends(manager)])
    async def inbox():
        return [
            {"thread_id": waiting.thread_id, "customer": waiting.user_id, "args": item.args, "digest": item.digest}
            for waiting in await agent.threads(status="needs_approval")
            for item in (await agent.thread(waiting.thread_id, user_id=waiting.user_id).result()).pending
        ]

    @app.post("/inbox/{thread_id}")
    async def decide(thread_id: str, decision: Decision, by: Annotated[str, Depends(manager)]):
        if by == decision.customer:
            raise HTTPException(403, "Another manager must decide on your own refund.")
        thread = agent.thread(thread_id, user_id=decision.customer, deps=Account(database, decision.customer))
        if decision.approve:
            return await thread.approve(decision.digest, by=by)
        return await thread.reject(decision.digest, by=by, feedback=decision.feedback)

    return app
