"""The finance project: puts a day's revenue into dollars, at the rate of that same day."""

from datetime import timedelta

from runtime.sdk import DAG, Asset, PartitionedAssetTimetable, SQLOperator, task

revenue, rates = Asset("warehouse://revenue"), Asset("bank://rates")
report = Asset("warehouse://report", fresh_within=timedelta(hours=26))


@task
def rate(partition_key, triggering_asset_events):
    return {"day": partition_key, "rate": triggering_asset_events[rates][-1].extra["rate"]}


with DAG(
    "report",
    project="finance",
    schedule=PartitionedAssetTimetable(assets=revenue & rates),
    default_args={"owner": "finance"},
):
    SQLOperator(
        task_id="convert",
        conn_id="warehouse",
        sql="""
            INSERT INTO report SELECT day, round(cents * CAST(:rate AS float)) FROM revenue
            WHERE day = :day
            ON CONFLICT (day) DO UPDATE SET dollar_cents = excluded.dollar_cents
            RETURNING dollar_cents
        """,
        parameters=rate(),
        outlets=[report],
    )
