"""Roles by project: what its people may do, where DAGs of two projects meet, and who has them."""

import asyncio
import contextlib
from datetime import UTC, datetime

import pytest

from runtime import Conflict, InvalidInput, NotAllowed, NotFound, Principal, Runtime
from runtime.operations import Operations
from runtime.operations.declaring import VIEWER, operation
from runtime.sdk import DAG, Asset, EmptyOperator, ExternalTaskSensor, durable, task
from runtime.sdk.exceptions import DagDefinitionError
from tests.runtime.web.support import PATIENCE, SETTINGS, changes, connect, hosted, open_site
from tests.support import eventually

DAY = datetime(2024, 1, 1, tzinfo=UTC)
DAILY = {"schedule": "@daily", "is_paused_upon_creation": True}


def plain(dag_id, project, outlets=(), **options):
    with DAG(dag_id, project=project, **options) as dag:

        @task(outlets=[Asset(uri) for uri in outlets])
        async def work():
            pass

        work()
    return dag


def waiting_for(other, dag_id, project):
    with DAG(dag_id, project=project, **DAILY) as dag:
        wait = ExternalTaskSensor(task_id="wait", external_dag_id=other, external_task_id="work")
        wait >> EmptyOperator(task_id="work")
    return dag


def member(rt, role="operator", project="sales", **more):
    return rt.acting_as(Principal("sam", projects={project: role}, **more))


async def finished(rt, dag_id, run_id="r"):
    return await (await rt.trigger(dag_id, run_id=run_id, logical_date=DAY)).wait(PATIENCE)


@pytest.fixture
async def rt(db):
    dags = [plain("orders", "sales", **DAILY), plain("pay", "hr", **DAILY)]
    async with Runtime(db, dags, **SETTINGS) as rt:
        yield rt


@pytest.fixture
async def chain(sqlite_db):
    """`orders`, then `report` of another project, and then `summary` of the first again."""
    dags = [plain("orders", "sales", **DAILY), waiting_for("orders", "report", "finance")]
    async with Runtime(sqlite_db, [*dags, waiting_for("report", "summary", "sales")]) as rt:
        yield rt


async def test_each_role_holds_in_its_project_beside_one_for_everything(rt):
    sam = member(rt, role="operator")
    assert (await finished(sam, "orders")).state == "success"
    assert [(entry.actor, entry.action) for entry in await sam.list_audit()] == [("sam", "trigger")]
    assert await sam.unpause("*") == ["orders"]
    with pytest.raises(NotAllowed, match="role admin on the DAG 'orders', and 'sam' has operator"):
        await sam.delete_run("orders", "r")
    with pytest.raises(NotFound, match=r"There is no DAG 'pay'\. See"):
        await sam.trigger("pay")

    val = rt.acting_as(Principal("val", "viewer", {"hr": "operator"}))
    assert [dag.dag_id for dag in await val.list_dags()] == ["orders", "pay"]
    assert await val.pause("*", dry_run=True) == []
    assert await val.unpause("*", dry_run=True) == ["pay"]
    for refused in val.trigger("orders"), val.pause("orders"), val.signal("to all"):
        with pytest.raises(NotAllowed):
            await refused
    with pytest.raises(NotAllowed):
        await val.acting_as("renamed").trigger("orders")


async def test_an_operation_that_declares_nothing_is_refused_to_a_project(rt):
    @operation(role=VIEWER)
    async def forgetful(self: Operations, dag_id: str) -> str:
        return dag_id

    assert await forgetful(rt.acting_as(Principal("val", "viewer")), "orders") == "orders"
    with pytest.raises(NotAllowed, match="for all projects"):
        await forgetful(member(rt, "admin"), "orders")


async def test_a_dag_takes_its_history_to_its_new_project(rt):
    sam, hana = member(rt), member(rt, "admin", "hr")
    run = await finished(sam, "orders")
    await rt.deploy(plain("orders", "hr", **DAILY))
    assert not await sam.list_runs()
    with pytest.raises(NotFound):
        await run.tasks()
    assert [each.run_id for each in await hana.list_runs()] == ["r"]

    await hana.delete_dag("orders")
    await rt.deploy(plain("orders", "sales"))
    assert len(await rt.list_audit("orders")) == 2
    assert not await sam.list_audit()


@pytest.mark.slow
async def test_files_belong_to_their_dags_which_stay_in_a_project_when_retired(sqlite_db, tmp_path):
    def write(name, **projects):
        lines = (f"DAG({dag_id!r}, project={each!r})" for dag_id, each in projects.items())
        text = "\n".join(["from runtime.sdk import DAG", *(f"with {x}: pass" for x in lines)])
        (folder / name).write_text(text)

    (folder := tmp_path / "dags").mkdir()
    write("own.py", orders="sales")
    write("old.py", gone="sales")
    write("other.py", pay="hr")
    write("both.py", ours="sales", theirs="hr")
    async with Runtime(sqlite_db, folder) as rt:
        await rt.loaded()
        assert "orders" in await member(rt).get_source("orders")
        with pytest.raises(NotAllowed, match="also defines a DAG that you may not see"):
            await member(rt).get_source("ours")
    (folder / "old.py").unlink()
    for name in "own.py", "other.py", "both.py", "new.py":
        (folder / name).write_text(f"from runtime.sdk import DAG\nraise ValueError('in {name}')")
    async with Runtime(sqlite_db, folder) as rt:
        await rt.loaded()
        both, own = await member(rt).list_load_errors()
        assert "in own.py" in own.message
        assert both.file.endswith("both.py")
        assert "in both.py" not in both.message
        assert [dag.dag_id for dag in await member(rt).list_dags(retired=True)] == ["gone"]
        assert not await member(rt, project="hr").list_dags(retired=True)


async def test_lineage_shows_that_a_hidden_dag_is_there_and_ends_at_it(chain):
    sam = member(chain)
    below = await sam.downstream("orders")
    assert [node.id for node in below.nodes] == ["orders", "orders.work", "hidden:1"]
    assert (below.nodes[-1].kind, below.nodes[-1].project) == ("hidden", None)
    assert [node.id for node in (await sam.upstream("summary")).nodes][-1] == "hidden:1"
    impact = await sam.impact("orders")
    assert (impact.projects, impact.hidden) == ({}, 1)
    assert set((await chain.impact("orders")).projects) == {"finance", "sales"}
    for target in "report", "report.wait", "project:finance":
        with pytest.raises(NotFound, match="There is no DAG, task or asset"):
            await sam.downstream(target)
    with pytest.raises(NotFound, match="is in no DAG that has had a version 1"):
        await sam.downstream("report", as_of=1)

    for dag_id in "report", "summary":
        await chain.trigger(dag_id, logical_date=DAY)
    await eventually(lambda: _has_waiting(chain, 2))
    [root] = (await sam.cause("summary")).roots
    assert (root.dag_id, root.state, root.run_id, root.project) == (
        "hidden:1",
        "hidden",
        None,
        None,
    )
    with pytest.raises(Conflict, match="needed by another project"):
        await member(chain, "admin").delete_dag("orders")


async def _has_waiting(rt, count):
    return len(await rt.list_waiting()) == count


async def test_a_cascade_needs_the_role_on_all_that_it_reaches(chain):
    runs = [await finished(chain, dag_id) for dag_id in ("orders", "report", "summary")]
    sam = chain.acting_as(Principal("sam", projects={"sales": "operator", "finance": "viewer"}))
    for dry_run in True, False:
        with pytest.raises(NotAllowed, match="nothing was changed"):
            await sam.clear("orders", "r", cascade=True, dry_run=dry_run)
        with pytest.raises(NotAllowed, match="nothing was changed"):
            await sam.backfill("orders", "2024-01-02", "2024-01-02", cascade=True, dry_run=dry_run)
    assert not await chain.list_backfills()
    assert [run.details.ended_at for run in runs] == [
        (await chain.get_run(run.dag_id, "r")).details.ended_at for run in runs
    ]
    both = Principal("sam", projects={"sales": "operator", "finance": "operator"})
    touched = await chain.acting_as(both).clear("orders", "r", cascade=True, dry_run=True)
    assert {each.dag_id for each in touched} == {"orders", "report", "summary"}


async def test_a_backfill_that_cascaded_further_is_not_theirs_to_cancel(chain):
    with DAG("orders", project="sales", **DAILY) as slow:

        @task
        async def work():
            await durable.receive("never")

        work()
    await chain.deploy(slow)
    plan = await chain.backfill("orders", "2024-01-02", "2024-01-02", cascade=True)
    assert len((await chain.get_backfill(plan.id)).downstream) == 2
    assert len((await member(chain).get_backfill(plan.id)).downstream) == 1
    with pytest.raises(NotAllowed):
        await member(chain).cancel_backfill(plan.id)


async def test_a_child_run_and_its_parent_are_hidden_from_each_other(rt):
    with DAG("caller", project="sales") as caller:

        @task
        async def call():
            await durable.call("pay")

        call()
    await rt.deploy(caller)
    assert len(await (await finished(rt, "caller")).list_children()) == 1
    assert not await (await member(rt).get_run("caller", "r")).list_children()
    assert (await rt.find_run("pay")).details.parent
    child = await member(rt, project="hr").find_run("pay")
    assert (await child.refresh()).details.parent is None


async def test_an_event_needs_a_producer_or_every_dag_that_names_the_asset(rt):
    await rt.deploy(
        plain("makes", "sales", outlets=["s3://made"]),
        plain("takes", "hr", schedule=[Asset("s3://made"), Asset("s3://inbox")]),
    )
    sam, hana = member(rt), member(rt, project="hr")
    await sam.emit_asset_event("s3://made")
    await hana.emit_asset_event("s3://inbox")
    for who, uri in (hana, "s3://made"), (sam, "s3://inbox"), (sam, "s3://unknown"):
        with pytest.raises(NotAllowed):
            await who.emit_asset_event(uri)
    await finished(rt, "makes")
    made = await hana.list_asset_events("s3://made")
    assert [event.dag_id for event in made] == [None, None]
    assert [asset.uri for asset in await sam.list_assets()] == ["s3://made"]


async def test_a_schedule_of_another_project_is_not_replaced(rt):
    await rt.set_schedule("nightly", "pay", "0 0 29 2 *")
    with pytest.raises(Conflict, match="another project's"):
        await member(rt).set_schedule("nightly", "orders", "0 0 29 2 *")
    for cron in "0 0 29 2 *", "0 1 29 2 *":
        await member(rt).set_schedule("own", "orders", cron)
    assert [each.cron for each in await member(rt).list_schedules()] == ["0 1 29 2 *"]
    assert (await rt.get_schedule("nightly")).dag_id == "pay"


async def test_a_projects_admin_makes_and_ends_only_its_tokens(rt):
    await rt.create_token("root", "admin")
    await rt.create_token("wide", "viewer", projects=["sales", "hr"])
    sam = member(rt, "admin")
    await sam.create_token("ci", "admin", projects=["sales"])
    for projects in [], ["hr"], ["sales", "hr"]:
        with pytest.raises(NotAllowed):
            await sam.create_token("more", "viewer", projects=projects)
    with pytest.raises(NotAllowed):
        await member(rt, "operator").create_token("more", "viewer", projects=["sales"])
    with pytest.raises(InvalidInput, match="project"):
        await rt.create_token("odd", "viewer", projects=["sales, hr"])
    assert [(t.name, t.projects) for t in await sam.list_tokens()] == [("ci", {"sales": "admin"})]
    for name in "root", "wide":
        with pytest.raises(NotFound):
            await sam.revoke_token(name)
    await sam.revoke_token("ci")
    assert [token.name for token in await rt.list_tokens()] == ["root", "wide"]


@pytest.mark.parametrize(
    ("rights", "role"),
    [
        ("operator", "operator"),
        ({"can_read"}, "viewer"),
        (["can_dag_read", "can_dag_edit"], "operator"),
        ({"can_read", "can_delete"}, "viewer"),
        ({"DAGs": {"can_read", "can_edit", "can_delete"}, "DAG Runs": {"can_create"}}, "operator"),
        ({"DAGs": {"can_edit", "can_delete"}, "DAG Runs": {"can_create", "can_delete"}}, "admin"),
        ({"DAGs": {"can_read", "can_edit"}, "DAG Runs": {"can_read"}}, "viewer"),
        ({"DAG Runs": {"can_read", "can_create"}}, None),
        (set(), None),
    ],
)
def test_airflows_permissions_become_a_role(rights, role):
    assert plain("d", "p", access_control={"g": rights}).compile().access.get("g") == role


@pytest.mark.parametrize("given", [["g"], {"g": "owner"}, {"g": {"can_fly"}}, {"a\nb": "viewer"}])
def test_an_access_control_that_means_nothing_is_refused(given):
    with pytest.raises(DagDefinitionError, match=r"access_control|can_fly"):
        plain("d", "p", access_control=given).compile()


async def test_access_control_opens_a_dag_to_groups_and_projects(rt):
    grants = {"Audit 100%": {"can_read"}, "sales": {"can_read", "can_edit"}}
    await rt.deploy(plain("pay", "hr", access_control=grants))
    auditor = rt.acting_as(Principal("al", groups=("Audit 100%",)))
    assert [dag.dag_id for dag in await auditor.list_dags()] == ["pay"]
    assert not await rt.acting_as(Principal("al", groups=("audit 100%", "Audit"))).list_dags()
    await finished(member(rt), "pay")
    assert await member(rt).dag_roles() == {"orders": "operator", "pay": "operator"}
    assert len(await auditor.list_runs()) == 1
    for refused in auditor, member(rt, "viewer"):
        with pytest.raises(NotAllowed):
            await refused.trigger("pay")
    await rt.deploy(plain("pay", "hr"))
    assert not await auditor.list_runs()


async def test_a_hosts_function_gives_projects_and_a_session_keeps_a_tokens(rt):
    sam = Principal("sam", projects={"sales": "operator"})
    async with hosted(rt.asgi(auth=lambda request: sam)) as url, connect(f"{url}/api/v1") as http:
        assert (await http.get("/dags")).json()["projects"] == {"sales": 1}
        assert (await http.post("/dags/orders/runs")).is_success
        assert (await http.post("/dags/pay/runs")).status_code == 404
    token = await rt.create_token("hana", "viewer", projects=["hr"])
    async with hosted(rt.asgi(auth="tokens")) as url, connect(f"{url}/api/v1") as http:
        await http.post("/session", json={"token": token})
        assert (await http.get("/dags")).json()["projects"] == {"hr": 1}


async def test_streams_and_metrics_tell_a_project_of_its_dags_while_they_are_its(sqlite_db):
    def talking(project):
        with DAG("talk", project=project) as dag:

            @task
            async def say():
                await durable.emit("first")
                await durable.emit(await durable.receive("next"))

            say()
        return dag

    async with open_site(sqlite_db, [talking("sales"), plain("pay", "hr")]) as site:
        token = await site.rt.create_token("sam", "viewer", projects=["sales"])
        async with connect(f"{site.url}/api/v1", token) as http, asyncio.timeout(PATIENCE):
            async with changes(http) as events:
                await finished(site.rt, "pay")
                await site.rt.trigger("talk", run_id="r")
                while not (change := await anext(events))["runs"]:
                    assert "pay" not in change["dags"]
                assert change["dags"] == ["talk"]
            metrics = (await http.get(f"{site.url}/metrics")).text
            assert 'dag_id="talk"' in metrics
            assert "pay" not in metrics
            async with (
                http.stream("GET", "/dags/talk/runs/r/tasks/say/stream") as response,
                contextlib.aclosing(response.aiter_lines()) as lines,
            ):
                while "first" not in await anext(lines):
                    pass
                await site.rt.deploy(talking("hr"))
                await site.rt.signal("next", "second", dag_id="talk", run_id="r")
                assert not [line async for line in lines if "second" in line]
