"""`dag_run.note` and `ti.note`, as Airflow files use them."""

from tests.runtime.airflow.running import results, run_folder

FILE = """
from airflow import DAG
from airflow.decorators import task
from airflow.models import DagRun, TaskInstance
from airflow.utils.session import create_session

with DAG("noted"):

    @task
    def write(ti=None, dag_run=None):
        before = [ti.note, dag_run.note]
        ti.note = "12 rows"
        with create_session() as session:
            row = session.query(DagRun).filter(DagRun.run_id == dag_run.run_id).one()
            row.note = "for March"
            session.add(row)
        return before

    @task
    def read(dag_run=None):
        with create_session() as session:
            row = session.query(TaskInstance).filter(TaskInstance.task_id == "write").one()
        written = row.note
        row.note = None
        return [written, dag_run.note, dag_run.get_task_instance("write").note]

    write() >> read()
"""


async def test_tasks_read_write_and_remove_notes(tmp_path):
    (tmp_path / "noted.py").write_text(FILE)
    ended = await run_folder(tmp_path)
    assert results(ended["noted"]) == {
        "write": [None, None],
        "read": ["12 rows", "for March", None],
    }
