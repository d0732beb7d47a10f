"""Attachments on the wire, and what stands in for those that a model cannot take."""

from __future__ import annotations

import asyncio
import base64
import io
from dataclasses import replace
from functools import lru_cache, partial

from planner_core.context.files import pdf_pages
from planner_core.core.attachments import PDF, Attachment
from planner_core.core.errors import ConfigError, describe, require
from planner_core.core.memo import Memo
from planner_core.core.messages import Message, Request

# Anthropic's limits, which other hosted providers meet or exceed.
_LONGEST_SIDE, _LONGEST_SIDE_OF_MANY, _MANY = 8_000, 2_000, 20
_MOST_BYTES = 3_750_000  # 5 MB as base64

_Rewritten = tuple[Message | None, list[str]]  # None if it is unchanged, and the warnings


def as_base64(attachment: Attachment) -> str:
    return base64.b64encode(attachment.data).decode()


def as_data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{as_base64(attachment)}"


def pdf_name(attachment: Attachment) -> str:
    """OpenAI goes by the ending."""
    return attachment.name if attachment.name.endswith(".pdf") else f"{attachment.name}.pdf"


async def as_seen(
    request: Request, model: str, vision: bool | str, *, sees_results: bool = True
) -> tuple[Request, list[str]]:
    """The request to send to a model with this `vision` setting, and a warning for each file that it does not get."""
    if not (count := sum(len(message.attachments) for message in request.messages)):
        return request, []
    side = _LONGEST_SIDE_OF_MANY if count > _MANY else _LONGEST_SIDE

    def rewrite(message: Message) -> _Rewritten:
        # A result's files may be left out. Those that a model is asked about may not: it would make things up.
        is_result = message.role == "tool" or request.role == "replanner"
        return _rewriter(model, vision if sees_results or not is_result else False, is_result, side)(message)

    # A PDF or a large image can take seconds.
    pairs = await asyncio.to_thread(
        lambda: [rewrite(each) if each.attachments else (None, []) for each in request.messages]
    )
    messages = [new or old for old, (new, _) in zip(request.messages, pairs, strict=True)]
    return replace(request, messages=messages), list(dict.fromkeys(each for _, warnings in pairs for each in warnings))


@lru_cache(maxsize=256)
def _rewriter(model: str, vision: bool | str, is_result: bool, side: int) -> Memo[Message, _Rewritten]:
    return Memo(partial(_rewritten, model, vision, is_result, side))


def _rewritten(model: str, vision: bool | str, is_result: bool, side: int, message: Message) -> _Rewritten:
    texts, kept, warnings = [message.content], [], []
    for attachment in message.attachments:
        name = attachment.name
        if vision is True or (vision and attachment.media_type != PDF):
            kept.append(_within(side, attachment))
            if kept[-1] is not attachment:
                warnings.append(f"'{name}' is larger than providers take, so '{model}' got a smaller copy.")
            continue
        try:
            texts.append(f"[The text of the PDF '{name}', without its pictures]\n{_text_of(attachment)}")
            warnings.append(f"'{model}' cannot see PDFs, so it got only the text of '{name}'.")
        except ConfigError as why:
            if not is_result:
                raise ConfigError(f"'{model}' cannot see '{name}'. {why} Use a model that can see.") from None
            texts.append(f"[You cannot see '{name}', so it is left out. {why}]")
            warnings.append(f"'{model}' cannot see '{name}', so it was left out. {why}")
    if not warnings:
        return None, []
    return replace(message, content="\n\n".join(filter(None, texts)), attachments=tuple(kept)), warnings


def _within(side: int, attachment: Attachment) -> Attachment:
    """A copy of an image that is too large. What Pillow cannot read, or is not there to, is for the server to judge."""
    try:
        image = require("PIL.Image", "images").open(io.BytesIO(attachment.data))
        if max(image.size) <= side and len(attachment.data) <= _MOST_BYTES:
            return attachment
        image = require("PIL.ImageOps", "images").exif_transpose(image).convert("RGBA")
    except Exception:  # a damaged file can raise almost anything
        return attachment
    while True:
        image.thumbnail((side, side))
        paper = require("PIL.Image", "images").new("RGB", image.size, "white")
        paper.paste(image, mask=image)
        paper.save(file := io.BytesIO(), "JPEG", quality=90)
        if file.tell() <= _MOST_BYTES:
            return Attachment(file.getvalue(), name=attachment.name)
        side = max(image.size) * 3 // 4


def _text_of(attachment: Attachment) -> str:
    if attachment.media_type != PDF:
        raise ConfigError("It is an image.")
    require("pypdfium2", "pdf")  # or its absence would read as damage
    try:
        pages = [page.strip() for page in pdf_pages(attachment.data)]
    except Exception as error:  # a damaged file can raise almost anything
        raise ConfigError(f"It is a PDF that is damaged or locked ({describe(error):.200}).") from None
    if not any(pages):
        raise ConfigError("It is a PDF with no text, such as a scan.")
    return "\n".join(f"[Page {number}]\n{text or '(no text)'}" for number, text in enumerate(pages, 1))
