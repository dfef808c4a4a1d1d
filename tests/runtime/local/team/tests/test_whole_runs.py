import asyncio
import os
import threading
import time
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from airflow.decorators import task
from airflow.models import BaseOperator, Connection, DagBag, Variable
from airflow.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.triggers.base import BaseTrigger, TriggerEvent

DAY = datetime(2024, 3, 2, tzinfo=UTC)


def states(run):
    return {(ti.task_id, ti.map_index): ti.state for ti in run.get_task_instances()}


def test_a_run_maps_retries_and_renders_with_no_pool_worker_or_delay():
    sales = DagBag().get_dag("sales")
    with mock.patch("tools.fetch_rows", side_effect=[OSError(), [1, 2, 3]]):
        run = sales.test(logical_date=DAY, run_conf={"table": "returns"})
    assert run.state == "success" and run.get_task_instance("rows").try_number == 2
    ti = run.get_task_instance("total")
    assert ti.xcom_pull("total") == 12 and ti.xcom_pull("double") == [2, 4, 6]
    assert ti.xcom_pull("query") == "select '2024-03-02', 'RETURNS'"


def test_a_failed_run_is_returned_and_holds_no_later_one_back(sandbox, version, capsys):
    sales = DagBag().get_dag("sales")
    run = sales.test(DAY)
    assert run.state == "failed" and states(run)["total", -1] == "upstream_failed"
    assert run.data_interval_start.day == (1 if version == 2 else 2)
    assert "This would call the warehouse" in capsys.readouterr().out
    for date in (DAY + timedelta(days=1), DAY):
        assert (
            sandbox.run(sales, logical_date=date, replace={"rows": lambda: [1]}).state == "success"
        )


def test_tasks_and_callbacks_run_on_the_callers_thread(dag):
    seen = []

    def note(*_):
        seen.append((threading.get_ident(), os.environ.get("AIRFLOW_CTX_TASK_ID")))

    @task(on_success_callback=note)
    async def work():
        await asyncio.sleep(0)
        note()

    work()
    dag.on_success_callback = note
    assert dag.test().state == "success" and "AIRFLOW_CTX_TASK_ID" not in os.environ
    assert seen == [(threading.get_ident(), name) for name in ("work", None, None)]


def test_marked_tasks_succeed_unrun(dag):
    task.sensor(task_id="wait_for_rain")(lambda: False)() >> task(task_id="sow")(lambda: 1)()
    assert dag.test(mark_success_pattern="wait_.*").get_task_instance("sow").xcom_pull("sow") == 1


def test_secrets_come_from_the_given_files(dag, tmp_path):
    (variables := tmp_path / "variables.json").write_text('{"who": "Ann"}')
    (connections := tmp_path / "connections.env").write_text("far=ssh://host")
    task(task_id="read")(lambda: [Variable.get("who"), Connection.get("far").host])()
    run = dag.test(variable_file_path=str(variables), conn_file_path=str(connections))
    assert run.get_task_instance("read").xcom_pull("read") == ["Ann", "host"]
    assert Variable.get("who", default_var=None) is None


class Ping(BaseTrigger):
    def serialize(self):
        return f"{__name__}.Ping", {}

    async def run(self):
        yield TriggerEvent("pong")


class Waits(BaseOperator):
    def execute(self, context):
        self.defer(trigger=Ping(), method_name="finish")

    def finish(self, context, event):
        return event


def test_deferred_tasks_end_and_the_code_of_started_dags_is_not_run(dag):
    Waits(task_id="waits")
    TriggerDagRunOperator(
        task_id="start", trigger_dag_id="child", conf={"n": 5}, wait_for_completion=True
    )
    TriggerDagRunOperator(task_id="again", trigger_dag_id="trial")
    TriggerDagRunOperator(task_id="chosen", trigger_dag_id="{{ 'child' ~ 2 }}")
    run = dag.test()
    assert run.state == "success" and run.get_task_instance("waits").xcom_pull("waits") == "pong"
    assert Variable.get("child_got", default_var=None) is None


def test_a_time_limit_holds(dag):
    task(task_id="slow", execution_timeout=timedelta(seconds=0.05))(lambda: time.sleep(600))()
    assert dag.test().state == "failed"


def test_an_interruption_reaches_the_caller_and_the_next_run_works(dag):
    body = mock.Mock(side_effect=[KeyboardInterrupt, None])
    task(task_id="work")(lambda: body())()
    with pytest.raises(KeyboardInterrupt):
        dag.test()
    assert dag.test().state == "success"


def test_the_sandbox_also_gives_the_real_engine(sandbox, dag):
    task(task_id="read")(lambda: Variable.get("who"))()
    sandbox.set_variable("who", "Ann")

    async def trigger():
        async with sandbox(dag) as rt:
            return await (await (await rt.trigger("trial")).wait()).xcom("read")

    assert asyncio.run(trigger()) == "Ann"
