import contextlib
import os
from pathlib import Path

import pytest
from fastapi import FastAPI
from playwright.async_api import async_playwright, expect

from runtime import Runtime
from runtime.cli.server import serving
from tests.runtime.web.browser.support import Visit, World
from tests.runtime.web.support import PATIENCE, SETTINGS, hosted, open_site
from tests.support import eventually, free_port, require
from tests.support.services import TlsProxy

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--ignore-certificate-errors",  # The test makes the proxy's certificate.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
PREFIX = "/tools/runtime"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.slow)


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
def settings():
    return {}


@contextlib.asynccontextmanager
async def served(request, world, settings):
    async with open_site(request.getfixturevalue("sqlite_db"), world.dags(), **settings) as site:
        yield site.rt, site.url


@contextlib.asynccontextmanager
async def mounted(request, world, settings):
    async with served(request, world, settings) as (rt, _):
        host = FastAPI()
        host.mount(PREFIX, rt.asgi(auth="tokens"))
        async with hosted(host) as url:
            yield rt, url + PREFIX


@contextlib.asynccontextmanager
async def standby(request, world, settings):
    """On PostgreSQL. The test acts on the leader, and the browser reaches a standby over TLS."""
    db, port = request.getfixturevalue("postgres_db"), free_port()
    with TlsProxy(request.getfixturevalue("tmp_path"), port) as proxy:
        url = proxy.url + PREFIX
        async with open_site(db, world.dags(), **settings) as first:
            await eventually(lambda: first.rt.is_leader)
            behind = SETTINGS | settings | {"port": port, "base_url": url}
            async with Runtime(db, world.dags(), **behind) as second, serving(second):
                yield first.rt, url
                assert not second.is_leader


SITES = {"served": served, "mounted": mounted, "standby": standby}


@pytest.fixture
async def visit(request, browser, world, settings):
    """A browser that is not signed in yet. The test fails on any error in its console."""
    site = SITES[getattr(request, "param", os.environ.get("BROWSER_SITE", "served"))]
    async with (
        site(request, world, settings) as (rt, url),
        await browser.new_context(
            viewport={"width": 1440, "height": 900},
            timezone_id="Asia/Tokyo",
            ignore_https_errors=True,
        ) as context,
    ):
        context.set_default_timeout(PATIENCE * 1000)
        visit = Visit(rt, url, context)
        visit.page = await visit.new_tab()
        yield visit
        assert visit.problems == []
