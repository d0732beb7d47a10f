"""The report, in a real browser."""

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from planner_core import Agent, InDoubtError, Require, Step, Tool, ToolCall
from planner_core.audit.exports import Export
from planner_core.testing import ScriptedModel
from tests.audit.journals import (
    PDF,
    Accounts,
    Forgery,
    approve_all,
    billed,
    billing,
    eventful,
    lines_of,
    office_lines,
    planner,
    reviewed,
    save,
    start,
    wide,
)
from tests.helpers import plan
from tests.machine.invoices import JOB
from tests.services import program

pytestmark = pytest.mark.asyncio(loop_scope="module")
PATIENCE = 120_000


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    path = program("chromium")
    expect.set_options(timeout=PATIENCE)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@pytest_asyncio.fixture(loop_scope="module")
async def report(browser, tmp_path):
    """Opens the report of a journal. Afterwards the page must have had no error, and have requested only itself."""
    page, target, seen = await browser.new_page(offline=True), tmp_path / "run.html", []
    page.set_default_timeout(PATIENCE)
    page.on("request", lambda request: seen.append(request.url))
    for event in ("pageerror", "console"):
        page.on(event, lambda happened: seen.append(str(happened)))

    async def open_report(lines, *options, status=0):
        source = tmp_path / "run.jsonl"
        source.write_text(lines.text()) if isinstance(lines, Export) else save(source, lines)
        assert await planner("report", source, "-o", target, *options) == status
        await page.goto(target.as_uri())
        return page

    yield open_report
    await page.close()
    assert seen == [target.as_uri()]


async def test_the_page_shows_plans_approvals_prompts_and_usage(report):
    page = await report(await billed())
    inspector = page.locator("#inspector")
    await expect(page.locator("#verdict")).to_contain_text("Consistent, but not proven.")
    await expect(page.locator("#verdict")).to_have_attribute("data-tone", "wait")
    await expect(page.locator("#plan path")).to_have_count(11)
    await expect(page.locator(".node.earlier")).to_have_count(3)
    await page.locator(".node", has_text="s8").click()
    for text in ("By finance", "credited 120 on INV-204", "credited 35 on INV-219"):
        await expect(inspector).to_contain_text(text)
    await page.get_by_role("button", name="Plan 1").click()
    await expect(page.locator(".node", has_text="s4")).to_contain_text("failed")
    await expect(page.locator(".node", has_text="s5")).to_contain_text("not run")
    await page.locator("#activity tr", has_text="s7/agent.1/@2").press("Enter")
    await expect(inspector).not_to_contain_text("You are writer.")
    await inspector.get_by_text("Exact prompt").click()
    await expect(inspector).to_contain_text("You are writer.")
    await expect(page.locator("#usage tr", has_text="role replanner").locator("td").nth(1)).to_have_text("2")


async def test_the_timeline_stacks_calls_that_overlap_and_shrinks_pauses(report):
    forgery = Forgery(await billed(pace=0.005))
    for record in forgery.records[forgery.index("decision", "approve.2/@1") :]:
        record["header"]["time"] += 86_400
    page = await report(forgery.lines())
    invoices, contract, mail = [
        await page.locator(f'.bar[title^="{name} "]').bounding_box() for name in ("invoices", "contract", "mail")
    ]
    assert invoices["y"] != contract["y"]
    assert contract["x"] < invoices["x"] + invoices["width"] <= mail["x"]
    await expect(page.locator(".gap")).to_have_count(3)
    assert (await page.get_by_title("Paused for 1 d").bounding_box())["width"] < 100


async def test_a_thousand_steps_can_be_searched_and_inspected(report):
    page = await report(await wide(1000))
    await expect(page.locator(".node")).to_have_count(1000)
    assert (await page.locator("#plan").bounding_box())["height"] < 500
    await page.get_by_role("button", name="Show more").click()
    await expect(page.locator("#activity tbody tr")).to_have_count(600)
    await page.get_by_label("Filter").fill("offline")
    await expect(page.locator("#activity tbody tr")).to_have_count(1)
    await page.locator(".node:not(.faded)").click()
    await expect(page.locator("#inspector")).to_contain_text('{"sensor": 998, "base": 1494}')
    await page.get_by_label("Zoom").fill("3")
    assert (await page.locator("#timeline .canvas").bounding_box())["width"] > 4000


async def test_recorded_text_stays_text(report):
    markup = "</script><!--<script><img src=x onerror=console.log(1)><svg onload=console.log(2)>\"'{style}"
    text = markup + "\u202e\x1b\ud800"
    fetch = Tool(markup, function=lambda query: text + "x" * 30_000 + "the end")
    worker = Agent(markup, model=ScriptedModel([ToolCall(markup, {"query": text}), text], name=markup), tools=[fetch])
    steps = [Step(id="s1", task=text, tool=markup, args={"query": text}), Step(id="s2", task=text, agent=markup)]
    page = await report(await lines_of([fetch], [plan(*steps), text], workers=[worker], name=markup))
    for choice in await page.locator(".node, #activity tbody tr").all():
        await choice.dispatch_event("click")
        await page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    await page.locator(".node").first.click()
    await page.get_by_role("button", name="Show all").click()
    await expect(page.locator("#inspector")).to_contain_text("the end")
    await expect(page.locator("#summary")).to_contain_text(markup + r"\u{202e}\u{1b}\u{d800}")
    assert [await page.locator(tag).count() for tag in ("img", "script", "svg")] == [0, 2, 1]


async def test_a_changed_record_is_announced(report):
    page = await report([line.replace('"output":"sent"', '"output":"lost"') for line in await billed()], status=1)
    await expect(page.locator("#verdict summary")).to_contain_text("Verification failed. Record 43")
    await expect(page.locator(".node", has_text="s9")).to_contain_text("no outcome")


async def test_a_journal_with_nothing_intact_still_gives_its_verdict(report):
    page = await report((await billed())[1:], status=1)
    await expect(page.locator("#verdict summary")).to_contain_text("Record 0 was removed")


async def test_a_redacted_export_has_only_its_verdict(report):
    page = await report(Export("t1", await billed()).redact())
    await expect(page.locator("#verdict summary")).to_contain_text("Bodies withheld")
    await expect(page.locator(".bar")).to_have_count(0)


async def test_each_turn_can_be_chosen_on_a_small_dark_screen(report):
    agent = billing()
    await approve_all(agent, await start(agent))
    await agent.run("Thanks.", "support", thread_id="t1")
    page = await report(await agent.store.read("t1"))
    light = await page.evaluate("getComputedStyle(document.body).backgroundColor")
    await page.emulate_media(color_scheme="dark")
    await page.set_viewport_size({"width": 400, "height": 800})
    assert await page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    await expect(page.locator("#summary")).to_contain_text("You are welcome.")
    await page.get_by_label("Turn").select_option(index=0)
    await expect(page.locator(".node")).to_have_count(8)
    assert await page.evaluate("document.documentElement.scrollWidth") <= 400


async def test_a_payment_leads_to_its_approver_and_to_where_its_account_came_from(report):
    page = await report(await office_lines(JOB, approval="effects"))
    inspector, rows = page.locator("#inspector"), page.locator(".preview tbody tr")
    await expect(page.locator(".line", has_text="pay(invoice=").get_by_role("button")).to_have_text("4 × pay")
    await expect(page.locator(".preview")).to_contain_text("6 done; approved by manager")
    await expect(rows.nth(3)).to_contain_text('pay(invoice="i3", amount=13.0, iban="PT3")')
    await expect(rows.nth(3)).to_contain_text('{"id": "r-i3"}')
    await rows.nth(3).click()
    await expect(page.locator(".line.picked")).to_contain_text("pay(invoice=")
    await inspector.locator(".links", has_text="iban came from").get_by_text("purchase_order").click()
    await expect(inspector).to_contain_text('{"amount": 13, "iban": "PT3"}')
    await rows.nth(3).click()
    await inspector.get_by_role("button", name="as call 4 of 6").click()
    await expect(inspector.locator("h2")).to_have_text("Approve 6 calls?")


async def test_an_edit_and_both_times_of_its_approval_stand_beside_the_call(report):
    page = await report(await eventful())
    await page.get_by_label("Turn").select_option(index=0)
    await page.get_by_role("button", name="1 × pay: undone").click()
    inspector = page.locator("#inspector")
    await expect(inspector).to_contain_text("By the program, edited")
    await expect(inspector).to_contain_text('finance edited pay: iban from "PT1" to "PT9"')
    await expect(inspector).to_contain_text("finance, at 2026-03-07 00:00:00 UTC (asked at 2026-03-06 00:00:00 UTC)")
    await expect(page.locator("#activity tr", has_text="Approve pay?")).to_contain_text("asked 0 ms, approved 1 d")
    await inspector.get_by_role("button", name="undo pay").click()
    await expect(page.locator("#summary")).to_contain_text("at the wish of manager")
    await inspector.locator(".links").get_by_role("button", name="pay").click()
    await expect(inspector.locator(".pill")).to_have_text("undone")


async def test_questions_reuse_warnings_and_attachments_are_shown(report):
    page = await report(await eventful())
    await page.get_by_label("Turn").select_option(index=0)
    inspector = page.locator("#inspector")
    await expect(page.locator("#warnings")).to_contain_text("The scan is blurred.")
    assert await page.locator("#summary img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 1
    await page.get_by_role("button", name="Question: answered").click()
    await expect(inspector).to_contain_text("Which account?")
    await expect(inspector.locator("div", has=page.locator("h3:text-is('answer')")).last).to_contain_text("PT1")
    await page.get_by_role("button", name="pay: reused").click()
    await inspector.locator(".links").get_by_role("button").click()
    await expect(inspector).to_contain_text("PT9")
    await page.get_by_role("button", name="1 × scan").click()
    async with page.expect_download() as started:
        await inspector.get_by_role("link", name="Download scan.html.pdf").click()
    assert (await (await started.value).path()).read_bytes() == PDF


async def figures_of(page):
    found = [await each.inner_text() for each in await page.locator(".figures > div").all()]
    return {label: number for number, label in (text.split("\n") for text in found)}


async def test_each_act_of_a_person_is_shown_and_counted_item_by_item(report):
    page = await report(await reviewed())
    counts = {"approvals": "3", "approval made void": "1", "strike": "1", "edit": "1", "doubts settled": "2"}
    figures = await figures_of(page)
    assert figures.items() >= {**counts, "tool calls": "6"}.items()
    assert not any("in doubt" in label for label in figures)
    await expect(page.locator("#acts tbody tr").nth(2)).to_have_text("2026-03-06 00:00:00 UTCbostruck call 3, pay")
    preview = page.locator(".preview")
    await expect(preview).to_contain_text("5 done, 1 struck, 1 not run, 1 settled as done")
    await expect(preview).to_contain_text("approved by bo and cy")
    await expect(preview.locator("td.item")).to_have_text(["i0", "", "i1", "", "i2", "", "i4", ""])
    await expect(preview.locator("tbody tr").nth(4)).to_contain_text("bo edited call 5, pay: amount from 100.0 to 40.0")
    await expect(preview.locator("tbody tr").nth(6)).to_contain_text(
        "cy settled the doubt about pay, a call that they also approved"
    )
    await preview.get_by_text("No call was listed for 1 item").click()
    await expect(preview.locator("li")).to_have_text("i3")
    await expect(page.locator("#items tr", has_text="i3")).to_contain_text("no effect")
    await expect(page.locator("#items tr", has_text="i4")).to_contain_text("pay: settled as done")


async def test_doubts_that_were_sent_again_are_no_approvals_and_no_longer_in_doubt(report):
    faults = {f"i{n}": InDoubtError("no reply") for n in range(4)}
    office = Accounts('for n in range(4):\n    pay(f"i{n}")\nanswer("ok")', approval="effects", faults=faults)
    result = await office.approve(await office.run())
    for _ in range(3):
        result = await office.thread.settle(result.pending[0].id, retry=True, by="clerk")
    figures = await figures_of(await report(await office.lines()))
    assert figures.items() >= {"approval": "1", "doubts settled": "3", "call in doubt": "1", "tool calls": "4"}.items()


async def test_a_call_that_a_crash_cut_short_is_shown_as_a_doubt_with_who_settled_it(report, tmp_path):
    program = 'pay("i0")\nanswer("ok")'
    lines, office = await office_lines(program, approval="effects"), Accounts(approval="effects")
    for seq, line in enumerate(lines[: Forgery(lines).index("outcome", "execute.1-1/s1/@1")]):
        await office.store.append("t1", seq, line)
    (doubt,) = (await office.thread.resume()).pending
    result = await office.thread.settle(doubt.id, output={"id": "r"}, by="Manager")
    page = await report(await office.lines(), "--head", result.head)
    await expect(page.locator("#verdict")).to_have_attribute("data-tone", "good")
    await expect(page.locator(".preview")).to_contain_text(
        "Was in doubt. Manager settled the doubt about pay, a call that they also approved"
    )
    await page.locator(".preview tbody tr").click()
    await expect(page.locator("#inspector .pill")).to_have_text("settled as done")
    await expect(page.locator("#inspector")).to_contain_text("No outcome was recorded.")


async def test_what_the_policy_allows_is_no_approval_by_a_person(report):
    page = await report(await office_lines(JOB, policy=lambda calls, context: Require(approvers=0)))
    figures = await figures_of(page)
    assert (figures["list allowed by the policy"], "approval" in figures) == ("1", False)
    await expect(page.locator("#acts tbody tr")).to_contain_text("the policyapproved 6 calls")


async def test_a_rejected_list_shows_that_nothing_ran(report):
    office = Accounts(JOB, quarantine=True)
    await office.thread.reject((await office.run()).pending[0].digest, by="manager")
    page = await report(await office.lines())
    await expect(page.locator(".preview")).to_contain_text("4 not run; rejected by manager")
    await expect(page.locator(".preview tbody tr").first).to_contain_text("untrusted: invoice, amount, iban")


async def test_a_thousand_calls_of_a_program_can_be_searched_and_followed(report):
    total = "pay(invoice='all', amount=sum(order['amount'] for order in orders))"
    page = await report(await office_lines(JOB.replace("answer(", f"{total}\nanswer("), count=500, approval="effects"))
    rows = page.locator(".preview tbody tr")
    await expect(rows).to_have_count(300)
    await page.get_by_label("Filter").fill("r-all")
    await rows.click()
    await page.locator("#inspector").get_by_role("button", name="purchase_order (many calls)").click()
    await page.locator("#inspector").get_by_role("button", name="Show more (200 left)").click()
    await expect(page.locator("#inspector details")).to_have_count(500)
