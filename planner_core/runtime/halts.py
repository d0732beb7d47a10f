"""The ways in which work unwinds short of its end, and which of them wins across branches."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from planner_core.core.errors import StepError
from planner_core.journal.kinds import Entry
from planner_core.result import StopReason


class ToolFailed(StepError):
    """`raised` names the class of the tool's exception, and its bases."""

    raised: Sequence[str] = ()


class RepeatRefused(StepError):
    """The ledger has refused a call. It fails the plan, whatever a program or a tool loop would do of a failure."""


class StruckOut(StepError):
    """A person has struck the call from its list."""


class Rejected(StepError):
    """A person has rejected the list of a call that no plan has."""


class Halt(BaseException):
    """Not an `Exception`, so that a strategy's own `except Exception` cannot swallow a pause."""


class Pause(Halt):
    """A person must decide something. `waits` has the kind of each thing, by its key."""

    def __init__(self, waits: dict[str, str]) -> None:
        self.waits = waits
        self.in_doubt = "in_doubt" in waits.values()


class Allowed(Halt):
    """The policy has approved a list. As after a person's approval, the turn is run again."""


class Forbidden(Halt):
    """The policy has rejected a list, and so the turn."""


class Stop(Halt):
    """A limit is spent, or the model cannot go on. `worker` is the key of the worker whose own limit it is."""

    def __init__(self, reason: StopReason, message: str, worker: str | None = None) -> None:
        self.reason, self.message, self.worker = reason, message, worker


class Interrupted(Halt):
    """The caller has cancelled the turn."""


class Unrecorded(Halt):
    """Live work is forbidden, and the journal ends here."""

    def __init__(self, kind: str, key: str) -> None:
        self.kind, self.key = kind, key


class Unlisted(Halt):
    """A call must be on a list that a person has approved, and is not. The offline pass has no `entry` for it."""

    def __init__(self, entry: Entry | None) -> None:
        self.entry = entry


class Undecided(Halt):
    """A rehearsal cannot tell what comes next."""


class NotStarted(Halt):
    """A step or an item with no record was kept from starting."""


def _rank(halt: BaseException) -> int:
    """A fault outranks a call in doubt, then a stop, then an approval."""
    if isinstance(halt, Pause):
        return 3 if halt.in_doubt else 6
    ranks: dict[type, int] = {Interrupted: 1, Unrecorded: 2, Stop: 4, Forbidden: 4, Allowed: 5, Unlisted: 7}
    return 8 if isinstance(halt, NotStarted) else ranks.get(type(halt), 0)


def strongest(halts: Iterable[BaseException | None], *, after_failure: bool = False) -> BaseException | None:
    """The halt that stands for all branches, if any. A failed step is a stop too, though not a halt."""
    found = [halt for halt in halts if halt is not None]
    if not found:
        return None
    winner = min(found, key=_rank)
    if isinstance(winner, Pause):
        stopping = after_failure or any(isinstance(halt, Stop | Forbidden) for halt in found)
        waits = {key: kind for halt in found if isinstance(halt, Pause) for key, kind in halt.waits.items()}
        waits = {key: kind for key, kind in waits.items() if kind == "in_doubt" or not stopping}
        return Pause(waits) if waits else None
    return None if isinstance(winner, Unlisted | NotStarted) and after_failure else winner
