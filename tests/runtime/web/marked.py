"""A project in which every name and value holds the word "hush", with rows of every kind.

It leans on its neighbour `shop` in each way that one DAG can. That never names it in return.
"""

import logging
from datetime import UTC, datetime

from runtime.sdk import (
    DAG,
    ApprovalOperator,
    Asset,
    ExternalTaskSensor,
    Param,
    PartitionedAssetTimetable,
    TriggerDagRunOperator,
    durable,
    task,
)
from runtime.stores.table import Batch
from runtime.stores.tables.dags import LOAD_ERROR, LoadErrorRow
from tests.runtime.web.support import PATIENCE
from tests.support import eventually

MARK = "hush"
DAY = datetime(2024, 1, 1, tzinfo=UTC)
OWN, GIVEN, TAKEN = "s3://hush/table", "s3://shared/prices", "s3://shared/sales"
ABOUT = {
    "project": "hush_project",
    "tags": ["hush_tag"],
    "description": "hush description",
    "doc_md": "hush doc",
    "default_args": {"owner": "hush_owner"},
}


def dags():
    params = {"hush_param": Param("hush default")}
    with DAG(
        "hush_dag", schedule="@daily", params=params, is_paused_upon_creation=True, **ABOUT
    ) as dag:

        @task(outlets=[Asset(OWN), Asset(GIVEN)], pool="hush_pool")
        async def hush_task(outlet_events=None):
            logging.getLogger("marked").warning("hush log")
            await durable.emit("hush emitted")
            for uri in OWN, GIVEN:
                outlet_events[Asset(uri)].extra = {"hush_extra": "hush"}
            return "hush value"

        @task
        async def hush_mapped(hush_item):
            return hush_item

        @task
        async def hush_failure():
            raise ValueError("hush error")

        hush_task()
        hush_mapped.expand(hush_item=["hush one", "hush two"])
        hush_failure()
        TriggerDagRunOperator(task_id="hush_start", trigger_dag_id="shop_child")

    with DAG("hush_waiting", **ABOUT) as waiting:

        @task
        async def hush_question():
            return await durable.receive("hush_answer")

        hush_question()
        ApprovalOperator(task_id="hush_ask", subject="hush subject", body="hush body")

    with DAG("hush_after", schedule="@daily", is_paused_upon_creation=True, **ABOUT) as after:
        ExternalTaskSensor(task_id="hush_sensor", external_dag_id="shop", external_task_id="sell")

    with DAG("hush_fed", schedule=[Asset(TAKEN)], **ABOUT) as fed:

        @task
        async def hush_eat():
            pass

        hush_eat()

    both = PartitionedAssetTimetable(Asset(OWN) & Asset("s3://hush/never"))
    return dag, waiting, after, fed, DAG("hush_parted", schedule=both, **ABOUT)


async def fill(rt):
    """Give the backfill's id, once all that can end has ended."""
    await rt.set_pool("hush_pool", 3, description="hush pool", project="hush_project")
    for owner in None, "hush_project":  # A project is not shown the shared ones either.
        await rt.set_variable("hush_variable", "hush value", project=owner)
        await rt.set_connection(
            "hush_connection", "postgres://hush_user@hush-host/hush", project=owner
        )
    await rt.create_token("hush_token", "admin", projects=["hush_project"])
    await rt.deploy(*dags())
    them = rt.acting_as("hush_person")
    conf = {"hush_param": "hush conf"}
    await them.trigger("hush_dag", run_id="hush_run", key="hush_key", conf=conf, logical_date=DAY)
    await them.trigger("hush_after", run_id="hush_run", logical_date=DAY)
    await them.trigger("hush_waiting", run_id="hush_run")
    await them.trigger("hush_waiting", run_id="hush_later", run_after="2999-01-01")
    await them.set_schedule("hush_schedule", "hush_waiting", "0 0 29 2 *", key="hush_key")
    await them.signal("hush_signal", "hush payload", dag_id="hush_waiting", run_id="hush_run")
    await them.signal("hush_to_all", "hush payload")
    await them.emit_asset_event(OWN, {"hush_extra": "hush"})
    await them.emit_asset_event(OWN, partition_key="hush_partition")
    await rt.emit_asset_event(TAKEN)
    plan = await them.backfill("hush_dag", "2024-01-02", "2024-01-02")
    batch = Batch()
    batch.put(LOAD_ERROR, LoadErrorRow("hush_origin", "hush_broken.py", 1, "hush import", 1.0))
    await rt.session.db.write(batch)

    async def is_at_rest():
        counts = (await rt.overview()).counts
        return (counts.running, counts.queued, counts.waiting) == (1, 1, 2)

    await eventually(is_at_rest, PATIENCE)
    return plan.id
