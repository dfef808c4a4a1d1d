"""Who may do what: tokens, roles, sessions, other sites, and a host's own authentication."""

import re
import socket
import time

import pytest
from fastapi import FastAPI, HTTPException

from runtime import Runtime
from runtime.cli.server import serving
from runtime.errors import Conflict, InvalidInput, OperationError
from runtime.principal import ROLES
from runtime.queries import tokens
from runtime.web.api import ROUTES
from tests.runtime.web.support import changes, connect, daily, hosted, open_site
from tests.support import free_port

OPEN = {("GET", "/health"), ("POST", "/api/v1/session")}
ADMINS_ONLY = re.compile(
    r"(PUT|DELETE) /api/v1/(dags|pools|variables|connections)|\w+ .*/(tokens|full-difference)"
)
OPERATORS_READ = re.compile(r"GET /api/v1/(variables|connections)")


def least_role(route):
    """The policy, said apart from the table that is tested."""
    line = f"{route.method} {route.address}"
    if ADMINS_ONLY.match(line) and not line.endswith("/note"):
        return "admin"
    is_change = route.method != "GET" and route.path != "/session"
    return "operator" if is_change or OPERATORS_READ.match(line) else "viewer"


async def status(http, route):
    address = re.sub(r"{\w+}", "1", route.address)
    # Only a pool's fields say whose it is to be.
    body = {"slots": 1} if (route.method, route.path) == ("PUT", "/pools/{name}") else None
    async with http.stream(route.method, address, json=body) as response:
        return response.status_code


async def test_every_route_asks_for_a_token_and_its_role(site):
    guarded = [route for route in ROUTES if (route.method, route.address) not in OPEN]
    assert len(guarded) == len(ROUTES) - len(OPEN)
    for token in None, "rt_made-up":
        async with connect(site.url, token) as http:
            assert {await status(http, route) for route in guarded} == {401}
    for rank, role in enumerate(ROLES):
        async with connect(site.url, await site.rt.create_token(role, role)) as http:
            for route in guarded:
                code = await status(http, route)
                if ROLES.index(least_role(route)) > rank:
                    assert code == 403, (role, route.address)
                else:
                    assert code in (200, 204, 400, 404), (role, route.address)


async def test_a_token_is_stored_hashed_and_ends_when_revoked(each_site):
    site = each_site
    made = await site.post("/tokens", name="ci/main", role="operator")
    stored = await site.rt.session.db.fetch("SELECT * FROM access_token")
    assert made["token"][3:] not in repr(stored) + repr(await site.get("/tokens"))
    with pytest.raises(Conflict, match="ci/main"):
        await site.rt.create_token("ci/main", "admin")
    async with connect(f"{site.url}/api/v1", made["token"]) as http, connect(site.url) as browser:
        await browser.post("/api/v1/session", json={"token": made["token"]})
        assert (await browser.get("/api/v1/me")).json() == (await http.get("/me")).json()
        assert (await http.get("/me")).json()["role"] == "operator"
        async with changes(http) as events:
            assert (await site.http.delete("/tokens/ci%2Fmain")).status_code == 204
            await site.run("daily", "unseen")
            assert [event async for event in events] == []
        assert (await http.get("/me")).status_code == 401
        assert (await browser.get("/api/v1/me")).status_code == 401
    actions = [row["action"] for row in (await site.get("/audit"))["items"]]
    assert {"create token", "revoke token"} <= set(actions)


async def test_tokens_their_sessions_and_links_expire(site, monkeypatch):
    token, now = await site.rt.create_token("brief", "viewer", days=1), time.time()
    async with connect(site.url, token) as http, connect(site.url) as browser:
        await browser.post("/api/v1/session", json={"token": token})
        monkeypatch.setattr(tokens, "time", type("Later", (), {"time": lambda: now + 25 * 3600}))
        assert (await http.get("/api/v1/me")).status_code == 401
        assert (await browser.get("/api/v1/me")).status_code == 401
        late = await browser.post("/api/v1/session", json={"token": site.link.split("=")[1]})
        assert late.status_code == 401
    assert [each.name for each in await site.rt.list_tokens()] == ["ada"]


async def test_the_sign_in_link_works_once_and_signing_out_ends_the_session(each_site):
    address, _, secret = each_site.link.partition("/#token=")
    async with connect(address) as browser, connect(address, secret) as latecomer:
        answer = await browser.post("/api/v1/session", json={"token": secret})
        cookie = answer.headers["set-cookie"]
        assert secret not in cookie
        assert {"HttpOnly", "SameSite=strict", "Path=/api/v1"} <= set(cookie.split("; "))
        assert (await browser.get("/api/v1/me")).json()["role"] == "admin"
        assert (await latecomer.get("/api/v1/me")).status_code == 401
        assert (await latecomer.post("/api/v1/session", json={"token": secret})).status_code == 401

        assert (await browser.delete("/api/v1/session")).status_code == 204
        kept = await browser.get("/api/v1/me", headers={"cookie": cookie.partition(";")[0]})
        assert kept.status_code == 401


async def test_another_site_cannot_use_the_cookie(site):
    async def pause(**headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return (await browser.post("/api/v1/dags/orders/pause", headers=named)).status_code

    async with connect(site.url) as browser:
        await browser.post("/api/v1/session", json={"token": site.link.split("=")[1]})
        assert await pause(sec_fetch_site="cross-site") == 403
        assert await pause(sec_fetch_site="same-site") == 403  # Another port of this host.
        assert await pause(origin="http://elsewhere.example") == 403
        assert await pause(origin="null") == 403
        assert not (await site.get("/dags/orders"))["paused"]
        assert await pause(origin=site.url) == await pause(sec_fetch_site="same-origin") == 204


async def test_pages_and_files_are_served_under_a_strict_policy(site):
    async with connect(site.url) as http:
        page = await http.get("/dags/a%2Fb/runs/c/tasks/d?map_index=1")
        assert '<base href="/">' in page.text and page.text == (await http.get("/")).text
        for response in page, await http.get("/api/v1/me"):
            policy = response.headers["content-security-policy"]
            assert "default-src 'none'" in policy and "unsafe" not in policy
            assert response.headers["x-content-type-options"] == "nosniff"
        file = await http.get("/static/index.html")
        again = await http.get(
            "/static/index.html", headers={"if-none-match": file.headers["etag"]}
        )
        assert (again.status_code, file.headers["cache-control"]) == (304, "no-cache")
        for path in "none.js", "..%2Fapp.py", "%2Fetc%2Fhostname", "a%00", "x" * 5000, "":
            assert (await http.get(f"/static/{path}")).status_code == 404, path[:20]
    assert (await site.http.get("/me")).headers["cache-control"] == "no-store"


async def by_header(request):
    if request.headers.get("x-user") == "banned":
        raise HTTPException(403, "Ask your manager.")
    return {"ann": ("operator", "ann"), "odd": True, "no": False}.get(request.headers.get("x-user"))


async def test_mounted_under_a_prefix_with_the_hosts_authentication(sqlite_db, caplog):
    rt, host = Runtime(sqlite_db, [daily()]), FastAPI()
    host.mount("/tools/runtime", rt.asgi(auth=by_header))
    async with hosted(host) as url, connect(f"{url}/tools/runtime") as http:
        assert (await http.get("/health")).status_code == 503
        async with rt:
            assert '<base href="/tools/runtime/">' in (await http.get("/dags/daily")).text
            for user, code in ("nobody", 401), ("no", 401), ("banned", 403), ("odd", 500):
                assert (await http.get("/api/v1/me", headers={"x-user": user})).status_code == code
            assert "must return None, a Principal or (role, name)" in caplog.text

            http.headers["x-user"] = "ann"
            await http.post("/api/v1/dags/daily/runs", json={"run_id": "a/b", "wait": 30})
            assert (await http.get("/api/v1/dags/daily/runs/a%2Fb")).json()["state"] == "success"
            assert (await rt.list_audit())[0].actor == "ann"
            assert (await http.get("/api/v1/tokens")).status_code == 403
            document = (await http.get("/api/v1/openapi.json")).json()
            assert document["servers"] == [{"url": "/tools/runtime"}]
            assert 'dag_id="daily",state="success"} 1.0' in (await http.get("/metrics")).text


async def test_mounted_with_tokens_the_cookie_stays_under_the_prefix(site):
    host = FastAPI()
    host.mount("/runtime", site.rt.asgi(auth="tokens"))
    async with hosted(host) as url, connect(f"{url}/runtime/api/v1") as browser:
        answer = await browser.post("/session", json={"token": site.link.split("=")[1]})
        assert "Path=/runtime/api/v1;" in answer.headers["set-cookie"]
        assert (await browser.get("/me")).status_code == 200


async def test_a_function_that_trusts_everyone_is_not_reached_by_a_foreign_name(sqlite_db):
    async with Runtime(sqlite_db, base_url="http://flows.example.com/") as rt:
        app = rt.asgi(auth=lambda request: ("admin", "me"))
        async with hosted(app) as url, connect(url) as http:
            for name, code in ("rebound.example:80", 403), ("flows.example.com", 200):
                assert (await http.get("/api/v1/me", headers={"host": name})).status_code == code
            claimed = {"host": "rebound.example", "x-forwarded-proto": "https"}
            assert (await http.get("/api/v1/me", headers=claimed)).status_code == 403
            assert (await http.get("/api/v1/me")).status_code == 200


async def test_behind_a_proxy_the_prefix_may_be_kept_or_stripped(sqlite_db):
    port = free_port()
    async with open_site(sqlite_db, port=port, base_url="https://example.com/flows") as site:
        assert site.link.startswith("https://example.com/flows/#token=")
        async with connect(f"http://127.0.0.1:{port}") as http:
            for prefix in "/flows", "":
                assert '<base href="/flows/">' in (await http.get(f"{prefix}/dags")).text
                assert (await http.get(f"{prefix}/health")).status_code == 200


@pytest.mark.parametrize("auth", [None, "none", True])
def test_an_app_must_be_told_how_to_authenticate(sqlite_db, auth):
    with pytest.raises(InvalidInput, match="tokens"):
        Runtime(sqlite_db).asgi(auth=auth)


async def test_a_busy_port_is_refused_by_name(sqlite_db):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        async with Runtime(sqlite_db, port=port) as rt:
            with pytest.raises(OperationError, match=f"port {port}: Address already in use"):
                async with serving(rt):
                    pass
