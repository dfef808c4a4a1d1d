"""Each trigger rule below a mapped task whose instances end differently, or that is empty."""

from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException

RULES = ["all_success", "all_failed", "all_done", "all_skipped", "one_success", "one_failed"]
RULES += ["one_done", "none_failed", "none_skipped", "none_failed_min_one_success"]
RULES += ["all_done_min_one_success"]


@task
def act(how):
    if how == "skip":
        raise AirflowSkipException
    if how == "fail":
        raise ValueError(how)
    return how


@task
def read(values):
    return None if values is None else list(values)


with DAG("rule_over_mapped"):
    for name, ways in {
        "part_skip": ["ok", "skip"],
        "part_fail": ["ok", "fail"],
        "empty": [],
    }.items():
        source = act.override(task_id=name).expand(how=ways)
        for rule in RULES:
            read.override(task_id=f"{name}_{rule}", trigger_rule=rule)(source)
