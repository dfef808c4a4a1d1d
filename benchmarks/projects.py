"""Measures what roles by project add to the pages' reads, with 10,000 DAGs and 500,000 runs.

python benchmarks/projects.py [--store postgres] [--dags 1000]
"""

import asyncio
import statistics
import time
from contextlib import suppress

from harness import database, new_parser, report
from runtime import Client, NotFound, Principal, Runtime
from runtime.sdk import DAG, Asset, EmptyOperator
from runtime.stores.table import Batch
from runtime.stores.tables.commands import AUDIT, AuditRow
from runtime.stores.tables.events import ASSET_EVENT, AssetEventRow
from runtime.stores.tables.runs import RUN, RunRow

RUNS_PER_DAG = 50
PROJECTS = 50
PEOPLE = {
    "everything": Principal("ada", "viewer"),
    "half": Principal("ada", projects={"large": "viewer"}),
    "hundredth": Principal("ada", projects={"p1": "viewer"}),
    "empty": Principal("ada", projects={"new": "viewer"}),
    "groups": Principal("ada", groups=("p1 readers", *(f"other {n}" for n in range(99)))),
}


def make_dag(number):
    """Every other DAG is in one large project. Each grants its project's readers a role."""
    project = f"p{number // 2 % PROJECTS}" if number % 2 else "large"
    with DAG(f"d{number}", project=project, access_control={f"{project} readers": "viewer"}) as dag:
        EmptyOperator(task_id="t", outlets=[Asset(f"s3://lake/{number}")])
    return dag


async def fill(url, dags):
    """The runs of five days, of which one in a hundred failed, each with an event and an entry."""
    async with Runtime(url, [make_dag(number) for number in range(dags)]) as rt:
        await rt.loaded()
    async with Client(url) as client:
        now, count = time.time(), dags * RUNS_PER_DAG
        for first in range(0, count, 10_000):
            batch = Batch()
            for n in range(first, min(first + 10_000, count)):
                at, dag_id = now - 5 * 86400 * (1 - n / count), f"d{n % dags}"
                key, state = int(at * 1e6), "success" if n % 101 else "failed"
                row = RunRow(key, dag_id, f"r{n}", 1, "manual", state, b"\x80", at, at, at)
                row.started_at, row.ended_at = at, at + 1
                batch.put(RUN, row)
                batch.put(AUDIT, AuditRow(key * 1000, now, "ada", "trigger", dag_id, row.run_id))
                uri = f"s3://lake/{n % dags}"
                batch.put(ASSET_EVENT, AssetEventRow(key, uri, b"\x80", at, dag_id, f"r{n}", "t"))
            await client.session.db.write(batch)
        await client.session.db.transact([("ANALYZE", ())] if "postgres" in url else [])


async def measure(client, clock):
    own = next((dag.dag_id for dag in await client.list_dags(limit=1)), "d0")
    questions = {
        "overview": client.overview,
        "dags": client.dag_board,
        "runs": client.list_runs,
        "failed": lambda: client.list_runs(state="failed"),
        "running": lambda: client.list_runs(state="running"),
        "dag_runs": lambda: client.list_runs(own),
        "grid": lambda: client.grid(own),
        "audit": client.list_audit,
        "assets": client.list_assets,
        "events": client.list_asset_events,
        "lineage": lambda: client.downstream(own),
    }
    figures = {}
    for name, ask in questions.items():
        samples = []
        for _ in range(3):
            began = clock()
            with suppress(NotFound):  # The empty project has no DAG to ask about.
                await ask()
            samples.append(clock() - began)
        figures[f"{name}_ms"] = 1e3 * statistics.median(samples)
    return figures


async def measure_all(url, clock):
    async with Client(url) as client:
        return {name: await measure(client.acting_as(who), clock) for name, who in PEOPLE.items()}


async def main():
    parser = new_parser(__doc__)
    parser.add_argument("--dags", type=int, default=10_000)
    parser.add_argument("--cpu", action="store_true", help="this process's time, on a busy machine")
    given = parser.parse_args()
    async with database(given.store) as url:
        await fill(url, given.dags)
        clock = time.process_time if given.cpu else time.perf_counter
        for name, figures in (await measure_all(url, clock)).items():
            print(name, end=" ")
            report(figures)


if __name__ == "__main__":
    asyncio.run(main())
