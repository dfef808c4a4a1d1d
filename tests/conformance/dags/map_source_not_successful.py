"""A mapped task or group with a lenient rule, whose list never comes or has gaps."""

from airflow.sdk import DAG, task, task_group
from airflow.sdk.exceptions import AirflowSkipException


@task
def skips():
    raise AirflowSkipException


@task
def fails():
    raise ValueError


@task
def some(x):
    if x == 2:
        raise AirflowSkipException
    if x == 4:
        raise ValueError
    return x


@task
def echo(x):
    return x


@task_group
def lane(x):
    echo.override(task_id="last", trigger_rule="all_done")(echo(x))


with DAG("map_source_not_successful"):
    skipped, failed = skips(), fails()
    echo.override(task_id="skipped_none_failed", trigger_rule="none_failed").expand(x=skipped)
    echo.override(task_id="failed_all_done", trigger_rule="all_done").expand(x=failed)
    gaps = some.override(task_id="gaps").expand(x=[1, 2, 3])
    echo.override(task_id="gaps_default").expand(x=gaps)
    echo.override(task_id="gaps_none_failed", trigger_rule="none_failed").expand(x=gaps)
    broken = some.override(task_id="broken").expand(x=[1, 4, 3])
    echo.override(task_id="broken_all_done", trigger_rule="all_done").expand(x=broken)
    skipped >> echo.override(task_id="literal_below_skip").expand(x=[1, 2])
    failed >> echo.override(task_id="literal_below_failure").expand(x=[1, 2])
    lane.override(group_id="lane_skipped").expand(x=skipped)
    lane.override(group_id="lane_failed").expand(x=failed)
