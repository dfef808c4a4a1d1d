"""A dashboard fails in one project, and `cause` finds the reason two projects away.

Run it, then go on with `runtime lineage cause board --db sqlite:///lineage.db`.
"""

import asyncio
from pathlib import Path

from runtime import Runtime

DAYS = {"ingest": "2025-01-30", "books": "2025-01-30", "board": "2025-01-31"}


async def main() -> None:
    async with Runtime("sqlite:///lineage.db", Path(__file__).parent / "dags") as rt:
        for dag_id, day in DAYS.items():
            run = await rt.trigger(dag_id, run_id=day, logical_date=day)
            await run.wait()
            print(f"{dag_id}: {run.state}")
        for root in (await rt.cause("board.draw")).roots:
            print(f"Cause, in project {root.project}: {root.dag_id}.{root.task_id}: {root.error}")


if __name__ == "__main__":
    asyncio.run(main())
