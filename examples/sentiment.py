"""Classify reviews, with a typed result for each.

PLANNER_MODEL=local python examples/sentiment.py "Arrived broken." "Does what it says."
"""

import asyncio
import sys
from typing import Literal

from pydantic import BaseModel, Field

from planner_core import Agent


class Sentiment(BaseModel):
    reason: str = Field(description="a few words")
    label: Literal["positive", "neutral", "negative"]


def build(model=None, store=None):
    return Agent(
        "Classifier",
        "You judge the sentiment of product reviews.",
        model=model,
        user_prompt="Review: {input}",
        output_type=Sentiment,
        store=store,
    )


async def main(reviews):
    async with build() as agent:
        for review, result in zip(reviews, await agent.batch(reviews), strict=True):
            print(review, "->", f"{result.output.label} ({result.output.reason})" if result.ok else result.response)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or sys.exit(__doc__)))
