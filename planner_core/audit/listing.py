"""A thread as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from planner_core.audit.entries import Entry, Link, Revision, clock, text_of
from planner_core.audit.prompts import prompt_parts
from planner_core.audit.story import Story
from planner_core.core.values import Object, shorten
from planner_core.preview import ROWS

SHOWN_CHARS = 2_000

_MARGIN = " " * 17


def listing(story: Story, *, prompts: bool = False, full: bool = False) -> Iterator[str]:
    """One turn's lines. Control codes are still in them, but no recorded text can begin a line of its own."""

    def labelled(label: str, text: str, margin: str = _MARGIN, *, whole: bool = False) -> str:
        shown = text if full or whole else shorten(text, SHOWN_CHARS)
        return f"{margin}{_line(label)}: " + shown.replace("\n", f"\n{margin}  | ")

    plans = {revision.seq: revision for revision in story.revisions}
    yield f"Turn {story.number}, {clock(story.start)}: {_line(story.result['status'])}"
    for label, name in (("agent", "name"), ("user", "user_id"), ("request", "input"), ("inputs", "inputs")):
        if story.opening.get(name):
            yield labelled(label, text_of(story.opening[name]), "  ")
    yield from (labelled("attachment", _file(each), "  ") for each in story.opening.get("attachments", ()))
    for entry in story.entries:
        yield _heading(entry, story.start)
        if entry.seq in plans:
            yield from (_MARGIN + _line(text) for text in _plan(plans[entry.seq]))
            for planned in plans[entry.seq].steps.values():
                if planned.error and not any(call.details.get("error") == planned.error for call in planned.entries):
                    yield labelled(f"error in {planned.step.id}", planned.error)
        for number, row in enumerate(entry.rows if full else entry.rows[:ROWS], 1):
            ran = f"{row.status}, record {row.ran.seq}" if row.ran else row.status
            untrusted = [f"untrusted: {', '.join(row.untrusted)}"] if row.untrusted else []
            yield labelled(f"call {number} [{ran}]", row.call + "".join(f" ({it})" for it in untrusted + row.changes))
        if not full and len(entry.rows) > ROWS:
            yield f"{_MARGIN}and {len(entry.rows) - ROWS:,} more calls, which --full shows"
        if prompts and entry.request:
            yield from (labelled(f"> {label}", text, whole=True) for label, text in prompt_parts(entry.request))
        for label, text in entry.details.items():
            yield labelled(label, text, whole=prompts and label == "reply")
        for label, links in groupby(entry.links, lambda link: link.label):
            yield labelled(label, "; ".join(map(_link, links)))
        yield from (labelled("attachment", _file(each)) for each in entry.files)
    yield from (labelled(f"{clock(act.time)}, {act.who}", act.what, "  ") for act in story.acts)
    if items := Counter(item.status.replace("_", " ") for item in story.items):
        yield "  items: " + ", ".join(f"{count:,} {status}" for status, count in items.items())
    yield from (labelled("warning", text, "  ") for text in story.warnings)
    if "response" in story.result:
        yield labelled("response", story.result["response"], "  ")
    yield f"  usage: {story.usage}"
    yield from (_line(f"    {role}: {usage}") for role, usage in story.usage.by_role.items())


def _plan(revision: Revision) -> Iterator[str]:
    for line, entries in (lines := revision.lines()):
        calls, status = Counter(f"{e.title} {e.status}".strip() for e in entries), revision.steps[line.step].status
        did = [f"{count:,} {what}" for what, count in calls.items()]
        if line.is_first and status != "done":
            did.append(f"{line.step} {status}")
        if did:  # ahead of the code, where no comment can pass for it
            yield f"    [line {line.number}: {', '.join(did)}]"
        yield f"{line.number:>3} {line.text}"
    if not lines:
        yield from (f"[{planned.status}] {planned.step}" for planned in revision.steps.values())


def _link(link: Link) -> str:
    where = link.key if link.seq is None else f"record {link.seq}"
    return link.text if where in (None, link.text) else f"{link.text}  [{where}]"


def _file(reference: Object) -> str:
    return f"{reference.get('name')} ({reference.get('media_type')}, SHA-256 {reference['attachment']})"


def _heading(entry: Entry, start: float) -> str:
    title = f"{entry.kind} {entry.title}" if entry.kind in ("model", "tool") and entry.details else entry.title
    took = f"{entry.end - entry.start:.3f} s" if entry.end > entry.start else ""
    who = entry.who if entry.who in ("", "not called") else f"by {entry.who}"
    facts = ", ".join(filter(None, [entry.status, who, f"line {entry.line}" if entry.line else "", took]))
    where = f"  [{entry.key}]" if entry.key else ""
    return _line(f"{entry.seq:>5} {entry.start - start:>+8.2f}  {title}{facts and ': '}{facts}{where}")


def _line(text: str) -> str:
    return text.replace("\n", "\\n")
