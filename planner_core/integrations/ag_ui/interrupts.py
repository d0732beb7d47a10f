"""What a paused turn asks of a user, and what that user's answers may do."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ag_ui.core import Interrupt, ResumeEntry
from pydantic import BaseModel, Field, ValidationError

from planner_core.agents.arguments import checked_id
from planner_core.agents.thread import Thread
from planner_core.core.awaiting import awaited
from planner_core.core.errors import ConfigError
from planner_core.core.values import fingerprint
from planner_core.core.visible import visible
from planner_core.result import Pending, Result

Payload = TypeVar("Payload", bound=BaseModel)

_NO_CHANGE = "You may not make that change. Approve it as it is, or reject it."
_REASONS = {"tool": "tool_call", "question": "input_required", "in_doubt": "planner:in_doubt"}


@dataclass(frozen=True)
class User:
    """Who sent a request. Every user may answer a question, and give up a turn that waits for approval.

    `may_approve` covers plans, previews and calls, and can be a function of the `Pending`. `may_edit` lets an approver
    change a call's arguments. `may_settle` takes the user's word for what became of a call in doubt.
    `reviews` names another user, in whose thread this one may look and use those rights, and do nothing else.
    """

    id: str
    _: KW_ONLY
    deps: Any = field(default=None, repr=False)
    may_approve: bool | Callable[[Pending], bool | Awaitable[bool]] = False
    may_edit: bool = False
    may_settle: bool = False
    reviews: str | None = None

    @property
    def _owner(self) -> str:
        return self.id if self.reviews is None else self.reviews

    def __post_init__(self) -> None:
        checked_id("A User's id", self.id)
        checked_id("A User's reviews", self._owner)
        flags = [self.may_edit, self.may_settle, callable(self.may_approve) or self.may_approve]
        if not all(isinstance(flag, bool) for flag in flags):  # a claim such as "false" would grant the right
            raise ConfigError("may_approve, may_edit and may_settle must be True or False; may_approve, or a function.")


class Refusal(Exception):
    """The request cannot be carried out, and the client may be told why."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Answer(NamedTuple):
    item: Pending
    give: Callable[..., Awaitable[Result[Any]]]
    is_yes: bool
    is_change: bool = False


class _Passed(Exception):
    """Ends the trial of a change, before anything is recorded."""


# An unknown field is refused: with a misspelt `editedArgs`, the call would run as it was.
class Verdict(BaseModel, strict=True, extra="forbid", defer_build=True):
    approved: bool
    feedback: str | None = None


class ListVerdict(Verdict):
    strike: list[str] = Field(default_factory=list)


class EditedListVerdict(ListVerdict):
    edits: dict[str, dict[str, Any]] = Field(default_factory=dict)


class EditedVerdict(Verdict):
    edited_args: dict[str, Any] | None = Field(default=None, alias="editedArgs")


_EDITED: dict[str, type[Verdict]] = {"tool": EditedVerdict, "effects": EditedListVerdict}


class Settlement(BaseModel, strict=True, extra="forbid", defer_build=True):
    happened: bool
    output: Any = None


async def may_decide(user: User, item: Pending) -> bool:
    if item.bars(user.id, user._owner):
        return False
    if item.kind in ("question", "in_doubt"):
        return user._owner == user.id if item.kind == "question" else user.may_settle
    return await _may_approve(user, item)


async def _may_approve(user: User, item: Pending) -> bool:
    return (await awaited(user.may_approve(item)) if callable(user.may_approve) else user.may_approve) is True


def id_of(item: Pending, user: User) -> str:
    """It names one list or one attempt. It changes once this user has approved, so that a repeat is no second vote."""
    name = item.digest or [item.id, str(item.asked_at)]
    return (fingerprint(name, "approved") if item.bars(user.id) else fingerprint(name))[:32]


async def interrupt_for(item: Pending, user: User) -> Interrupt:
    if not await may_decide(user, item):
        return Interrupt(id=id_of(item, user), reason="planner:waiting", message="Someone else must decide this.")
    # Errors' texts are left out: a doubt's `reason`, and those of the rehearsal's items.
    item = item.model_copy(update={"items": [each.model_copy(update={"error": None}) for each in item.items]})
    shown = item.model_dump(mode="json", exclude={"id", "digest", "reason", "cures"}, exclude_none=True)
    return Interrupt(
        id=id_of(item, user),
        reason=_REASONS.get(item.kind, "confirmation"),
        message="\n".join(filter(None, [item.why, _wording(item), item.digest and item._requirement()])),
        response_schema=_schema(item, user),
        metadata={"planner": shown},
    )


def _wording(item: Pending) -> str:
    call = visible(f"{item.tool}({json.dumps(item.args, ensure_ascii=False)})")
    match item.kind:
        case "plan":
            return f"Run this plan?\n{item.plan}"
        case "effects":
            then = "The plan may fail after them." if item.reason else "You may be asked about more."
            return f"Make these calls?\n{item.table()}" + ("" if item.complete and not item.reason else f"\n{then}")
        case "tool":
            return f"Make this call? {call}"
        case "in_doubt":
            return f"Did this call take effect? {call}"
    return str(item.question)


def _schema(item: Pending, user: User) -> dict[str, Any]:
    if item.kind == "question":
        return {"enum": item.choices} if item.choices else {"type": "string"}
    forms = _EDITED if user.may_edit else {"effects": ListVerdict}
    return (Settlement if item.kind == "in_doubt" else forms.get(item.kind, Verdict)).model_json_schema()


async def answers_in(entries: Sequence[ResumeEntry], result: Result[Any], user: User, thread: Thread) -> list[Answer]:
    """The moves that a resume asks for. All are read before any is made. Entries that are not open ask for none."""
    by_id = {entry.interrupt_id: entry for entry in entries}
    if len(by_id) != len(entries):
        raise Refusal("invalid_resume", "An interrupt is answered twice. Send one entry for each.")
    waiting = {id_of(item, user): item for item in result.pending}
    # With an entry that is no longer open, this is a repeat, and the turn may have come to new interrupts since.
    if by_id.keys() < waiting.keys():
        missing = ", ".join(sorted(waiting.keys() - by_id.keys()))
        raise Refusal("invalid_resume", f"A resume must answer every open interrupt. This one leaves out {missing}.")
    given = [(item, by_id[id]) for id, item in waiting.items() if id in by_id]
    if cancelled := [item for item, entry in given if entry.status == "cancelled"]:
        if user._owner != user.id:
            raise Refusal("not_allowed", "Only the user who began a turn may give it up. Reject it instead.")
        # Ending the turn would take its doubt off every list, and the next turn could make the call again.
        if not user.may_settle and any(item.kind == "in_doubt" for item in result.pending):
            raise Refusal("not_allowed", "The turn cannot be given up until someone has settled its call in doubt.")
        return [Answer(cancelled[0], partial(thread.cancel, by=user.id, head=result.head), is_yes=False)]
    answers = [answer for item, entry in given if (answer := await _answer(item, entry.payload, user, thread))]
    # A rejection withdraws the calls that still wait, so it goes last.
    answers.sort(key=lambda answer: not answer.is_yes)
    return await _judged(answers, user)


async def _judged(answers: list[Answer], user: User) -> list[Answer]:
    """The user's rule must pass each change, or a limit would hold only for the amount that the agent proposed.

    The first answer is judged as it is given. A later one is tried now, so that its refusal comes before any call.
    """

    async def judge(changed: Pending) -> None:
        if not await _may_approve(user, changed):
            raise Refusal("not_allowed", _NO_CHANGE)

    async def judge_and_stop(changed: Pending) -> None:
        await judge(changed)
        raise _Passed

    for answer in answers[1:]:
        if answer.is_change:
            with contextlib.suppress(_Passed):
                await answer.give(check=judge_and_stop)
    if answers and answers[0].is_change:
        answers[0] = answers[0]._replace(give=partial(answers[0].give, check=judge))
    return answers


async def _answer(item: Pending, payload: Any, user: User, thread: Thread) -> Answer | None:
    if not await may_decide(user, item):
        if payload is None:  # the protocol wants an entry for each interrupt, also from one who is only waiting
            return None
        raise Refusal("not_allowed", "Someone else must decide this. To look again, resume with no payload.")
    if item.kind == "question":
        if payload is None:
            raise Refusal("invalid_resume", "The payload must be the answer to the question.")
        return Answer(item, partial(thread.reply, payload, by=user.id, digest=item.digest), is_yes=True)
    if item.kind == "in_doubt":
        word = _read(Settlement, payload)
        outcome: Any = {"output": word.output} if word.happened else {"error": "The user says that it did not happen."}
        return Answer(item, partial(thread.settle, item.id, by=user.id, **outcome), word.happened)
    assert item.digest is not None
    verdict = _read(_EDITED.get(item.kind, Verdict), payload)
    if not verdict.approved:
        return Answer(item, partial(thread.reject, item.digest, by=user.id, feedback=verdict.feedback), is_yes=False)
    strike, edits = getattr(verdict, "strike", []), getattr(verdict, "edits", {})
    if args := getattr(verdict, "edited_args", None):
        edits = {item.calls[0].key: args}
    # A call that lacks an argument is converted only when it is made, so a rule cannot judge its edit now.
    is_beyond_rule = callable(user.may_approve) and any(call.unknown for call in item.calls if call.key in edits)
    if edits and (is_beyond_rule or not user.may_edit):
        raise Refusal("not_allowed", _NO_CHANGE)
    approve = partial(thread.approve, item.digest, by=user.id, strike=strike, edits=edits)
    return Answer(item, approve, is_yes=True, is_change=bool(strike or edits))


def _read(form: type[Payload], payload: Any) -> Payload:
    try:
        return form.model_validate(payload)
    except ValidationError as error:
        raise Refusal("invalid_resume", f"A payload does not fit its responseSchema: {faults_in(error)}") from None


def faults_in(error: ValidationError) -> str:
    """Where the first few faults are, without the values."""
    return "; ".join(f"{'.'.join(map(str, e['loc'])) or 'it':.80}: {e['msg']:.200}" for e in error.errors()[:3]) + "."
