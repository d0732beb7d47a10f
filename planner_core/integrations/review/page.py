"""One run in front of one reviewer: what a submitted form changes, and what it decides."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping

from planner_core.agents.thread import Thread
from planner_core.core.errors import ApprovalError, PlannerError, describe
from planner_core.integrations.review.desk import LastTurn, Move, id_of
from planner_core.integrations.review.sheet import Row
from planner_core.preview import Draft
from planner_core.result import Pending

ROWS_A_PAGE = 50


def name_of(item: Pending) -> str:
    """An id comes again in later turns, and a digest changes with each strike. This does neither."""
    return f"{id_of(item)} {item.asked_at}"


class Page:
    """A run's page after a form, which may be empty. A form acts only on the very item that it was drawn for."""

    def __init__(self, run: LastTurn, form: Mapping[str, str], wanted: str | None) -> None:
        self.run, self.form, self.item = run, {"group": "all", **form}, run.item(form.get("item") or wanted)
        item = self.item
        self.is_waiting = item is not None and run.is_open(item) and not run.has_expired(item)
        self.is_same = item is not None and form.get("name") == name_of(item)
        self.is_current = self.is_same and self.is_waiting and form["digest"] == ((item and item.digest) or "")
        self.draft = Draft.model_validate_json(form.get("draft", "{}") if self.is_same else "{}")
        self.had_changes = bool(self.draft.strikes or self.draft.edits)
        self.verb, _, number = form.get("do", "").partition(":")
        self.is_current &= self.verb != "retry" or run.status == "in_doubt"  # a run that has ended sends nothing
        self.errors: dict[str, str] = {}
        self.refusal: str | None = None
        self.editing = 0
        self.number = int(number) if self.verb == "page" else 1 if self.verb == "find" else int(form.get("page", 1))
        self._lay_out()
        if self.is_waiting and self.is_same:
            self._change(int(number or 0))

    def _lay_out(self) -> None:
        self.sheet = self.run.sheet(self.item).under(self.draft)
        self.found = self.sheet.chosen(*(self.form.get(name, "") for name in ("search", "group", "order")))

    def _change(self, number: int) -> None:
        was = self.draft.model_copy(deep=True)
        # Whatever is pressed, an open correction is kept, so that the old value is never approved by mistake.
        if (editing := int(self.form.get("editing", 0))) and self.verb != "discard":
            for action in self.sheet.rows[editing - 1].actions:
                self.errors |= action.correct(self.form, self.draft)
        if self.errors:
            self.draft, self.editing, self.verb = was, editing, ""
        elif self.verb == "edit":
            self.editing = self.sheet.rows[number - 1].number
        elif self.verb == "clear":
            self.draft = Draft()
        elif self.verb in ("strike", "restore"):
            rows = [self.sheet.rows[number - 1]] if number else self.found
            keys = {action.call.key for row in rows for action in row.actions}
            self.draft.strikes = self.draft.strikes | keys if self.verb == "strike" else self.draft.strikes - keys
        if self.draft != was:
            self._lay_out()

    @property
    def edits(self) -> dict[str, dict[str, object]]:
        return {key: edit for key, edit in self.draft.edits.items() if key not in self.draft.strikes}

    def move(self, by: str) -> Move | None:
        """The decision that the form asks for, if it can still be made."""
        item, text = self.item, self.form.get("text", "").strip()
        if self.verb == "resume":
            is_stuck = self.run.status in ("running", "interrupted", "failed") and not self.run.info.alive
            return Thread.resume if is_stuck or (item and self.run.has_expired(item)) else None
        if item is None or not self.is_current:
            return None
        digest = item.digest or ""
        match self.verb:
            case "approve":
                return lambda thread: thread.approve(digest, by=by, strike=list(self.draft.strikes), edits=self.edits)
            case "reject":
                return lambda thread: thread.reject(digest, by=by, feedback=text or None)
            case "answer":
                answer = item.choices[int(self.form["choice"])] if item.choices else text
                return lambda thread: thread.reply(answer, by=by, digest=digest)
            case "happened":
                output = json.loads(text) if text.startswith(("{", "[")) else text or None
                return lambda thread: thread.settle(item.id, output=output, by=by)
            case "did-not":
                return lambda thread: thread.settle(item.id, error=f"{by} found that it did not happen.", by=by)
            case "retry":
                return lambda thread: thread.settle(item.id, retry=True, by=by)
        return None

    def refuse(self, error: Exception) -> None:
        """Show why a decision was not recorded: beside the value, if it is a correction that the tool does not take."""
        self.refusal = str(error) if isinstance(error, PlannerError) else describe(error)
        if isinstance(error, ApprovalError) and error.faults and self.is_current:
            action = next(action for action in self.sheet.actions if action.call.key in error.faults)
            faults = error.faults[action.call.key]
            changed = {at: value.path[0] for at, value in enumerate(action.values) if value.before is not None}
            blamed = {at: faults[name] for at, name in changed.items() if name in faults}
            blamed = blamed or dict.fromkeys(changed, "; ".join(faults.values()))
            self.errors = {f"value-{action.number}-{at}": fault for at, fault in blamed.items()}
            self.editing = next(row.number for row in self.sheet.rows if action in row.actions)
            self.refusal = f"The correction in row {self.editing:,} is not accepted."

    def turn_to_rows(self) -> list[Row]:
        """Set the page's `number`, and give its rows. One that is being corrected is always among them."""
        if self.editing:
            if (row := self.sheet.rows[self.editing - 1]) not in self.found:
                self.form, self.found = {**self.form, "search": "", "group": "all", "order": ""}, self.sheet.rows
            self.number = self.found.index(row) // ROWS_A_PAGE + 1
        self.pages = max(1, math.ceil(len(self.found) / ROWS_A_PAGE))
        self.number = min(max(self.number, 1), self.pages)
        return self.found[(self.number - 1) * ROWS_A_PAGE : self.number * ROWS_A_PAGE]
