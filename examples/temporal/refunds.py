"""Refunds on any number of machines. Set MONGODB_URI, PLANNER_MODEL and, unless it is local, TEMPORAL_ADDRESS.

python examples/temporal/refunds.py work
python examples/temporal/refunds.py ask case-1 "Refund order 1042." --user u1
python examples/temporal/refunds.py inbox
python examples/temporal/refunds.py approve case-1 DIGEST --by manager
"""

import argparse
import asyncio
import os
import uuid

from temporalio.client import Client
from turns import QUEUE, Decision, Message, Turn, worker_for

from planner_core import PlanAndExecuteAgent, tool


@tool(read_only=True)
def order_total(order: int) -> int:
    """What an order cost, in cents."""
    return 500 + order % 100 * 25


@tool(needs_approval=True)
def refund(order: int, cents: int) -> str:
    """Send a customer's money back."""
    with open("refunds.log", "a") as bank:  # stands in for a payment service
        bank.write(f"{order} {cents}\n")
    return f"Refunded {cents} cents."


def make_agent() -> PlanAndExecuteAgent:
    return PlanAndExecuteAgent(tools=[order_total, refund], store=os.environ["MONGODB_URI"])


async def main(options: argparse.Namespace) -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"))
    async with make_agent() as agent:
        if options.command == "work":
            await worker_for(agent, client).run()
        elif options.command == "ask":
            message = Message(options.text, options.user, options.thread, turn_id=uuid.uuid4().hex)
            # With the thread's id as the workflow's, Temporal refuses a second turn while one is open.
            state = await client.execute_workflow(Turn.run, message, id=options.thread, task_queue=QUEUE)
            print(f"{state.status}: {state.response}")
        elif options.command == "inbox":
            for info in await agent.threads(status="needs_approval"):
                for item in (await agent.thread(info.thread_id, user_id=info.user_id).result()).pending:
                    for call in item.calls:
                        print(info.thread_id, item.digest, call.tool, call.args)
        else:
            decision = Decision(options.digest, options.command == "approve", options.by)
            await client.get_workflow_handle(options.thread).signal(Turn.decide, decision)


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("work")
    commands.add_parser("inbox")
    ask = commands.add_parser("ask")
    ask.add_argument("thread")
    ask.add_argument("text")
    ask.add_argument("--user", required=True)
    decide = commands.add_parser("approve", aliases=["reject"])
    decide.add_argument("thread")
    decide.add_argument("digest")
    decide.add_argument("--by", required=True)
    options = parser.parse_args()
    if not os.environ.get("MONGODB_URI"):
        parser.error("set MONGODB_URI to the database that the workers share")
    return options


if __name__ == "__main__":
    asyncio.run(main(read_options()))
