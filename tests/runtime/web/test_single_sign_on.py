"""Signing in through a real OpenID provider, by a client that keeps cookies as a browser does."""

import asyncio
import contextlib
import html
import logging
import re
import time

import httpx
import pytest

from runtime import Client, Principal, Runtime
from runtime.cli.server import serving
from runtime.errors import InvalidInput
from runtime.queries import tokens
from runtime.settings import Settings
from runtime.web import event_stream
from runtime.web.oidc import renewal
from tests.runtime.web.support import PATIENCE, SETTINGS, connect, open_site
from tests.support import free_port
from tests.support.openid import PEOPLE, SECRET, OpenIdProvider

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def provider():
    with OpenIdProvider() as provider:
        yield provider


@pytest.fixture
async def site(sqlite_db, provider):
    async with open_site(sqlite_db, **provider.settings) as site:
        await provider.serve(site.url)
        yield site


async def callback_for(http, who, **query):
    """The address that the provider sends the person back to."""
    answer = await http.get("/sign-in", params=query)
    while "/sign-in/callback?" not in (address := answer.headers.get("location", "")):
        assert answer.status_code in (200, 303), answer.text
        answer = await http.get(answer.url.join(address or f"?who={who}"))
    return httpx.URL(address)


async def sign_in(http, who, **query):
    return await http.get(await callback_for(http, who, **query))


async def outcome(url, who):
    """Who they are here, or why they are nobody."""
    async with connect(url) as http:
        answer, me = await sign_in(http, who), await http.get("/api/v1/me")
    assert (answer.status_code, me.status_code) in ((303, 200), (403, 401))
    return me.json() if me.is_success else refusal(answer)


def refusal(page):
    return html.unescape(re.search('name="refusal" content="([^"<]*)"', page.text)[1])


async def test_groups_give_roles_and_the_audit_names_the_person(site):
    bob = await outcome(site.url, "bob")
    assert (bob["role"], bob["projects"]) == (None, {"sales": "operator"})
    assert bob["groups"] == ["everyone", "sales", "chess"]
    assert "none of your groups has a role here: <b>guests</b>" in await outcome(site.url, "eve")
    assert "did not sign you in: access_denied" in await outcome(site.url, "nobody")
    async with connect(site.url) as http:
        await sign_in(http, "ann")
        assert (await http.post("/api/v1/dags/orders/pause")).is_success
    entries = {(row["actor"], row["action"]) for row in (await site.get("/audit"))["items"]}
    assert {("ann@example.com", "pause"), ("bob@example.com", "sign in")} <= entries


async def test_a_person_and_a_token_of_one_name_stay_apart(site, provider):
    mallory = {"preferred_username": "token:ada", "groups": ["sales"]}
    await provider.serve(site.url, people=PEOPLE | {"mallory": mallory})
    assert (await outcome(site.url, "mallory"))["name"] == "mallory"
    of_sales = site.rt.acting_as(Principal("sam", projects={"sales": "admin"}))
    async with connect(site.url) as bob:
        await sign_in(bob, "bob")
        for admin, name in (of_sales, "bob@example.com"), (site.rt, "token:bob@example.com"):
            token = await of_sales.create_token("bob@example.com", "viewer", projects=["sales"])
            await admin.revoke_token(name)
            async with connect(site.url, token) as program:
                assert (await program.get("/api/v1/me")).status_code == 401
            assert (await bob.get("/api/v1/me")).status_code == 200


async def test_a_session_follows_what_the_provider_now_says_of_its_person(
    site, provider, monkeypatch
):
    async def role(http):
        me = await http.get("/api/v1/me")
        return me.json()["role"] if me.is_success else me.status_code

    async with connect(site.url) as ann, connect(site.url) as bob:
        await sign_in(ann, "ann"), await sign_in(bob, "bob")
        await provider.set_people({"bob": PEOPLE["bob"] | {"groups": ["platform"]}})
        assert (await role(ann), await role(bob)) == ("admin", None)
        monkeypatch.setattr(renewal, "ASK_EVERY", 0)
        assert await role(ann) == 401
        for _ in range(2):  # Each refresh token is good for one use.
            assert await asyncio.gather(role(bob), role(bob)) == ["admin", "admin"]
        with monkeypatch.context() as patch:
            patch.setattr("runtime.web.oidc.provider.PATIENCE", 0)
            assert await role(bob) == "admin"
        await provider.set_people({"bob": PEOPLE["bob"] | {"groups": ["chess"]}})
        assert await role(bob) == 401


async def test_an_id_token_that_is_wrong_in_any_way_is_refused(site, provider):
    await provider.serve(site.url, claims={"note": "signed again, and otherwise right"})
    assert (await outcome(site.url, "ann"))["role"] == "admin"
    for cause, change in [
        ("nonce", {"claims": {"nonce": "of another sign-in"}}),
        ("nonce", {"claims": {"nonce": None}}),
        ("aud", {"claims": {"aud": "another client"}}),
        ("azp", {"claims": {"aud": ["runtime", "other"], "azp": "other"}}),
        ("iss", {"claims": {"iss": "https://issuer.example"}}),
        ("expired", {"claims": {"exp": int(time.time()) - 120}}),
        ("sub", {"claims": {"sub": "bob"}}),
        ("alg", {"header": {"alg": "none"}}),
    ]:
        await provider.serve(site.url, **change)
        assert cause in (await outcome(site.url, "ann")).lower(), change


async def test_a_new_key_counts_at_once_and_the_old_one_no_more(site, provider):
    assert (await outcome(site.url, "ann"))["role"] == "admin"
    await provider.serve(site.url, new_key=True)
    assert (await outcome(site.url, "ann"))["role"] == "admin"
    await provider.serve(site.url, withdrawn_key=True)
    assert "answer is refused" in await outcome(site.url, "ann")


async def test_a_callback_counts_once_and_only_with_its_browser_state_and_issuer(site):
    async with connect(site.url) as http, connect(site.url) as other:
        first, second = [await callback_for(http, "ann", next=page) for page in ("runs", "dags")]
        theirs = await callback_for(other, "bob")
        state = first.params["state"]
        for wrong in state[:-1] + "é", "", theirs.params["state"]:
            page = await http.get(first.copy_set_param("state", wrong))
            assert "began in another browser" in refusal(page)
        page = await other.get(theirs.copy_set_param("code", first.params["code"]))
        assert "answer is refused" in refusal(page)  # It lacks PKCE's verifier.
        page = await http.get(first.copy_set_param("iss", "https://issuer.example"))
        assert "another issuer" in refusal(page)
        assert (await http.get("/api/v1/me")).status_code == 401
        assert (await http.get(second)).headers["location"] == "/dags"
        assert (await http.get(second)).status_code == 403


async def test_the_way_back_leads_only_to_our_pages_through_any_process(db, provider):
    port = free_port()
    url = f"http://127.0.0.1:{port}/tools/runtime"
    settings = SETTINGS | provider.settings | {"base_url": url}
    async with (
        Runtime(db, [], **settings | {"port": port}) as first,
        Runtime(db, [], **settings | {"port": (other := free_port())}) as second,
        serving(first),
        serving(second),
        connect(url) as http,
    ):
        await provider.serve(url)
        for page, expected in {
            "dags/a%2Fb?search=x+y#top": "dags/a%2Fb?search=x+y#top",
            "//elsewhere.example": "",
            "\\elsewhere.example\r\nx: y": "%5Celsewhere.example%0D%0Ax:%20y",
            "https://elsewhere.example": "https://elsewhere.example",  # A page that we lack.
            "dags/%2e%2e/../../other": "",
            "x" * 5000: "",
        }.items():
            callback = await callback_for(http, "ann", next=page)
            answer = await http.get(callback.copy_with(port=other))
            assert answer.headers["location"] == f"/tools/runtime/{expected}"
        assert (await http.get("/api/v1/me")).json()["name"] == "ann@example.com"


SALES = {"sales": "operator"}
AT = "https://example.com/groups"


@pytest.mark.parametrize(
    ("claim", "sent", "expected"),
    [
        ("groups", {"groups": "sales"}, SALES),
        ("realm_access.roles", {"realm_access": {"roles": ["sales"]}}, SALES),
        ("resource_access.a.b.roles", {"resource_access": {"a.b": {"roles": ["sales"]}}}, SALES),
        (AT, {AT: {"sales": {"1": "org"}}}, SALES),
        ("hd roles", {"hd": "everyone", "roles": [None, 7, "a\nb"]}, {"sales": "viewer"}),
        ("groups", {"groups": "sales, platform"}, "none of your groups"),
        ("groups", {"hasgroups": True}, "too many groups"),
        ("email", {"email": "sales", "email_verified": False}, "names no group"),
    ],
)
async def test_groups_are_found_as_providers_send_them(sqlite_db, provider, claim, sent, expected):
    async with open_site(sqlite_db, [], **provider.settings, oidc_groups_claim=claim) as site:
        for in_id_token in True, False:
            changes = {"people": {"kim": sent}, "group_claims": list(sent)}
            await provider.serve(site.url, in_id_token=in_id_token, **changes)
            found = await outcome(site.url, "kim")
            assert found["projects"] == expected if isinstance(found, dict) else expected in found


async def test_an_unverified_address_is_nobodys_name(site, provider):
    claims = {"email": "ann@example.com", "email_verified": False, "groups": ["sales"]}
    for chosen, name in ("kim.k", "kim.k"), ("ann@example.com", "kim"):
        await provider.serve(site.url, people={"kim": claims | {"preferred_username": chosen}})
        assert (await outcome(site.url, "kim"))["name"] == name


@pytest.mark.parametrize(("proof", "secret"), [("client_secret_post", SECRET), ("none", None)])
async def test_other_ways_to_prove_the_client(sqlite_db, provider, proof, secret):
    settings = provider.settings | {"oidc_client_secret": secret}
    async with open_site(sqlite_db, [], **settings) as site:
        await provider.serve(site.url, proof)
        assert (await outcome(site.url, "ann"))["role"] == "admin"


@pytest.mark.parametrize("ending", ["sign-out", "expiry", "revocation"])
async def test_the_end_of_a_session_ends_its_quiet_streams(site, monkeypatch, ending):
    monkeypatch.setattr(event_stream, "LOOK_AGAIN", 0.05)
    for heartbeat in "runtime.web.changes.HEARTBEAT", "runtime.operations.steps.HEARTBEAT":
        monkeypatch.setattr(heartbeat, 3600)
    await site.rt.trigger("release", run_id="r")
    await site.until("/waiting", lambda page: page["items"])
    async with connect(site.url) as http, contextlib.AsyncExitStack() as stack:
        await sign_in(http, "ann")
        paths = "/api/v1/changes", "/api/v1/dags/release/runs/r/tasks/ship/stream"
        streams = [await stack.enter_async_context(http.stream("GET", path)) for path in paths]
        assert [stream.status_code for stream in streams] == [200, 200]
        cookies = httpx.Cookies(http.cookies)
        if ending == "sign-out":
            await http.delete("/api/v1/session")
        elif ending == "revocation":
            await site.rt.revoke_token("ann@example.com")
        else:
            later = time.time() + 8 * 3600 + 1
            monkeypatch.setattr(tokens, "time", type("Later", (), {"time": lambda: later}))
        async with asyncio.timeout(PATIENCE):
            await asyncio.gather(*(stream.aread() for stream in streams))
        http.cookies = cookies
        assert (await http.get("/api/v1/me")).status_code == 401


async def test_changed_settings_count_for_sessions_that_are_open(sqlite_db, provider):
    settings = provider.settings | {"port": free_port()}
    async with connect(f"http://127.0.0.1:{settings['port']}") as http:
        async with open_site(sqlite_db, [], **settings) as site:
            await provider.serve(site.url)
            await sign_in(http, "ann")
        for roles, expected in ({"platform": "viewer"}, "viewer"), ({"other": "admin"}, None):
            changed = settings | {"oidc_roles": roles}
            async with Runtime(sqlite_db, [], **SETTINGS | changed) as rt, serving(rt):
                assert (await http.get("/api/v1/me")).json().get("role") == expected


async def test_a_provider_that_is_down_or_wrong_stops_nothing_else(tmp_path, provider, caplog):
    caplog.set_level(logging.DEBUG)
    for name, issuer, status, cause in [
        ("down", f"http://127.0.0.1:{free_port()}", 502, "cannot be reached"),
        ("other", f"http://127.0.0.1:{provider.port}", 403, "issuer"),
    ]:
        settings = provider.settings | {"oidc_issuer": issuer}
        async with open_site(f"sqlite:///{tmp_path}/{name}.db", [], **settings) as site:
            await provider.serve(site.url)
            page = await site.http.get(f"{site.url}/sign-in")
            assert page.status_code == status and cause in refusal(page)
            assert (await site.get("/me"))["name"] == "ada"
    settings = provider.settings | {"oidc_client_secret": "a-wrong-client-secret"}
    async with open_site(f"sqlite:///{tmp_path}/wrong.db", [], **settings) as site:
        await provider.serve(site.url)
        assert "client authentication failed" in await outcome(site.url, "ann")
        assert "a-wrong-client-secret" not in caplog.text + repr(site.rt.settings)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"oidc_roles": {}}, "lacks oidc_roles"),
        ({"oidc_issuer": None}, "lacks oidc_issuer"),
        ({"oidc_issuer": "http://localhost.example"}, "not a secure address"),
        ({"oidc_roles": {"a": "boss"}}, "boss"),
        ({"oidc_roles": {"a": {"": "admin"}}}, "project"),
    ],
)
def test_wrong_settings_are_refused_by_name(provider, changes, message):
    with pytest.raises(InvalidInput, match=message):
        Settings.load(provider.settings | changes)


async def test_a_program_that_inherits_only_the_secret_works(sqlite_db, monkeypatch):
    monkeypatch.setenv("RUNTIME_OIDC_CLIENT_SECRET", SECRET)
    async with Client(sqlite_db) as client:
        assert await client.list_tokens() == []
