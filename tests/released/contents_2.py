"""What format 2 added to the stored fixtures. Later versions must keep running this."""

import asyncio
import logging
from datetime import timedelta

from runtime.sdk import (
    DAG,
    Asset,
    EmptyOperator,
    ExternalTaskSensor,
    PartitionedAssetTimetable,
    dag,
    durable,
    step,
    task,
)
from tests.released.contents import START

DAY = START - timedelta(days=3)
LATER = START + timedelta(hours=3)

FLOW = """
from pathlib import Path

from runtime.sdk import DAG, BashOperator, SignalSensor, task

import words

SETTING = Path(__file__).with_name("setting.txt").read_text()

with DAG("versioned"):

    @task
    def say():
        return words.WORD, SETTING

    script = BashOperator(task_id="script", bash_command="script.sh")
    SignalSensor(task_id="gate", name="open") >> [say(), script]
"""


def write_folder(folder, word):
    """A DAG file whose helper, template and read file each hold the word."""
    folder.mkdir()
    (folder / "flow.py").write_text(FLOW)
    (folder / "words.py").write_text(f"WORD = {word!r}\n")
    (folder / "setting.txt").write_text(word)
    (folder / "script.sh").write_text(f"echo {word}\n")
    return folder


def dags(is_resumed):
    """Each step gives `is_resumed`, so one that was recorded before gives False."""
    orders, rates = Asset("orders", fresh_within=timedelta(days=1)), Asset("rates")

    @step
    async def recorded(name):
        return is_resumed

    @step
    async def refused():
        if not is_resumed:
            raise LookupError("no such order")

    @step
    async def cut_off():
        if not is_resumed:
            await asyncio.Event().wait()
        return is_resumed

    @task
    async def talks():
        first = await recorded("first")
        try:
            await refused()
        except LookupError as error:
            await durable.emit(str(error))
        heard = [await durable.receive("word")]
        await durable.sleep(LATER)
        heard.append(await durable.receive("word"))
        return first, heard, await recorded("second")

    @task
    async def works(task_state_store=None):
        if not is_resumed:
            await task_state_store.aset("job", 7)
        return await recorded("first"), await cut_off(), await task_state_store.aget("job")

    @task
    async def calls():
        return await durable.call("child")

    @task
    async def answers():
        await durable.sleep(LATER)
        return "from the child"

    @task(pool="till")
    async def greets(dag_run=None):
        logging.getLogger("shop").warning("a line to find")
        return dag_run.conf

    @task
    async def converts(partition_key=None):
        return partition_key

    @dag
    def child():
        return answers()

    with DAG("durable") as steps:
        talks(), works(), calls()
    with DAG("keyed", project="shop", max_active_runs_per_key=1) as keyed:
        greets()
    with DAG("revenue", schedule=PartitionedAssetTimetable(assets=orders & rates)) as revenue:
        converts()
    with DAG("orders") as upstream:
        EmptyOperator(task_id="load")
    with DAG("books") as downstream:
        ExternalTaskSensor(task_id="wait", external_dag_id="orders")
    return steps, child(), keyed, revenue, upstream, downstream


async def fill(rt, clock):
    await rt.set_pool("till", 1, project="shop")
    await rt.set_variable("unit", "lb", project="shop")
    await rt.create_token("clerk", "operator", projects=["shop"])

    await rt.trigger("versioned", run_id="live")
    await rt.trigger("durable", run_id="live")
    for word in "one", "two":
        await rt.signal("word", word, dag_id="durable", run_id="live")

    await (await rt.trigger("keyed", run_id="done", key="a")).result()
    await rt.set_note("keyed", "done", "Of the run.")
    await rt.set_note("keyed", "done", "Of the task.", task_id="greets")
    await rt.trigger("keyed", run_id="later", key="a", conf={"n": 1}, run_after=LATER)
    await rt.set_schedule("greet:b", "keyed", "0 4 * * *", conf={"n": 2}, key="b")

    for asset, key in ("orders", "monday"), ("rates", "monday"), ("orders", "tuesday"):
        await rt.emit_asset_event(asset, partition_key=key)

    for dag_id in "orders", "books":
        await (await rt.trigger(dag_id, run_id="day", logical_date=DAY)).result()
    await rt.clear("orders", "day")
    await clock.advance(0)
