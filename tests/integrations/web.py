"""A shop behind an AG-UI app, and a client that calls the app as a server would."""

import asyncio
import json
import uuid

from ag_ui.core import Event
from pydantic import TypeAdapter

from planner_core import InDoubtError, Plan, PlanAndExecuteAgent, tool
from planner_core.integrations import ag_ui
from planner_core.testing import ScriptedModel

EVENT = TypeAdapter(Event)


class Shop:
    """Each reply of its planner is a program, given as text, or anything else that a `ScriptedModel` takes."""

    def __init__(self, *replies, rights=None, app_options=None, **options):
        self.made, self.is_paying, self.bank_is_open = [], asyncio.Event(), asyncio.Event()
        self.bank_is_open.set()
        self.rights = {"may_approve": True} if rights is None else rights
        self.model = ScriptedModel([Plan.from_code(each) if isinstance(each, str) else each for each in replies])
        options = {"plan_format": "code", "model": self.model, **options}
        self.agent = PlanAndExecuteAgent(tools=self.tools(), **options)
        self.app = ag_ui.App(self.agent, authenticate=self.authenticate, **app_options or {})

    def authenticate(self, request):
        name = request.headers.get("authorization")
        return ag_ui.User(name, **self.rights) if name in ("ann", "bob") else None

    def tools(self):
        async def pay(n: int) -> str:
            self.is_paying.set()
            await self.bank_is_open.wait()
            self.made.append(("pay", n))
            return f"RECEIPT {n}"

        @tool(needs_approval=True, sequential=False)
        def refund(n: int) -> str:
            self.made.append(("refund", n))
            return f"RECEIPT {n}"

        def wire() -> str:
            raise InDoubtError("SECRET host timed out")

        def broken() -> str:
            raise OSError("SECRET host is down")

        return [pay, refund, wire, broken]

    def thread(self, thread_id="t"):
        return self.agent.thread(thread_id, user_id="ann")

    async def say(self, text="Go", *, id=None, **options):
        self.said = user_says(text, id or uuid.uuid4().hex)
        return await run(self.app, body(self.said), **options)

    async def resume(self, *entries, messages=(), **options):
        return await run(self.app, body(self.said, *messages, resume=entries), **options)


def user_says(content, id="m1"):
    return {"id": id, "role": "user", "content": content}


def body(*messages, run_id=None, **fields):
    return {"threadId": "t", "runId": run_id or uuid.uuid4().hex, "messages": messages, **fields}


def resolved(interrupt, payload=None, **fields):
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": fields or payload}


def cancelled(interrupt):
    return {"interruptId": interrupt["id"], "status": "cancelled"}


async def post(app, given, *, user="ann", method="POST", type="application/json", leave=None, on_send=None):
    """The status and the text. The client leaves once `leave` is set."""
    chunks = given if isinstance(given, list) else [given if isinstance(given, bytes) else json.dumps(given).encode()]
    sent = []

    async def receive():
        if chunks:
            return {"type": "http.request", "body": chunks.pop(0), "more_body": bool(chunks)}
        await (leave or asyncio.Event()).wait()
        return {"type": "http.disconnect"}

    async def send(packet):
        sent.append(packet)
        if on_send:
            on_send(packet.get("body", b"").decode())

    headers = [(b"authorization", user.encode()), (b"content-type", type.encode())]
    await app({"type": "http", "method": method, "path": "/", "headers": headers}, receive, send)
    return sent[0]["status"], b"".join(packet["body"] for packet in sent[1:]).decode()


class Events(list):
    def of(self, kind):
        return [event for event in self if event["type"] == kind]

    @property
    def text(self):
        return "".join(event["delta"] for event in self.of("TEXT_MESSAGE_CONTENT"))

    @property
    def interrupts(self):
        return self[-1]["outcome"]["interrupts"]

    @property
    def ending(self):
        return self[-1].get("code") or self[-1]["outcome"]["type"]


async def run(app, given, **options):
    status, text = await post(app, given, **options)
    assert status == 200, text
    events = Events(json.loads(line[6:]) for line in text.split("\n\n") if line.startswith("data: "))
    assert all(EVENT.validate_python(event) for event in events)
    return events


class Page:
    """Keeps its messages as the official client does, and sends them all with each run."""

    def __init__(self, app):
        self.app, self.messages = app, {}

    @property
    def said(self):
        return [message.get("content") for message in self.messages.values()]

    async def run(self, *new, **options):
        self.messages |= {message["id"]: message for message in new}
        events = await run(self.app, body(*self.messages.values()), **options)
        for event in events:
            kind, id = event["type"], event.get("messageId") or event.get("toolCallId")
            if kind == "MESSAGES_SNAPSHOT":
                listed = {message["id"]: message for message in event["messages"]}
                self.messages = {id: None for id in self.messages if id in listed} | listed
            elif kind == "TEXT_MESSAGE_CONTENT":
                self.messages.setdefault(id, {"id": id, "role": "assistant", "content": ""})["content"] += event[
                    "delta"
                ]
            elif kind == "TOOL_CALL_ARGS":
                made = {"id": id, "type": "function", "function": {"name": "tool", "arguments": event["delta"]}}
                self.messages[id] = {"id": id, "role": "assistant", "toolCalls": [made]}
            elif kind == "TOOL_CALL_RESULT":
                self.messages[id] = {
                    "id": id,
                    "role": "tool",
                    **{name: event[name] for name in ("toolCallId", "content")},
                }
        return events
