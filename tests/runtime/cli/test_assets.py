"""`runtime assets`: how an asset stands, with no scheduler running."""

import asyncio
from datetime import timedelta

from runtime import Runtime
from runtime.sdk import DAG, Asset
from runtime.testing import VirtualClock


def test_freshness_and_partitions_are_shown(cli, sqlite_db):
    async def deploy():
        dag = DAG("report", schedule=Asset("rates", fresh_within=timedelta(hours=1)))
        async with Runtime(sqlite_db, [dag], clock=VirtualClock("2025-01-04T00:00:00Z")) as rt:
            await rt.loaded()
            for key in ("2025-01-01", "2025-01-03"):
                await rt.emit_asset_event("rates", partition_key=key)

    def assets(*words, **options):
        return cli("assets", *words, "--db", sqlite_db, **options)

    asyncio.run(deploy())
    (found,) = assets("freshness", "--stale", "--json").json
    assert (found["uri"], found["fresh_within"]) == ("rates", 3600)
    shown = assets("show", "rates").out
    assert "stale" in shown and "report" in shown
    assert "Cause: No deployed task has rates among its outlets." in shown
    assert "No DAG names the asset 'ratez'" in assets("show", "ratez", code=2).err
    listed = assets("partitions", "rates", "--until", "2025-01-03", "--state", "missing", "--json")
    assert [each["key"] for each in listed.json] == ["2025-01-02"]
    assert "2 present" in listed.err
