"""Model calls. A conversation only grows, so each request is recorded as what it adds."""

from __future__ import annotations

import json
import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple

from planner_core.core.errors import ConfigError, PlannerError, ProviderError, describe
from planner_core.core.limits import StopReason
from planner_core.core.messages import Message, Reply, Request, ToolCall, ToolSpec
from planner_core.core.model import Model, charges_of
from planner_core.core.retry import LONGEST_RETRY_AFTER, retrying
from planner_core.core.usage import Charge, Tokens
from planner_core.core.values import Json, Object, at_most, dumps, fingerprint, sha256, shorten, to_value
from planner_core.events import ResponseStream
from planner_core.journal import kinds
from planner_core.journal.events import model_called
from planner_core.journal.log import Journal
from planner_core.journal.records import Record
from planner_core.journal.waits import restarted_at
from planner_core.plan.reading import Written, with_digits
from planner_core.runtime.conversation import Conversation, Fitted
from planner_core.runtime.halts import Stop
from planner_core.runtime.mismatch import expect
from planner_core.runtime.policy import Policy
from planner_core.runtime.spans import Span
from planner_core.runtime.turn import Turn
from planner_core.version import __version__

_LONG_NUMBER = re.compile(r"[0-9.]{17}")  # a float holds any that is shorter
MODEL_RETRIES = 4
ROOM_CHARS = 200_000  # without `Limits.prompt_chars`: what a prompt may hold beside its setup and the user's request
_NAMED_CUTS = 20


@dataclass(frozen=True)
class Setup:
    """The part of a request that is not the conversation. Each piece is stored once a thread, as a blob."""

    system: str
    examples: Sequence[Message] = ()
    tools: Sequence[ToolSpec] = ()
    schema: Object | None = None
    grammar: Object | None = None
    own: Sequence[str] = ()  # the texts in it that the user wrote, and not the library

    @cached_property
    def pieces(self) -> Object:
        tools = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in self.tools]
        pieces = {
            "system": self.system,
            "examples": [message.to_value() for message in self.examples],
            "tools": tools,
            "schema": self.schema,
            "grammar": self.grammar,
        }
        return {name: piece for name, piece in pieces.items() if piece}

    @cached_property
    def ids(self) -> dict[str, str]:
        return {name: sha256(dumps(piece))[:32] for name, piece in self.pieces.items()}

    @cached_property
    def size(self) -> int:
        tools = self.pieces.get("tools")
        return len(self.system) + sum(len(each.content) for each in self.examples) + (len(dumps(tools)) if tools else 0)

    @cached_property
    def own_id(self) -> str:
        return sha256(dumps(list(self.own)))[:16]


class Prompt(NamedTuple):
    """Who is asked, and how. `visible` picks the response out of a draft of the reply, to stream it.

    `when_cut` gives the setup to use once anything has been shortened, which offers a way to read on.
    """

    role: str
    model: Model | None
    setup: Setup
    tool_choice: Literal["auto", "required", "none"] = "auto"
    visible: Callable[[str], str] | None = None
    when_cut: Callable[[], Setup] | None = None


class EarlierReplies:
    """A person approved calls that came from these. Asked again, a model might word them differently.

    They are those of rehearsals, and of work that has started afresh. Each serves one real request that is equal.
    """

    def __init__(self, journal: Journal) -> None:
        records = journal.all(kinds.MODEL)
        restarted = restarted_at(journal)
        earlier = {record.key for record in records if "rehearsal" in record.body or record.seq < restarted}
        used = {record.body.get("of") for record in records if record.key not in earlier}
        self._replies: dict[str | None, deque[Record[kinds.ModelCall]]] = defaultdict(deque)
        self._foreseen = Counter[str]()  # how many of those a rehearsal has had
        for record in records:
            if record.key in earlier and record.key not in used and "of" not in record.body:
                self._replies[record.body.get("request")].append(record)

    def take(self, request: str, *, for_good: bool) -> Record[kinds.ModelCall] | None:
        replies = self._replies[request]
        if for_good:
            return replies.popleft() if replies else None
        position = self._foreseen[request]
        self._foreseen[request] += 1
        return replies[position] if position < len(replies) else None


@dataclass(slots=True)
class ModelCall:
    turn: Turn
    key: str
    policy: Policy
    conversation: Conversation
    prompt: Prompt
    earlier: EarlierReplies | None  # only behind a gate

    async def reply(self) -> tuple[Message, bool]:
        turn, conversation = self.turn, self.conversation
        recorded = turn.journal.get(kinds.MODEL, self.key)
        body = await turn.once(self.key, self.policy, kinds.MODEL, self._call, "model")
        conversation.setup_ids = body.get("setup", conversation.setup_ids)
        conversation.budget = body.get("budget", conversation.budget)
        if recorded:
            kept = {None: 0, kinds.MEMORY: len(turn.memory)}.get(body["after"], conversation.stored)
            if turn.is_strict:
                self._compare(body, kept)
            # So a deploy that changes the prompts strands no paused turn.
            conversation.were_sent(kept, [Message.from_value(value, turn.files) for value in body["add"]])
            conversation.shorten(body.get("shortened", {}))
        elif turn.caller.listener is not None and "of" not in body:
            turn.caller.listener(model_called(body))
        if "cut" in body:
            conversation.is_cut = True
            conversation.page_chars = max(500, self._room(self.prompt.setup, conversation.budget) // 4)
        reply = Message.from_value(body["reply"])
        conversation.add(reply)
        conversation.last_key, conversation.stored = self.key, len(conversation.messages)
        for call in reply.tool_calls:
            conversation.call_ids.add(call.id)
        return reply, "truncated" in body

    def _room(self, setup: Setup, budget: int | None) -> int:
        budget = budget or self.policy.spending[0].limits.prompt_chars
        return ROOM_CHARS + len(self.turn.journal.start.body["prompt"]) if budget is None else budget - setup.size

    def _fit(self, budget: int | None) -> tuple[Setup, Fitted]:
        setup = self.prompt.setup
        fitted = self.conversation.fitted(self._room(setup, budget))
        if self.prompt.when_cut and (fitted.cuts or self.conversation.is_cut):
            setup = self.prompt.when_cut()
            fitted = self.conversation.fitted(self._room(setup, budget))
        return setup, fitted

    async def _call(self) -> kinds.ModelCall:
        """Send a prompt that fits the budget, and smaller ones for as long as the provider finds them too long."""
        policy, prompt, role = self.policy, self.prompt, self.prompt.role
        if (model := prompt.model) is None:
            raise ConfigError(f"The {role} needs a model. Pass model=..., or set PLANNER_MODEL.")
        budget, limit = self.conversation.budget, policy.spending[0].limits.prompt_chars
        setup, fitted = self._fit(budget)
        if limit is not None and (size := setup.size + fitted.size) > limit:
            why = f"the {role} needs {size:,} characters, over the limit prompt_chars={limit}"
            raise Stop(StopReason.PROMPT_CHARS, why)
        started = time.monotonic_ns()
        digest = earlier = None
        if self.earlier:
            digest = fingerprint(setup.ids, [each.to_value() for each in fitted.messages])
            earlier = self.earlier.take(digest, for_good=not policy.is_for_rehearsal)
        while True:
            messages = [*setup.examples, *fitted.messages]
            request = Request(
                role, setup.system, messages, setup.tools, prompt.tool_choice, setup.schema, setup.grammar
            )
            try:
                reply = _again(earlier.body) if earlier else await self._complete(model, request)
                break
            except ProviderError as error:
                if not error.too_long:
                    if policy.depth > policy.faults_below:
                        raise Stop(StopReason.MODEL_FAULT, str(error)) from error
                    raise
                refused, budget = fitted.size, setup.size + fitted.size * 3 // 4
                setup, fitted = self._fit(budget)
                if fitted.size >= refused:
                    if not policy.path:
                        raise  # no step can fail for it, and a resume with a larger model can go on
                    why = f"the {role}'s prompt is too long for its model, and none of it may be left out. {error}"
                    raise Stop(StopReason.PROMPT_CHARS, why.rstrip(".")) from error
        body = self._body(model, setup, fitted, reply)
        if "setup" in body:
            for name, blob_id in setup.ids.items():
                await self.turn.store_blob(blob_id, setup.pieces[name])
        body["seconds"] = (time.monotonic_ns() - started) // 1000 / 1e6
        if budget is not None and budget != self.conversation.budget:
            body["budget"] = budget
        if digest:
            body["request"] = digest
        if policy.is_for_rehearsal:
            body["rehearsal"] = True
        if earlier:
            body["of"] = earlier.key
            for spending in policy.spending:
                spending.used["model_calls"] -= 1  # it was counted when it was given
        return body

    def _body(self, model: Model, setup: Setup, fitted: Fitted, reply: Reply) -> kinds.ModelCall:
        turn, conversation, prompt = self.turn, self.conversation, self.prompt
        after, stored = conversation.last_key, conversation.stored
        if after is None and turn.memory and fitted.messages[: len(turn.memory)] == turn.memory:
            after, stored = kinds.MEMORY, len(turn.memory)
        body: kinds.ModelCall = {
            "role": prompt.role,
            "model": reply.model or model.name,
            "step": self.policy.path or None,
            "after": after,
            "add": list(map(Message.to_value, fitted.messages[stored:])),
            "reply": _reply_value(reply, conversation.call_ids, setup.tools),
            "usage": turn.charge(self.policy, model, reply.tokens, reply.model),
            "seconds": 0,
        }
        if fitted.shortened:
            body["shortened"] = {str(at): fitted.messages[at].content for at in fitted.shortened}
        if setup.ids != conversation.setup_ids:
            body["setup"], body["own"] = setup.ids, setup.own_id
        if prompt.tool_choice != "auto":
            body["tool_choice"] = prompt.tool_choice
        if reply.truncated:
            body["truncated"] = True
        if reply.warnings:
            body["warnings"] = to_value(reply.warnings)
        if cuts := fitted.cuts:
            conversation.were_sent(0, fitted.messages)
            warning = f"The {prompt.role} was shown only a part of {', '.join(at_most(_NAMED_CUTS, cuts))}."
            body["cut"], body["warnings"] = True, [*body.get("warnings", ()), warning]
        return body

    async def _complete(self, model: Model, request: Request) -> Reply:
        """A provider's fault is never recorded as an outcome, so a resume simply asks again."""
        turn, policy = self.turn, self.policy
        charges: list[Charge] = []
        try:
            call = retrying(partial(self._attempt, model, request, charges), MODEL_RETRIES, _passing, turn.caller.clock)
            if not turn.caller.wants_spans:
                return await turn.interruptibly(call)
            with Span(turn, self.key, policy, "model", model.name, request) as span:
                return span.replied(model, await turn.interruptibly(call))
        except PlannerError:
            raise
        except Exception as error:
            raise ProviderError(f"Model '{model.name}' failed: {describe(error)}") from error
        finally:
            for charge in charges:
                usage, name = turn.charge(policy, model, charge.tokens, charge.model), charge.model or model.name
                spent = kinds.Spent(
                    role=request.role, model=name, step=policy.path or None, usage=usage, refused=charge.refused
                )
                await turn.journal.append(kinds.SPENT, self.key, spent)

    async def _attempt(self, model: Model, request: Request, charges: list[Charge]) -> Reply:
        stream, visible = self.turn.caller.response, self.prompt.visible
        try:
            if stream and visible and not self.policy.depth:
                reply = await model.complete(request, _drafting(stream, visible))
            else:
                reply = await model.complete(request)
        except ProviderError as error:
            charges += charges_of(error)
            raise
        charges += reply.charges
        return reply

    def _compare(self, recorded: kinds.ModelCall, kept: int) -> None:
        """The library's own wording counts only against the version that wrote it, so it can improve in a release."""
        journal, key, ids = self.turn.journal, self.key, self.conversation.setup_ids or {}
        setup, fitted = self._fit(self.conversation.budget)
        then = {name: journal.blobs.get(blob_id) for name, blob_id in ids.items()}
        messages = [message.to_value() for message in fitted.messages[kept:]]
        if journal.start.body["version"] == __version__:
            for name in {**ids, **setup.ids}:
                if ids.get(name) != setup.ids.get(name):
                    expect(key, f"the request's {name}", then.get(name), setup.pieces.get(name))
            return expect(key, "the request's messages", recorded["add"], messages)
        old, new = dumps([then, recorded["add"]]), dumps([setup.pieces, messages])
        for text in setup.own:
            if (spelt := dumps(text)[1:-1]) in new and spelt not in old:
                expect(key, "your own prompts", "(no such text)", text)
        if recorded.get("own", setup.own_id) != setup.own_id:
            expect(key, "your own prompts", "(other texts)", shorten(list(setup.own), 200))
        return None


def _drafting(stream: ResponseStream, visible: Callable[[str], str]) -> Callable[[str], None]:
    draft = ""

    def on_text(text: str) -> None:
        nonlocal draft
        stream.update(visible(draft := draft + text))

    return on_text


def _again(recorded: kinds.ModelCall) -> Reply:
    said, free = Message.from_value(recorded["reply"]), Tokens(0, 0, 0, 0, 0)
    return Reply(said.content, said.tool_calls, free, "truncated" in recorded, said.raw, model=recorded["model"])


def _passing(error: Exception) -> bool:
    return isinstance(error, ProviderError) and error.retryable and (error.retry_after or 0) <= LONGEST_RETRY_AFTER


def _reply_value(reply: Reply, used_ids: set[str], tools: Sequence[ToolSpec]) -> Object:
    """A reply whose calls have distinct ids, and whose arguments are an object wherever they can be read as one."""
    value: Object = {"role": "assistant", "content": to_value(reply.text)}
    calls: Object = {}
    for call in reply.tool_calls:
        call_id = call.id
        while not call_id or call_id in calls or call_id in used_ids:
            call_id = f"call_{len(used_ids) + len(calls)}{call_id}"
        calls[call_id] = {"name": call.name, "args": _read_arguments(call, tools), "id": call_id}
    if calls:
        value["tool_calls"] = list(calls.values())
    if reply.raw:
        value["raw"] = to_value(reply.raw)
    return value


def _read_arguments(call: ToolCall, tools: Sequence[ToolSpec]) -> Json:
    args = value = call.args
    try:
        if isinstance(args, str):
            value = json.loads(args.strip() or "null", strict=False, parse_float=Written)
            if _LONG_NUMBER.search(args):
                value = with_digits(value, next((tool.parameters for tool in tools if tool.name == call.name), {}))
        value = to_value(value)
    except (ValueError, RecursionError):
        return args if isinstance(args, str) else "(nested too deeply)"
    return {} if value is None else value
