"""A sensor waits for an export, mapped tasks parse its files, and one task adds them up."""

import csv
from decimal import Decimal
from pathlib import Path

from runtime.sdk import Param, dag, get_current_context, task


@dag(
    project="sales",
    tags=["files"],
    description="Adds up the shops' CSV files once they have all arrived.",
    params={"inbox": Param(type="string", description="The folder that the files arrive in.")},
)
def takings():
    @task.sensor(poke_interval=0.2, timeout=3600)
    async def export_ready(params) -> bool:  # Holds no slot between checks.
        return Path(params["inbox"], "_READY").exists()

    @task
    async def files(params) -> list[Path]:
        return sorted(Path(params["inbox"]).glob("*.csv"))

    @task(map_index_template="{{ shop }}")
    def parse(file: Path) -> tuple[str, Decimal]:  # A plain def runs in a worker process.
        get_current_context()["shop"] = file.stem
        with file.open(newline="") as lines:
            rows = list(csv.DictReader(lines))
        print(f"Read {len(rows)} rows from {file.name}")
        return file.stem, sum(int(row["quantity"]) * Decimal(row["price"]) for row in rows)

    @task
    async def total(takings) -> dict:
        by_shop = dict(takings)
        best = max(by_shop, key=by_shop.get, default=None)
        return {"shops": len(by_shop), "total": sum(by_shop.values()), "best": best}

    export_ready() >> (names := files())
    return total(parse.expand(file=names))


takings()
