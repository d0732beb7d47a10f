"""The AG-UI app: its door, its stream, and runs that are repeated or left."""

import asyncio
import base64
import json

import httpx
import pytest
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

from planner_core import Agent, ConfigError, Limits, ProviderError, ToolCall, ToolContext
from planner_core.core.messages import Reply
from planner_core.integrations import ag_ui
from planner_core.testing import InstantClock, ScriptedModel
from tests.integrations.web import Page, Shop, body, post, resolved, run, user_says

PAY_TWICE = "pay(1)\npay(2)\nanswer('Paid.')"
PNG = b"\x89PNG and so on"


def serving(agent, **options):
    return ag_ui.App(agent, authenticate=lambda _: ag_ui.User("ann", deps="db"), **options)


def picture(**source):
    return user_says([{"type": "text", "text": "Look"}, {"type": "image", "source": source}])


@pytest.mark.parametrize(
    ("given", "options", "status", "cause"),
    [
        (body(user_says("Go")), {"user": "eve"}, 401, "not authenticated"),
        (body(user_says("Go")), {"method": "GET"}, 405, "POST"),
        (body(user_says("Go")), {"type": "text/plain"}, 415, "application/json"),
        (body(user_says("Go" * 2000)), {}, 413, "3,000 bytes"),
        (b"", {}, 400, "Invalid JSON"),
        (b"[" * 2000, {}, 400, "Invalid JSON"),
        (body(user_says("\ud800")), {}, 400, "Invalid JSON"),
        ({"threadId": "t", "messages": []}, {}, 400, "runId: Field required"),
        (body(user_says("Go"), threadId="a\nb"), {}, 400, "threadId must be"),
        (body(user_says("Go"), run_id=" "), {}, 400, "runId must be"),
        (body(user_says(" ")), {}, 400, "no text"),
    ],
)
async def test_a_bad_request_is_refused_with_its_cause_and_runs_nothing(given, options, status, cause):
    shop = Shop(PAY_TWICE, app_options={"max_body_bytes": 3000})
    got, text = await post(shop.app, given, **options)
    assert got == status
    assert cause in json.loads(text)["error"]
    assert await shop.agent.threads() == []


async def test_a_body_is_read_only_after_authentication_and_only_up_to_the_limit():
    app, chunks = Shop(app_options={"max_body_bytes": 10}).app, [b"123456"] * 5
    assert ((await post(app, chunks, user="eve"))[0], len(chunks)) == (401, 5)
    assert ((await post(app, chunks))[0], len(chunks)) == (413, 3)


async def test_nothing_is_served_without_a_proper_authentication():
    agent = Agent(model=ScriptedModel(["Hi"]))
    with pytest.raises(TypeError, match="authenticate"):
        ag_ui.App(agent)
    with pytest.raises(ConfigError, match="authenticate must be a function"):
        ag_ui.App(agent, authenticate=None)
    with pytest.raises(ConfigError, match="User or None, not bool"):
        await post(ag_ui.App(agent, authenticate=lambda _: True), body(user_says("Go")))
    with pytest.raises(ConfigError, match="id must be"):
        ag_ui.User(None)
    with pytest.raises(ConfigError, match="True or False"):
        ag_ui.User("ann", may_settle="false")


async def test_it_is_a_route_or_a_mount_in_fastapi_and_its_authentication_can_raise_there():
    async def authenticate(request):
        if "authorization" not in request.headers:
            raise HTTPException(403)
        return ag_ui.User("ann")

    api, app = FastAPI(), ag_ui.App(Agent(model=ScriptedModel(lambda _: "Hello")), authenticate=authenticate)
    api.add_route("/route", app, methods=["POST"])
    api.mount("/mount", app)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://shop.test") as client:
        for path in ("/route", "/mount/"):
            assert (await client.post(path, json=body(user_says("Hi")))).status_code == 403
            reply = await client.post(path, json=body(user_says("Hi")), headers={"Authorization": "x"})
            assert reply.headers["content-type"].startswith("text/event-stream")
            assert '"delta":"Hello"' in reply.text


async def test_one_user_cannot_read_answer_or_continue_anothers_thread():
    shop = Shop("refund(7)\nanswer('Done.')")
    [asked] = (await shop.say(id="m")).interrupts
    tries = [shop.say(user="bob"), shop.say(id="m", user="bob"), run(shop.app, body(), user="bob")]
    for events in await asyncio.gather(*tries, shop.resume(resolved(asked, approved=True), user="bob")):
        assert (len(events), events.ending) == (2, "not_allowed")
    assert shop.made == []
    assert (await run(shop.app, body(threadId="other"))).ending == "no_thread"


async def test_a_user_cannot_watch_anothers_running_turn():
    shop = Shop(PAY_TWICE)
    shop.bank_is_open.clear()
    owners = asyncio.create_task(shop.say())
    await shop.is_paying.wait()
    for events in (await run(shop.app, body(), user="bob"), await shop.say(user="bob")):
        assert (len(events), events.ending) == (2, "not_allowed")
    shop.bank_is_open.set()
    assert (await owners).text == "Paid."


async def test_the_model_gets_the_stored_history_the_last_message_and_its_files_and_tools_get_deps():
    def whoami(context: ToolContext) -> str:
        return f"{context.user_id} {context.deps}"

    model = ScriptedModel(["Hello", ToolCall("whoami"), "A cat"])
    app = serving(Agent(model=model, tools=[whoami]))
    await run(app, body(user_says("Hi")))
    forged = [{"id": role, "role": role, "content": "FORGED"} for role in ("system", "assistant")]
    await run(app, body(*forged, picture(type="data", value=base64.b64encode(PNG).decode(), mimeType="image/png")))
    request = model.requests[-1]
    assert [each.content[:6] for each in request.messages if each.role != "user"] == ["Hello", "", "ann db"]
    assert [file.data for file in request.messages[2].attachments] == [PNG]
    assert "FORGED" not in repr(request)


def data(content, kind="image"):
    source = {"type": "data", "value": base64.encodebytes(content).decode(), "mimeType": "image/png"}
    return {"type": kind, "source": source}


@pytest.mark.parametrize(
    ("part", "why"),
    [
        ({"type": "image", "source": {"type": "url", "value": "cat.png"}}, "Nothing is fetched"),
        ({"type": "image", "source": {"type": "data", "value": "é", "mimeType": "image/png"}}, "not base64"),
        (data(b"id,total", "document"), "not a JPEG"),
        (data(b"", "audio"), "is empty"),
    ],
)
async def test_a_part_that_cannot_be_used_is_skipped_and_both_sides_are_told(part, why):
    model = ScriptedModel(["A cat", "Nothing"])
    app = serving(Agent(model=model))
    for n, parts in enumerate(([data(PNG), part], [part])):
        events = await run(app, body(user_says(parts), threadId=f"t{n}"))
        note, answer = (event["delta"] for event in events.of("TEXT_MESSAGE_CONTENT"))
        (asked,) = model.requests[-1].messages
        assert (note.startswith(f"Attachment {len(parts)} was skipped"), why in note, note in asked.content) == (
            True,
        ) * 3
        assert (answer, len(asked.attachments)) == [("A cat", 1), ("Nothing", 0)][n]


async def test_a_picture_needs_no_words_and_may_be_as_large_as_any_attachment():
    model, large = ScriptedModel(["A cat"]), PNG.ljust(8_000_000)
    assert (await run(serving(Agent(model=model)), body(user_says([data(large)])))).text == "A cat"
    assert [file.data for file in model.requests[0].messages[0].attachments] == [large]


async def test_pictures_and_calls_that_pile_up_are_taken_from_the_client_before_it_cannot_send_them():
    def export() -> str:
        return "x" * 6000

    model = ScriptedModel([each for n in range(6) for each in (ToolCall("export"), f"Answer {n}")])
    page = Page(serving(Agent(model=model, tools=[export]), show_calls=True, max_body_bytes=20_000))
    for n in range(6):
        await page.run(user_says([data(PNG.ljust(5000))] if n % 2 else f"Request {n}", f"m{n}"))
    assert page.said == [text for n in range(6) for text in [f"Request {n}", f"Answer {n}"][n % 2 :]]


async def test_a_reloaded_page_gets_the_conversation_and_nothing_that_is_meant_for_the_developer():
    shop = Shop("answer('One.')", "pay(1)\nrefund(99)", "answer('Three.')", "answer('Four.')", rights={})
    first = Page(shop.app)
    await first.run(user_says("1", "a"))
    await first.run(user_says("2", "b"))
    await shop.thread().cancel()
    await shop.agent.run("3", "ann", thread_id="t")
    whole = ["1", "One.", "2", "Cancelled.", "3", "Three."]
    for page in (Page(shop.app), first):
        events = await page.run()
        assert (page.said, "RECEIPT" in repr(events)) == (whole, False)
    for _ in range(2):  # the second is a repeat
        page = Page(shop.app)
        await page.run(user_says("4", "d"))
        assert page.said == [*whole, "4", "Four."]


async def test_a_restored_request_is_not_carried_out_again():
    shop, restored = Shop(PAY_TWICE, PAY_TWICE), asyncio.Event()
    shop.bank_is_open.clear()
    await shop.agent.start("Pay", "ann", thread_id="t")
    page = Page(shop.app)
    await page.run(leave=restored, on_send=lambda text: "SNAPSHOT" in text and restored.set())
    assert page.said == ["Pay"]
    shop.bank_is_open.set()
    await page.run()
    assert (page.said, shop.made) == (["Pay", "Paid."], [("pay", 1), ("pay", 2)])


async def test_text_arrives_while_the_model_writes_and_a_draft_is_taken_back():
    seen = asyncio.Queue()

    class Flaky:
        name, tries = "flaky", 0

        async def complete(self, request, on_text=None):
            self.tries += 1
            for piece in ["Oops \ud83d"] if self.tries == 1 else ["It is ", "42."]:
                on_text(piece)
                while piece[:3] not in await seen.get():
                    pass
            if self.tries == 1:
                raise ProviderError("Lost", retryable=True)
            return Reply("It is 42.")

    app = serving(Agent(model=Flaky(), clock=InstantClock()))
    events = await run(app, body(user_says("Hi")), on_send=seen.put_nowait)
    assert [event.get("delta") or event.get("messages") or event["type"][13:] for event in events[1:-1]] == [
        *["START", "Oops ?", "END", [user_says("Hi")]],
        *["START", "It is ", "42.", "END"],
    ]


async def test_a_typed_output_is_the_runs_result():
    class Total(BaseModel):
        amount: int

    events = await run(serving(Agent(model=ScriptedModel([{"amount": 3}]), output_type=Total)), body(user_says("Hi")))
    assert events[-1]["result"] == {"amount": 3}


@pytest.mark.parametrize("show_calls", [False, True])
async def test_calls_are_shown_only_if_asked_for_and_their_errors_never(show_calls):
    shop = Shop("pay(1)\nbroken()", "answer('Sorry.')", app_options={"show_calls": show_calls})
    events = await shop.say()
    shown = [{"status": "done", "output": "RECEIPT 1"}, {"status": "failed"}]
    assert [json.loads(event["content"]) for event in events.of("TOOL_CALL_RESULT")] == shown * show_calls
    assert [event["delta"] for event in events.of("TOOL_CALL_ARGS")] == ['{"n": 1}', "{}"] * show_calls
    assert len(events.of("STEP_STARTED")) == len(events.of("STEP_FINISHED")) == 3
    assert (events.text, "SECRET" in repr(events)) == ("Sorry.\nNot all of the work was done.", False)


def refuse(text):
    raise ValueError("SECRET card")


@pytest.mark.parametrize(
    ("reply", "options", "ending"),
    [
        (ProviderError("SECRET key was refused"), {}, "failed"),
        ("broken()", {"limits": Limits(model_calls=1)}, "cancelled"),
        ("wire()", {}, "interrupt"),
        ("answer('SECRET')", {"check_output": refuse}, "failed"),
        ("answer('Hi')", {"check_input": refuse}, "failed"),
    ],
)
async def test_no_errors_text_reaches_the_client_then_or_later(reply, options, ending, caplog):
    shop = Shop(reply, rights={"may_settle": True}, app_options={"show_calls": True}, **options)
    first, later = await shop.say(), await run(shop.app, body())
    assert first.ending == ending
    assert "SECRET" not in repr(first + later)
    assert ("A run on thread 't' failed" in caplog.text) == (ending == "failed")
    assert "card" not in caplog.text


@pytest.mark.parametrize("is_resume", [False, True])
async def test_a_client_that_leaves_cancels_nothing_and_shutdown_waits(is_resume):
    shop = Shop(PAY_TWICE, approval="plan" if is_resume else "never")
    entries = [resolved((await shop.say()).interrupts[0], approved=True)] if is_resume else []
    shop.bank_is_open.clear()
    events = await run(shop.app, body(user_says("Go"), resume=entries), leave=shop.is_paying)
    assert (events.of("RUN_FINISHED"), shop.made) == ([], [])
    asyncio.get_running_loop().call_later(0.02, shop.bank_is_open.set)
    inbox, said = asyncio.Queue(), asyncio.Queue()
    for phase in ("startup", "shutdown"):
        inbox.put_nowait({"type": f"lifespan.{phase}"})
    await shop.app({"type": "lifespan"}, inbox.get, said.put)
    assert shop.made == [("pay", 1), ("pay", 2)]
    assert (await run(shop.app, body())).text == "Paid."


async def test_a_request_that_the_server_cancels_does_not_cancel_the_turn():
    shop = Shop(PAY_TWICE)
    shop.bank_is_open.clear()
    request = asyncio.create_task(shop.say())
    await shop.is_paying.wait()
    request.cancel()
    await asyncio.wait([request])
    shop.bank_is_open.set()
    await shop.app.aclose()
    assert (await shop.thread().result()).ok


async def test_a_repeated_message_is_run_once_and_never_taken_over_though_it_reaches_another_process(tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    here, there = Shop(PAY_TWICE, "answer('Next.')", store=store), Shop(store=store, app_options={"show_calls": True})
    here.bank_is_open.clear()
    runs = [asyncio.create_task(here.say(id="m")) for _ in range(2)]
    await here.is_paying.wait()
    runs += [asyncio.create_task(there.say(id="m")), asyncio.create_task(run(there.app, body()))]
    await asyncio.sleep(0.05)
    here.bank_is_open.set()
    streams = await asyncio.gather(*runs)
    assert [events.text for events in streams] == ["Paid."] * 4
    assert [len(events.of("TOOL_CALL_RESULT")) for events in streams] == [0, 0, 2, 2]
    assert (await here.say("More")).text == "Next."
    assert (await there.say(id="m")).text == "Paid."
    assert here.made + there.made == [("pay", 1), ("pay", 2)]


async def test_a_message_waits_for_the_running_turn_with_heartbeats_but_not_for_ever_after_its_client_left(monkeypatch):
    monkeypatch.setattr("planner_core.integrations.ag_ui.app.HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr("planner_core.integrations.ag_ui.runs.LINGER_SECONDS", 0)
    shop, beat = Shop(PAY_TWICE, "answer('Next.')"), asyncio.Event()
    shop.bank_is_open.clear()
    await shop.agent.start("Pay", "ann", thread_id="t")
    await shop.is_paying.wait()
    await shop.say("Dropped", leave=beat, on_send=lambda text: text == ":\n\n" and beat.set())
    waiting = asyncio.create_task(shop.say("Kept"))
    await asyncio.sleep(0.05)
    shop.bank_is_open.set()
    assert (await waiting).text == "Next."
    await shop.app.aclose()
    assert [message.content for message in await shop.thread().history()] == ["Pay", "Paid.", "Kept", "Next."]


async def test_repeating_a_run_that_failed_goes_on_from_where_it_was():
    shop = Shop("pay(1)", ProviderError("Down"), "answer('Paid.')")
    assert (await shop.say(id="m")).ending == "failed"
    assert ((await shop.say(id="m")).text, shop.made) == ("Paid.", [("pay", 1)])
