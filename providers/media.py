"""Attachments on the wire, and what stands in for those that a model cannot take."""

from __future__ import annotations

import asyncio
import base64
import io
from dataclasses import replace
from functools import partial

from planner_core.context.files import pdf_pages
from planner_core.core.attachments import PDF, Attachment
from planner_core.core.errors import ConfigError, describe, require
from planner_core.core.memo import Memo
from planner_core.core.messages import Message, Request

# Anthropic's limits, which other hosted providers meet or exceed.
_LONGEST_SIDE, _LONGEST_SIDE_OF_MANY, _MANY = 8_000, 2_000, 20
_MOST_BYTES = 3_750_000  # 5 MB as base64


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
    shrunk, warnings = _SHRUNK_AMONG_MANY if count > _MANY else _SHRUNK, []

    def seen(message: Message) -> Message:
        # A result's files may be left out. Those that a model is asked about may not: it would make things up.
        is_result = message.role == "tool" or request.role == "replanner"
        texts, kept = [message.content], []
        for file in message.attachments:
            if (vision is True or (vision and file.media_type != PDF)) and (sees_results or not is_result):
                kept.append(shrunk(file) or file)
                if kept[-1] is not file:
                    warnings.append(f"'{file.name}' is larger than providers take, so '{model}' got a smaller copy.")
                continue
            try:
                texts.append(f"[The text of the PDF '{file.name}', without its pictures]\n{_text_of(file)}")
                warnings.append(f"'{model}' cannot see PDFs, so it got only the text of '{file.name}'.")
            except ConfigError as why:
                if not is_result:
                    raise ConfigError(f"'{model}' cannot see '{file.name}'. {why} Use a model that can see.") from None
                texts.append(f"[You cannot see '{file.name}', so it is left out. {why}]")
                warnings.append(f"'{model}' cannot see '{file.name}', so it was left out. {why}")
        return replace(message, content="\n\n".join(filter(None, texts)), attachments=tuple(kept))

    # A PDF or a large image can take seconds.
    messages = await asyncio.to_thread(lambda: [seen(each) if each.attachments else each for each in request.messages])
    return replace(request, messages=messages), list(dict.fromkeys(warnings))


def _within(side: int, attachment: Attachment) -> Attachment | None:
    """A copy of an image that is too large. What Pillow cannot read, or is not there to, is for the server to judge."""
    try:
        image = require("PIL.Image", "images").open(io.BytesIO(attachment.data))
        if max(image.size) <= side and len(attachment.data) <= _MOST_BYTES:
            return None
        image = require("PIL.ImageOps", "images").exif_transpose(image).convert("RGBA")
    except Exception:  # a damaged file can raise almost anything
        return None
    while True:
        image.thumbnail((side, side))
        paper = require("PIL.Image", "images").new("RGB", image.size, "white")
        paper.paste(image, mask=image)
        paper.save(file := io.BytesIO(), "JPEG", quality=90)
        if file.tell() <= _MOST_BYTES:
            return Attachment(file.getvalue(), name=attachment.name)
        side = max(image.size) * 3 // 4


_SHRUNK, _SHRUNK_AMONG_MANY = Memo(partial(_within, _LONGEST_SIDE)), Memo(partial(_within, _LONGEST_SIDE_OF_MANY))


@Memo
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
