"""A thread as one HTML page. Recorded text enters it only as JSON data, which the script puts in text nodes."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from planner_core.audit.acts import named
from planner_core.audit.entries import Entry, Revision, Row, clock, text_of
from planner_core.audit.exports import read_thread
from planner_core.audit.prompts import prompt_parts
from planner_core.audit.story import Story, examine
from planner_core.audit.verification import Verification
from planner_core.core.attachments import Attachment
from planner_core.core.messages import Request
from planner_core.core.store import Store
from planner_core.core.values import Object
from planner_core.journal.signing import KeyMaterial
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


async def report_thread(store: str | Store, thread_id: str, *, audit_key: KeyMaterial | None = None) -> str:
    """A thread as one HTML page, which begins with the verdict of `verify`."""
    export = await read_thread(store, thread_id)
    return await asyncio.to_thread(lambda: report_page(thread_id, *examine(export, None, audit_key)))


def report_page(thread_id: str | None, verification: Verification, stories: Sequence[Story]) -> str:
    # Prompts share most of their text, so each piece is given once.
    requests = (entry.request for story in stories for entry in story.entries if entry.request)
    parts = {part: at for at, part in enumerate(dict.fromkeys(p for each in requests for p in prompt_parts(each)))}

    def as_data(thing: Any) -> Any:
        if isinstance(thing, Request):
            return [parts[part] for part in prompt_parts(thing)]
        if isinstance(thing, Attachment):
            return {"type": thing.media_type, "data": base64.b64encode(thing.data).decode()}
        if isinstance(thing, Entry):  # it is given whole only in its turn's list
            return thing.seq
        return vars(thing) | ({"status": thing.status} if isinstance(thing, Row) else {})

    data: Object = {"thread": thread_id, "verification": verification, "turns": [*map(_turn, stories)]}
    data |= {"files": stories[-1].files if stories else {}, "parts": list(parts)}
    style, *scripts = (files(__package__).joinpath(name).read_text("utf-8") for name in _SOURCES)
    script = "\n".join(scripts)
    text = json.dumps(data, separators=(",", ":"), default=as_data).replace("<", "\\u003c")
    return _PAGE.format(data=text, style=style, script=script, style_hash=_hash(style), script_hash=_hash(script))


def _turn(story: Story) -> Object:
    return {
        **{name: getattr(story, name) for name in ("number", "start", "end", "pauses", "warnings", "acts")},
        "began": clock(story.start),
        **{name: story.opening.get(name) for name in ("name", "user_id", "input")},
        **{name: story.result.get(name) for name in ("status", "response")},
        "inputs": text_of(story.opening["inputs"]) if "inputs" in story.opening else None,
        "undone_by": named(story.opening["by"]) if "undo" in story.opening else None,
        "files": story.opening.get("attachments", []),
        "usage": story.usage.model_dump(),
        "entries": [vars(entry) for entry in story.entries],
        "figures": story.figures(),
        "items": [item.model_dump() | {"calls": story.effects_among(item.calls)} for item in story.items],
        "plans": [_plan(revision) for revision in story.revisions],
    }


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
            **{name: getattr(planned, name) for name in ("status", "error", "entries")},
        }
        for name, planned in shown.items()
    ]
    lines = [line._asdict() | {"entries": entries} for line, entries in revision.lines()]
    return {"seq": revision.seq, "scope": revision.scope, "steps": steps, "lines": lines}


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
