"""Several models as one: each call goes to the first that does not fail."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

from planner_core.core.errors import PlannerError, ProviderError, describe
from planner_core.core.memo import Memo
from planner_core.core.messages import Message, Reply, Request
from planner_core.core.model import FailoverError, Model, charges_of
from planner_core.core.usage import Charge

_AUTHOR = "failover_author"


def billed_name(model: Model) -> str:
    """The name under which a model's calls are priced, unless a reply gives another."""
    return str(model.billed_as()) if hasattr(model, "billed_as") else model.name


class Failover:
    """What `model=[first, second]` makes. It goes by the first one's name, and each reply names its own model."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.models = tuple(models)
        self.name = self.models[0].name
        self._members = [_Member(model, f"{place} {model.name}") for place, model in enumerate(self.models)]

    def __repr__(self) -> str:
        return f"Failover({list(self.models)!r})"

    def check(self) -> None:
        """A spare that has no key should be found out now, and not on the day that it is needed."""
        for model in self.models:
            if hasattr(model, "check"):
                model.check()

    async def aclose(self) -> None:
        async with AsyncExitStack() as closing:
            for model in self.models:
                if hasattr(model, "aclose"):
                    closing.push_async_callback(model.aclose)

    async def complete(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        failures: list[tuple[str, ProviderError]] = []
        charges: list[Charge] = []
        has_streamed = False

        def stream(text: str) -> None:
            nonlocal has_streamed
            has_streamed = True
            assert on_text is not None
            on_text(text)

        # One that has been told to wait goes last, so that the call need not wait with it.
        for member in sorted(self._members, key=lambda member: getattr(member.model, "is_waiting", False)):
            try:
                # Streamed text cannot be taken back here, so the next reply comes whole, and the engine replaces it.
                reply = await member.complete(request, stream if on_text and not has_streamed else None)
            except ProviderError as error:
                is_final = error.too_long or error.refused  # the fault is the request's
                if is_final and not failures:
                    raise
                failures.append((member.model.name, error))
                charges += (paid._replace(model=paid.model or billed_name(member.model)) for paid in charges_of(error))
                if is_final:
                    break
            else:
                notes = [_note(name, error, reply.model) for name, error in failures]
                return replace(reply, warnings=(*notes, *reply.warnings), charges=(*charges, *reply.charges))
        failure = _as_one([error for _, error in failures])
        failure.charges = charges
        raise failure


class _Member:
    """Signs the `raw` fields of a model's replies, and gives it back only its own. Two servers may share a name."""

    def __init__(self, model: Model, author: str) -> None:
        self.model, self._author = model, author
        self._with_own_raw = Memo(partial(_with_raw_of, author))

    async def complete(self, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        messages = [self._with_own_raw(message) if message.raw else message for message in request.messages]
        request = replace(request, messages=messages)
        try:
            reply = await (self.model.complete(request, on_text) if on_text else self.model.complete(request))
        except PlannerError:
            raise
        except Exception as error:
            raise ProviderError(f"Model '{self.model.name}' failed: {describe(error)}") from error
        raw = reply.raw and {**reply.raw, _AUTHOR: self._author}
        return replace(reply, raw=raw, model=reply.model or self.model.name)


def _with_raw_of(author: str, message: Message) -> Message:
    raw = dict(message.raw or {})
    return replace(message, raw=raw if raw.pop(_AUTHOR, None) == author else None)


def _note(failed: str, error: ProviderError, replied: str | None) -> str:
    status = f" (HTTP {error.status})" if error.status else ""
    return f"'{failed}' failed{status}, so '{replied}' replied."


def _as_one(errors: Sequence[ProviderError]) -> FailoverError:
    """A fault of the request stands. Otherwise it is worth trying again if any of them is, and as soon as any is."""
    if (last := errors[-1]).too_long or last.refused:
        return FailoverError(str(last), status=last.status, too_long=last.too_long, refused=last.refused)
    waits = [error.retry_after or 0 for error in errors if error.retryable]
    message = "Every model failed. " + " ".join(f"({number}) {error}" for number, error in enumerate(errors, 1))
    wait = min(waits, default=0) or None
    return FailoverError(message, retryable=bool(waits), retry_after=wait, status=errors[0].status)
