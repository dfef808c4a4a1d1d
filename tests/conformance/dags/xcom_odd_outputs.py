"""multiple_outputs with the wrong value, missing keys, explicit None, and an overwritten return."""

from airflow.sdk import DAG, task


@task(multiple_outputs=True)
def many(value):
    return value


@task
def use(value):
    return [value]


@task
def pushes(result, ti=None):
    ti.xcom_push("return_value", "pushed")
    ti.xcom_push("nothing", None)
    return result


with DAG("xcom_odd_outputs"):
    many.override(task_id="a_list")([1])
    many.override(task_id="int_keys")({1: 2})
    use.override(task_id="of_none")(many.override(task_id="none")(None)["a"])
    use.override(task_id="of_missing")(many.override(task_id="holes")({"a": None})["b"])
    many.override(task_id="quiet", do_xcom_push=False)({"a": 1})
    use.override(task_id="kept")(pushes(None))
    use.override(task_id="replaced")(pushes("returned"))
