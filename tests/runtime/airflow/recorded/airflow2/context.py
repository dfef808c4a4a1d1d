"""The objects in the context, old keywords, and skipping."""

from datetime import datetime, timedelta

from airflow import DAG
from airflow.models import BaseOperator, SkipMixin, Variable
from airflow.operators.dummy_operator import DummyOperator
from airflow.operators.python_operator import BranchPythonOperator, PythonOperator
from airflow.utils.decorators import apply_defaults
from airflow.utils.state import State


class SkipBelow(BaseOperator, SkipMixin):
    @apply_defaults
    def __init__(self, reason, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.reason = reason

    def execute(self, context):
        self.skip(context["dag_run"], context["ti"].execution_date, self.downstream_list)
        return self.reason


def fails_once(ti):
    if ti.try_number == 1:
        raise ValueError("first try")
    return {"try_number": ti.try_number, "max_tries": ti.max_tries}


def describe(ti, dag_run, dag, task, params, **context):
    done = dag_run.get_task_instances(state=[State.SUCCESS, State.SKIPPED])
    return {
        "ti": [ti.task_id, ti.dag_id, ti.run_id, ti.map_index, ti.operator, ti.state, ti.pool],
        "ti_dates": [str(ti.execution_date), str(ti.get_dagrun().execution_date)],
        "ti_key": list(ti.key),
        "dag_run": [dag_run.run_id, dag_run.conf, dag_run.state, ti.dag_run.dag_id],
        "done": sorted([other.task_id, other.state] for other in done),
        "one_state": dag_run.get_task_instance("retried").state,
        "dag": [
            dag.dag_id,
            dag.owner,
            dag.catchup,
            dag.max_active_tasks,
            dag.default_args["owner"],
        ],
        "task": [task.max_active_tis_per_dag, task.trigger_rule, task.retries],
        "params": dict(params),
        "test_mode": context["test_mode"],
        "conf": context["conf"].get("core", "default_timezone").lower(),
        "events": dict(context["triggering_dataset_events"]),
        "variables": [
            Variable.get("absent", default_var=None),
            Variable.get("absent", "positional"),
            Variable.setdefault("made", {"a": 1}, deserialize_json=True),
            Variable.get("made", deserialize_json=True),
        ],
    }


with DAG(
    "manual_context",
    schedule_interval=None,
    concurrency=3,
    default_view="graph",
    params={"region": "north", "limit": 5},
    default_args={
        "owner": "data",
        "start_date": datetime(2024, 3, 1),
        "provide_context": True,
        "task_concurrency": 2,
        "reason": "from default_args",
    },
):
    retried = PythonOperator(
        task_id="retried", python_callable=fails_once, retries=1, retry_delay=timedelta(seconds=1)
    )
    choose = BranchPythonOperator(task_id="choose", python_callable=lambda: "skipper")
    skipper, other = SkipBelow(task_id="skipper"), DummyOperator(task_id="other")
    below = DummyOperator(task_id="below")
    last = PythonOperator(
        task_id="describe",
        python_callable=describe,
        provide_context=True,
        trigger_rule="none_failed_or_skipped",
        sla=timedelta(hours=1),
    )
    retried >> choose >> [skipper, other]
    skipper >> below
    [retried, below, other] >> last
