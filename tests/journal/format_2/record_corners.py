"""Threads of the format-2 release whose code means something else today. This runs on both releases.

To write them again, run it with commit c738f63 first on the path, and the folder `corners` as its argument.
"""

import asyncio
import contextlib
import sys
import uuid
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, Field

from planner_core import Agent, Plan, PlanAndExecuteAgent, ProviderError, ToolCall, tool
from planner_core.audit import export_thread
from planner_core.goap import GOAPAction, GOAPGoal, GOAPPlanner
from planner_core.storage import MemoryStore
from planner_core.testing import ScriptedModel


class Booking(BaseModel):
    room: str
    reference: str = Field(default_factory=lambda: uuid.uuid4().hex)


def paying(made):
    def pay(invoice: int) -> str:
        made.append(invoice)
        return "receipt"

    return pay


def steps(*ids, **last):
    return {"steps": [*({"id": name, "tool": "pay", "args": {"invoice": 1}} for name in ids), *[last] * bool(last)]}


def two_tools_of_one_name(made, store, replies=None):
    def mail():
        raise ValueError("The server is down.")

    first = [steps("s1", id="s2", tool="mail", args={}), ProviderError("down")]
    clerk = PlanAndExecuteAgent(name="clerk", model=ScriptedModel(replies or first), tools=[paying(made), mail])
    agent = PlanAndExecuteAgent(model=ScriptedModel(["Paid."]), tools=[paying(made)], workers=[clerk], store=store)
    return agent, {"steps": [{"id": "s1", "agent": "clerk", "task": "Pay"}]}


def goap_preview(made, store):
    planner = GOAPPlanner(
        [GOAPAction("pay", {}, {"paid": True}, run=tool(paying(made)))], GOAPGoal("g", {"paid": True})
    )
    return PlanAndExecuteAgent(strategy=planner.as_strategy({"invoice": 1}), approval="effects", store=store), None


def json_as_text(made, store):
    tools = [tool(lambda: ' {"id": 7}', name="fetch", read_only=True), tool(paying(made), needs_approval=True)]
    return PlanAndExecuteAgent(tools=tools, store=store), Plan.from_code("pay(len(fetch().strip()))")


def decimal_as_number(made, store):
    def pay(amount: Decimal) -> None:
        made.append(amount)

    agent = PlanAndExecuteAgent(tools=[pay, tool(pay, name="pay_more", needs_approval=True)], store=store)
    return agent, Plan.from_code("from decimal import Decimal\npay(Decimal('1.10'))\npay_more(Decimal('2.00'))")


def generated_value(made, store):
    def book(booking: Booking) -> None: ...

    agent = PlanAndExecuteAgent(tools=[tool(book, undo=lambda _, booking: made.append(booking))], store=store)
    return agent, Plan.from_code("book({'room': 'hall'})")


def results_as_text(made, store):
    def owed(invoice: int) -> dict[int, Decimal]:
        return {invoice: Decimal("0.00" if invoice == 2 else "5.00")}

    agent = PlanAndExecuteAgent(tools=[tool(owed, read_only=True), paying(made)], approval="plan", store=store)
    return agent, Plan.from_code("for n in [1, 2]:\n    if owed(n).get(str(n)) != '0.00':\n        pay(n)")


def lost_and_cancelled(made, store):
    def pay(invoice: int) -> None:
        raise TimeoutError

    return PlanAndExecuteAgent(tools=[pay], store=store), Plan.from_code("pay(1)")


def wire(made):
    return tool(paying(made), name="wire", needs_approval=True)


def one_each(*calls):
    return {"steps": [{"id": f"{name}{n}", "tool": name, "args": {"invoice": n}} for name, n in calls]}


def dropped_step(made, store, replies=None):
    model = ScriptedModel(replies or [one_each(("wire", 3))])
    tools = [tool(paying(made), sequential=False), wire(made)]
    agent = PlanAndExecuteAgent(model=model, tools=tools, approval="effects", replan="every_step", store=store)
    return agent, one_each(("pay", 1), ("pay", 2))


def around(clerk, made, store):
    model, tools = ScriptedModel(["Over."]), [paying(made), wire(made)]
    agent = PlanAndExecuteAgent(model=model, tools=tools, workers=[clerk], plan_format="code", store=store)
    return agent, Plan.from_code("try:\n    clerk('Pay')\nexcept ToolError:\n    pass\npay(2)\nwire(3)")


def feedback_rolled_back(made, store):
    options = {"tools": [paying(made)], "approval": "effects", "on_error": "undo"}
    return around(PlanAndExecuteAgent(name="clerk", model=ScriptedModel([steps("s1")]), **options), made, store)


def look_up_behind_a_rejected_call(made, store):
    tools = [tool(paying(made), sequential=False), tool(lambda: "unpaid", name="look", read_only=True)]
    model = ScriptedModel([[ToolCall("pay", {"invoice": 1}), ToolCall("look")], "Sorry."])
    return around(Agent("clerk", model=model, tools=tools, approval="effects"), made, store)


async def record(folder):
    makers = [two_tools_of_one_name, goap_preview, json_as_text, decimal_as_number, generated_value]
    rejected = [feedback_rolled_back, look_up_behind_a_rejected_call]
    for make in (*makers, results_as_text, lost_and_cancelled, dropped_step, *rejected):
        agent, plan = make([], store := MemoryStore())
        thread = agent.thread("t", user_id="u")
        with contextlib.suppress(ProviderError):
            result = await agent.run("Go", "u", thread_id="t", plan=plan)
        if make is lost_and_cancelled:
            await thread.cancel()
        elif make is dropped_step:
            await thread.approve(result.pending[0].digest)
        elif make in rejected:
            await thread.reject(result.pending[0].digest, feedback="No.")
        (folder / f"{make.__name__}.jsonl").write_text(await export_thread(store, "t"))


if __name__ == "__main__":
    asyncio.run(record(Path(sys.argv[1])))
