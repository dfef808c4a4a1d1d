"""The ingest project: loads each shop's daily export into the table `sales`."""

import csv
from pathlib import Path

from runtime.sdk import FileSensor, SQLOperator, dag, task


@task
def exports(ds) -> list[Path]:
    return sorted(Path("inbox", ds).glob("*.csv"))


@task(map_index_template="{{ task.op_kwargs.export.stem }}")
def summarise(export: Path, ds):
    with export.open(encoding="utf-8-sig", newline="") as file:
        amounts = [int(row["cents"]) for row in csv.DictReader(file)]
    return {"day": ds, "shop": export.stem, "orders": len(amounts), "cents": sum(amounts)}


@dag(project="ingest", schedule="@daily", default_args={"owner": "data", "conn_id": "warehouse"})
def sales():
    delivered = FileSensor(task_id="delivered", filepath="inbox/{{ ds }}/_SUCCESS")
    # Deleting the day first, and overwriting on conflict, make it safe to run a day again.
    forget = SQLOperator(
        task_id="forget", sql="DELETE FROM sales WHERE day = :day", parameters={"day": "{{ ds }}"}
    )
    load = SQLOperator.partial(
        task_id="load",
        sql="""
            INSERT INTO sales VALUES (:day, :shop, :orders, :cents)
            ON CONFLICT (day, shop) DO UPDATE SET orders = excluded.orders, cents = excluded.cents
        """,
    )
    files = exports()
    summaries = summarise.expand(export=files)

    delivered >> files
    summaries >> forget >> load.expand(parameters=summaries)


sales()
