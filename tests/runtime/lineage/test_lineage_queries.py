"""The lineage table through time, against a brute-force walk, and its rebuilding."""

import random
import traceback
from collections import defaultdict
from datetime import datetime, timedelta

import pytest
from msgspec.structs import replace

from runtime import Client, Runtime
from runtime.commands import Deploy
from runtime.commands.load_report import FoundDag, LoadReport
from runtime.errors import Conflict, InvalidInput, NotFound
from runtime.lineage import sql_prefetch
from runtime.lineage.edges import derive
from runtime.queries.records import when
from runtime.sdk import (
    DAG,
    Asset,
    BashOperator,
    DependentSensor,
    EmptyOperator,
    ExternalTaskMarker,
    ExternalTaskSensor,
    SQLOperator,
    TaskGroup,
    TriggerDagRunOperator,
    Upstream,
)
from runtime.sdk.compile.compiler import compile_dag
from runtime.sdk.workloads import Source
from runtime.stores.tables.lineage import EDGE, ERA
from runtime.testing import VirtualClock, sandbox

ORDERS = "s3://lake/orders"


def found(*dags):
    """As a folder with a file for each DAG reports them."""
    files = [f"/dags/{dag.dag_id}.py" for dag in dags]
    each = [FoundDag(dag.compile(), Source(file)) for dag, file in zip(dags, files, strict=True)]
    return LoadReport("/dags", each, [], files, files)


async def deploy(rt, *dags):
    """Make these the folder's DAGs, and return a moment at which they were."""
    await rt.clock.advance(60)
    assert await rt.session.submit(Deploy(found(*dags))) == []
    return moment(rt)


def moment(rt):
    return when(rt.clock.now()) + timedelta(seconds=1)


def ids(lineage):
    return {node.id for node in lineage.nodes if node.depth}


async def rows(client):
    db = client.session.db
    edges = await db.select(EDGE, "ORDER BY dag_id, opened, position")
    return edges, await db.select(ERA, "ORDER BY dag_id, step")


def ingest(last="load"):
    with DAG("ingest", project="data", default_args={"owner": "ida"}) as dag:
        EmptyOperator(task_id="fetch") >> EmptyOperator(task_id=last, outlets=[Asset(ORDERS)])
    return dag


def books(waits_for="load"):
    with DAG("books", project="finance", schedule="@daily", default_args={"owner": "fay"}) as dag:
        wait = ExternalTaskSensor(
            task_id="wait", external_dag_id="ingest", external_task_id=waits_for
        )
        wait >> EmptyOperator(task_id="close")
    return dag


def board(on_asset=False):
    with DAG("board", project="bi", schedule=[Asset(ORDERS)] if on_asset else None) as dag:
        if on_asset:
            EmptyOperator(task_id="draw")
        else:
            DependentSensor(task_id="ready", on=Upstream("books", project="finance"))
    return dag


async def test_three_projects_are_edited_and_deleted_and_each_time_keeps_its_answer(db):
    async with Runtime(db, clock=VirtualClock()) as rt:
        first = await deploy(rt, ingest(), books(), board())
        second = await deploy(rt, ingest(), books("fetch"), board())
        third = await deploy(rt, ingest(), books("fetch"), board(on_asset=True))
        with pytest.raises(Conflict, match=r"'ingest' is needed by board, books\.wait"):
            await rt.delete_dag("ingest")
        await rt.clock.advance(60)
        await rt.delete_dag("books")
        fourth = moment(rt)
        await deploy(rt, ingest())
        await rt.clean(moment(rt))
    async with Client(db) as client:
        for _ in ("as recorded", "and rebuilt"):
            answers = [
                ids(await client.downstream("ingest.load", as_of=at))
                for at in (first, second, third, fourth, None)
            ]
            assert answers == [
                {ORDERS, "books.wait", "books.close", "board.ready"},
                {ORDERS},
                {ORDERS, "board", "board.draw"},
                {ORDERS, "board", "board.draw"},
                {ORDERS},
            ]
            assert ids(await client.upstream("books", as_of=1)) == {"ingest.load", "ingest.fetch"}
            assert ids(await client.upstream("books.wait", as_of="2")) == {"ingest.fetch"}
            rebuilt = await client.rebuild_lineage()
            assert (rebuilt.changed_dags, rebuilt.kept_versions) == (0, 3)
        edges, _ = await rows(client)
        waits = [(e.version, e.up_project, e.up_name) for e in edges if e.dag_id == "books"]
        assert waits == [(1, "data", "load"), (2, "data", "fetch")]
        with pytest.raises(NotFound, match="no DAG, task or asset 'books'"):
            await client.upstream("books")


@pytest.mark.parametrize("order", [(ingest, books), (books, ingest)])
async def test_the_upstream_project_does_not_depend_on_which_file_loads_first(db, order):
    async def up_projects():
        recorded = await rows(rt)
        await rt.rebuild_lineage()
        assert await rows(rt) == recorded
        return [edge.up_project for edge in recorded[0] if edge.dag_id == "books"]

    async with Runtime(db, clock=VirtualClock()) as rt:
        await deploy(rt, order[0]())
        await deploy(rt, ingest(), books())
        assert await up_projects() == ["data"]
        await deploy(rt, ingest(), books("fetch"))
        moved = ingest()
        moved.project = "lake"
        await deploy(rt, moved, books("fetch"))
        assert await up_projects() == ["data", "lake"]
        await deploy(rt)
        await rt.delete_dag("ingest")
        await deploy(rt, books())
        assert await up_projects() == ["data", "lake", "lake"]


async def test_a_tasks_version_changes_with_its_settings():
    async with sandbox(clock=VirtualClock()) as rt:
        for settings in ({}, {"retries": 2}, {"pool": "dw"}, {"trigger_rule": "all_done"}):
            with DAG("ingest") as dag:
                EmptyOperator(task_id="load", outlets=[Asset(ORDERS)], **settings)
            await deploy(rt, dag)
        edges, _ = await rows(rt)
        assert len({edge.task_version for edge in edges}) == 4


async def test_a_tasks_version_changes_with_its_arguments_but_not_their_dates_or_secrets():
    def version(command="load", day=1, password="one", items=None, **more):
        with DAG("ingest") as dag:
            given = {"task_id": "load", "outlets": [Asset(ORDERS)], **more}
            given["env"] = {"DAY": datetime(2030, 1, day), "PASSWORD": password}
            if items:
                BashOperator.partial(**given).expand(bash_command=items)
            else:
                BashOperator(bash_command=command, **given)
        (edge,) = derive(compile_dag(dag), {})[1]
        return edge.task_version

    assert version() == version(day=2, password="two")
    changes = {}, {"command": "other"}, {"append_env": True}, {"items": ["a"]}, {"items": ["b"]}
    assert len({version(**change) for change in changes}) == 5


async def test_a_project_is_a_target():
    with DAG("tax", project="finance") as tax:
        EmptyOperator(task_id="file", inlets=[Asset("s3://lake/rates")])
    async with sandbox(clock=VirtualClock()) as rt:
        first = await deploy(rt, ingest(), books(), board())
        await deploy(rt, ingest(), books(), board(), tax)
        above = await rt.upstream("project:finance")
        assert (above.nodes[0].id, above.nodes[0].kind) == ("project:finance", "project")
        assert ids(above) == {"ingest.load", "ingest.fetch", "s3://lake/rates"}
        assert ids(await rt.upstream("finance", as_of=first)) == {"ingest.load", "ingest.fetch"}
        assert ids(await rt.downstream("project:finance")) == {"board.ready"}
        assert list((await rt.impact("project:data")).projects) == ["bi", "finance"]
        with pytest.raises(NotFound, match="project:finance"):
            await rt.upstream("project:finanse")
        with pytest.raises(InvalidInput, match="is a project, and has no runs"):
            await rt.cause("project:finance")


async def test_impact_is_by_project_with_owners_and_next_runs():
    async with sandbox(ingest(), books(), board(), clock=VirtualClock()) as rt:
        impact = await rt.impact("ingest")
        assert (list(impact.projects), impact.assets) == (["bi", "finance"], [ORDERS])
        (dag,) = impact.projects["finance"]
        assert (dag.tasks, dag.owners) == (["close", "wait"], ["fay"])
        assert dag.next_run_after == (await rt.get_dag("books")).next_run_after is not None
        assert list((await rt.impact("ingest", depth=2)).projects) == ["finance"]


async def test_a_row_is_written_only_when_a_dependency_changes_and_with_its_version():
    async with sandbox(clock=VirtualClock()) as rt:
        commits = []
        rt.observers.append(lambda commit: commits.append({t.name for t, _ in commit.other_rows}))
        await deploy(rt, books())
        assert {"dag_version", "lineage"} in [
            names & {"dag_version", "lineage"} for names in commits
        ]
        edited = books()
        edited.description = "new"
        await deploy(rt, edited)
        (row,), eras = await rows(rt)
        assert (row.version, row.until, len(eras)) == (1, None, 2)


async def test_versions_stored_in_one_tick_leave_one_open_row():
    async with sandbox(clock=VirtualClock()) as rt:
        leader = rt.session.leader
        for answer in [leader.submit(Deploy(found(books(name)))) for name in "abc"]:
            await answer
        edges, _ = await rows(rt)
        assert [edge.up_name for edge in edges if edge.closed is None] == ["c"]


async def test_what_is_missing_can_be_asked_about_and_bad_targets_say_why():
    async with sandbox(books()) as rt:
        assert ids(await rt.downstream("ingest")) == {"books.wait", "books.close"}
        assert [n.id for n in (await rt.upstream("books")).nodes if n.is_missing] == ["ingest.load"]
        with pytest.raises(NotFound, match=r"Did you mean 'books\.close'"):
            await rt.upstream("books.clos")
        with pytest.raises(NotFound, match="not deployed at that time"):
            await rt.upstream("books", as_of="2001-01-01")
        with pytest.raises(NotFound, match="version 7"):
            await rt.upstream("books", as_of=7)
        with pytest.raises(InvalidInput, match="depth"):
            await rt.upstream("books", depth=0)


async def test_names_that_dots_would_confuse_stay_apart():
    with DAG("a") as parent:
        TriggerDagRunOperator(task_id="b", trigger_dag_id="a.b")
    with DAG("a.b") as child:
        EmptyOperator(task_id="c", outlets=[Asset("a")])
    async with sandbox(parent, child) as rt:
        assert ids(await rt.downstream("a:b")) == {"a.b", "a.b:c", "asset:a"}
        assert ids(await rt.upstream("asset:a", depth=1)) == {"a.b.c"}


async def test_tables_join_sql_tasks_and_unread_sql_is_reported(db, tmp_path):
    (tmp_path / "sum.sql").write_bytes("\ufeffINSERT INTO totals\r\nSELECT * FROM Orders".encode())
    with DAG("etl", template_searchpath=str(tmp_path)) as dag:
        SQLOperator(task_id="load", conn_id="dw", sql="INSERT INTO orders SELECT * FROM raw")
        SQLOperator(task_id="sum", conn_id="dw", sql="sum.sql")
        SQLOperator(task_id="elsewhere", conn_id="crm", sql="SELECT * FROM orders")
        SQLOperator(task_id="opaque", conn_id="dw", sql=["SELECT * FROM totals", "CALL tidy()"])
    async with Runtime(db, [dag]) as rt:
        impact = await rt.impact("table://dw/raw")
        assert impact.projects["default"][0].tasks == ["load", "opaque", "sum"]
        assert impact.assets == ["table://dw/orders", "table://dw/totals"]
        assert impact.unread_sql == {"etl.opaque": "A CALL statement does not show its tables."}


async def test_rebuild_restores_lost_rows_and_a_running_reader_sees_them(db):
    async with Runtime(db, clock=VirtualClock()) as rt:
        first = await deploy(rt, ingest(), books(), board())
        await deploy(rt, ingest(), books("fetch"), board())
        before, _ = await rows(rt)
        await rt.session.db.transact([("DELETE FROM lineage", ())])
        assert ids(await rt.upstream("books")) == set()
        assert (await rt.rebuild_lineage()).changed_dags == 3
        assert ids(await rt.upstream("books")) == {"ingest.fetch"}
        await rt.session.db.transact([(f"DELETE FROM {t.name}", ()) for t in (EDGE, ERA)])
        await rt.rebuild_lineage()
        after, _ = await rows(rt)
        timeless = [[replace(r, opened=0, closed=None) for r in each] for each in (before, after)]
        assert timeless[0] == timeless[1]
        assert "ingest.load" in ids(await rt.upstream("books", as_of=first))


NAMES = [f"d{number}" for number in range(6)]


def random_dag(rng, dag_id):
    """A DAG, and its ties as (upstream, downstream), each a DAG id and a name in it."""
    asset, ties = f"x://{rng.randrange(3)}", []
    on_asset = rng.random() < 0.3
    schedule = [Asset(asset)] if on_asset else None
    ties += [(("", Asset(asset).uri), (dag_id, ""))] if on_asset else []
    with DAG(dag_id, project=rng.choice("pqr"), schedule=schedule) as dag:
        group, tasks = TaskGroup("g", prefix_group_id=False), []
        for number in range(rng.randint(1, 4)):
            own, other, name = (dag_id, f"t{number}"), rng.choice(NAMES), f"t{rng.randrange(3)}"
            common = {"task_id": own[1], "task_group": group if rng.random() < 0.5 else None}
            kind, made = rng.randrange(7), Asset(f"x://{rng.randrange(3)}")
            if kind < 3:
                name = [name, "g", ""][kind]
                chosen = {
                    "external_task_group_id" if kind == 1 else "external_task_id": name or None
                }
                task = ExternalTaskSensor(external_dag_id=other, **chosen, **common)
                ties.append(((other, name), own))
            elif kind == 3:
                task = TriggerDagRunOperator(trigger_dag_id=other, **common)
                ties.append((own, (other, "")))
            elif kind == 4:
                task = ExternalTaskMarker(external_dag_id=other, external_task_id=name, **common)
                ties.append((own, (other, name)))
            else:
                task = EmptyOperator(**{"outlets" if kind == 5 else "inlets": [made]}, **common)
                ties.append((own, ("", made.uri)) if kind == 5 else (("", made.uri), own))
            task << [earlier for earlier in tasks if rng.random() < 0.4]
            tasks.append(task)
    return dag, ties


def brute_edges(world):
    edges = set()
    for dag_id, (dag, ties) in world.items():
        edges |= {
            ((dag_id, up), (dag_id, t.task_id)) for t in dag.tasks for up in t.upstream_task_ids
        }
        for (up_dag, name), down in ties:
            tasks = world[up_dag][0].tasks if up_dag in world and name in ("", "g") else []
            inside = {t.task_id: t for t in tasks if not name or t.task_group.group_id == name}
            last = [key for key, t in inside.items() if not t.downstream_task_ids & inside.keys()]
            edges |= {((up_dag, each), down) for each in last or [name]}
    for _, (dag_id, name) in list(edges):
        if not name and dag_id in world:
            firsts = [t.task_id for t in world[dag_id][0].tasks if not t.upstream_task_ids]
            edges |= {((dag_id, ""), (dag_id, first)) for first in firsts}
    return edges


def brute_walk(edges, start, depth):
    distance = defaultdict(lambda: float("inf"), {start: 0})
    for _ in edges:
        for near, far in edges:
            distance[far] = min(distance[far], distance[near] + 1)
    return {".".join(filter(None, node)): d for node, d in distance.items() if d <= (depth or 999)}


@pytest.mark.parametrize("seed", range(4))
async def test_queries_agree_with_a_brute_force_walk_and_rebuild_with_the_rows(db, seed):
    rng, world, past = random.Random(seed), {}, []
    async with Runtime(db, clock=VirtualClock()) as rt:
        for _ in range(8):
            world = world | {name: random_dag(rng, name) for name in rng.sample(NAMES, 3)}
            if rng.random() < 0.5:
                del world[gone := rng.choice(sorted(world))]
                if rng.random() < 0.5 and gone in rt.session.leader.core.dags:
                    await rt.clock.advance(30)
                    await rt.delete_dag(gone, force=True)
            past.append((await deploy(rt, *(dag for dag, _ in world.values())), world))
            await compare(rt, rng, world, None)
        for at, then in past:
            await compare(rt, rng, then, at)
        recorded = await rows(rt)
        assert (await rt.rebuild_lineage()).changed_dags == 0
        deleted = "SELECT dag_id FROM audit WHERE action = 'delete'"
        await rt.session.db.transact([(f"DELETE FROM lineage WHERE dag_id NOT IN ({deleted})", ())])
        assert (await rt.rebuild_lineage()).changed_dags > 0
        assert await rows(rt) == recorded


async def compare(rt, rng, world, at):
    down = brute_edges(world)
    for dag_id, (dag, _) in world.items():
        task_id, depth = rng.choice(dag.task_ids), rng.choice([None, None, 1, 3])
        for query, edges in ((rt.downstream, down), (rt.upstream, {(b, a) for a, b in down})):
            answer = await query(f"{dag_id}.{task_id}", depth=depth, as_of=at)
            expected = brute_walk(edges, (dag_id, task_id), depth)
            assert {node.id: node.depth for node in answer.nodes} == expected
            assert answer.nodes[0].project == dag.project


async def test_sql_is_read_before_the_tick_and_not_again_after_a_restart(sqlite_db, monkeypatch):
    calls, read_texts = [], sql_prefetch.read_texts

    async def spy(texts):
        in_tick = any(frame.name == "tick" for frame in traceback.extract_stack())
        calls.extend((text, in_tick) for text in texts)
        return await read_texts(texts)

    monkeypatch.setattr(sql_prefetch, "read_texts", spy)
    for _ in range(2):
        with DAG("etl") as dag:
            SQLOperator(task_id="load", conn_id="dw", sql="DELETE FROM t")
        async with Runtime(sqlite_db, [dag]) as rt:
            assert ids(await rt.downstream("etl")) == {"table://dw/t"}
    assert calls == [("DELETE FROM t", False)]
