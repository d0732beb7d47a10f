"""Images and PDFs on their way out of a tool, and into one. In between, a reference stands for each."""

from __future__ import annotations

import base64
import contextlib
import io
from collections.abc import Mapping
from typing import Any

from pydantic_core import core_schema

from planner_core.core.attachments import Attachment
from planner_core.core.errors import ConfigError

BYTES = (bytes, bytearray, memoryview, io.BytesIO)

_SNIFFED_BYTES = 2_048
_CONTENT = ("data", "base64", "blob", "url", "file_data")
_SCHEMA = {
    "type": "object",
    "properties": {"attachment": {"type": "string"}},
    "required": ["attachment"],
    "additionalProperties": True,  # a reference has its name and type too
}


def bytes_of(thing: Any) -> bytes:
    return thing.getvalue() if isinstance(thing, io.BytesIO) else bytes(thing)


def attachment_in(thing: Any) -> Attachment | None:
    """The image or PDF that a thing is: an attachment, its bytes, a PIL image, or a block of a message."""
    if isinstance(thing, Attachment):
        return thing
    if hasattr(type(thing), "getbands"):
        drawn = thing if thing.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else thing.convert("RGB")
        drawn.save(file := io.BytesIO(), "JPEG" if drawn.format == "JPEG" else "PNG")
        return Attachment(file.getvalue())
    data = bytes_of(thing) if isinstance(thing, BYTES) else _block_bytes(thing) if isinstance(thing, dict) else b""
    if not data:
        return None
    try:
        Attachment(data[:_SNIFFED_BYTES])  # apart from the whole, for which being too large is an error
    except ConfigError:
        return None
    name = (thing.get("name") or thing.get("filename")) if isinstance(thing, dict) else None
    return Attachment(data, name=name if isinstance(name, str) else "")


def _block_bytes(block: dict[Any, Any]) -> bytes:
    """The content of a block, as MCP, LangChain, OpenAI or Anthropic write one."""
    if block.keys() == {"data", "media_type", "name", "id"} and isinstance(block["data"], bytes):
        return block["data"]  # an attachment in a pydantic model
    kind = block.get("type")
    if isinstance(kind, str) and kind in ("image", "image_url", "file", "document", "resource"):
        inner = block.get("source", block.get(kind))
        for text in (inner, *(part.get(key) for part in (block, inner) if isinstance(part, dict) for key in _CONTENT)):
            if isinstance(text, str):
                with contextlib.suppress(ValueError):
                    return base64.b64decode(text.rpartition(";base64,")[2], validate=True)
    return b""


class _Wanted:
    """An argument that names an attachment. Validating needs no bytes, so they are put in only for the call."""

    def __init__(self, name: str, called: object) -> None:
        self.name, self.called = name, called


def _wanted(value: Any) -> _Wanted:
    name = value.get("attachment") if isinstance(value, dict) else value
    if not isinstance(name, str):
        raise ValueError('an attachment is given as {"attachment": its id or name}')
    return _Wanted(name, value.get("name") if isinstance(value, dict) else None)


class AttachmentParameter:
    """What pydantic is shown in place of `Attachment`."""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(_wanted)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, Any]:
        return dict(_SCHEMA)


def with_attachments(value: Any, known: Mapping[str, Attachment]) -> Any:
    """Validated arguments, with each attachment in place of its reference."""
    if type(value) in (list, tuple):
        return type(value)(with_attachments(item, known) for item in value)
    if type(value) is dict:
        return {name: with_attachments(item, known) for name, item in value.items()}
    if not isinstance(value, _Wanted):
        return value
    if value.name in known:
        return known[value.name].named(value.called) if isinstance(value.called, str) else known[value.name]
    named = [attachment for attachment in known.values() if attachment.name == value.name]
    if len(named) != 1:
        listed = ", ".join(f"{attachment.name} ({key})" for key, attachment in known.items()) or "none"
        raise ValueError(f"{value.name!r:.80} names no single attachment. Give the id of one of these: {listed}")
    return named[0]
