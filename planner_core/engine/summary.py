"""Condensing a long conversation."""

from __future__ import annotations

from planner_core.engine.workers import Assignment
from planner_core.journal.model_calls import Conversation, Setup
from planner_core.journal.turn import Place
from planner_core.messages import Message
from planner_core.model import Model
from planner_core.plan.reading import without_thinking
from planner_core.prompts import Prompts, fill
from planner_core.values import shorten

LONGEST_MESSAGE_CHARS = 40_000


def _tokens(message: Message) -> int:
    """An estimate that needs no tokenizer: four bytes a token, and a few for the message's frame."""
    return len(message.content.encode(errors="replace")) // 4 + 8


async def condense(place: Place, assignment: Assignment, model: Model | None, prompts: Prompts) -> None:
    """Replace old turns with a summary once they pass the threshold. The current request is never among them."""
    history, threshold = assignment.history, assignment.options["summarize_after"]
    sizes = [_tokens(message) for message in history]
    if sum(sizes) <= threshold:
        return
    keep_from, kept = len(history), 0
    for index in reversed(range(len(history))):
        kept += sizes[index]
        if kept > threshold // 4:
            break
        if history[index].role == "user":
            keep_from = index
    conversation = Conversation(place)
    conversation.say("\n".join(f"{m.role}: {shorten(m.content, LONGEST_MESSAGE_CHARS)}" for m in history[:keep_from]))
    reply, _ = await conversation.ask(place, "summarizer", model, Setup(prompts.summarizer))
    if summary := without_thinking(reply.content).strip():
        assignment.history = [Message("user", fill(prompts.summary, summary=summary)), *history[keep_from:]]
