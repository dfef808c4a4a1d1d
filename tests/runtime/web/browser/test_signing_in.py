"""A browser signs in through a real OpenID provider on another site, and works in its project."""

import re
import time

import pytest
from playwright.async_api import expect

from runtime import Runtime
from runtime.cli.server import serving
from tests.runtime.web.browser.support import Visit
from tests.runtime.web.support import PATIENCE, SETTINGS
from tests.runtime.web.test_assigned import assigned
from tests.support import free_port
from tests.support.openid import ROLES, OpenIdProvider
from tests.support.services import TlsProxy


@pytest.fixture(scope="module")
def provider():
    with OpenIdProvider() as provider:
        yield provider


@pytest.fixture
async def visit(browser, provider, sqlite_db, tmp_path):
    """Behind nginx with TLS, under a prefix."""
    with TlsProxy(tmp_path, port := free_port()) as proxy:
        url, roles = f"{proxy.url}/tools/runtime", ROLES | {"chess": {"default": "operator"}}
        settings = SETTINGS | provider.settings | {"oidc_roles": roles}
        async with (
            Runtime(sqlite_db, [assigned()], **settings | {"port": port, "base_url": url}) as rt,
            serving(rt),
            await browser.new_context(ignore_https_errors=True) as context,
        ):
            await provider.serve(url)
            context.set_default_timeout(PATIENCE * 1000)
            visit = Visit(rt, url, context)
            visit.page = await visit.new_tab()
            yield visit
            visit.forgive(401)
            visit.forgive(403)
            assert visit.problems == []


async def sign_in(visit, who, link="Sign in with single sign-on"):
    await visit.follow(link)
    await visit.page.get_by_label("Who").fill(who)
    await visit.page.keyboard.press("Enter")


async def test_a_person_is_refused_or_gets_the_page_that_they_asked_for(visit, provider):
    page, asked = visit.page, f"{visit.url}/waiting?only=approvals"
    run = await visit.rt.trigger("release")
    await page.goto(asked)
    await sign_in(visit, "eve")
    await visit.sees("eve@example.com, and none of your groups has a role here: <b>guests</b>.")

    await sign_in(visit, "bob", "Use another account")
    await visit.sees("bob@example.com", ".account")
    await expect(page).to_have_url(asked)

    await visit.sees("Only Ann@example.com or Bob or the group qa may answer.")
    await visit.press("Approve")
    await visit.confirm("Approve")
    await run.wait(PATIENCE)
    assert (await run.xcom("ask"))["by"] == "bob@example.com"

    other = await visit.new_tab()
    await other.goto(visit.url)
    await expect(other.get_by_text("Live", exact=True)).to_be_visible()
    await visit.press("Sign out", ".account")
    for tab in page, other:
        await expect(tab.get_by_role("link", name="Sign in with single sign-on")).to_be_visible()


async def is_nobody(visit):
    return (await visit.context.request.get(f"{visit.url}/api/v1/me")).status == 401


async def test_a_wrong_answer_gives_no_session_and_a_new_key_does(visit, provider):
    page = visit.page
    await page.goto(visit.url)
    for cause, change in [
        ("nonce", {"claims": {"nonce": "of another sign-in"}}),
        ("aud", {"claims": {"aud": "another client"}}),
        ("iss", {"claims": {"iss": "https://issuer.example"}}),
        ("expired", {"claims": {"exp": int(time.time()) - 120}}),
        ("began in another browser", {"state": "of another sign-in"}),
        ("key", {"new_key": True, "withdrawn_key": True}),
    ]:
        await provider.serve(visit.url, **change)
        await sign_in(visit, "ann", "Use another account")
        await expect(page.get_by_role("alert").first).to_contain_text(re.compile(rf"\b{cause}\b"))
        assert await is_nobody(visit), change

    await provider.serve(visit.url, new_key=True)
    await sign_in(visit, "ann", "Use another account")
    await visit.sees("ann@example.com", ".account")
    assert not await is_nobody(visit)


async def test_an_operator_manages_what_their_project_owns(visit):
    rt, page = visit.rt, visit.page
    await rt.set_variable("region", "everywhere")
    await rt.set_pool("shared", 4)
    await page.goto(f"{visit.url}/variables")
    await sign_in(visit, "bob")
    await visit.press("Add variable")
    await page.get_by_label("Key").first.fill("region")
    await page.get_by_label("Project").select_option("sales")
    await page.get_by_label("Value").first.fill("north")
    await visit.confirm("Save")
    await visit.press("Edit region of sales")
    await page.get_by_label("Value").first.fill("south")
    await visit.confirm("Save")
    assert await rt.get_variable("region", project="sales") == "south"
    await visit.sees("south")
    await visit.press("Delete region of sales")
    await visit.confirm("Delete")
    assert await rt.list_variables(project="sales") == []
    assert await rt.get_variable("region") == "everywhere"

    await visit.follow("Pools", "nav")
    await visit.press("Add pool")
    await page.get_by_label("Name").fill("crm")
    await page.get_by_label("Project").select_option("sales")
    await visit.confirm("Save")
    await expect(page.get_by_role("button", name="Edit crm")).to_be_visible()
    await expect(page.get_by_role("button", name="Edit shared")).to_have_count(0)
    assert [pool.project for pool in await rt.list_pools()] == ["sales", None]
