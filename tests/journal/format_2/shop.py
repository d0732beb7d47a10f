"""Programs as a user of the format-2 release wrote them. That release recorded `scenes/NAME.jsonl` from each.

Only the public API is used here. The recorded calls and replies must stay as they are, or the samples will not resume.
"""

from dataclasses import dataclass, field
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from planner_core import (
    Agent,
    InDoubtError,
    Limits,
    Plan,
    PlanAndExecuteAgent,
    ProviderError,
    Step,
    Strategy,
    Tokens,
    ToolCall,
    ToolContext,
    tool,
)
from planner_core.goap import GOAPAction, GOAPGoal, GOAPPlanner
from planner_core.testing import InstantClock, ScriptedModel

SIGNING_KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
ENCRYPTION_KEY = bytes(range(32, 64))


class Shop:
    """Tools, and the `effects` that they have had: each is the call as the tool received it, and its key if it has one.

    What a call is about decides how it ends. "closed" fails, "lost" acts and gets no reply, and "dropped" does not
    arrive the first time.
    """

    def __init__(self):
        self.effects = []

        async def due() -> list[dict]:
            return [{"id": 1001, "amount": 25}, {"id": 1002, "amount": 40}]

        async def outage() -> str:
            raise ValueError("down")

        async def pay(invoice: str, amount: float = 100, currency: str = "EUR") -> dict:
            return self._act("pay", invoice, amount, currency)

        async def refund(order: str, amount: float = 5) -> dict:
            return self._act("refund", order, amount)

        async def bill(invoice: str, memo: str = "") -> dict:
            return self._act("bill", invoice, memo)

        def mail(text: str, to: str = "office") -> dict:
            return self._act("mail", text, to)

        async def book(room: str, nights: int = 1) -> dict:
            return self._act("book", room, nights)

        async def unbook(booking: dict, room: str, nights: int = 1) -> dict:
            assert booking == receipt("book", room)
            return self._act("undo book", room, nights)

        async def release(room: str) -> dict:
            return self._act("release", room)

        async def charge(card: str, context: ToolContext, amount: float = 9) -> dict:
            """The service remembers each key, so a call whose key has changed is charged twice."""
            if all(key != context.idempotency_key for _, key in self.effects):
                self._act("charge", card, amount, key=context.idempotency_key)
            return receipt("charge", card)

        self.tools = {
            "due": tool(due, read_only=True),
            "outage": tool(outage, read_only=True),
            "pay": tool(pay),
            "refund": tool(refund, needs_approval=True),
            "bill": tool(bill, identity=("invoice",)),
            "mail": tool(mail),
            "book": tool(book, undo=unbook),
            "release": tool(release),
            "charge": tool(charge, idempotent=True),
        }

    def _act(self, name, subject, *others, key=None):
        assert isinstance(subject, str)
        if subject == "dropped" and ["(dropped)", None] not in self.effects:
            self.effects.append(["(dropped)", None])
            raise InDoubtError("No reply.")
        words = [f"{value:g}" if isinstance(value, float) else str(value) for value in (name, subject, *others)]
        self.effects.append([" ".join(filter(None, words)), key])
        if subject == "closed":
            raise ValueError("closed")
        if subject == "lost":
            raise TimeoutError("No reply.")
        return receipt(name, subject)

    def pick(self, names):
        return [self.tools[name] for name in names.split()]

    async def decide(self, thread, item, scene):
        """Do as a person would: approve, answer, and settle a doubt by looking at what happened last."""
        if item["kind"] == "question":
            return await thread.reply(7, by="ann")
        if item["kind"] != "in_doubt":
            return await scene.approve(thread, item)
        name, args = item["tool"], item["args"].get("args", item["args"])
        subject = next(args[name] for name in ("invoice", "order", "text", "room") if name in args)
        if not self.effects or not f"{self.effects[-1][0]} ".startswith(f"{name} {subject} "):
            return await thread.settle(item["id"], retry=True, by="ann")
        if subject == "closed":
            return await thread.settle(item["id"], error="ValueError: closed", by="ann")
        return await thread.settle(item["id"], output=receipt(name, subject), by="ann")


def receipt(name, subject):
    return {"id": f"{name}-{subject}"}


def says(*replies, **by_words):
    """A model that goes by how often it has spoken since the request, so that it can join a turn at any point.

    Other replies are for a conversation whose first message ends with the given word.
    """

    def reply(request):
        if request.role == "executor":
            return "Thanks"
        asked = [message.content == "Go" for message in request.messages]
        start = len(asked) - 1 - asked[::-1].index(True) if any(asked) else 0
        spoken = sum(message.role == "assistant" for message in request.messages[start:])
        return by_words.get(request.messages[start].content.split()[-1], replies)[spoken]

    return ScriptedModel(reply)


def code(*lines):
    return Plan.from_code("\n".join(lines))


def steps(*given):
    """Each is a `Step`'s fields, or a `ToolCall`."""
    fields = [{"tool": each.name, "args": each.args} if isinstance(each, ToolCall) else each for each in given]
    return Plan(steps=[Step(**{"id": f"s{number}"} | each) for number, each in enumerate(fields, 1)])


def call(name, **args):
    return ToolCall(name, args)


def planner(tools, *replies, workers=None, **options):
    """`workers` makes them from the shop."""
    options.setdefault("plan_format", "steps" if replies and replies[0].code is None else "code")

    def build(shop, **common):
        model = {"model": says(*replies)} if replies else {}
        team = workers(shop) if workers else []
        return PlanAndExecuteAgent(tools=shop.pick(tools), workers=team, **model, **options, **common)

    return build


def loop(tools, *replies, **options):
    return lambda shop, **common: Agent("till", model=says(*replies), tools=shop.pick(tools), **options, **common)


def clerk(tools, *replies, **by_words):
    return lambda shop: [Agent("clerk", "Does things", model=says(*replies, **by_words), tools=shop.pick(tools))]


def approve(thread, item):
    return thread.approve(item["digest"], by="ann")


@dataclass
class Scene:
    """A turn, and the `effects` that it must have had when it has ended, however it was interrupted."""

    build: Any
    effects: list[str]
    run: dict = field(default_factory=dict)
    approve: Any = approve
    status: str = "done"
    ok: bool = True
    response: str | None = "Done."
    undo: bool = False  # the turn is undone once it has ended
    audit_key: Any = None
    since: str = "turn"  # the kind of record before which later releases may go another way

    def agent(self, shop, store):
        return self.build(shop, store=store, clock=InstantClock(), audit_key=self.audit_key)


def searching(shop, **common):
    def decline(state, args):
        return shop.tools["outage"]()

    actions = [
        GOAPAction("cheap", {}, {"paid": True}, run=decline, idempotent=True),
        GOAPAction("pay", {}, {"paid": True}, cost=5, run=shop.tools["pay"]),
        GOAPAction("refund", {"paid": True}, {"refunded": True}, run=shop.tools["refund"]),
        GOAPAction("file", {"refunded": True}, {"filed": True}, run=clerk("mail", MAIL, "Filed.")(shop)[0]),
    ]
    goap = GOAPPlanner(actions, GOAPGoal("filed", {"filed": True}))
    strategy = goap.as_strategy({"invoice": 1001, "order": "o-1"}, answer=lambda state: "Done.")
    return PlanAndExecuteAgent(strategy=strategy, **common)


def following_a_strategy(shop, **common):
    async def look(run):
        run.state["rows"], _ = await run.gather(run.call("due"), run.ask("Say thanks", role="executor"))
        run.state["amount"] = await run.remember(lambda: 12)

    async def act(run):
        for row in run.state["rows"]:
            await run.call("pay", invoice=row["id"], amount=run.state["amount"])
        await run.call("charge", card=7)
        run.answer("Done.")

    strategy = Strategy(nodes={"look": look, "act": act}, edges={"look": "act", "act": "done"})
    return PlanAndExecuteAgent(model=says(), tools=shop.pick("due pay charge"), strategy=strategy, **common)


def handing_over(shop, **common):
    billing = Agent("billing", model=says(PAY, "Done."), tools=shop.pick("pay"))
    return Agent("triage", model=says(call("transfer_to_billing")), handoffs=[billing], **common)


def faulting_once(shop, **common):
    """The model's first reply is charged for and unusable."""
    script = says(PAY, "Done.")

    async def reply(request):
        if ["(model fault)", None] not in shop.effects:
            shop.effects.append(["(model fault)", None])
            raise ProviderError("Cut off.", retryable=True, tokens=Tokens(5, 1, 0, 0, 0))
        return await script.complete(request)

    return Agent("till", model=ScriptedModel(reply), tools=shop.pick("pay"), **common)


def with_less(thread, item):
    return thread.approve(item["digest"], args={"order": 1001, "amount": 2}, by="ann")


def with_another_plan(thread, item):
    return thread.approve(item["digest"], plan=steps(call("pay", invoice=1002)), by="ann")


def but_not_the_first(thread, item):
    if "1001" in str(item["plan"]):
        return thread.reject(item["digest"], feedback="The other one.", by="ann")
    return approve(thread, item)


def never(thread, item):
    return thread.reject(item["digest"], by="ann")


DONE = "answer('Done.')"
PAY, MAIL, CHARGE = call("pay", invoice=1001), call("mail", text="hi"), call("charge", card=7)
PAID, MAILED, CHARGED = "pay 1001 100 EUR", "mail hi office", "charge 7 9"
JOB = code(
    "for row in due():",
    "    paid = pay(row['id'], amount=row['amount'])",
    "    mail(paid['id'])",
    "charge(7)",
    "bill(1001)",
    DONE,
)
JOB_DONE = ["pay 1001 25 EUR", "mail pay-1001 office", "pay 1002 40 EUR", "mail pay-1002 office", CHARGED, "bill 1001"]
JOB_TOOLS = "due pay mail charge bill"
STEPS = steps(
    call("due"),
    {"tool": "pay", "for_each": "{{s1}}", "args": {"invoice": "{{item.id}}"}},
    call("bill", invoice=1001),
    call("charge", card="{{s3.id}}"),
    call("mail", text="{{s4.id}}"),
)
STEPS_DONE = [PAID, "pay 1002 100 EUR", "bill 1001", "charge bill-1001 9", "mail charge-bill-1001 office"]
MOVES = [call("due"), [PAY, call("bill", invoice=1001)], CHARGE, "Done."]
MOVES_DONE = [PAID, "bill 1001", CHARGED]
DELEGATED = steps(call("book", room=12), {"agent": "clerk", "task": "Settle up"}, MAIL)
DELEGATED_DONE = ["book 12 1", *MOVES_DONE, MAILED]
THE_CLERK = clerk("due pay bill charge", *MOVES)
BOOKED = ["book 12 1", "book 14 2"]
UNBOOKED = ["undo book 14 2", "undo book 12 1"]
BOOKING = ["book(12)", "book('14', nights='2')"]
REFUND = call("refund", order=1001)

SCENES = {
    # Killed at work.
    "program": Scene(planner(JOB_TOOLS, JOB, name="payer", lease=30), JOB_DONE),
    "steps": Scene(planner(JOB_TOOLS, STEPS, "Done."), STEPS_DONE),
    "loop": Scene(loop("due pay bill charge", *MOVES), MOVES_DONE),
    "worker": Scene(planner("book mail", DELEGATED, "Done.", workers=THE_CLERK), DELEGATED_DONE),
    "worker_in_a_program": Scene(
        planner("mail", code("clerk('Settle up')", "mail('hi')", DONE), workers=THE_CLERK), [*MOVES_DONE, MAILED]
    ),
    "strategy": Scene(following_a_strategy, ["pay 1001 12 EUR", "pay 1002 12 EUR", CHARGED]),
    "goap": Scene(searching, [PAID, "refund o-1 5", MAILED]),
    "handoff": Scene(handing_over, [PAID]),
    "model_fault": Scene(faulting_once, ["(model fault)", PAID]),
    "limit": Scene(
        planner("pay", steps(PAY, call("pay", invoice=1002)), limits=Limits(steps=1)),
        [PAID],
        status="stopped",
        ok=False,
        response=None,
    ),
    "identity": Scene(
        planner("bill mail"),
        ["bill 1001", MAILED],
        {"plan": code("bill(1001)", "mail('hi')", "bill('1001', memo='')", DONE)},
    ),
    "two_alike": Scene(
        planner("pay charge"),
        [PAID, CHARGED, PAID, CHARGED],
        {"plan": code("pay(1001)", "charge(7)", "pay(1001)", "charge(7)", DONE)},
    ),
    # Previews.
    "preview_program": Scene(planner(JOB_TOOLS, JOB, approval="effects"), JOB_DONE),
    "preview_steps": Scene(planner(JOB_TOOLS, STEPS, "Done.", approval="effects"), STEPS_DONE),
    "preview_loop": Scene(loop("due pay bill charge", *MOVES, approval="effects"), MOVES_DONE),
    "preview_worker": Scene(
        planner("book mail", DELEGATED, "Done.", workers=THE_CLERK, approval="effects"), DELEGATED_DONE
    ),
    "preview_written": Scene(
        planner("pay mail", code("pay(1001)", "mail(write('Say thanks'))", DONE), approval="effects"),
        [PAID, "mail Thanks office"],
    ),
    "preview_rejected": Scene(
        planner("pay", approval="effects"),
        [],
        {"plan": code("pay(1001)", DONE)},
        approve=never,
        status="rejected",
        ok=False,
        response=None,
    ),
    # Other approvals, and questions.
    "guarded": Scene(
        planner("pay refund"),
        [PAID, "refund 1001 5"],
        {"plan": code("pay(1001)", "refund(1001)", DONE)},
        audit_key=SIGNING_KEY,
    ),
    "guarded_edited": Scene(
        planner("refund mail", steps(REFUND, call("mail", text="{{s1.id}}")), "Done."),
        ["refund 1001 2", "mail refund-1001 office"],
        approve=with_less,
    ),
    "guarded_in_a_loop": Scene(
        loop("refund", REFUND, "Done."), ["refund 1001 2"], approve=with_less, audit_key="secret"
    ),
    "plan_edited": Scene(
        planner("pay", steps(PAY), "Done.", approval="plan"), ["pay 1002 100 EUR"], approve=with_another_plan
    ),
    "plan_sent_back": Scene(
        planner("pay", code("pay(1001)", DONE), code("pay(1002)", DONE), approval="plan"),
        ["pay 1002 100 EUR"],
        approve=but_not_the_first,
    ),
    "question": Scene(
        planner("pay mail"),
        [MAILED, "pay 1001 7 EUR"],
        {
            "plan": code("mail('hi')", "pay(invoice, amount=ask_user('How much?', [5, 7]))", DONE),
            "inputs": {"invoice": 1001},
        },
    ),
    # Doubts.
    "doubts": Scene(
        planner("pay mail"),
        ["pay lost 100 EUR", "mail pay-lost office", "(dropped)", "pay dropped 100 EUR"],
        {"plan": code("mail(pay('lost')['id'])", "pay('dropped')", DONE)},
    ),
    "repeat_by_a_worker": Scene(
        planner(
            "",
            code("try:", "    clerk('Pay first')", "except Exception:", "    clerk('Pay again')", DONE),
            workers=clerk("pay mail", first=[PAY, "", "", ""], again=[PAY, MAIL, "Paid."]),
        ),
        [PAID, MAILED],
    ),
    "repeat_after_a_release": Scene(
        planner("book release outage", code("book(12)", "release(12)", "outage()"), code("book(12)", DONE)),
        ["book 12 1", "release 12", "book 12 1"],
        since="doubt",
    ),
    # Replans.
    "replan_program": Scene(
        planner(
            "pay mail",
            code("nothing()"),
            code("pay(1001)", "pay('closed')"),
            code("paid = pay('1001', 100)", "pay(1002)", "mail(paid['id'])", DONE),
        ),
        [PAID, "pay closed 100 EUR", "pay 1002 100 EUR", "mail pay-1001 office"],
    ),
    "replan_steps": Scene(
        planner(
            "pay mail",
            steps(PAY, call("pay", invoice="closed")),
            steps({"id": "s3", "tool": "pay", "args": {"invoice": "1001"}}, call("mail", text="{{s3.id}}")),
            "Done.",
        ),
        [PAID, "pay closed 100 EUR", "mail pay-1001 office"],
    ),
    "replan_worker": Scene(
        planner(
            "",
            steps({"agent": "clerk", "task": "Pay first"}),
            steps({"id": "s2", "agent": "clerk", "task": "Pay again"}),
            "Done.",
            workers=clerk("pay mail", first=[PAY, "", "", ""], again=[PAY, MAIL, "Paid."]),
        ),
        [PAID, MAILED],
    ),
    # Undo.
    "undo_on_error": Scene(
        planner("book outage", on_error="undo"),
        BOOKED + UNBOOKED,
        {"plan": code(*BOOKING, "outage()")},
        status="stopped",
        ok=False,
        response=None,
    ),
    "undo_on_request": Scene(
        planner("book"), BOOKED + UNBOOKED, {"plan": code(*BOOKING, DONE)}, undo=True, response=None
    ),
}
