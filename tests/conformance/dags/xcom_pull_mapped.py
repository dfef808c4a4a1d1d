"""xcom_pull and the lazy sequence, over mapped tasks with custom keys and gaps."""

from airflow.sdk import DAG, task


@task
def many(x, ti=None):
    if x != 20:
        ti.xcom_push("extra", x + 1)
    return x


@task
def one(ti=None):
    ti.xcom_push("extra", "E")
    return "one"


def outcome(action):
    try:
        value = action()
    except Exception as error:
        return type(error).__name__
    return value if value is None or isinstance(value, str | int) else list(value)


@task
def pull(ti=None):
    forms = {
        "key": dict(task_ids="many", key="extra"),
        "gap": dict(task_ids="many", key="extra", map_indexes=1),
        "gap_default": dict(task_ids="many", key="extra", map_indexes=[0, 1], default="D"),
        "reversed": dict(task_ids="many", map_indexes=[2, 0]),
        "range": dict(task_ids="many", map_indexes=range(2)),
        "beyond": dict(task_ids="many", map_indexes=7),
        "mixed": dict(task_ids=["one", "many"]),
        "mixed_indexes": dict(task_ids=["one", "many"], map_indexes=[0, 1]),
        "list_index": dict(task_ids=["many"], map_indexes=0),
        "unmapped_minus_one": dict(task_ids="one", map_indexes=-1),
        "unmapped_none": dict(task_ids="one", map_indexes=None),
        "mapped_none": dict(task_ids="many", map_indexes=None),
        "tuple": dict(task_ids=("one",), key="extra"),
        "no_tasks": dict(task_ids=[]),
        "no_indexes": dict(task_ids="many", map_indexes=[]),
        "no_task_id": dict(key="extra"),
        "missing_key": dict(task_ids="many", key="absent"),
        "own_run": dict(task_ids="one", dag_id="xcom_pull_mapped", run_id=ti.run_id),
        "other_run": dict(task_ids="one", run_id="absent"),
        "prior": dict(task_ids="one", include_prior_dates=True),
    }
    for name, form in forms.items():
        ti.xcom_push(name, [outcome(lambda form=form: ti.xcom_pull(**form))])


@task
def lazy(values, ti=None):
    forms = {
        "last": lambda: values[-1],
        "slice": lambda: values[1:],
        "backwards": lambda: values[::-1],
        "beyond": lambda: values[3],
        "contains": lambda: 20 in values,
        "index": lambda: values.index(30),
        "reversed": lambda: reversed(values),
        "equal": lambda: values == [10, 20, 30],
        "truth": lambda: bool(values),
    }
    for name, form in forms.items():
        ti.xcom_push(name, [outcome(form)])
    return list(values)


with DAG("xcom_pull_mapped"):
    values = many.expand(x=[10, 20, 30])
    [values, one()] >> pull()
    lazy(values)
