"""Calls every route as another project, which must learn nothing and change nothing.

A route is called by the names of its parameters. If a new one has a name that is not in `values`,
or needs other values than those, the test fails until `values` or `SPECIAL` has them.
"""

import re
from typing import NamedTuple

import msgspec
import pytest

from runtime import Principal
from runtime.operations.as_airflow.values import number_for
from runtime.web.airflow.forms import AirflowRoute
from runtime.web.api import EVERY_ROUTE
from runtime.web.routing import Route
from tests.runtime.web import marked
from tests.runtime.web.marked import DAY, GIVEN, MARK, OWN
from tests.runtime.web.shop import shop
from tests.runtime.web.support import PATIENCE, connect, hosted, open_site, part

WRITTEN = (
    *("audit", "dag", "dag_version", "dag_run", "task_instance", "backfill", "schedule"),
    *("signal", "asset_event", "pool", "variable", "connection", "access_token"),
)
SAID = ("dag_id", "run_id", "dag_run_id", "pattern", "target", "asset_id", "dataset_uri")
"""What a write is about, and is sent although it is optional."""
FILTERS = ("dag_id", "dag_ids", "project", "target", "uri", "search", "source_dag_id")
"""Reads are tried without these optional parameters, and with each."""
MOMENTS = re.compile(r'\d{4}-\d\d-\d\dT[\d:.]+|"(loop_lag|seconds)":[\d.e-]+')

SPECIAL = {
    "/(approval|questions|answer)$": {"dag_id": "hush_waiting", "task_id": "hush_ask"},
    "{dag_id}/(why|pending-keys)$": {"dag_id": "hush_parted", "partition_key": "hush_partition"},
    "/listMapped$|{map_index}": {"task_id": "hush_mapped"},
    "/importErrors/": {"number": number_for("hush_broken.py")},
    "/assets/{number}": {"number": number_for(OWN)},
    "/xcomEntries/": {"key": "return_value"},
    "/tokens": {"name": "hush_token"},
}
"""Other values, for the routes whose address has the pattern."""


def values(backfill_id):
    return {
        "dag_id": "hush_dag",
        "dag_ids": "hush_dag",
        "source_dag_id": "hush_dag",
        "dag_id_pattern": "hush",
        "pattern": "hush*",
        "search": "hush",
        "text": "hush",
        "note": "hush",
        "target": "hush_dag",
        "project": "hush_project",
        "run_id": "hush_run",
        "dag_run_id": "hush_run",
        "task_id": "hush_task",
        "map_index": 0,
        "number": 1,
        "old": 1,
        "backfill_id": backfill_id,
        "schedule_id": "hush_schedule",
        "name": "hush_pool",
        "key": "hush_variable",
        "conn_id": "hush_connection",
        "uri": OWN,
        "dataset_uri": OWN,
        "asset_id": number_for(OWN),
        "state": "success",
        "new_state": "success",
        "is_paused": False,
        "since": "2024-01-01",
        "until": "2024-01-03",
        "day": "2024-01-01",
        "cron": "0 0 1 1 *",
        "slots": 1,
        "role": "viewer",
        "token": "rt_unknown",
        "password": "rt_unknown",
    }


class Request(NamedTuple):
    route: Route
    path: dict
    query: dict
    body: dict | None

    def __str__(self):
        return f"{self.route.method} {self.route.address} {self.path} {self.query} {self.body}"

    async def send(self, http):
        """The status and the text or, of a stream that never ends, its first event."""
        url = self.route.address.format(**{name: part(str(v)) for name, v in self.path.items()})
        async with http.stream(self.route.method, url, params=self.query, json=self.body) as answer:
            if url.endswith("/changes") and answer.is_success:
                return answer.status_code, await anext(answer.aiter_lines())
            return answer.status_code, (await answer.aread()).decode()

    def leaks(self, answer):
        """An error may repeat what was asked for."""
        status, text = answer
        if status >= 400:
            sent = [*self.path.values(), *self.query.values(), *(self.body or {}).values()]
            for value in sent:
                text = text.replace(repr(value), "")
        return MARK in text.lower()


def shapes_of(route):
    if isinstance(route, AirflowRoute):
        return route.signature._hints.get("query"), route.signature._hints.get("body")
    return route.signature.query, route.signature.body


def requests_to(route, known, instead=()):
    for pattern, special in SPECIAL.items():
        known = known | special if re.search(pattern, route.address) else known
    known = known | dict(instead)

    def filled(names):
        unknown = set(names) - known.keys()
        assert not unknown, f"{route.method} {route.address} needs a value for {unknown}."
        return {name: known[name] for name in names}

    def needed(shape):
        fields = msgspec.structs.fields(shape) if shape else ()
        said = SAID if route.method != "GET" else ()
        return [field.name for field in fields if field.required or field.name in said]

    query, body = shapes_of(route)
    plain = Request(
        route, filled(route.names), filled(needed(query)), body and filled(needed(body))
    )
    if route.method == "PATCH" and "dag_id" in getattr(query, "searched", ()):
        plain.query["dag_id_pattern"] = known["dag_id_pattern"]
    if "dry_run" in getattr(body, "__struct_fields__", ()) and "dry_run" not in route.address:
        plain.body["dry_run"] = False  # Airflow's default is a dry run.
    yield plain
    for name in FILTERS if route.method == "GET" and query else ():
        if name in query.__struct_fields__ and name not in plain.query:
            yield plain._replace(query=plain.query | filled([name]))
    if re.search("/(dagRuns|taskInstances)(/list)?$", route.address) and reads(route):
        yield plain._replace(path=dict.fromkeys(plain.path, "~"))


def reads(route):
    return route.method == "GET" or route.address.endswith("/list")


def every_request(known, instead=()):
    return [request for route in EVERY_ROUTE for request in requests_to(route, known, instead)]


async def written(rt):
    return {name: set(await rt.session.db.fetch(f"SELECT * FROM {name}")) for name in WRITTEN}


async def as_admin_of(site, project):
    """With only one project, Airflow's routes would rightly create variables and pools in it."""
    token = await site.rt.create_token(project, "admin", projects=[project, "empty"])
    return connect(site.url, token)


@pytest.fixture
async def site(db):
    async with open_site(db, shop()) as site:
        await (await site.rt.trigger("shop", run_id="own", logical_date=DAY)).wait(PATIENCE)
        yield site


async def test_no_route_shows_or_changes_anything_of_another_project(site):
    known = values(await marked.fill(site.rt))
    everyone = await site.rt.create_token("root", "admin")
    async with await as_admin_of(site, "shop") as other, connect(site.url, everyone) as admin:
        before, wrong, shown = await written(site.rt), [], set()
        for request in every_request(known):
            answer = await request.send(other)
            if request.leaks(answer) or answer[0] in (400, 422, 500):
                wrong.append(f"{request} gave another project {answer}")
            if reads(request.route):
                # Or the walk could pass by asking for what is not there.
                if (answer := await request.send(admin))[0] in (400, 403, 404, 422, 500):
                    wrong.append(f"{request} is not how to call it: {answer}")
                shown |= set(re.findall(r"hush[_ ]\w+", answer[1]))
        assert not wrong, "\n".join(line[:600] for line in wrong)
        assert await written(site.rt) == before
        assert {"hush log", "hush error", "hush emitted", "hush import", "hush_person"} <= shown

        # Its runs were started by the other's task and asset, and its asset feeds the other.
        for dag_id in "shop", "shop_fed", "shop_child":
            run_id = (await site.rt.find_run(dag_id)).run_id
            own = {"run_id": run_id, "task_id": "sell", "uri": GIVEN, "dag_ids": dag_id}
            own |= {"dag_id": dag_id, "target": dag_id, "source_dag_id": dag_id}
            for request in every_request(known, own):
                if reads(request.route) and dag_id in (
                    *request.path.values(),
                    *request.query.values(),
                ):
                    answer = await request.send(other)
                    if request.leaks(answer) or answer[0] == 500:
                        wrong.append(f"{request} gave its own project {answer}")
        assert not wrong, "\n".join(line[:600] for line in wrong)


@pytest.mark.slow
async def test_no_answer_to_a_project_depends_on_what_another_has(site):
    """So no count tells of it, and what is hidden is refused in the words for what is absent."""

    async def answers(backfill_id):
        asked = (each for each in every_request(values(backfill_id)) if each.route.need.role)
        found = [(each.route.method + each.route.address, await each.send(http)) for each in asked]
        return [
            (route, status, MOMENTS.sub("", text).replace(str(backfill_id), ""))
            for route, (status, text) in found
        ]

    async with await as_admin_of(site, "newcomers") as http:
        absent = await answers(2**62)
        hidden = await answers(await marked.fill(site.rt))
    assert [pair for pair in zip(absent, hidden, strict=True) if pair[0] != pair[1]] == []


@pytest.mark.slow
async def test_no_route_lets_one_who_sees_a_project_change_it(site):
    """Their roles elsewhere, and their groups, get them past the route to the operation's check."""
    known = values(await marked.fill(site.rt))
    val = Principal("val", "viewer", {"newcomers": "admin"}, ("staff",))
    before = await written(site.rt)
    async with hosted(site.rt.asgi(auth=lambda request: val)) as url, connect(url) as http:
        for request in every_request(known):
            if not reads(request.route):
                await request.send(http)
                assert await written(site.rt) == before, str(request)


def test_the_walk_refuses_a_route_that_it_cannot_call():
    known = values(1)
    del known["run_id"]
    with pytest.raises(AssertionError, match=r"needs a value for ..run_id"):
        every_request(known)
