"""Names at their limits fit PostgreSQL's indexes, in scripts of several bytes a letter too."""

import random

import pytest

from runtime import Runtime
from runtime.sdk import DAG, Asset, EmptyOperator, ExternalTaskSensor


def name(size):
    """Of that many bytes, and too random to compress."""
    dice = random.Random(size)
    return "a" * (size % 3) + "".join(chr(dice.randint(0x4E00, 0x9FA5)) for _ in range(size // 3))


async def test_the_longest_names_are_stored(db):
    with DAG(name(250)) as dag:
        EmptyOperator(task_id=name(249), inlets=[Asset(name(1500))], outlets=[Asset(name(1499))])
    with DAG("dangling") as dangling:
        ExternalTaskSensor(task_id="t", external_dag_id=name(9000), external_task_id=name(9001))
    async with Runtime(db, [dag, dangling]) as rt:
        await (await rt.trigger(dag.dag_id, run_id=name(250))).result()
        assert (await rt.impact(f"asset:{name(1500)}")).assets == [name(1499)]


@pytest.mark.parametrize(("make", "size"), [(DAG, 251), (Asset, 1501)])
def test_one_byte_more_is_refused(make, size):
    with pytest.raises(Exception, match=f"{size - 1} bytes"):
        make(name(size))
