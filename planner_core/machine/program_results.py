"""What a planner is told of its program. Under quarantine, this is where untrusted text is kept from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from planner_core.core.marks import from_recorded
from planner_core.core.sources import NONE, Sources, is_trusted, joined, restored
from planner_core.core.values import Json, as_text, dumps, shorten
from planner_core.journal.calls import Call
from planner_core.machine.brief import Remembered
from planner_core.machine.formats import Told
from planner_core.machine.progress import Progress, StepState
from planner_core.program import Interpreter, ProgramError, Sourced
from planner_core.runtime.conversation import Excerpt, Part

HIDDEN = "<untrusted, so hidden>"
_HIDDEN_REPEAT = (
    "it repeats work that is done. Leave all that out, or write again(...) around a call that you mean twice."
)
_FIELDS = 12


class ProgramReport:
    """Every piece of data passes `_shown`, which also notes its sources: the planner's reply will have them."""

    def __init__(self, progress: Progress, interpreter: Interpreter) -> None:
        self._progress, self._interpreter = progress, interpreter
        self._read: list[Sources] = []
        self._values: list[object] = []

    def _may_read(self, sources: Sources) -> bool:
        if self._progress.config.options.quarantine and not is_trusted(sources):
            return False
        self._read.append(sources)
        return True

    def _shown(self, value: Json, sources: Sources) -> str:
        if not self._may_read(sources):
            return HIDDEN
        self._values.append(value)
        return as_text(value)

    @property
    def sources(self) -> Sources:
        return joined(self._read)

    def variables(self, names: Iterable[str]) -> str:
        describe = self._interpreter.describe
        return "\n".join(f"{name}: {describe(name, hide=lambda of: not self._may_read(of))}" for name in names)

    def told(
        self, ended: Sequence[StepState], failure: ProgramError | None, printed: list[list[Sourced]], names: list[str]
    ) -> Told:
        progress = self._progress
        calls = {
            call: state.key for state in ended if state.key for call in progress.home.with_key(state.key).past.calls
        }
        reused = Counter(call.proposal["tool"] for call in calls if call.reuse and call.is_effect)
        failed = [item for item in progress.items if item.error and item.revision == progress.revision]
        engine_says = next((state.result.error for state in ended if state.result.status == "failed"), None)
        sections = {
            ("failure", "FAILED"): self._failure(failure) if failure else engine_says,
            ("items", "Items that FAILED"): "\n".join(self._shown(f"{i.label}: {i.error}", i.sources) for i in failed),
            ("effects", "Calls made"): "\n".join(
                self._call(c, key) for c, key in calls.items() if c.is_effect and (c.intent or c.is_struck)
            ),
            ("reused", "Calls that were already done, and got their earlier results"): ", ".join(
                f"{count} of {name}" for name, count in reused.items()
            ),
            ("printed", "Printed"): "\n".join(" ".join(self._shown(*each[:2]) for each in line) for line in printed),
            ("variables", "Variables"): self.variables(names),
        }
        parts: list[Part] = []
        for (name, title), text in sections.items():
            parts += ("\n", f"{title}:\n", Excerpt(name, text)) if text else ()
        return Told(parts[1:], self._values, self.sources)

    def _failure(self, error: ProgramError) -> str:
        lines = ((self._progress.plan and self._progress.plan.code) or "").split("\n")
        line = lines[error.line - 1].strip() if 0 < error.line <= len(lines) else ""
        hidden = _HIDDEN_REPEAT if error.kind == "RepeatError" else HIDDEN
        return (
            f"line {error.line}: {line}\n{error.kind}: {error.message if self._may_read(error.sources) else hidden}\n"
            "That whole statement's assignments were rolled back, and the statements after it have not run."
        )

    def _call(self, call: Call, step: str) -> str:
        edited = " (edited by a person)" if call.is_edited else ""
        return f"{call.proposal['tool']}({', '.join(self._arguments(call))}){edited}: {call.became(step)}"

    def _arguments(self, call: Call) -> Iterator[str]:
        sources = restored(call.proposal.get("sources", {}))
        for name, value in call.proposal["args"].items():
            # Data can choose an argument's name too, as in pay(**row).
            yield f"{name}={shorten(dumps(value), 200)}" if self._may_read(sources.get(name, NONE)) else HIDDEN


def remembered_in_words(remembered: Mapping[str, Remembered], *, quarantine: bool) -> str:
    """Names, shapes and ages. No value is shown, so the planner has read no outside text yet."""
    lines = []
    for name, (variable, seconds) in remembered.items():
        depth = 2 if not quarantine or all(trusted for _, trusted, _ in variable["sources"]) else 0  # of fields shown
        data = from_recorded(variable["value"], variable["types"])
        unit, size = next((each for each in (("d", 86_400), ("h", 3_600)) if seconds >= each[1]), ("min", 60))
        lines.append(f"{name}: {_shape(data, depth)} ({seconds // size:.0f} {unit} old)")
    return "\n".join(lines)


def _shape(value: Json, depth: int) -> str:
    if isinstance(value, list):
        return f"list of {len(value):,}" + (f" {_shape(value[0], depth)}" if value else "")
    if (
        isinstance(value, dict)
        and depth
        and len(value) <= _FIELDS
        and all(isinstance(n, str) and n.isidentifier() and len(n) <= 30 for n in value)
    ):
        return "{" + ", ".join(f"{name}: {_shape(item, depth - 1)}" for name, item in value.items()) + "}"
    return "None" if value is None else type(value).__name__
