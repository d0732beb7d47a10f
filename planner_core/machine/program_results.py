"""What a planner is told of its program. Under quarantine, this is where untrusted text is kept from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from planner_core.core.sources import Sources, is_trusted, joined, restored
from planner_core.core.values import as_text, dumps, shorten
from planner_core.journal.calls import Call
from planner_core.runtime.conversation import Excerpt, Part

if TYPE_CHECKING:
    from planner_core.machine.run import Run

HIDDEN = "<untrusted, so hidden>"


class Telling:
    """Every piece of data passes `_may_read`, which also notes its sources: the planner's reply will have them."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.read: list[Sources] = []
        self.values: list[object] = []  # those that were shown, for any attachments in them

    def _may_read(self, sources: Sources) -> bool:
        if self._run.config.options.quarantine and not is_trusted(sources):
            return False
        self.read.append(sources)
        return True

    @property
    def sources(self) -> Sources:
        return joined(self.read)

    def variables(self, names: Iterable[str]) -> str:
        interpreter = self._run.program.interpreter
        lines = (f"{name}: {interpreter.describe(name, hide=lambda s: not self._may_read(s))}" for name in names)
        return "\n".join(lines)

    def results(self) -> list[Part]:
        run, program = self._run, self._run.program
        ended = run.take_unreported()
        printed, program.printed[:] = list(program.printed), []
        scopes = [run.home.beside(state.items[0].key) for state in ended if state.items]
        effects = (call for scope in scopes for call in scope.calls())
        reused = Counter(name for scope in scopes for name in scope.reused_tools())
        sections = {
            "failure": self._failure(
                next((state.result.error for state in ended if state.result.status == "failed"), None)
            ),
            "effects": "\n".join(
                self._call(call) for call in effects if call.intent and "read_only" not in call.intent
            ),
            "reused": ", ".join(f"{count} of {name}" for name, count in reused.items()),
            "printed": "\n".join(" ".join(self._printed(*value[:2]) for value in values) for values in printed),
            "variables": self.variables(program.interpreter.names()),
        }
        titles = {"failure": "FAILED", "effects": "Calls made", "printed": "Printed", "variables": "Variables"}
        titles["reused"] = "Calls that were already done, and got their earlier results"
        parts: list[Part] = []
        for name, text in sections.items():
            parts += ("\n", f"{titles[name]}:\n", Excerpt(name, text)) if text else ()
        return parts[1:]

    def _failure(self, engine_says: str | None) -> str:
        error, plan = self._run.program.failure, self._run.plan
        if error is None:
            return engine_says or ""  # a person has rejected the preview
        lines = ((plan and plan.code) or "").split("\n")
        line = lines[error.line - 1].strip() if 0 < error.line <= len(lines) else ""
        message = error.message if self._may_read(error.sources) else HIDDEN
        return (
            f"line {error.line}: {line}\n{error.kind}: {message}\n"
            "That whole statement's assignments were rolled back, and the statements after it have not run."
        )

    def _printed(self, value: object, sources: Sources) -> str:
        if not self._may_read(sources):
            return HIDDEN
        self.values.append(value)
        return as_text(value)

    def _call(self, call: Call) -> str:
        assert call.intent is not None
        became = "in doubt" if call.outcome is None else "done" if call.error is None else "failed"
        return f"{call.intent['tool']}({', '.join(self._arguments(call))}): {became}"

    def _arguments(self, call: Call) -> Iterator[str]:
        assert call.intent is not None
        sources = restored(call.intent.get("sources", {}))
        for name, value in call.intent["args"].items():
            # Data can choose an argument's name too, as in pay(**row).
            yield f"{name}={shorten(dumps(value), 200)}" if self._may_read(sources.get(name, frozenset())) else HIDDEN
