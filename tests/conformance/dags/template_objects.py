"""Templates that read the run, task and DAG objects, XComs, macros and filters."""

from datetime import timedelta

from airflow.sdk import DAG, TaskGroup, task

CASE = {"conf": {"items": [1, 2], "who": {"name": "Ada"}}}

TEMPLATES = """\
{{ dag.dag_id }} {{ task.task_id }} {{ ti.dag_id }} {{ ti.run_id }} {{ ti.try_number }} {{ ti.max_tries }}
{{ task.owner }} {{ task.retries }} {{ task.retry_delay }} {{ task.operator_name }}
{{ task.task_group.group_id }} {{ task.upstream_task_ids | list }} {{ task.label }}
{{ dag_run.conf.who.name }} {{ dag_run.conf.get('absent', 'D') }} {{ dag_run.conf['items'] }}
{{ dag_run.run_type == 'manual' }} {{ dag_run.dag_id }} {{ dag_run.logical_date | ds }}
{{ dag_run.data_interval_start | ts_nodash }}
{{ ti.xcom_pull(task_ids='source')['rows'] | sum }} {{ ti.xcom_pull('source', key='absent') }}
{{ ti.xcom_pull(task_ids='source') | tojson }}
{{ task_instance_key_str }} {{ ti.map_index }} {{ expanded_ti_count is defined }}
{{ (logical_date - macros.timedelta(days=1)).strftime('%Y/%m/%d') }} {{ logical_date.in_timezone('Asia/Tokyo') }}
{{ logical_date.start_of('month') | ds }} {{ macros.dateutil.relativedelta.relativedelta(months=1) + logical_date }}
{{ macros.ds_format(macros.ds_add(ds, -15), '%Y-%m-%d', '%d %b') }} {{ macros.json.dumps(params.who) }}
{% set seen = [] %}{% for n in params['items'] %}{% do seen.append(n * 2) %}{% endfor %}{{ seen }}
{{ absent | default('D') }} {{ params.absent is defined }} {% raw %}{{ ds }}{% endraw %}{# gone #}
{{ dag.tags | list }} {{ dag.description }} {{ dag.task_ids | length > 3 }} {{ dag.params['size'] }}
{{ var.value.get('absent', 'D') }} {{ var.json.get('absent', {'a': 1})['a'] }} {{ conn.get('absent', 'D') }}
{{ dag.timezone.name }} {{ dag.catchup }} {{ dag.max_active_runs }} {{ dag.default_args['owner'] }}
{{ task.pool_slots }} {{ task.priority_weight }} {{ task.trigger_rule == 'all_success' }}
{{ ti.task.task_id }} {{ ti.start_date is not none }} {{ dag_run.start_date is not none }}
{{ ti.state == 'running' }} {{ dag_run.state == 'running' }}
{{ ti.hostname is string }}
{{ map_index_template }} {{ inlets }} {{ outlets }} {{ task_reschedule_count }}
{{ params }}
"""


@task
def source():
    return {"rows": [1, 2]}


@task
def echo(text):
    return text


defaults = {"owner": "data", "retry_delay": timedelta(seconds=1)}
with DAG(
    "template_objects", default_args=defaults, tags=["t"], description="d", params={"size": 3}
):
    first = source()
    with TaskGroup("g"):
        for number, template in enumerate(TEMPLATES.splitlines()):
            first >> echo.override(task_id=f"line_{number:02}")(template)
