"""One AG-UI run: a new message, answers to interrupts, or a look at where the thread stands."""

from __future__ import annotations

import asyncio
import logging
from typing import Any

from ag_ui import core as ui

from planner_core.agents.arguments import checked_id
from planner_core.agents.base import BaseAgent
from planner_core.core.errors import (
    ApprovalError,
    ConfigError,
    PlannerError,
    ThreadAccessError,
    ThreadBusyError,
    describe,
)
from planner_core.events import Event, detailed
from planner_core.integrations.ag_ui.interrupts import Refusal, User, answers_in, id_of, interrupt_for
from planner_core.integrations.ag_ui.messages import Said, conversation, requests_in, said_in
from planner_core.integrations.ag_ui.stream import Stream
from planner_core.journal.waits import OPEN, PAUSED
from planner_core.result import Result

LINGER_SECONDS = 30  # how long a request whose client has left still waits for its thread to be free

_FAILED = "The agent failed. Some of the work may have been done."
_NO_THREAD = "There is no such thread. To begin one, end `messages` with a user's message."
_REFUSED = "The message was refused, and nothing was done."


class ClientRun:
    """Making one raises `ConfigError` for a request that is not valid."""

    def __init__(self, agent: BaseAgent[Any], user: User, given: ui.RunAgentInput, stream: Stream) -> None:
        checked_id("threadId", given.thread_id)
        checked_id("runId", given.run_id)
        self._said = said_in(given.messages[-1]) if given.messages and not given.resume else None
        self._agent, self._user, self._given = agent, user, given
        self._listener = detailed(self._hear)
        self._thread = agent.thread(given.thread_id, user_id=user._owner, deps=user.deps, on_event=self._listener)
        self.stream = stream
        self._client_has_left = False
        self._patience: asyncio.Timeout | None = None  # while it waits for a running turn

    def leave(self) -> None:
        if self._patience and not self._client_has_left:
            self._patience.reschedule(asyncio.get_running_loop().time() + LINGER_SECONDS)
        self._client_has_left = True

    async def carry_out(self) -> None:
        """Do what was asked, whether or not anyone still reads the stream, and end the stream."""
        try:
            if self._user._owner == self._user.id:
                await self._restore()
            elif self._said:
                raise Refusal("not_allowed", "A reviewer cannot send a message. To look, send none.")
            if self._said and self._said.skipped:
                self.stream.tell_of_skipped("\n".join(self._said.skipped))
            result = await (self._begin(self._said) if self._said else self._resume())
            if result.status == "failed":
                self.stream.fail("failed", _FAILED, result)
            else:
                result = _as_open(result)
                self.stream.finish(result, [await interrupt_for(item, self._user) for item in result.pending])
        except Refusal as refusal:
            self.stream.fail(refusal.code, str(refusal))
        except ThreadAccessError:
            self.stream.fail("not_allowed", "That thread is not yours. Use another threadId.")
        except Exception as error:
            # Any other error is from the application's own code, such as `check_input`, and may quote what it refused.
            why = describe(error) if isinstance(error, PlannerError) else type(error).__name__
            logging.getLogger("planner_core").warning("A run on thread '%s' failed: %s", self._given.thread_id, why)
            if isinstance(error, PlannerError):
                self.stream.fail("failed", _FAILED, error.result)
            else:
                self.stream.fail("failed", _REFUSED if self._said and not hasattr(error, "result") else _FAILED)
        finally:
            if not self.stream.is_over:  # the server is stopping
                self.stream.fail("failed", _FAILED)

    async def _restore(self) -> None:
        """Give the conversation to a client that has none, as after a reload, or that looks and has missed a turn."""
        new = self._given.messages[-1:] if self._said else []
        known = len(requests_in(self._given.messages)) - len(new)
        if known and (self._said or self._given.resume):
            return
        stored = conversation(await self._thread._runner().journal.read_all(), self._said)  # it checks the owner
        if known < len(requests_in(stored)):
            self.stream.begin_with([*stored, *new])

    async def _begin(self, said: Said) -> Result[Any]:
        while True:
            # Look first: a repeat must not take a turn from its runner. Of an ended turn, only the end is read.
            await (journal := self._thread._runner().journal).load()
            last = await self._at_rest(is_watching=False) if journal.status in OPEN else None
            if last is not None and last.status in PAUSED:
                return last
            try:
                return await self._agent.run(
                    said.text,
                    self._user.id,
                    thread_id=self._given.thread_id,
                    turn_id=said.turn_id,
                    deps=self._user.deps,
                    attachments=said.files,
                    may_reply=False,  # another turn can pause after we have looked
                    on_event=self._listener,
                )
            except ThreadBusyError:
                continue

    async def _resume(self) -> Result[Any]:
        result = await self._at_rest()
        entries = self._given.resume or []
        if result.status == "failed" and entries and all(entry.status == "cancelled" for entry in entries):
            # An error would leave the client's interrupts open.
            return result.model_copy(update={"status": "cancelled"})
        try:
            for answer in await answers_in(entries, _as_open(result), self._user, self._thread) if entries else ():
                if id_of(answer.item, self._user) in (id_of(item, self._user) for item in _as_open(result).pending):
                    result = await answer.give()
        except (ApprovalError, ThreadBusyError) as error:
            if (await self._at_rest()).head == result.head:  # nobody else has moved: the answer is at fault
                raise Refusal("invalid_resume", str(error)) from None
            return await self._resume()
        return result

    async def _at_rest(self, *, is_watching: bool = True) -> Result[Any]:
        """The last turn's result once nobody is running it."""
        try:
            result = await self._thread.result(renew=True)
        except ConfigError:
            raise Refusal("no_thread", _NO_THREAD) from None
        if result.status != "running":
            return result
        try:
            async with asyncio.timeout(LINGER_SECONDS if self._client_has_left else None) as self._patience:
                async for event in self._thread.follow():
                    if is_watching:
                        self._hear(event)
        except TimeoutError:
            raise Refusal("busy", "The thread's last turn is still running.") from None
        finally:
            self._patience = None
        assert isinstance(event, Result)
        return event

    def _hear(self, event: Event) -> None:
        if not self._client_has_left:
            self.stream.hear(event)


def _as_open(result: Result[Any]) -> Result[Any]:
    """A turn that has ended with a lost call waits for nothing. As an interrupt, that would block the conversation."""
    return result if result.status in PAUSED else result.model_copy(update={"pending": []})
