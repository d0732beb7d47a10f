"""An agent in a process of its own: `actor.py STORE LEDGER`. It reads commands and prints replies, as lines of JSON.

Every model call and effect is noted in the ledger. At the point named by a command's `hold`, the process prints
`{"held": point}` and waits for a line.
"""

import asyncio
import json
import signal
import sys

from planner_core import PlanAndExecuteAgent, PlannerError, ToolContext, tool
from planner_core.testing import ScriptedModel
from tests.helpers import call, plan

holds = set()


def note(thread_id, what):
    with open(sys.argv[2], "a") as ledger:
        ledger.write(f"{thread_id} {what}\n")


async def reach(point):
    if point in holds:
        holds.remove(point)
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(sys.stdin, readable.set)
        print(json.dumps({"held": point}), flush=True)
        await readable.wait()
        loop.remove_reader(sys.stdin)
        sys.stdin.readline()


@tool(idempotent=True)
async def total(context: ToolContext) -> int:
    """What is owed."""
    note(context.thread_id, "total")
    await reach("in total")
    return 40


async def before_paying(args, context):
    await reach("between steps")
    return False


@tool(needs_approval=before_paying)
async def pay(amount: int, context: ToolContext) -> str:
    """Pay."""
    note(context.thread_id, "pay")
    await reach("after paying")
    return f"paid {amount}"


@tool
def mail(text: str, context: ToolContext) -> str:
    """Send the receipt."""
    note(context.thread_id, "mail")
    return f"sent: {text}"


def perform(thread_id, move, hold=None, approval="never", **options):
    def reply(request):
        note(thread_id, request.role)
        said = "\n".join(message.content for message in request.messages)
        if "What did I ask?" in said:
            return {"answer": said}
        steps = call("s1", "total"), call("s2", "pay", amount="{{s1}}"), call("s3", "mail", text="{{s2}}")
        return plan(*steps) if request.role == "planner" else "Paid."

    model = ScriptedModel(reply)
    agent = PlanAndExecuteAgent(model=model, tools=[total, pay, mail], store=sys.argv[1], approval=approval)
    append = agent.store.append

    async def held_append(*args, **labels):
        await reach("first append")
        await append(*args, **labels)

    agent.store.append = held_append
    holds.clear()
    holds.add(hold)
    if move == "run":
        return agent.run_sync(options.pop("text", "Pay the bill."), "u1", thread_id=thread_id, **options)
    return asyncio.run(getattr(agent.thread(thread_id, user_id="u1"), move)(**options))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    while line := sys.stdin.readline():
        try:
            print(perform(**json.loads(line)).to_json(), flush=True)
        except (PlannerError, KeyboardInterrupt) as error:
            print(json.dumps({"status": type(error).__name__, "error": str(error)}), flush=True)
