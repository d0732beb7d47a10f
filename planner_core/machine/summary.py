"""The history that a model is shown: condensed when it is long, and under quarantine without untrusted text."""

from __future__ import annotations

from planner_core.core.messages import Message
from planner_core.core.model import Model
from planner_core.core.prompts import Prompts, fill
from planner_core.core.sources import Source, join
from planner_core.journal.memory import Summary
from planner_core.machine.brief import Brief
from planner_core.plan.reading import without_thinking
from planner_core.runtime.conversation import Conversation, Excerpt
from planner_core.runtime.model_call import Prompt, Setup
from planner_core.runtime.scope import Scope

ATTACHMENTS = frozenset([Source("attachments", "attachments", "attachments", trusted=False)])
_HISTORY = frozenset([Source("history", "history", "history", trusted=False)])


def withheld(brief: Brief) -> dict[str, str]:
    """The messages that a planner under quarantine may not read, by the names of the variables that hold them."""
    hidden = sorted(brief.untrusted) if brief.options.quarantine else ()
    return {f"message_{at + 1}": brief.history[at].content for at in hidden}


def _readable(brief: Brief, prompts: Prompts) -> list[Message]:
    hidden = brief.untrusted if brief.options.quarantine else ()
    return [
        Message(message.role, fill(prompts.withheld, name=f"message_{at + 1}")) if at in hidden else message
        for at, message in enumerate(brief.history)
    ]


def conversation_of(brief: Brief, summary: Summary | None, prompts: Prompts) -> Conversation:
    history = _readable(brief, prompts)
    if summary:
        history[: summary.replaces] = [Message("user", summary.text)]
    has_untrusted = brief.untrusted and not brief.options.quarantine
    return Conversation(history, join(brief.sources, _HISTORY) if has_untrusted else brief.sources)


def _tokens(message: Message) -> int:
    """An estimate that needs no tokenizer: four bytes a token, and a few for the message's frame."""
    return len(message.content.encode(errors="replace")) // 4 + 8


async def condense(scope: Scope, brief: Brief, model: Model | None, prompts: Prompts) -> Summary | None:
    """A summary of the old turns, once they pass the threshold. The current request is never among them."""
    threshold = brief.options.summarize_after
    sizes = [_tokens(message) for message in brief.history]
    if sum(sizes) <= threshold or brief.without_model:
        return None
    history = _readable(brief, prompts)
    keep_from, kept = len(history), 0
    for index in reversed(range(len(history))):
        kept += sizes[index]
        if kept > threshold // 4:
            break
        if history[index].role == "user":
            keep_from = index
    conversation = Conversation()
    said = ((f"{m.role}: ", Excerpt(f"message {n}", m.content), "\n") for n, m in enumerate(history[:keep_from], 1))
    conversation.say(*(part for parts in said for part in parts))
    setup = Setup(prompts.summarizer, own=prompts.own_texts)
    reply, cut_off = await scope.ask_model(conversation, Prompt("summarizer", model, setup))
    if cut_off or not (text := without_thinking(reply.content).strip()):
        return None
    trusted = brief.options.quarantine or all(at >= keep_from for at in brief.untrusted)
    return Summary(fill(prompts.summary, summary=text), keep_from, trusted)
