"""Who is let in, and what the inbox reads. No browser is needed."""

import asyncio
import re
from html import unescape

import httpx
import pytest
from fastapi import FastAPI

from planner_core import Agent, ConfigError, Plan, PlanAndExecuteAgent, Require, ThreadBusyError, tool
from planner_core.cli import main
from planner_core.integrations import review
from planner_core.storage import MemoryStore
from tests.integrations.review.office import Office

RUN = "run?thread=t&user=clerk"
OWN = {"sec-fetch-site": "same-origin"}


@pytest.fixture
async def office(tmp_path):
    office = Office(tmp_path, MemoryStore(), require=Require())
    await office.ask()
    return office


def client(office, who):
    base = "http://127.0.0.1/finance/review/"
    return httpx.AsyncClient(transport=httpx.ASGITransport(office.site), base_url=base, cookies={"who": who})


async def form_of(browser, **fields):
    hidden = re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', (await browser.get(RUN)).text)
    return {**{name: unescape(value) for name, value in hidden}, "do": "approve", **fields}


@pytest.mark.parametrize(("who", "status"), [("nobody", 401), ("eve", 404)])
async def test_a_run_is_only_for_those_who_may_review_its_user(office, who, status):
    form, browser = await form_of(client(office, "ann"), **{"shown-to": who}), client(office, who)
    for path in (RUN, "report?thread=t&user=clerk", "run?thread=t&user=sales", "run?thread=t", "run?thread=t&user="):
        assert (await browser.get(path)).status_code == status
    assert (await browser.post(RUN, json=form, headers=OWN)).status_code == status
    assert "Pay what" not in (await browser.get("")).text
    await office.thread().cancel()
    assert "Pay what" not in (await browser.get("?tab=decided")).text
    assert "Pay what" in (await client(office, "ann").get("?tab=decided")).text
    assert office.paid == []


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (OWN, 303),
        ({"origin": "http://127.0.0.1"}, 303),
        ({}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:81"}, 403),
        ({"sec-fetch-site": "same-site", "origin": "http://127.0.0.1"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
    ],
)
async def test_only_the_pages_themselves_may_post(office, headers, status):
    browser = client(office, "ann")
    assert (await browser.post(RUN, json=await form_of(browser), headers=headers)).status_code == status
    await office.pages.aclose()
    assert len(office.paid) == (4 if status == 303 else 0)


async def test_the_name_comes_from_authenticate_and_never_from_the_form(office):
    ann, bob = client(office, "ann"), client(office, "bob")
    assert (await bob.post(RUN, json=await form_of(ann), headers=OWN)).status_code == 409
    await ann.post(RUN, json=await form_of(ann, by="bob"), headers=OWN)
    await office.pages.aclose()
    assert (await office.thread().reviews())[0].approved_by == ["ann"]


@pytest.mark.parametrize(
    "fields", [{"draft": "{"}, {"do": "strike:x"}, {"do": "edit:99"}, {"editing": "99"}, {"page": ""}, {"do": 1}]
)
async def test_a_form_that_cannot_be_read_changes_nothing(office, fields):
    browser = client(office, "ann")
    assert (await browser.post(RUN, json=await form_of(browser, **fields), headers=OWN)).status_code == 400
    assert office.paid == []


@pytest.mark.parametrize("path", ["", RUN, "report?thread=t&user=clerk", "nowhere"])
async def test_no_page_can_be_framed_or_cached(office, path):
    headers = (await client(office, "ann").get(path)).headers
    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert headers["cache-control"] == "no-store"


async def test_a_decision_that_loses_a_race_is_tried_again(office, monkeypatch):
    browser, append, losses = client(office, "ann"), office.store.append, [ThreadBusyError("Someone was first.")]

    async def losing_once(*args, **options):
        if losses:
            raise losses.pop()
        await append(*args, **options)

    monkeypatch.setattr(office.store, "append", losing_once)
    assert (await browser.post(RUN, json=await form_of(browser), headers=OWN)).status_code == 303
    await office.pages.aclose()
    assert (losses, len(office.paid)) == ([], 4)


async def test_going_on_does_not_take_over_from_a_run_that_is_alive(office, monkeypatch):
    monkeypatch.setattr("planner_core.integrations.review.desk._BRIEF_SECONDS", 0)
    browser = client(office, "ann")
    office.hold("i2")
    await browser.post(RUN, json=await form_of(browser), headers=OWN)
    await office.reached("i2")
    await browser.post(RUN, json=await form_of(browser, do="resume"), headers=OWN)
    office.release("i2")
    await office.pages.aclose()
    assert (await office.thread().result()).ok


@pytest.mark.parametrize("tab", ["waiting", "decided"])
async def test_the_inbox_has_each_run_once_and_reads_only_those_on_the_page(office, monkeypatch, tab):
    for number in range(44):
        code = "answer(ask_user('Sure?'))" if tab == "waiting" else "answer('Done.')"
        await office.ask(0, code, thread=f"q/{number}&", user="sales")
    read, threads_read, found, path = office.store.read, set(), [], f"?tab={tab}"
    monkeypatch.setattr(office.store, "read", lambda thread, *start: threads_read.add(thread) or read(thread, *start))
    while path:
        text = (await client(office, "eve").get(path)).text
        found += re.findall(r'href="(run\?.*?)"', text)
        assert len(threads_read) == len(found)
        path = (more := re.search(r'href="([^"]*)">Next page', text)) and unescape(more[1])
    assert len(set(found)) == len(found) == 44
    assert (await client(office, "eve").get(unescape(found[0]))).status_code == 200
    assert (await client(office, "eve").get(f"?tab={tab}&search=Q/43")).text.count('href="run?') == 1


async def test_a_run_is_read_again_only_once_it_has_changed(office, monkeypatch):
    browser, read, starts = client(office, "ann"), office.store.read, []
    await browser.get(RUN)
    monkeypatch.setattr(office.store, "read", lambda thread, start=0: starts.append(start) or read(thread, start))
    assert "Needs approval" in (await browser.get(RUN)).text
    assert starts == [-1]
    await office.thread().cancel()
    assert "Cancelled" in (await browser.get(RUN)).text


async def test_a_page_that_polls_reads_only_new_records_and_lays_out_no_row_again(office, monkeypatch):
    browser, read, sizes = client(office, "ann"), office.store.read, []
    for point in ("i1", "i3"):
        office.hold(point)
    # As another process would, so the pages know of the run only from the store.
    running = asyncio.create_task(office.thread().approve((await office.thread().result()).pending[0].digest, by="bob"))
    await office.reached("i1")
    assert "Running: 1 of 4 sent" in await words_on(browser)
    office.release("i1")
    await office.reached("i3")

    async def counted(*args):
        sizes.append(len(records := await read(*args)))
        await asyncio.sleep(0)  # so that the pages overlap
        return records

    with monkeypatch.context() as patch:
        patch.setattr(office.store, "read", counted)
        patch.setattr("planner_core.integrations.review.sheet.values_of", None)
        for page in await asyncio.gather(words_on(browser), words_on(browser), words_on(browser)):
            assert "Running: 3 of 4 sent" in page and "Not yet 1 Sent 3" in page
    assert max(sizes) < 10 < len(await read("t"))
    office.release("i3")
    await running
    assert "Done in this run 4 × Pay" in await words_on(browser)


async def test_the_inbox_keeps_its_totals_and_lets_go_of_the_rows(office, monkeypatch):
    for number in range(9):
        await office.ask(thread=f"t{number}")
    browser, read, starts = client(office, "ann"), office.store.read, []
    first = await words_on(browser, "")
    assert first.count("Pay × 4 · 307.00 EUR · 103.00 USD") == 10
    desk = office.pages._desk
    assert sum(bool(run.item().calls) for run in (*desk._runs.values(), *desk._briefs.values())) < 10
    monkeypatch.setattr(office.store, "read", lambda thread, start=0: starts.append(start) or read(thread, start))
    assert (await words_on(browser, ""), starts) == (first, [-1] * 10)
    await browser.post(RUN, json=await form_of(browser), headers=OWN)
    await office.pages.aclose()
    assert re.search("Pay × 4 · 307.00 EUR · 103.00 USD Finished .* ann", await words_on(browser, "?tab=decided"))


async def test_a_page_tells_people_apart_as_the_engine_does(tmp_path):
    office = Office(tmp_path, MemoryStore())
    (item,) = (await office.ask(user="Clerk")).pending
    await office.agent.thread("t", user_id="Clerk").approve(item.digest, by="Ann")
    path = "run?thread=t&user=Clerk"
    assert "You asked for this" in await words_on(client(office, "clerk"), path)
    assert "You have approved" in await words_on(client(office, "ann"), path)
    assert "with yours" in await words_on(client(office, "ann"), "")
    assert "Nothing on this list has been done yet" in await words_on(client(office, "bob"), path)


@pytest.mark.parametrize(("key", "said"), [("secret", "Every record is signed"), ("other", "not with the given key")])
async def test_the_report_checks_the_signatures(tmp_path, key, said):
    office = Office(tmp_path, MemoryStore(), audit_key="secret")
    await office.ask()
    office.site = FastAPI()
    office.site.mount("/finance/review", review.App(office.agent, authenticate=office.authenticate, audit_key=key))
    assert said in (await client(office, "ann").get("report?thread=t&user=clerk")).text


async def test_a_damaged_thread_does_not_hide_the_others(office):
    await office.store.append("broken", 0, "not a record", labels={"status": "in_doubt", "user_id": "clerk"})
    text = (await client(office, "ann").get("")).text
    assert "cannot be read" in text
    assert "Pay what is due" in text
    assert "cannot be read" in (await client(office, "ann").get("run?thread=broken&user=clerk")).text
    assert '"problem":"Record 0' in (await client(office, "ann").get("report?thread=broken&user=clerk")).text


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: review.App(Agent(), authenticate=None), "authenticate must be"),
        (lambda: review.App("shop", authenticate=print), "agent must be"),
        (lambda: review.App(Agent(), authenticate=print, deps={}), "deps"),
        (lambda: review.Reviewer("ann", users="bob"), "users must be"),
        (lambda: review.Reviewer("ann", users=None), "users must be"),
        (lambda: review.Reviewer("", users="all"), "name"),
    ],
)
def test_a_wrong_argument_is_refused(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


def test_the_command_refuses_an_agent_that_keeps_nothing(tmp_path, monkeypatch, capsys):
    (tmp_path / "forgetful.py").write_text("from planner_core import Agent\nagent = Agent()")
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["review", "--agent", "forgetful:agent"]) == 1
    assert "Give the agent a store" in capsys.readouterr().err


async def words_on(browser, path=RUN):
    return " ".join(unescape(re.sub("<.*?>", " ", (await browser.get(path)).text)).split())


@pytest.mark.parametrize("options", [{"quarantine": True}, {"approval": "plan"}, {"approval": "never"}])
async def test_the_totals_of_a_finished_run_count_effects_that_were_on_no_list(tmp_path, options):
    office = Office(tmp_path, MemoryStore(), policy=None, **options)
    result = await office.ask(code="pay('rent', 'Owner', 1000, 'EUR')\nfor n in due():\n    pay(n, 'A', 3, 'EUR')")
    for item in result.pending:
        await office.thread().approve(item.digest, by="ann")
    browser = client(office, "ann")
    assert "Done in this run 5 × Pay 1,012.00 EUR" in await words_on(browser)
    assert "Pay × 5 · 1,012.00 EUR" in await words_on(browser, "?tab=decided")
    rows = await words_on(browser, f"{RUN}&item=effects:unlisted")
    assert "Invoice rent Payee Owner Amount 1,000.00 Currency EUR Done" in rows
    assert "× Due" not in rows and "Allowed by the rules" not in rows


async def test_a_guarded_call_that_was_made_is_shown_as_done_once(tmp_path):
    office = Office(tmp_path, MemoryStore(), policy=None)
    await office.ask(code="close_account(7)")
    await (browser := client(office, "ann")).post(RUN, json=await form_of(browser), headers=OWN)
    await office.pages.aclose()
    page = await words_on(browser)
    assert "Done in this run 1 × Close account" in page and "Account ID 7 Done" in page


async def test_a_part_that_the_rules_allowed_does_not_speak_for_the_whole_run(tmp_path):
    office = Office(tmp_path, MemoryStore(), policy=lambda calls, _: Require(approvers=int(len(calls) > 2)))
    await office.ask(code="mail('a', '1')\nmail('b', '2')\nmail('c', ask_user('What?'))")
    await office.thread().approve((await office.thread().reply("3")).pending[0].digest, by="bob")
    page = await words_on(client(office, "ann"))
    assert "Approvals of this part Allowed by the rules" in page and "whole run, decisions were made by bob" in page


async def test_the_doubt_of_a_cancelled_run_is_settled_and_never_sent_again(tmp_path):
    office = Office(tmp_path, MemoryStore(), policy=None)
    office.lost.add("i1")
    await office.ask()
    await office.thread().cancel()
    browser = client(office, "ann")
    assert "Send it again" not in await words_on(browser)
    stale = await browser.post(RUN, json=await form_of(browser, do="retry"), headers=OWN)
    assert "Nothing was decided for you" in stale.text and "resume()" not in stale.text
    await browser.post(RUN, json=await form_of(browser, do="happened"), headers=OWN)
    page = await words_on(browser)
    assert "Done in this run 1 × Pay 101.00 EUR" in page and "in doubt" not in page.lower()


async def test_pages_that_lack_a_turns_deps_say_who_can_mend_that(tmp_path):
    office = Office(tmp_path, MemoryStore(), require=Require())
    await office.agent.run("Mail", "clerk", thread_id="t", deps=1, plan=Plan.from_code("mail('a', 'b')"))
    browser = client(office, "ann")
    assert "or --deps to a command" in (await browser.post(RUN, json=await form_of(browser), headers=OWN)).text


async def test_a_row_that_fails_after_its_effect_is_shown_as_failed():
    paid = []

    def pay(invoice: str) -> None:
        paid.append(invoice)

    @tool(read_only=True)
    def check(invoice: str) -> None:
        if invoice == "b" and paid:
            raise RuntimeError("the directory is down")

    agent = PlanAndExecuteAgent(tools=[pay, check], approval="effects", on_error="skip", store="memory")
    paused = await agent.run("Pay", "u", thread_id="t", plan=Plan.from_code("for i in 'ab':\n    pay(i)\n    check(i)"))
    await agent.thread("t", user_id="u").approve(paused.pending[0].digest)
    app = review.App(agent, authenticate=lambda _: review.Reviewer("ann", users="all"))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as browser:
        rows = re.findall(r'<tbody id="row-.*?</tbody>', (await browser.get("run?thread=t&user=u")).text, re.S)
    assert [('class="failed' in row, "directory is down" in row) for row in rows] == [(False, False), (True, True)]
