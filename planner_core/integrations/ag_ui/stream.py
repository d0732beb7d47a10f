"""One run's AG-UI events, from a turn's events and its `Result`."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from ag_ui import core as ui

from planner_core.core.values import fingerprint
from planner_core.events import Event, StepFinished, StepStarted, TextDelta, TextReset, WorkFinished, WorkStarted
from planner_core.integrations.ag_ui.messages import lightened, requests_in, text_of
from planner_core.result import Result


class Stream:
    """The client sends the messages that it has, so a resumed or repeated run sends only those that it lacks."""

    def __init__(self, given: ui.RunAgentInput, show_calls: bool, max_body_bytes: int) -> None:
        self.has_news = asyncio.Event()
        self.is_over = False
        self._ids: dict[str, Any] = {"thread_id": given.thread_id, "run_id": given.run_id}
        self._show_calls, self._max_body_bytes = show_calls, max_body_bytes
        self._know(given.messages)
        self._open_steps: list[str] = []
        self._text_id = f"{given.run_id}:text"
        self._draft = self._sent = ""
        self._events: list[ui.BaseEvent] = []
        self._add(ui.RunStartedEvent(**self._ids, protocol_version=ui.PROTOCOL_VERSION))

    def take(self) -> list[ui.BaseEvent]:
        """The events since the last time."""
        self._catch_up_text()
        events, self._events = self._events, []
        self.has_news.clear()
        return events

    def begin_with(self, messages: list[ui.Message]) -> None:
        if self._messages:  # a client keeps its own messages in their places, which would be ahead of these
            self._add(ui.MessagesSnapshotEvent(messages=[]))
        self._know(messages)
        self._add(ui.MessagesSnapshotEvent(messages=messages))

    def tell_of_skipped(self, text: str) -> None:
        if (id := f"{self._turn}:skipped") not in self._messages:
            self._messages[id] = ui.AssistantMessage(id=id, content=text)
            self._add(ui.TextMessageStartEvent(message_id=id, role="assistant"))
            self._add(ui.TextMessageContentEvent(message_id=id, delta=text), ui.TextMessageEndEvent(message_id=id))

    def hear(self, event: Event) -> None:
        match event:
            case TextDelta():
                self._draft += event.text.encode(errors="replace").decode()  # a piece can end in half a character
                self.has_news.set()
            case TextReset():
                self._draft = ""
                self.has_news.set()
            case Result():
                # Its text came just before, with no wait in which `take` could run. It may quote a tool's error.
                self._draft = text_of(event) if event.status == "done" else ""
            case StepStarted() if (name := _name_of(event)) not in self._open_steps:
                self._open_steps.append(name)
                task = {"planner": {"task": event.step.task}} if self._show_calls else None
                self._add(ui.StepStartedEvent(step_name=name, metadata=task))
            case StepFinished() if (name := _name_of(event)) in self._open_steps:
                self._open_steps.remove(name)
                self._add(ui.StepFinishedEvent(step_name=name))
            case WorkStarted(work="tool") if self._show_calls:
                self._call(event.key, event.name, event.input)
            case WorkFinished(work="tool") if event.status != "halted":
                self._outcome(event.key, event.status, event.output)

    def finish(self, result: Result[Any], interrupts: Sequence[ui.Interrupt] = ()) -> None:
        """End the run. There is an interrupt for each pending item."""
        self._report_calls(result)
        for item, interrupt in zip(result.pending, interrupts, strict=True):
            if item.tool and interrupt.response_schema:  # a call that this user may decide is shown in any case
                interrupt.tool_call_id = self._call(item.id, item.tool, item.args)
        self._draft = text_of(result)
        outcome: ui.RunFinishedOutcome = ui.RunFinishedSuccessOutcome()
        if interrupts:
            outcome = ui.RunFinishedInterruptOutcome(interrupts=list(interrupts))
        elif result.status in ("cancelled", "stopped"):
            outcome = ui.RunFinishedCancelledOutcome()
        about = {"planner": {"status": result.status, "ok": result.ok}}
        self._end(ui.RunFinishedEvent(**self._ids, outcome=outcome, result=result.output, metadata=about))

    def fail(self, code: str, message: str, result: Result[Any] | None = None) -> None:
        if result is not None:
            self._report_calls(result)
        self._draft = ""
        self._end(ui.RunErrorEvent(code=code, message=message))

    def _end(self, last: ui.BaseEvent) -> None:
        self._add(*(ui.StepFinishedEvent(step_name=name) for name in reversed(self._open_steps)))
        self._catch_up_text()
        if self._sent:
            self._add(ui.TextMessageEndEvent(message_id=self._text_id))
            self._messages[self._text_id] = ui.AssistantMessage(id=self._text_id, content=self._sent)
        if (kept := lightened(list(self._messages.values()), self._max_body_bytes)) is not None:
            self._add(ui.MessagesSnapshotEvent(messages=kept))
        self._add(last)
        self.is_over = True

    def _know(self, messages: Sequence[ui.Message]) -> None:
        self._messages = {message.id: message for message in messages}
        # A key is unique only within its turn, and the message that began the turn is the same in all its runs.
        self._turn = fingerprint(self._ids["thread_id"], requests_in(messages)[-1:])[:12]

    def _add(self, *events: ui.BaseEvent) -> None:
        self._events += events
        self.has_news.set()

    def _catch_up_text(self) -> None:
        if not self._draft.startswith(self._sent):
            self._add(ui.TextMessageEndEvent(message_id=self._text_id))
            self._sent = ""
            self._withdraw_text()
        if more := self._draft[len(self._sent) :]:
            if not self._sent:
                if self._text_id in self._messages:  # from a try of this run that was cut off
                    self._withdraw_text()
                self._add(ui.TextMessageStartEvent(message_id=self._text_id, role="assistant"))
            self._add(ui.TextMessageContentEvent(message_id=self._text_id, delta=more))
            self._sent = self._draft

    def _withdraw_text(self) -> None:
        """The protocol can take a message back only by listing all the others."""
        self._messages.pop(self._text_id, None)
        self._add(ui.MessagesSnapshotEvent(messages=list(self._messages.values())))

    def _report_calls(self, result: Result[Any]) -> None:
        """Those that were made elsewhere, or never made, had no events here."""
        for call in result.calls:
            if self._show_calls and call.status != "waiting":
                self._call(call.key, call.tool, call.args)
            if call.status not in ("waiting", "in_doubt"):
                self._outcome(call.key, call.status, call.output)
        # A client takes a call with no result for one that it should make itself.
        for id in [] if result.pending else list(self._messages):
            if id.startswith(f"{self._turn}:call:"):
                self._outcome(id.removeprefix(f"{self._turn}:call:"), "ended", None)

    def _call(self, key: str, tool: str, args: Any) -> str:
        """The call's id, which is also that of its message."""
        if (id := f"{self._turn}:call:{key}") not in self._messages:
            function = ui.FunctionCall(name=tool, arguments=json.dumps(args, ensure_ascii=False))
            self._messages[id] = ui.AssistantMessage(id=id, tool_calls=[ui.ToolCall(id=id, function=function)])
            self._add(
                ui.ToolCallStartEvent(tool_call_id=id, tool_call_name=tool, parent_message_id=id),
                ui.ToolCallArgsEvent(tool_call_id=id, delta=function.arguments),
                ui.ToolCallEndEvent(tool_call_id=id),
            )
        return id

    def _outcome(self, key: str, status: str, output: Any) -> None:
        call_id, id = f"{self._turn}:call:{key}", f"{self._turn}:result:{key}"
        if call_id in self._messages and id not in self._messages:
            shown = {"status": status} | ({"output": output} if self._show_calls and output is not None else {})
            content = json.dumps(shown, ensure_ascii=False)
            self._messages[id] = ui.ToolMessage(id=id, tool_call_id=call_id, content=content)
            self._add(ui.ToolCallResultEvent(message_id=id, tool_call_id=call_id, content=content))


def _name_of(event: StepStarted | StepFinished) -> str:
    return f"{event.path}/{event.step.id}".lstrip("/")
