"""A thread as one HTML page. Recorded text enters it only as JSON data, which the script puts in text nodes."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files

from planner_core.audit.entries import Entry, Revision, clock, named, text_of
from planner_core.audit.progress import lines_of
from planner_core.audit.prompts import prompt_parts
from planner_core.audit.story import Story
from planner_core.audit.verification import Verification
from planner_core.core.attachments import Attachment
from planner_core.core.errors import ConfigError
from planner_core.core.values import Object
from planner_core.plan.graph import in_order

_SOURCES = ("report.css", "report_parts.js", "report_plans.js", "report.js")
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; base-uri 'none'; \
form-action 'none'; style-src '{style_hash}'; script-src '{script_hash}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Run report</title>
<style>{style}</style>
<body>
<noscript>This report is drawn by a script. Without one, use <code>planner show</code>.</noscript>
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</html>
"""


def report_page(thread_id: str | None, stories: Sequence[Story], verification: Verification) -> str:
    parts: dict[tuple[str, str], int] = {}  # prompts share most of their text, so each piece is given once
    turns = [_turn(story, parts) for story in stories]
    data: Object = {"thread": thread_id, "verification": vars(verification), "turns": turns, "parts": list(parts)}
    data["files"] = _files(stories)
    style, *scripts = (files(__package__).joinpath(name).read_text("utf-8") for name in _SOURCES)
    script = "\n".join(scripts)
    return _PAGE.format(
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        style=style,
        script=script,
        style_hash=_source_hash(style),
        script_hash=_source_hash(script),
    )


def _turn(story: Story, parts: dict[tuple[str, str], int]) -> Object:
    return {
        "number": story.number,
        "began": clock(story.start),
        "start": story.start,
        "end": story.end,
        "pauses": story.pauses,
        **{name: story.opening.get(name) for name in ("name", "user_id", "input")},
        **{name: story.result.get(name) for name in ("status", "response")},
        "inputs": text_of(story.opening["inputs"]) if "inputs" in story.opening else None,
        "undone_by": named(story.opening["by"]) if "undo" in story.opening else None,
        "files": story.opening.get("attachments", []),
        "warnings": story.warnings,
        "usage": story.usage and story.usage.model_dump(),
        "entries": [_entry(entry, parts) for entry in story.entries],
        "figures": story.figures(),
        "acts": [act._asdict() for act in story.acts],
        "items": [item.model_dump() | {"calls": [call.seq for call in calls]} for item, calls in story.items()],
        "plans": [_plan(revision) for revision in story.revisions],
    }


def _entry(entry: Entry, parts: dict[tuple[str, str], int]) -> Object:
    request = entry.request and [parts.setdefault(part, len(parts)) for part in prompt_parts(entry.request)]
    rows = [{**vars(row), "status": row.status, "ran": row.ran and row.ran.seq} for row in entry.rows]
    return {**vars(entry), "request": request, "rows": rows}


def _files(stories: Sequence[Story]) -> Object:
    """The attachments by hash. Their bytes say what they are, so no record can have a page taken for an image."""
    found = {}
    for story in stories:
        for text in story.attached.values():
            with contextlib.suppress(ValueError, TypeError, ConfigError):
                file = Attachment(base64.b64decode(text))
                found[file.id] = {"type": file.media_type, "data": base64.b64encode(file.data).decode()}
    return found


def _plan(revision: Revision) -> Object:
    used = {name for planned in revision.steps.values() for name in planned.step.inputs()} - revision.steps.keys()
    shown = {name: planned for name, planned in revision.earlier.items() if name in used} | revision.steps
    inputs = {name: planned.step.inputs() for name, planned in shown.items()}
    depths: dict[str, int] = {}
    for name in in_order(list(inputs), inputs):
        depths[name] = 1 + max((depths[needed] for needed in inputs[name] if needed in depths), default=-1)
    steps = [
        {
            **planned.step.model_dump(include={"id", "task", "tool", "agent"}),
            "loops": planned.step.for_each is not None,
            "earlier": name in used,
            "text": str(planned.step),
            "inputs": inputs[name],
            "depth": depths.get(name, 0),
            "status": planned.status,
            "error": planned.error,
            "entries": [entry.seq for entry in planned.entries],
        }
        for name, planned in shown.items()
    ]
    lines = [
        {"text": line.text, "step": line.step.step.id, "first": line.first, "entries": [e.seq for e in line.entries]}
        for line in lines_of(revision)
    ]
    return {"seq": revision.entry.seq, "scope": revision.scope, "steps": steps, "lines": lines}


def _source_hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
