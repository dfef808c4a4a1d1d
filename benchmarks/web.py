"""Measures `runtime serve` over HTTP: triggers, each page's data, and the cost of open pages.

python benchmarks/web.py [--store postgres]
"""

import asyncio
import json
import statistics
import time

from harness import common, database, new_parser, report, serving
from runtime.stores.database import connect

DAGS = """
from runtime.sdk import DAG, task

@task
async def step(x=0):
    return x + 1

@task
async def numbers():
    return list(range(100_000))

for number in range(1000):
    with DAG(f"d{number}", tags=[f"team{number % 20}"]) as dag:
        x = 0
        for place in range(20):
            x = step.override(task_id=f"t{place}")(x)
    globals()[dag.dag_id] = dag

with DAG("one") as one:
    step()
with DAG("wide") as wide:
    step.expand(x=numbers())
with DAG("large") as large:
    for number in range(1000):
        step.override(task_id=f"b{number}")(step.override(task_id=f"a{number}")())
"""

PAGES = {
    "overview": "/overview",
    "dag_list": "/dags",
    "runs": "/runs",
    "grid": "/dags/d7/grid",
    "run": "/dags/d7/runs/r/summary",
    "task": "/dags/d7/runs/r/tasks/t3",
    "graph_2000": "/dags/large/graph",
    "run_2000": "/dags/large/runs/r/summary",
    "grid_100k": "/dags/wide/grid",
    "tasks_100k": "/dags/wide/runs/r/tasks?task_id=step",
    "waiting": "/waiting",
    "audit": "/audit",
}


class Connection:
    """As little HTTP as will do, so that the client takes little from the server's two cores."""

    @classmethod
    async def open(cls, port, token):
        self = cls()
        self.reader, self.writer = await asyncio.open_connection(common.HOST, port)
        self.headers = f"Host: {common.HOST}:{port}\r\nAuthorization: Bearer {token}\r\n"
        return self

    def send(self, path, body=None):
        data = "" if body is None else json.dumps(body)
        kind = f"Content-Type: application/json\r\nContent-Length: {len(data)}\r\n" if data else ""
        line = f"{'POST' if data else 'GET'} /api/v1{path} HTTP/1.1\r\n"
        self.writer.write(f"{line}{self.headers}{kind}\r\n{data}".encode())

    async def ask(self, path, body=None):
        self.send(path, body)
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        answer = await self.reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
        assert head.startswith(b"http/1.1 200"), (path, answer)
        return answer


async def add_history(url):
    """Copy each DAG's run 45 times, which with the wide run makes a million task instances."""
    copies = "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 45) "
    same = "dag_id, version, kind, state, conf, created_at, run_after, started_at, ended_at"
    key, runs = "(r.id % 1000000000000) * 50 + n", "r.run_id = 'r' AND r.dag_id LIKE 'd%'"
    db = await connect(url)
    statements = [
        f"INSERT INTO dag_run (id, run_id, {same}) SELECT {key}, 'old' || n, {same} "
        f"FROM dag_run r, s WHERE {runs}",
        f"INSERT INTO task_instance SELECT {key}, task_id, map_index, t.state, try_number, "
        "t.started_at, t.ended_at, NULL FROM dag_run r, s, task_instance t "
        f"WHERE {runs} AND t.run = r.id",
    ]
    await db.transact([(copies + statement, ()) for statement in statements])
    await db.close()


async def triggers_per_second(connections, each=200):
    async def send(connection):
        for _ in range(each):
            await connection.ask("/dags/one/runs", {"conf": {}})

    began = time.perf_counter()
    await asyncio.gather(*map(send, connections))
    return each * len(connections) / (time.perf_counter() - began)


async def open_page(stream, connection, path):
    """What a page does: it reads its data again after a change, at most once a second."""
    stream.send("/changes")
    while await stream.reader.read(2**20):
        await connection.ask(path)
        await asyncio.sleep(1)


async def measure(url):
    async with serving(url, DAGS) as (client, port, token):
        names = ["large", "wide", *(f"d{number}" for number in range(1000))]
        for run in await asyncio.gather(*(client.trigger(name, run_id="r") for name in names)):
            await run.result()
        await add_history(url)
        return await measure_pages(port, token)


async def measure_pages(port, token):
    figures = {}
    connection = await Connection.open(port, token)
    for name, path in PAGES.items():
        samples = []
        for _ in range(9):
            began = time.perf_counter()
            await connection.ask(path)
            samples.append(time.perf_counter() - began)
        figures[f"{name}_ms"] = 1e3 * statistics.median(samples)
    rates = {0: [], 10: []}
    for count in [0, 10] * 3:
        senders = [await Connection.open(port, token) for _ in range(32)]
        pairs = [[await Connection.open(port, token) for _ in "ab"] for _ in range(count)]
        paths = ["/overview", "/dags", "/dags/one/grid", "/runs", "/dags/d7/grid"] * 2
        pages = [
            asyncio.create_task(open_page(*p, path)) for p, path in zip(pairs, paths, strict=False)
        ]
        rates[count].append(await triggers_per_second(senders))
        for page, (stream, _) in zip(pages, pairs, strict=True):
            page.cancel()
            stream.writer.close()
    figures["triggers_per_s"] = statistics.median(rates[0])
    figures["ten_pages_cost_pct"] = 100 * (
        1 - statistics.median(rates[10]) / figures["triggers_per_s"]
    )
    return figures


async def main():
    parser = new_parser(__doc__)
    async with database(parser.parse_args().store) as url:
        report(await measure(url))


if __name__ == "__main__":
    asyncio.run(main())
