"""A real browser, real servers, and what a reviewer does with them."""

import asyncio
import socket

import pytest_asyncio
import uvicorn
from playwright.async_api import async_playwright, expect

from tests.integrations.review.office import Office
from tests.services import program

PATIENCE = 60_000
RUN = "run?thread=t&user=clerk"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    path = program("chromium")
    expect.set_options(timeout=PATIENCE)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@pytest_asyncio.fixture(loop_scope="module")
async def visit(browser):
    """Opens a page as someone. Afterwards no page may have had an error, or broken its content security policy."""
    contexts, faults = [], []

    async def open_page(url, who=None, width=1280):
        contexts.append(await browser.new_context(viewport={"width": width, "height": 900}))
        if who:
            await contexts[-1].add_cookies([{"name": "who", "value": who, "domain": "127.0.0.1", "path": "/"}])
        page = await contexts[-1].new_page()
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
        await page.goto(url)
        return page

    open_page.faults = faults
    yield open_page
    for context in contexts:
        await context.close()
    assert faults == []


@pytest_asyncio.fixture(loop_scope="module")
async def serve(tmp_path):
    """Makes an office, served in this process at its `url`."""
    served = []

    def make(**options):
        office, listener = Office(tmp_path, **options), socket.create_server(("127.0.0.1", 0))
        office.url = f"http://127.0.0.1:{listener.getsockname()[1]}/finance/review/"
        server = uvicorn.Server(uvicorn.Config(office.site, log_config=None, lifespan="off"))
        served.append((office, server, asyncio.create_task(server.serve([listener]))))
        return office

    yield make
    for hold in tmp_path.glob("hold *"):
        hold.unlink()
    for office, server, task in served:
        server.should_exit = True
        await task
        await office.pages.aclose()


def button(page, name):
    return page.get_by_role("button", name=name, exact=isinstance(name, str))


async def press(page, name):
    await button(page, name).click()
    await settled(page)


async def settled(page):
    await expect(page.locator("body[aria-busy]")).to_have_count(0)


async def correct(page, row, name, text):
    await press(page, f"Correct row {row}")
    await page.locator(".editor").get_by_label(name).fill(text)
    await press(page, "Save correction")


async def ready_to_approve(page):
    await page.click("#open-approve")
    await expect(page.locator("dialog#approve")).to_be_visible()
    return page.locator("button[value=approve]")


async def approve(page):
    await (await ready_to_approve(page)).click()
    await settled(page)


async def shows(page, *texts, within="main"):
    for text in texts:
        await expect(page.locator(within)).to_contain_text(text, use_inner_text=True)
