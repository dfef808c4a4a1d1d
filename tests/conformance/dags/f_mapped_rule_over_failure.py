"""A mapped task whose input failed is upstream_failed, even if its rule would skip it."""

from airflow.sdk import DAG, task


@task
def items():
    raise ValueError("planned")


@task(trigger_rule="all_skipped")
def each(item):
    return item


with DAG("f_mapped_rule_over_failure"):
    each.expand(item=items())
