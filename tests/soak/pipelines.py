"""The DAG file of the soak. Each task writes a line to the journal as it begins and as it ends."""

import asyncio
import os
from datetime import timedelta

from runtime.sdk import DAG, SignalSensor, task

EDITION = 0


def note(event, ti):
    words = event, ti.dag_id, ti.run_id, ti.task_id, ti.map_index, ti.try_number, ti.idempotency_key
    journal = os.open("journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(journal, (" ".join(map(str, words)) + "\n").encode())
    os.close(journal)


@task
async def split(dag_run=None, ti=None):
    note("begin", ti)
    note("end", ti)
    return list(range(dag_run.conf.get("n", 2)))


@task(retries=1, retry_delay=0.1, pool="shared")
async def double(x, ti=None):
    note("begin", ti)
    await asyncio.sleep(0.02)
    if x == 3 and ti.try_number == 1:
        raise ValueError("Planned.")
    note("end", ti)
    return 2 * x


@task.sensor(poke_interval=0.2)
async def settled(task_reschedule_count=None):
    return task_reschedule_count > 0


@task
def total(values, ti=None):
    note("begin", ti)
    print("Edition", EDITION)
    result = sum(values)
    note("end", ti)
    return result


with DAG("orders") as orders:
    result = total(double.expand(x=split()))
    [settled(), SignalSensor(task_id="paid", name="paid")] >> result
    orders.add_result(result)

with DAG("ticks", schedule=timedelta(seconds=1), catchup=True) as ticks:
    total(double.expand(x=split()))
