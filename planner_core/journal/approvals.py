"""Asking a person. A decision is bound to the thread, the turn, the place and exactly what was shown."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from planner_core.journal.halts import Pause
from planner_core.journal.mismatch import expect
from planner_core.journal.turn import Place
from planner_core.result import Pending
from planner_core.values import Object, fingerprint


async def decision_on(
    place: Place, kind: Literal["plan", "tool"], shown: Object, check_edit: Callable[[Any], Object], chat: bool = False
) -> Object:
    """The recorded decision on what is shown; until there is one, the turn pauses.

    `check_edit` turns an approver's edit into what the decision stores, or raises `ValueError`.
    """
    # The hash of a turn's first record covers the thread id and the turn's number.
    digest = fingerprint(place.turn.journal.start.hash, place.key, shown)
    asked = await place.once("ask", {"kind": kind, "shown": shown, "digest": digest, "chat": chat})
    expect(place.key, "what was shown for approval", asked["shown"], shown)
    if (decision := place.recorded("decision")) is not None:
        return decision
    place.turn.edit_checks[place.key] = check_edit
    raise Pause(Pending(kind=kind, id=place.key, digest=asked["digest"], **shown))
