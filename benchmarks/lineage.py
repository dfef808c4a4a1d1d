"""Lineage queries on 10,000 DAGs with 200,000 edges and ten versions each.

    python benchmarks/lineage.py [sqlite|postgres] [DAGS]

The DAGs form groups of 2,000. Each has five tasks in a chain, and each of those waits for four
tasks of earlier DAGs in its group, or for four assets if it is the first. So the impact of a
group's first DAG is close to 10,000 tasks. Every version changes one of a DAG's twenty edges.
"""

import asyncio
import random
import statistics
import sys
import time

import harness
from runtime import Client, Runtime
from runtime.commands import Deploy
from runtime.commands.load_report import FoundDag, LoadReport
from runtime.sdk.spec import DagSpec, LinkSpec, TaskSpec
from runtime.sdk.workloads import Source

GROUP, TASKS, LINKS, VERSIONS, AT_ONCE = 2000, 5, 4, 10, 500


def spec(number, version):
    rng, first, tasks = random.Random(number), number - number % GROUP, []
    for position in range(TASKS):
        links, inlets = [], []
        for link in range(LINKS):
            is_changing = (position, link) == (TASKS - 1, 0)
            pick = random.Random(f"{number} {version}") if is_changing else rng
            if number == first:
                inlets.append(f"s3://lake/{number}/{position}/{link}/{version * is_changing}")
            else:
                other, task = pick.randrange(first, number), pick.randrange(TASKS)
                detail = {"match": {"delta": 3600.0 * link}}
                links.append(LinkSpec("sensor", f"d{other}", f"t{task}", detail=detail))
        above = (f"t{position - 1}",) if position else ()
        tasks.append(TaskSpec(f"t{position}", "Op", above, links=(*links,), inlets=(*inlets,)))
    return DagSpec(f"d{number}", (*tasks,), project=f"p{number % 20}", description=f"v{version}")


async def fill(url, count):
    async with Runtime(url) as rt:
        for version in range(1, VERSIONS + 1):
            for start in range(0, count, AT_ONCE):
                numbers = range(start, min(start + AT_ONCE, count))
                dags = [FoundDag(spec(n, version), Source(f"d{n}.py")) for n in numbers]
                await rt.session.submit(Deploy(LoadReport("benchmark", dags)))


async def milliseconds(pending):
    began = time.perf_counter()
    await pending
    return 1e3 * (time.perf_counter() - began)


async def main(store="sqlite", count=10_000):
    async with harness.database(store) as url:
        await fill(url, int(count))
        figures = {}
        async with Client(url) as client:
            counts = "SELECT count(*), count(*) - count(closed) FROM lineage"
            ((figures["rows"], figures["edges"]),) = await client.session.db.fetch(counts)
            targets = [f"d{n}.t2" for n in random.Random(0).sample(range(int(count)), 100)]
            for name, query in (("upstream", client.upstream), ("downstream", client.downstream)):
                for state in ("first", "again"):
                    times = [await milliseconds(query(target, depth=1)) for target in targets]
                    figures[f"{name}_hop_{state}_ms"] = statistics.median(times)
        async with Client(url) as client:
            figures["impact_first_ms"] = await milliseconds(client.impact("d0"))
            times = [await milliseconds(client.impact("d0")) for _ in range(9)]
            figures["impact_again_ms"] = statistics.median(times)
            projects = (await client.impact("d0")).projects.values()
            figures["impact_tasks"] = sum(len(dag.tasks) for dags in projects for dag in dags)
            figures["rebuild_s"] = await milliseconds(client.rebuild_lineage()) / 1e3
        harness.report(figures)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
