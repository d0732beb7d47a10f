"""Servers in processes of their own: killed, racing each other, and started by `planner review`."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import pytest_asyncio
from playwright.async_api import expect

from planner_core import Require
from planner_core.audit import export_thread, verify
from tests.integrations.review.browsing import RUN, approve, correct, press, ready_to_approve, settled, shows
from tests.integrations.review.office import Office
from tests.services import free_port, wait_for_port

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]
ROOT = Path(__file__).parents[3]
ALL_FOUR = [("i1", 101), ("i2", 102), ("i3", 103), ("i4", 104)]


@pytest.fixture
def python():
    processes = []

    def start(*arguments, **options):
        processes.append(subprocess.Popen([sys.executable, "-m", *map(str, arguments)], **{"cwd": ROOT, **options}))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest_asyncio.fixture(loop_scope="module")
async def office(tmp_path, python):
    office = Office(tmp_path, lease=2)

    async def serve(port=None):
        port = port or free_port()
        process = python("tests.integrations.review.office", tmp_path, office.store, port)
        await asyncio.to_thread(wait_for_port, port, process)
        process.port, process.url = port, f"http://127.0.0.1:{port}/finance/review/"
        return process

    office.serve, office.asked = serve, (await office.ask()).pending[0]
    yield office
    await office.agent.aclose()


@pytest.mark.parametrize("point", ["due", "i2"], ids=["before the first effect", "in the middle"])
async def test_a_killed_server_loses_no_decision_and_pays_nothing_twice(office, visit, point):
    await office.thread().approve(office.asked.digest, by="ann")
    server = await office.serve()
    page = await visit(server.url + RUN, "bob")
    office.hold(point)
    await approve(page)
    await office.reached(point)
    server.kill()
    server.wait()
    assert office.paid == ([] if point == "due" else ALL_FOUR[:2])
    office.release(point)
    await shows(page, "did not answer", within="#trouble")
    await office.serve(server.port)
    await shows(page, "This run was interrupted", "Approved by bob")
    await shows(await visit(server.url, "ann"), "Interrupted", within=".inbox")
    await press(page, "Go on from where it stopped")
    if point != "due":
        await shows(page, "Did this happen?", "Payee 2")
        await press(page, "Record that it happened")
    await shows(page, "Finished", "4 × Pay")
    assert office.paid == ALL_FOUR
    (export := office.folder / "export").write_text(await export_thread(office.store, "t"))
    assert verify(export).problem is None


async def two_at_once(office, visit, prepare=None):
    servers = await asyncio.gather(office.serve(), office.serve())
    pages = [await visit(server.url + RUN, who) for server, who in zip(servers, ("ann", "bob"), strict=True)]
    if prepare:
        await prepare(*pages)
    buttons = [await ready_to_approve(page) for page in pages]
    await asyncio.gather(*(each.dispatch_event("click") for each in buttons))
    for page in pages:
        await settled(page)
    return pages


async def test_two_approvers_at_once_both_count(office, visit):
    ann, bob = await two_at_once(office, visit)
    for page in (ann, bob):
        await expect(page.locator("#notice")).to_have_count(0)
        await page.reload()
        await shows(page, "Finished", "Approved by ann", "Approved by bob")
    assert office.paid == ALL_FOUR


async def test_a_strike_against_the_last_approval_has_one_winner_and_the_loser_is_told(office, visit):
    await office.thread().approve(office.asked.digest, by="cy")
    ann, bob = await two_at_once(office, visit, lambda ann, bob: press(ann, "Strike row 1"))
    (item,) = await office.thread().reviews()
    if item.calls[0].struck:
        await shows(bob, "changed while you were looking")
        assert (item.approved_by, office.paid) == (["ann"], [])
    else:
        await shows(ann, "were not applied", "Finished")
        assert (item.approved_by, office.paid) == (["cy", "bob"], ALL_FOUR)


async def links(process, count):
    lines = [await asyncio.to_thread(process.stdout.readline) for _ in range(count)]
    return dict(line.removeprefix("Sign in as ").strip().split(": ") for line in lines)


async def test_the_demo_from_its_links_to_what_was_paid(python, visit):
    env = {**os.environ, "PLANNER_MODEL": "openai:never-called"}
    demo = python("planner_core.cli", "review", "--demo", stdout=subprocess.PIPE, text=True, env=env)
    first, second = [await visit(link) for link in (await links(demo, 2)).values()]
    await shows(first, "Needs approval", "Question", "In doubt")
    await first.get_by_role("link", name="Pay the supplier invoices").click()
    await first.get_by_label("Needs care").check()
    await expect(first.locator(".sheet .label")).to_have_text(["INV-2004", "INV-2019", "INV-2087"])
    await correct(first, 4, "Amount", "1842.50")
    await press(first, "Strike row 19")
    await press(first, "Strike row 87")
    await approve(first)
    approved = await first.locator(".totals .total").inner_text()
    await second.get_by_role("link", name="Pay the supplier invoices").click()
    await approve(second)
    await shows(second, "Finished", "231 × Pay supplier", "Approved by Controller", "Approved by Treasurer")
    assert await second.get_by_label("Done in this run").locator(".total").inner_text() == approved
    await first.get_by_role("link", name="Inbox").click()
    await first.get_by_role("link", name="Refund order").click()
    await press(first, "Record that it happened")
    await shows(first, "Order 58213 is refunded.")
    await first.get_by_role("link", name="Inbox").click()
    await first.get_by_role("link", name="Book the trade fair").click()
    await first.get_by_label("Sales").check()
    await press(first, "Send this answer and go on")
    await shows(first, "booked to Sales")
    demo.send_signal(signal.SIGINT)
    assert await asyncio.to_thread(demo.wait) == 130


async def test_an_agent_is_served_behind_a_token_as_the_login_name(tmp_path, python, visit):
    office = Office(tmp_path, require=Require())
    await office.ask()
    await office.agent.aclose()
    (tmp_path / "shop.py").write_text("from tests.integrations.review.office import Office\nagent = Office('.').agent")
    env = {**os.environ, "LOGNAME": "dana", "PYTHONPATH": f"{os.environ['PYTHONPATH']}{os.pathsep}{ROOT}"}
    options = {"cwd": tmp_path, "env": env, "stdout": subprocess.PIPE, "text": True}
    link = (await links(python("planner_core.cli", "review", "--agent", "shop:agent", **options), 1))["dana"]
    async with httpx.AsyncClient(trust_env=False) as client:
        assert [(await client.get(url)).status_code for url in (f"{link[:-2]}é/", link.rsplit("/", 2)[0])] == [401, 404]
    page = await visit(link + RUN)
    await approve(page)
    await shows(page, "Approved by dana")
