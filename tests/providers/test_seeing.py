"""Attachments in each wire format, and what a model that cannot see gets instead."""

import base64
import io
import json
import random
import sys

import httpx
import pypdf
import pytest
from PIL import Image
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from planner_core import ConfigError, Message, ProviderError, Request, ToolCall, tool
from planner_core.agents.models import model_from
from planner_core.core.attachments import Attachment
from planner_core.providers.local import LocalModel


def pdf_of(text):
    def named(**fields):
        return DictionaryObject({NameObject(f"/{name}"): field for name, field in fields.items()})

    writer, content, file = pypdf.PdfWriter(), DecodedStreamObject(), io.BytesIO()
    page = writer.add_blank_page(300, 100)
    font = named(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    page[NameObject("/Resources")] = named(Font=named(F=font))
    content.set_data(f"BT /F 12 Tf 10 50 Td ({text}) Tj ET".encode())
    page.replace_contents(content)
    writer.write(file)
    return file.getvalue()


PHOTO = Attachment(b"\x89PNG\r\n\x1a\npixels", name="photo.png")
BILL = Attachment(pdf_of("Total 42 EUR"), name="bill.pdf")


def asking(*attachments, text="Read these"):
    return Request("agent", "", [Message("user", text, attachments=attachments)])


def returning(*attachments):
    calls = (ToolCall("scan", {}, "c1"), ToolCall("scan", {}, "c2"))
    results = [Message("tool", "Scanned", call_id="c1", attachments=attachments), Message("tool", "No", call_id="c2")]
    return Request("agent", "", [Message("user", "Scan"), Message("assistant", tool_calls=calls), *results])


def parts_for(kind):
    photo, bill = (base64.b64encode(attachment.data).decode() for attachment in (PHOTO, BILL))
    url, file = (
        f"data:image/png;base64,{photo}",
        {"filename": "bill.pdf", "file_data": f"data:application/pdf;base64,{bill}"},
    )
    return {
        "chat": [{"type": "image_url", "image_url": {"url": url}}, {"type": "file", "file": file}],
        "responses": [{"type": "input_image", "image_url": url, "detail": "auto"}, {"type": "input_file", **file}],
        "anthropic": [
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": photo}},
            {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": bill}},
        ],
    }[kind]


async def sent(provider, request, **settings):
    provider.script("Seen.")
    reply = await model_from(provider.model, settings=settings).complete(request)
    body = provider.bodies[-1]
    return body.get("input") or body["messages"], reply.warnings


@pytest.mark.parametrize("text", ["Read these", ""])
async def test_a_users_files(provider_of, kind, text):
    (message,), warnings = await sent(provider_of(kind), asking(PHOTO, BILL, text=text))
    parts = [{name: part[name] for name in part if name != "cache_control"} for part in message["content"]]
    assert [part for part in parts if "text" not in part] == parts_for(kind)
    assert ([part["text"] for part in parts if "text" in part], warnings) == ([text] if text else [], ())


async def test_a_tools_files(provider_of, kind):
    messages, _ = await sent(provider_of(kind), returning(PHOTO, BILL))
    if kind == "chat":
        assert [message["role"] for message in messages] == ["user", "assistant", "tool", "tool", "assistant", "user"]
        assert messages[2]["tool_call_id"] in messages[-1]["content"][0]["text"]
        parts = messages[-1]["content"]
    else:
        parts = messages[-2]["output"] if kind == "responses" else messages[-1]["content"][0]["content"]
    assert [part for part in parts if "text" not in part] == parts_for(kind)


async def test_without_vision_a_pdf_is_its_text_and_a_tools_image_is_a_placeholder(provider_of, kind):
    messages, warnings = await sent(provider_of(kind), returning(PHOTO, BILL), vision=False)
    text = json.dumps(messages)
    assert ("Total 42 EUR" in text, "cannot see 'photo.png'" in text, "base64" in text) == (True, True, False)
    assert ["photo.png" in warnings[0], "only the text of 'bill.pdf'" in warnings[1]] == [True, True]


async def test_a_server_that_takes_only_images(provider_of):
    (message,), _ = await sent(provider_of("chat"), asking(PHOTO, BILL), vision="images")
    assert "Total 42 EUR" in message["content"][0]["text"]
    assert message["content"][1:] == parts_for("chat")[:1]


@pytest.mark.parametrize(
    ("attachment", "why"),
    [(PHOTO, "an image"), (Attachment(pdf_of("")), "no text"), (Attachment(b"%PDF-1.7 and no more"), "damaged")],
)
async def test_a_users_file_that_has_no_text_is_refused_before_any_call(provider_of, attachment, why):
    for model in (model_from(provider_of("chat").model, settings={"vision": False}), LocalModel("owner/never-fetched")):
        with pytest.raises(ConfigError, match=f"cannot see.*{why}.*Use a model that can see"):
            await model.complete(asking(attachment))


async def test_a_servers_refusal_of_an_image_names_the_setting(provider_of):
    provider = provider_of("chat")
    provider.script(httpx.Response(400, json={"error": {"message": "m is not a multimodal model"}}))
    with pytest.raises(ProviderError, match="vision=False"):
        await model_from(provider.model).complete(asking(PHOTO))


def picture(size, noisy=False):
    pixels = random.Random(1).randbytes(size[0] * size[1] * 3) if noisy else bytes(size[0] * size[1] * 3)
    Image.frombytes("RGB", size, pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return Attachment(file.getvalue(), name="shot.png")


def files_in(request):
    return [file for message in request.messages for file in message.attachments]


@pytest.mark.parametrize(
    ("size", "count", "sent_size"),
    [((90, 9000), 1, (80, 8000)), ((90, 8000), 20, (90, 8000)), ((80, 4000), 21, (40, 2000))],
)
async def test_an_image_that_is_too_large_is_shrunk(provider_of, kind, size, count, sent_size):
    provider = provider_of(kind)
    _, warnings = await sent(provider, returning(*[picture(size)] * count))
    assert [Image.open(io.BytesIO(file.data)).size for file in files_in(provider.requests[0])] == [sent_size] * count
    assert ["smaller copy" in warning for warning in warnings] == [True] * (size != sent_size)


async def test_an_image_of_too_many_bytes_is_made_lighter(provider_of):
    provider, heavy = provider_of("anthropic"), picture((1200, 1200), noisy=True)
    await sent(provider, asking(heavy))
    assert len(files_in(provider.requests[0])[0].data) * 4 / 3 <= 5_000_000 < len(heavy.data) * 4 / 3


TOO_TALL = httpx.Response(400, json={"error": {"message": "One of the image dimensions exceed max allowed size"}})


@pytest.mark.parametrize("refusal", [TOO_TALL, httpx.Response(413)])
async def test_a_results_file_that_the_server_refuses_is_left_out(provider_of, kind, monkeypatch, refusal):
    provider, shot = provider_of(kind), picture((90, 9000))
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    provider.script(ToolCall("look", {}, "c"), refusal, "I cannot see it.")
    result = await provider.agent(tools=[tool(name="look")(lambda: shot)]).run("Look")
    assert [len(files_in(request)) for request in provider.requests] == [0, 1, 0]
    assert (result.ok, "refused a file" in result.warnings[0], "'shot.png'" in result.warnings[1]) == (True, True, True)


@pytest.mark.parametrize(("settings", "rejections"), [({}, [TOO_TALL]), ({"vision": False}, [])])
async def test_a_replanner_does_without_a_results_image(provider_of, settings, rejections):
    provider = provider_of("anthropic")
    provider.script('{"steps": [{"id": "s1", "tool": "look", "args": {}}]}', *rejections, '{"answer": "Unseen."}')
    result = await provider.planner(tools=[tool(name="look")(lambda: PHOTO)], model_settings=settings).run("Look")
    assert (result.response, "left out" in result.warnings[-1]) == ("Unseen.", True)
