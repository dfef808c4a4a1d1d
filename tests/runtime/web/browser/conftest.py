import contextlib

import pytest
from fastapi import FastAPI
from playwright.async_api import async_playwright, expect

from tests.runtime.web.browser.support import Visit, World
from tests.runtime.web.support import PATIENCE, hosted, open_site
from tests.support import require

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PREFIX = "/tools/runtime"


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def browser(anyio_backend):
    program = require("chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        await browser.close()


@pytest.fixture
def world():
    return World()


@pytest.fixture
async def visit(request, browser, world, sqlite_db):
    """A browser that is not signed in yet. The test fails on any error in its console."""
    async with contextlib.AsyncExitStack() as stack:
        site = await stack.enter_async_context(open_site(sqlite_db, world.dags()))
        url = site.url
        if getattr(request, "param", None) == "mounted":
            host = FastAPI()
            host.mount(PREFIX, site.rt.asgi(auth="tokens"))
            url = await stack.enter_async_context(hosted(host)) + PREFIX
        context = await browser.new_context(
            viewport={"width": 1440, "height": 900}, timezone_id="Asia/Tokyo"
        )
        stack.push_async_callback(context.close)
        context.set_default_timeout(PATIENCE * 1000)
        visit = Visit(site.rt, url, context)
        visit.page = await visit.new_tab()
        yield visit
        assert visit.problems == []
