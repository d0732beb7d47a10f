"""A conversation kept in MongoDB, so that each run of this program continues it. It can query the user's own orders.

export PLANNER_MODEL=openai:gpt-6-sol MONGODB_URI=mongodb://localhost:27017
python examples/mongodb_persistence.py u1 "How many orders do I have?"
python examples/mongodb_persistence.py u1 "And which was the largest?"
"""

import asyncio
import sys

from planner_core import PlanAndExecuteAgent
from planner_core.tools import mongo_query


def build(model=None, db_name="shop"):
    # The tools see only documents whose user_id is the run's, whatever query the model writes.
    return PlanAndExecuteAgent(model=model, db_name=db_name, tools=mongo_query(["orders"], db_name=db_name))


async def main(user_id, message, db_name="shop"):
    async with build(db_name=db_name) as agent:
        result = await agent.run(message, user_id, thread_id=f"chat-{user_id}")
        history = await agent.thread(result.thread_id, user_id=user_id).history()
    print(f"{result.response}\n({len(history)} messages in {result.thread_id})")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit("Usage: mongodb_persistence.py USER MESSAGE [DATABASE]")
    asyncio.run(main(*sys.argv[1:]))
