"""An SDK client for each event loop: a connection that outlives its loop fails, sometimes after sending."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable
from typing import Any


class Clients:
    def __init__(self) -> None:
        self._open: dict[asyncio.AbstractEventLoop, tuple[Any, AsyncGenerator[None]]] = {}

    async def get(self, make: Callable[[], Any]) -> Any:
        loop = asyncio.get_running_loop()
        if loop not in self._open:
            for other in list(self._open):
                if other.is_closed():
                    self._open.pop(other, None)
            client = make()
            closer = _closing(client)
            self._open[loop] = client, closer
            await anext(closer)
        return self._open[loop][0]

    async def aclose(self) -> None:
        if entry := self._open.pop(asyncio.get_running_loop(), None):
            await entry[1].aclose()


async def _closing(client: Any) -> AsyncGenerator[None]:
    """A loop finishes its suspended generators before it closes, which is the only notice of that which it gives."""
    try:
        yield
    finally:
        await client.close()
