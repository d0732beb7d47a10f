"""The protocol of a model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from planner_core.core.errors import ProviderError
from planner_core.core.messages import Reply, Request
from planner_core.core.usage import Charge, Tokens


@runtime_checkable
class Model(Protocol):
    """Anything that answers a `Request`.

    Two more methods are used if they exist. `check()` runs before each live turn, and raises `ConfigError` for a
    missing key, extra or file. `async aclose()` releases connections, and leaves the model usable.
    """

    @property
    def name(self) -> str:
        """The name under which usage is reported and prices are looked up."""

    async def complete(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        """Make one attempt, and raise `ProviderError` if it fails: the engine does the retrying.

        If `on_text` is given, pass it each piece of the reply's text as it arrives.
        """


class FailoverError(ProviderError):
    """The failure of a list of models, any of which may have been paid."""

    charges: Sequence[Charge] = ()


def charges_of(outcome: Reply | ProviderError) -> Sequence[Charge]:
    """What one attempt cost, apart from the tokens of its reply. A refusal is listed even if it was free."""
    if isinstance(outcome, Reply | FailoverError):
        return outcome.charges
    if outcome.tokens or outcome.refused:
        return [Charge(outcome.tokens or Tokens(0, 0, 0, 0, 0), refused=outcome.refused)]
    return []
