"""Trigger rules inside a mapped group look at one index; those outside look at all."""

from airflow.sdk import DAG, task, task_group
from airflow.sdk.exceptions import AirflowSkipException


@task
def ways():
    return ["ok", "skip", "fail"]


@task
def act(how):
    if how == "skip":
        raise AirflowSkipException
    if how == "fail":
        raise ValueError(how)
    return how


@task
def echo(x):
    return x


@task(trigger_rule="all_done")
def gather(values):
    return list(values)


@task_group
def lane(how):
    acted = act(how)
    for rule in [
        "all_success",
        "all_failed",
        "all_skipped",
        "none_failed",
        "one_failed",
        "one_success",
    ]:
        echo.override(task_id=rule, trigger_rule=rule)(acted)
    return echo.override(task_id="all_done", trigger_rule="all_done")(acted)


with DAG("map_group_rules"):
    gather(lane.expand(how=ways()))
