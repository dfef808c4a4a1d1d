"""After `runtime adopt`, schedules, runs under way and asset events go on where Airflow stopped."""

import json
from datetime import UTC, datetime

import pytest
from cryptography.fernet import Fernet

from tests.runtime.adoption.real_airflow import FERNET_KEY
from tests.runtime.adoption.written import UP_TO_3_3, day, run_id
from tests.support import eventually

CHAIN = """
with daily("chain", 3):
    EmptyOperator(task_id="first") >> BashOperator(task_id="second", bash_command="echo ran")
"""


async def ended(runtime, dag_id, count):
    async def states():
        runs = (await runtime.list_runs(dag_id)).items
        return len(runs) >= count and all(run.ended_at for run in runs) and runs

    return await eventually(states, 90)


async def test_a_run_under_way_goes_on_once_its_dag_is_unpaused_and_repeats_nothing(team):
    team.write(CHAIN)
    team.airflow.dag("chain", paused=True)
    team.airflow.run("chain", 3, "running", first="success", second="running")
    said = (await team.adopt()).out
    assert f"chain {run_id(3)}: 1 finished task kept; starting again: second; waits" in said
    async with team.serving() as runtime:
        run = await runtime.get_run("chain", run_id(3))
        assert "goes on once its DAG is unpaused" in await run.why()
        assert await (await runtime.trigger("chain")).result(60) is None
        assert (await run.refresh()).state == "queued"
        await runtime.unpause("chain")
        assert (await run.wait(60)).state == "success"
        assert run.details.started_at == day(4)
        assert (await run.task("first")).ended_at.year == 2024
        assert [each.state for each in await run.attempts("second")] == ["interrupted", "success"]


@pytest.mark.slow
async def test_a_dag_that_airflow_still_schedules_stays_paused_and_says_why(team):
    team.write(CHAIN + CHAIN.replace("chain", "moved"))
    airflow = team.airflow
    airflow.put("job", "SchedulerJob", None, "running", datetime.now(UTC), "box")
    airflow.dag("chain")
    airflow.dag("moved", paused=True)
    airflow.run("chain", 1, first="success", second="success")
    airflow.run("chain", 2, "running", first="success", second="running")
    async with team.serving(airflow=2) as runtime:
        assert "Kept paused here: chain\n" in (await team.adopt()).out
        dag = await runtime.get_dag("chain")
        assert dag.paused and "scheduler on box still schedules it" in dag.pause_reason
        assert [run.run_id for run in await runtime.list_runs("chain")] == [run_id(1)]
        airflow.run("chain", 2, first="success", second="success")
        airflow.db.execute("UPDATE job SET state = 'success'")
        await team.adopt("--dag", "chain")
        runs = await ended(runtime, "chain", 3)
        assert [(run.run_id, run.started_at.year == 2024) for run in runs] == [
            (run_id(3), False),
            (run_id(2), True),
            (run_id(1), True),
        ]
        airflow.dag("chain", paused=True)  # It runs here now, so that is no longer about us.
        await team.adopt()
        assert not (await runtime.get_dag("chain")).paused
        assert (await runtime.get_dag("moved")).paused


@pytest.mark.slow
async def test_a_run_that_airflow_finishes_before_we_begin_it_is_not_run_here(team):
    team.write(CHAIN)
    team.airflow.dag("chain", paused=True)
    team.airflow.run("chain", 3, "running", first="success")
    await team.adopt()
    async with team.serving() as runtime:
        team.airflow.run("chain", 3, first="success", second="success")
        team.airflow.dag("chain")
        await team.adopt()
        run = await runtime.get_run("chain", run_id(3))
        assert (run.state, run.details.ended_at.year) == ("success", 2024)
        assert not (await runtime.get_dag("chain")).paused
        assert not runtime.session.leader.core.runs.live


@pytest.mark.parametrize(
    "place",
    ["cli.adopt.scan", pytest.param("adoption.history.History._publish", marks=pytest.mark.slow)],
)
async def test_no_interval_is_repeated_after_a_second_adoption_is_interrupted(
    team, monkeypatch, place
):
    async def interrupt(*_):
        raise KeyboardInterrupt

    team.write(CHAIN)
    team.airflow.dag("chain")
    team.airflow.run("chain", 1, "running", first="success")
    await team.adopt()
    for number in 1, 2:
        team.airflow.run("chain", number, first="success", second="success")
    with monkeypatch.context() as patch:
        patch.setattr(f"runtime.{place}", interrupt)
        await team.adopt(code=130)
    async with team.serving() as runtime:
        await runtime.pause("chain")
        await runtime.unpause("chain")
        await (await runtime.trigger("chain", run_id="by-hand")).wait(60)
        assert {run.run_id for run in await runtime.list_runs("chain")} == {"by-hand", run_id(1)}
        assert "until `runtime adopt`" in await (await runtime.get_run("chain", run_id(1))).why()
        assert "run it again" in (await runtime.get_dag("chain")).error
        await team.adopt()
        runs = await ended(runtime, "chain", 4)
        assert {run.run_id for run in runs if run.ended_at.year > 2024} == {"by-hand", run_id(3)}
        assert (await runtime.get_dag("chain")).error is None
        with monkeypatch.context() as patch:  # It has moved here, so this does not stop it.
            patch.setattr("runtime.adoption.history.History.copy", interrupt)
            await team.adopt(code=130)
        assert (await runtime.get_dag("chain")).error is None


async def test_a_run_by_hand_for_a_tick_takes_it_as_in_airflow(team):
    team.write(CHAIN)
    team.airflow.dag("chain")
    team.airflow.run("chain", 1)
    team.airflow.run("chain", 2, kind="manual")
    [dag] = (await team.adopt("--json")).json["dags"]
    assert dag["next_logical_date"] == day(3).isoformat()


async def test_a_run_by_hand_takes_a_later_tick_too(team):
    team.write(CHAIN.replace('"chain", 3', '"chain", 4'))
    team.airflow.dag("chain")
    team.airflow.run("chain", 1)
    team.airflow.run("chain", 3, kind="manual")
    team.airflow.db.execute("UPDATE dag_run SET run_id = 'mine' WHERE run_type = 'manual'")
    await team.adopt()
    async with team.serving() as runtime:
        await eventually(lambda: runtime.list_runs("chain", since=day(4)), 90)
        runs = await ended(runtime, "chain", 4)
    assert sorted(run.logical_date for run in runs) == [day(n) for n in (1, 2, 3, 4)]


async def test_events_of_one_moment_all_come_once_and_in_order(team):
    team.write("""
        from airflow.datasets import DatasetAlias
        with DAG("report", schedule=DatasetAlias("any"), start_date=datetime(2024, 1, 1)):
            @task
            def read(triggering_dataset_events):
                return [e.extra["n"] for each in triggering_dataset_events.values() for e in each]
            read()
    """)
    airflow = team.airflow
    airflow.dag("report")
    airflow.put("dataset", 1, "s3://lake/orders")
    alias = airflow.put("dataset_alias", None, "any")
    airflow.put("dataset_dag_run_queue", 1, "report")
    for numbers in (range(1, 1003), range(1003, 1006)):
        for n in numbers:
            airflow.put("dataset_event", n, 1, day(1), json.dumps({"n": n}), *[None] * 4)
            airflow.put("dataset_alias_dataset_event", alias, n)
        await team.adopt()
    async with team.serving() as runtime:
        [run] = await ended(runtime, "report", 1)
        read = await (await runtime.get_run("report", run.run_id)).xcom("read")
        counts = "SELECT count(*) FROM asset_event GROUP BY uri"
        assert [count for (count,) in await runtime.session.db.fetch(counts)] == [1005, 1005]
    assert read == list(range(1, 1006))


@pytest.mark.slow
async def test_a_waiting_sensor_sees_a_run_that_is_adopted(team):
    team.write("""
        with daily("source", 1):
            EmptyOperator(task_id="work")
        with daily("waiter", 1):
            ExternalTaskSensor(task_id="wait", external_dag_id="source", poke_interval=3600)
    """)
    team.airflow.dag("source")
    team.airflow.run("source", 1, work="success")
    async with team.serving(airflow=2) as runtime:
        run = await runtime.trigger("waiter", logical_date=day(1))

        async def is_waiting():
            return (await run.task("wait")).state == "deferred"

        await eventually(is_waiting, 60)
        await team.adopt()
        assert (await run.wait(60)).state == "success"


@pytest.mark.slow
async def test_a_task_that_waits_for_a_run_it_triggered_starts_no_second_one(team):
    team.write("""
        from airflow.operators.trigger_dagrun import TriggerDagRunOperator
        with daily("parent", 1):
            TriggerDagRunOperator(task_id="go", trigger_dag_id="child", wait_for_completion=True)
        with daily("child", 1, schedule=None):
            EmptyOperator(task_id="work")
    """)
    team.airflow.dag("parent")
    team.airflow.dag("child")
    team.airflow.run("parent", 1, "running", go="deferred")
    team.airflow.xcom("parent", 1, "go", run_id(1), key="trigger_run_id")
    team.airflow.run("child", 1, "running", kind="manual")
    assert "starting again" not in (await team.adopt()).out
    async with team.serving() as runtime:
        assert [run.state for run in await ended(runtime, "parent", 1)] == ["success"]
        assert [run.run_id for run in await runtime.list_runs("child")] == [run_id(1)]


JOBS = """
from airflow.models import BaseOperator
from airflow.triggers.base import BaseTrigger, TriggerEvent

class Poll(BaseTrigger):
    def __init__(self, token, every):
        self.token, self.every = token, every
    def serialize(self):
        return "jobs.Poll", vars(self)
    async def run(self):
        yield TriggerEvent([len(self.token), self.every.seconds])

class Job(BaseOperator):
    def execute(self, context):
        return "submitted again"
    def done(self, context, since, event):
        return [context["ti"].xcom_pull(self.task_id, key="job"), since.year, event]
"""


def typed(kind, value):
    return {"__type": kind, "__var": value}


@pytest.mark.slow
async def test_a_deferred_task_goes_on_from_its_trigger_and_submits_nothing_again(
    team, monkeypatch
):
    (team.home / "dags/jobs.py").write_text(JOBS)
    team.write("""
        from jobs import Job
        with daily("jobs", 1):
            for name in "waits", "fired", "broke", "opaque":
                Job(task_id=name)
            ExternalTaskSensor(task_id="sensor", external_dag_id="jobs", external_task_id="waits",
                               deferrable=True, timeout=1e9)
    """)
    monkeypatch.setenv("AIRFLOW__CORE__FERNET_KEY", FERNET_KEY)
    airflow, since = team.airflow, {"since": typed("datetime", day(1).timestamp())}
    airflow.dag("jobs", paused=True)
    states = dict.fromkeys(("waits", "opaque", "sensor"), "deferred")
    airflow.run("jobs", 1, "running", fired="scheduled", broke="queued", **states)
    poll = json.dumps(typed("dict", {"token": "opensesame", "every": typed("timedelta", 7.0)}))
    poll = Fernet(FERNET_KEY).encrypt(poll.encode()).decode()
    airflow.defer("waits", "done", typed("dict", since), ("jobs.Poll", poll))
    airflow.defer("fired", "done", typed("dict", since | {"event": "over"}))
    airflow.defer("broke", "__fail__", typed("dict", {"error": "Trigger timeout"}))
    airflow.defer("opaque", "done", typed("k8s.V1Pod", {}), ("jobs.Poll", poll))
    theirs = "airflow.triggers.external_task.WorkflowTrigger", "{}"
    airflow.defer("sensor", "execute_complete", {}, theirs)
    for name in "waits", "fired":
        airflow.xcom("jobs", 1, name, f"job of {name}", key="job")
    said = (await team.adopt()).out
    assert "starting again: opaque;" in said and "object of the type k8s.V1Pod" in said
    assert not any(b"opensesame" in file.read_bytes() for file in team.home.glob("state.db*"))
    async with team.serving() as runtime:
        await runtime.unpause("jobs")
        [run] = await ended(runtime, "jobs", 1)
        run = await runtime.get_run("jobs", run.run_id)
        assert await run.xcom("waits") == ["job of waits", 2024, [10, 7]]
        assert await run.xcom("fired") == ["job of fired", 2024, "over"]
        assert [each.state for each in await run.attempts("waits")] == ["success"]
        assert "Trigger timeout in Airflow" in (await run.task("broke")).error
        assert (await run.task("sensor")).state == "success"


@pytest.mark.slow
async def test_a_dag_on_an_alias_keeps_its_pending_event(team):
    team.write("""
        from airflow.datasets import DatasetAlias
        alias = DatasetAlias("any")
        with DAG("report", schedule=alias, start_date=datetime(2024, 1, 1)):
            @task(inlets=[alias])
            def read(triggering_dataset_events, inlet_events):
                return [list(map(str, triggering_dataset_events)), inlet_events[alias][0].extra]
            read()
    """)
    airflow = team.airflow
    airflow.dag("report")
    airflow.put("dataset", 1, "s3://lake/orders")
    airflow.put("dataset_event", 7, 1, day(1), '{"rows": 5}', None, None, None, None)
    airflow.put("dataset_alias_dataset_event", airflow.put("dataset_alias", None, "any"), 7)
    airflow.put("dataset_dag_run_queue", 1, "report")
    await team.adopt()
    async with team.serving() as runtime:
        [run] = await ended(runtime, "report", 1)
        [uri], extra = await (await runtime.get_run("report", run.run_id)).xcom("read")
        assert "s3://lake/orders" in uri and extra == {"rows": 5}
        assert "nothing, as there is no news" in (await team.adopt()).out


@pytest.mark.slow
async def test_state_stores_come_along_and_what_was_set_here_stays(team):
    team.write("""
        with daily("load", 1):
            @task(inlets=[Dataset("s3://lake/orders")], retries=1)
            def work(task_state_store, asset_state_store):
                asset_state_store.set("mark", asset_state_store.get("mark") + 1)
                return [task_state_store.get("job"), asset_state_store.get("mark")]
            work()
    """)
    airflow = team.airflow
    airflow.dag("load")
    airflow.run("load", 1, "running", work="up_for_retry")
    airflow.put("dataset", 1, "s3://lake/orders")
    airflow.db.executescript(UP_TO_3_3)
    airflow.put("asset_state_store", 1, "mark", "41", day(1))
    place = airflow.key("load", 1), run_id(1), "work", -1
    airflow.put("task_state_store", *place, "job", '"spark-17"', day(1), None)
    assert "2 state values" in (await team.adopt()).out
    async with team.serving() as runtime:
        run = await (await runtime.get_run("load", run_id(1))).wait(90)
        assert await run.xcom("work") == ["spark-17", 42]
    assert "mark of s3://lake/orders" in (await team.adopt()).out


@pytest.mark.slow
async def test_what_consumed_a_run_here_is_stale_once_airflow_has_done_that_again(team):
    team.write("""
        with daily("source", 1):
            EmptyOperator(task_id="work")
        with daily("waiter", 1, schedule=None):
            ExternalTaskSensor(task_id="wait", external_dag_id="source", external_task_id="work")
    """)
    airflow = team.airflow
    airflow.dag("source", paused=True)
    airflow.run("source", 1, work="success")
    await team.adopt()
    async with team.serving() as runtime:
        await (await runtime.trigger("waiter", logical_date=day(1))).wait(60)
        airflow.put("dag_run_note", airflow.key("source", 1), "Only a note.", None, day(3))
        await team.adopt()
        assert not (await runtime.stale()).runs
        airflow.db.execute("UPDATE task_instance SET end_date = '2024-02-02 00:00:00'")
        await team.adopt()
        assert [run.dag_id for run in (await runtime.stale()).runs] == ["waiter"]


@pytest.mark.slow
async def test_the_results_of_indexes_that_a_shorter_list_removed_are_not_gathered(team):
    team.write("""
        with daily("sums", 1):
            each = task(lambda x: x, task_id="each").expand(x=[10, 11])
            task(lambda found: list(found), task_id="gather")(each)
    """)
    team.airflow.dag("sums")
    team.airflow.run("sums", 1, "running")
    for index, state in enumerate(("success", "success", "removed")):
        team.airflow.task("sums", 1, "each", state, index=index)
        team.airflow.xcom("sums", 1, "each", 10 + index, index=index)
    await team.adopt()
    async with team.serving() as runtime:
        run = await (await runtime.get_run("sums", run_id(1))).wait(90)
        assert await run.xcom("gather") == [10, 11]


@pytest.mark.slow
async def test_moving_one_of_two_joined_dags_warns(team):
    team.write("""
        with daily("source", 1):
            EmptyOperator(task_id="work")
        with daily("waiter", 1):
            ExternalTaskSensor(task_id="wait", external_dag_id="source")
    """)
    team.airflow.dag("source")
    team.airflow.dag("waiter")
    [warning] = (await team.adopt("--dag", "source", "--json")).json["warnings"]
    assert "waiter waits for or starts source, but waiter stays in Airflow" in warning
    assert not (await team.adopt("--dag", "waiter", "--json")).json["warnings"]


@pytest.mark.slow
async def test_an_unconsumed_event_starts_one_run_and_a_consumed_one_none(team, db):
    team.db = db
    team.write("""
        with DAG("report", schedule=[Dataset("s3://orders/")], start_date=datetime(2024, 1, 1)):
            EmptyOperator(task_id="work")
    """)
    airflow = team.airflow
    airflow.dag("report")
    airflow.put("dataset", 1, "s3://orders/")
    for key, at in (1, day(1)), (2, day(5)):
        airflow.put("dataset_event", key, 1, at, f'{{"n": {key}}}', None, None, None, -1)
    airflow.run("report", 1, kind="dataset_triggered", work="success")
    airflow.put("dagrun_dataset_event", airflow.key("report", 1), 1)
    airflow.put("dataset_dag_run_queue", 1, "report")
    async with team.serving(airflow=2) as runtime:
        assert "2 asset events, 1 unconsumed event" in (await team.adopt()).out
        for run, number in zip(await ended(runtime, "report", 2), (2, 1), strict=True):
            events = await runtime.list_starting_events("report", run.run_id)
            assert [event.extra for event in events] == [{"n": number}]
        await runtime.clean(datetime.now(UTC))
        assert "nothing, as there is no news" in (await team.adopt()).out
        assert not (await runtime.list_runs("report")).items


@pytest.mark.slow
async def test_a_store_without_history_warns_before_catchup_replays_the_past(team, caplog):
    team.write(CHAIN)
    async with team.serving(airflow=2) as runtime:
        warning = "no history here, so it runs every interval since 2024-01-01"
        assert warning in (await runtime.get_dag("chain")).pause_reason
        assert warning in caplog.text
    assert warning in (await team.command("dags", "unpause", "chain")).err


@pytest.mark.slow
async def test_a_server_that_loads_the_folder_as_the_other_airflow_is_refused(team):
    team.write(CHAIN)
    team.airflow.dag("chain")
    async with team.serving(airflow=3):
        assert "as Airflow 3, and the history is of Airflow 2" in (await team.adopt(code=2)).err
