from datetime import UTC, datetime
from unittest import mock

import pytest
from airflow.exceptions import AirflowNotFoundException, AirflowSensorTimeout
from airflow.hooks.base import BaseHook
from airflow.models import Connection, DagRun, TaskInstance, Variable
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import BranchPythonOperator, PythonOperator, ShortCircuitOperator
from airflow.sensors.date_time import DateTimeSensor
from airflow.sensors.python import PythonSensor
from airflow.utils.state import DagRunState, State, TaskInstanceState
from airflow.utils.types import DagRunType
from tools import Greet

DAY, NEXT = datetime(2024, 3, 1, tzinfo=UTC), datetime(2024, 3, 2, tzinfo=UTC)


def test_variables_and_connections_come_from_the_environment_or_the_test(sandbox):
    uri = Connection(conn_type="ssh", login="cat", host="far").get_uri()
    with mock.patch.dict("os.environ", AIRFLOW_VAR_KEY="value", AIRFLOW_CONN_FAR=uri):
        assert (Variable.get("key"), Connection.get("far").login) == ("value", "cat")
    with pytest.raises(KeyError):
        Variable.get("key")
    with pytest.raises(AirflowNotFoundException):
        BaseHook.get_connection("far")
    Variable.set("key", {"a": 1}, serialize_json=True)
    sandbox.set_connection("far", uri)
    assert Variable.get("key", deserialize_json=True) == {"a": 1}
    assert BaseHook.get_connection("far").host == "far"


def test_the_sandbox_of_an_earlier_test_is_gone():
    assert Variable.get("key", default_var=None) is None


@pytest.mark.parametrize("name", ["airflow.models.Variable.get", "tools.Variable.get"])
def test_a_patch_of_airflows_names_reaches_code_and_templates(name, dag):
    greet = Greet(task_id="greet", name="{{ var.value.who }} at {{ conn.far.host }}")
    found = Connection(host="far")
    with (
        mock.patch(name, side_effect=lambda key, **_: key.title()),
        mock.patch.object(Connection, "get_connection_from_secrets", return_value=found),
    ):
        assert BaseHook.get_connection("any") is found
        assert dag.test().get_task_instance("greet").xcom_pull("greet") == "Greeting Who at far"
    assert greet.execute({}).startswith("Hello {{")


def test_a_whole_class_can_be_patched_and_comes_back():
    import airflow.models

    with mock.patch("airflow.models.Variable", autospec=True) as patched:
        assert airflow.models.Variable is patched
    assert airflow.models.Variable is Variable


@pytest.mark.parametrize("make", [dict, mock.MagicMock, lambda: {"ti": mock.Mock(TaskInstance)}])
def test_built_in_operators_run_with_any_context(make, capsys):
    assert BashOperator(task_id="a", bash_command="echo hi").execute(make()) == "hi"
    assert "hi" in capsys.readouterr().out
    assert PythonOperator(task_id="a", python_callable=lambda: 1).execute(make()) == 1
    assert BranchPythonOperator(task_id="a", python_callable=lambda: "b").execute(make()) == "b"
    assert ShortCircuitOperator(task_id="a", python_callable=lambda: 0).execute(make()) == 0
    assert DateTimeSensor(task_id="a", target_time=DAY).poke(make())
    answers = mock.Mock(side_effect=[False, True])
    PythonSensor(task_id="a", python_callable=lambda: answers(), poke_interval=0).execute(make())
    assert answers.call_count == 2
    with pytest.raises(AirflowSensorTimeout):
        PythonSensor(task_id="a", python_callable=lambda: False, timeout=0).execute(make())


@pytest.mark.parametrize("make", [mock.Mock, mock.MagicMock, lambda: DagRun(conf={"n": 1})])
def test_fields_render_from_a_dict(make):
    task = BashOperator(task_id="a", bash_command="echo {{ ds }} {{ ti.xcom_pull('b') }}")
    ti = mock.Mock(xcom_pull=lambda task_id: 7)
    task.render_template_fields({"ds": "2024-03-01", "ti": ti, "dag_run": make()})
    assert task.bash_command == "echo 2024-03-01 7"


def test_a_task_instance_of_a_created_run_runs_and_keeps_its_result(dag, caplog):
    Greet(task_id="greet", name="{{ data_interval_end | ds }} {{ dag_run.conf.who }}")
    run = dag.create_dagrun(
        state=DagRunState.RUNNING,
        execution_date=DAY,
        data_interval=(DAY, NEXT),
        start_date=NEXT,
        run_type=DagRunType.MANUAL,
        conf={"who": "Ann"},
    )
    ti = run.get_task_instance(task_id="greet")
    ti.task = dag.get_task(task_id="greet")
    assert ti.state is None
    ti.run(ignore_ti_state=True)
    assert ti.state == TaskInstanceState.SUCCESS == run.get_task_instance("greet").state
    assert ti.xcom_pull(task_ids="greet") == "Hello 2024-03-02 Ann"
    assert "Greeting 2024-03-02 Ann" in caplog.text


def test_instances_of_one_run_share_xcoms(dag):
    first = EmptyOperator(task_id="first")
    second = PythonOperator(task_id="second", python_callable=abs, op_args=[first.output])
    TaskInstance(first, run_id="mine").xcom_push("return_value", -4)
    ti = TaskInstance(task=second, run_id="mine")
    ti.run()
    assert ti.xcom_pull("second") == 4
    dag.clear()
    assert ti.xcom_pull("second") is None and TaskInstance(second, run_id="mine").state is None


def test_a_failure_is_raised_after_its_callback(dag):
    told = mock.Mock()
    task = PythonOperator(
        task_id="a", python_callable=lambda: 1 / 0, retries=1, on_failure_callback=told
    )
    ti = TaskInstance(task, execution_date=NEXT)
    for state in (State.UP_FOR_RETRY, State.FAILED):
        with pytest.raises(ZeroDivisionError):
            ti.run()
        assert ti.state == state
    [(context,)] = [call.args for call in told.call_args_list]
    assert isinstance(context["exception"], ZeroDivisionError) and context["ti"].try_number == 2


def test_a_callback_reads_back_as_in_that_version(dag, version):
    task = EmptyOperator(task_id="a", on_failure_callback=print)
    assert task.on_failure_callback == (print if version == 2 else [print])


def test_an_instance_gives_a_context_and_renders_its_task():
    task = BashOperator(task_id="a", bash_command="echo {{ ds }}")
    ti = TaskInstance(task, execution_date=DAY)
    ti.render_templates()
    assert task.bash_command == "echo 2024-03-01"
    assert task.execute(ti.get_template_context()) == "2024-03-01"


def test_a_task_runs_for_each_date_and_a_branch_skips(dag):
    days = []
    pick = BranchPythonOperator(task_id="pick", python_callable=lambda ds: days.append(ds) or "a")
    pick >> [EmptyOperator(task_id="a"), EmptyOperator(task_id="b")]
    pick.run(start_date=DAY, end_date=NEXT, ignore_ti_state=True)
    assert days == ["2024-03-01", "2024-03-02"]
    states = {ti.task_id: ti.state for ti in TaskInstance(pick, DAY).dag_run.get_task_instances()}
    assert states == {"pick": "success", "a": None, "b": "skipped"}
