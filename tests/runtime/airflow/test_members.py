"""Each member and argument of Airflow's main classes works, or is refused by its name."""

import asyncio
import re

import pytest

from runtime import Runtime
from runtime.airflow import lookup
from runtime.airflow.keywords import modernise
from runtime.airflow.unsupported import members
from runtime.sdk.model.constructor import accepted_arguments
from tests.runtime.airflow.running import REPOSITORY, environment, outcome, results, run_folder
from tests.runtime.loading.support import scan, write

LOOKS = f"""
import importlib, runpy
from airflow import DAG
from airflow.decorators import task
from airflow.models import BaseOperator
from runtime.airflow.unsupported import members

def operators():
    dag, made = DAG("unused", schedule=None, auto_register=False), {{}}
    for path, given in runpy.run_path("{REPOSITORY}/tests/surface/members.py")["OPERATORS"].items():
        module, name = f"airflow.providers.standard.{{path}}".split(":")
        made[name] = getattr(importlib.import_module(module), name)(task_id=name, dag=dag, **given)
    return made | {{"BaseOperator": BaseOperator(task_id="base", dag=dag)}}

with DAG("team.looks", schedule=None):
    @task
    def unexplained(dag, dag_run, ti):
        found, owners = [], {{"DAG": dag, "DagRun": dag_run, "TaskInstance": ti}} | operators()
        for kind, _, name in (line.partition(".") for line in members() if "(" not in line):
            try:
                kind == "Context" or getattr(owners[kind], name)
            except Exception as error:
                if f"{{name}} is not supported" not in str(error):
                    found.append(f"{{kind}}.{{name}}: {{error!r}}")
        return "; ".join(found)

    unexplained()
    task(lambda **context: list(context), task_id="keys")()
    task(lambda dag: [dag.relative_fileloc, dag.safe_dag_id], task_id="names")()
"""
KEYS = {line.removeprefix("Context.") for line in members() if line.startswith("Context.")}
# Airflow too has these only in callbacks, in emails, or for a task with assets.
ELSEWHERE = {"exception", "reason", "try_number", "asset_state_store"}


async def test_a_member_has_a_value_or_is_refused_by_name_and_the_context_has_each_key(tmp_path):
    write(tmp_path / "dags/team/looks.py", LOOKS)
    keys = set()
    for version in (2, 3):
        said = results((await run_folder(tmp_path / "dags", airflow=version))["team.looks"])
        assert not said["unexplained"], said["unexplained"]
        assert said["names"] == ["team/looks.py", "team__dot__looks"]
        assert ("partition_key" in said["keys"]) == (version == 3)
        keys |= set(said["keys"])
    assert KEYS - keys == ELSEWHERE


def arguments():
    return re.findall(r"(\S+):(\w+)\((\w+)\)", " ".join(members()))


def test_operators_take_each_argument():
    for module, name, argument in arguments():
        if name != "DAG":
            modernise(operator := lookup.value_of(module, name), given := {argument: True})
            assert given.keys() <= accepted_arguments(operator).keys(), name


LOOSE = """
from datetime import timedelta
from airflow import DAG
from airflow.decorators.python import python_task
from airflow.lineage.entities import File, Table
from airflow.operators.bash import BashOperator
from airflow.sensors.filesystem import FileSensor

for name in NAMES:
    DAG(name, **{name: None, "auto_register": False})

NOTHING = dict.fromkeys(
    "depends_on_past do_xcom_push email_on_retry priority_weight retry_exponential_backoff "
    "wait_for_downstream weight_rule".split()
)
with DAG("loose", schedule=None, doc_md=__file__ + ".md", default_args={"retries": "2"}) as dag:
    none = BashOperator(task_id="none", bash_command="echo 1", **NOTHING)
    odd = BashOperator(task_id="odd", bash_command=":", retries=-1, execution_timeout=timedelta())
    FileSensor(task_id="file", filepath=__file__, trigger_kwargs={"unread": 1})
    described = [File("/data/sales.csv"), Table(database="shop", cluster="main", name="sales")]
    python_task(lambda inlets: inlets[0].url, task_id="reads", inlets=described)()
assert (none.retries, odd.retries, dag.doc_md) == (2, 0, "Loads sales.")
"""


async def test_a_dag_takes_each_argument_and_values_are_coerced_as_in_airflow(tmp_path):
    names = [each for _, name, each in arguments() if name == "DAG" and each != "dag_id"]
    write(tmp_path / "dags/loose.py", f"NAMES = {names}{LOOSE}")
    write(tmp_path / "dags/loose.py.md", "Loads sales.")
    ended = (await run_folder(tmp_path / "dags", airflow=2))["loose"]
    assert results(ended) == {"none": None, "odd": "", "file": None, "reads": "/data/sales.csv"}


async def test_arguments_that_would_change_a_result_are_refused_by_name(tmp_path):
    head = "from airflow import DAG\nfrom airflow.sensors.filesystem import FileSensor\n"
    sensor = "task_id='a', filepath='a', start_from_trigger=True, trigger_kwargs={'filepath': 'b'}"
    write(tmp_path / "a.py", f"{head}DAG('a', task_group=object())")
    write(tmp_path / "b.py", f"{head}FileSensor({sensor}, dag=DAG('b'))")
    group, trigger = sorted(map(str, (await scan(tmp_path, airflow=2)).errors))
    assert "task_group=...) is not supported" in group
    assert "trigger_kwargs is not supported" in trigger


VALUES = {
    "dag['g']['b'].task_id": "g.b",
    "dag['first'].priority_weight_total": 8,
    "[dag['first'].run_as_user, dag['first'].has_on_failure_callback]": [None, False],
    "dag['first'].default_args['owner']": "team",
    "dag['first'].subprocess_hook.run_command(['echo', 'hi']).output": "hi",
    "[t.state for t in dag['first'].get_task_instances()]": ["success"],
    "dag.get_edge_info('first', 'g.b')": {"label": "then"},
    "[day.day for day in dag.get_run_dates(datetime(2024, 1, 3), datetime(2024, 1, 4))]": [3, 4],
    "dag.next_dagrun_info(None, restricted=False).logical_date.day": 1,
    "dag.next_dagrun_info(datetime(2024, 1, 5), restricted=False).run_after.day": 7,
    "dag.latest_execution_date == ti.logical_date and dag.is_paused": True,
    "[ti.priority_weight, ti.pool_slots, ti.task_display_name]": [1, 1, "look"],
    "[ti.prev_attempted_tries, ti.next_try_number, ti.expanded_ti_count]": [1, 2, None],
    "ti.xcom_pull('each')": [2, 2],
    "ti.get_dr_count('d', states=['running'])": 1,
    "ti.get_ti_count('d', task_ids=['each', 'look'], states=['success'])": 2,
    "ti.get_task_states('d', task_group_id='g')": {"by_hand": {"g.b": "success"}},
    "ti.dag_run.queued_at <= ti.start_date": True,
    "Variable.set('team_a', 1) or Variable.keys('team_')": ["team_a"],
    "[(c := Connection('c', 'ftp', extra='x')).extra_dejson, c.get_uri()[-11:]]": [
        {},
        "__extra__=x",
    ],
    "os.fspath(Metadata(target='s3://b/k', extra={}).asset)": "s3://b/k",
}
WITH_VALUES = f"""
import os
from datetime import datetime
from airflow import DAG
from airflow.datasets.metadata import Metadata
from airflow.decorators import task
from airflow.models import Connection, Variable
from airflow.operators.bash import BashOperator
from airflow.utils.edgemodifier import Label
from airflow.utils.task_group import TaskGroup

b = BashOperator(task_id="b", bash_command="true", priority_weight=5)
with DAG("d", start_date=datetime(2024, 1, 1), default_args={{"owner": "team"}}):
    @task
    def look(dag, ti):
        return {{text: eval(text, globals() | {{"dag": dag, "ti": ti}}) for text in {list(VALUES)}}}

    each = task(lambda n, expanded_ti_count: expanded_ti_count, task_id="each").expand(n=[5, 6])
    first = BashOperator(task_id="first", bash_command="true")
    first >> Label("then") >> TaskGroup("g").add(b) >> each >> look()
"""


async def test_members_have_the_values_that_airflow_gives(tmp_path):
    write(tmp_path / "dags/d.py", WITH_VALUES)
    assert results((await run_folder(tmp_path / "dags", airflow=2))["d"])["look"] == VALUES


STARTS = """
from airflow import DAG
from airflow.operators.trigger_dagrun import TriggerDagRunOperator

def fail_once(context, result):
    assert context["ti"].try_number > 1

with DAG("starts", schedule=None, default_args={"retries": 1, "retry_delay": 0}):
    for name, durable in (("once", None), ("twice", False)):
        globals()[name] = DAG(name, schedule=None)
        TriggerDagRunOperator(
            task_id=name, trigger_dag_id=name, durable=durable, post_execute=fail_once,
            openlineage_inject_parent_info=True,
        )
"""


async def test_a_retry_starts_another_run_only_if_the_operator_is_not_durable(tmp_path, sqlite_db):
    async with Runtime(sqlite_db, [write(tmp_path / "dags/d.py", STARTS)], airflow=3) as runtime:
        results(await outcome(await runtime.trigger("starts")))
        started = sorted(run.dag_id for run in (await runtime.list_runs()).items)
    assert started == ["once", "starts", "twice", "twice"]


@pytest.mark.slow
async def test_the_list_has_every_member_of_a_real_airflow(tmp_path):
    process = await asyncio.create_subprocess_exec(
        *(environment("two") / "python", "-P", REPOSITORY / "tests/surface/members.py"),
        env={"HOME": str(tmp_path)},
        stdout=asyncio.subprocess.PIPE,
    )
    lines = set((await process.communicate())[0].decode().split())
    assert len(lines) > 1000 and lines - members() == set()
