import pathlib
import sys
from unittest import mock

ROOT = pathlib.Path(__file__).parent.parent
sys.path[:0] = [str(ROOT / "plugins"), str(ROOT / "dags")]


def test_dagbag():
    from airflow.models import DagBag

    b = DagBag(str(ROOT / "dags/plain.py"), include_examples=False)
    assert not b.import_errors and b.dags["plain"].tags


def test_structure():
    from plain import dag

    assert dag.get_task("c").downstream_task_ids == {"dbg"}


def test_execute():
    from ops import Count

    with mock.patch("ops.PostgresHook") as h:
        h().get_first.return_value = [3]
        ti = mock.Mock()
        assert Count(task_id="c", table="t").execute({"ti": ti}) == 3


def test_variable_env(monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_X", "1")
    from airflow.models import Variable

    assert Variable.get("x") == "1"


def test_variable_default():
    from airflow.models import Variable

    assert Variable.get("absent", default_var="d") == "d"


def test_render():
    from ops import Count

    op = Count(task_id="c", table="t_{{ ds }}")
    op.render_template_fields({"ds": "1"})
    assert op.table == "t_1"


def test_bash():
    from airflow.operators.bash import BashOperator

    assert BashOperator(task_id="b", bash_command="echo hi").execute({}) == "hi"


def test_python():
    from airflow.operators.python import PythonOperator

    assert PythonOperator(task_id="b", python_callable=lambda ds: ds).execute({"ds": "x"}) == "x"


def test_dag_test():
    from plain import dag

    assert dag.test().state == "success"
