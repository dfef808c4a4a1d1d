"""Measures the migration of a store of format 1, after Ctrl-C and kill -9 have each cut one short.

python benchmarks/migration.py [--store postgres] [--instances 10000000]

Each task instance has a log and an XCom. Ten million need about 8 GB of disk.
"""

import asyncio
import contextlib
import os
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

from harness import database, new_parser, report
from runtime import Client
from runtime.queries.history.counting import catch_up

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.released.stores import restore
from tests.support.postgres import execute

TASKS = 10
FIRST = 1767225600  # 2026-01-01
COUNTED = "runtime_format WHERE format = 1", "dag_run", "task_instance", "xcom", "task_log"


def sql(url, *statements):
    """The last one's rows. Our own way in would migrate the store."""
    if url.startswith("postgresql"):
        return [tuple(row) for row in execute(url, *statements)]
    with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as raw, raw:
        return [raw.execute(statement).fetchall() for statement in statements][-1]


def numbers(first, count):
    return (
        f"(WITH RECURSIVE n (i) AS (VALUES ({first}) UNION ALL "
        f"SELECT i + 1 FROM n WHERE i + 1 < {first + count}) SELECT i FROM n)"
    )


def fill(url, instances):
    def blob(data):
        return f"'\\x{data.hex()}'::bytea" if url.startswith("postgresql") else f"x'{data.hex()}'"

    restore(1, url)
    runs = instances // TASKS  # The ids of the released runs are far above these.
    at, conf = f"{FIRST} + 3 * i", blob(b"\x80")
    log = blob(b"2026-01-01 00:00:00 INFO Loaded 1200 rows into the table of orders\n" * 3)
    value = blob(b"\xb4s3://orders/part.csv")
    name = "id, 't' || i, -1"
    each = f"FROM dag_run CROSS JOIN {numbers(0, TASKS)} n WHERE id <= {runs}"
    sql(
        url,
        "INSERT INTO dag_run (id, dag_id, run_id, version, kind, state, conf, created_at, "
        "run_after, logical_date, started_at, ended_at) "
        f"SELECT i, 'everything', 'r' || i, 1, 'manual', 'success', {conf}, {at}, {at}, {at}, "
        f"{at}, {at} + {TASKS} FROM {numbers(1, runs)} n",
        f"INSERT INTO task_instance SELECT {name}, 'success', 1, started_at + i, "
        f"started_at + i + 1, NULL {each}",
        f"INSERT INTO xcom SELECT {name}, 'return_value', {value} {each}",
        f"INSERT INTO task_log SELECT {name}, 1, id * {TASKS} + i, {log} {each}",
        *(["ANALYZE"] if url.startswith("postgresql") else []),
    )


def counts(url):
    return sql(url, "SELECT " + ", ".join(f"(SELECT count(*) FROM {each})" for each in COUNTED))[0]


def is_migrating(url):
    """Whether it has come to the long steps, which follow the indexes of runs."""
    if url.startswith("postgresql"):
        return sql(url, "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'CREATE INDEX \"log_%'")
    log = Path(url.removeprefix("sqlite:///") + "-wal")
    return log.exists() and log.stat().st_size > 0


def migrate(url):
    command = [sys.executable, "-m", "runtime", "db", "migrate", "--db", url]
    return subprocess.Popen(command, stdout=sys.stderr)


def interrupt(url, number):
    """How long the command took to end, and the store to be readable again."""
    process = migrate(url)
    while not is_migrating(url):
        if process.poll() is not None:
            sys.exit("The migration ended before it could be interrupted. Give more --instances.")
        time.sleep(0.01)
    began = time.perf_counter()
    process.send_signal(number)
    process.wait()
    sql(url, "SELECT 1 FROM lease")
    return time.perf_counter() - began


def server_seconds(url):
    """The processor time of PostgreSQL's sessions that have ended."""
    if not url.startswith("postgresql"):
        return 0.0
    [(text,)] = sql(url, "SELECT pg_read_file('postmaster.pid')")
    time.sleep(0.5)
    fields = Path(f"/proc/{text.split()[0]}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


async def main():
    parser = new_parser(__doc__)
    parser.add_argument("--instances", type=int, default=1_000_000)
    parser.add_argument("--uninterrupted", action="store_true", help="for a small store")
    given = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs pass on "ignore".
    async with database(given.store) as url:
        fill(url, given.instances)
        before, figures = counts(url), {}
        for number in () if given.uninterrupted else (signal.SIGINT, signal.SIGKILL):
            figures[f"{number.name.lower()}_s"] = interrupt(url, number)
            assert counts(url) == before, "An interrupted migration changed the store."
        server, began = server_seconds(url), time.perf_counter()
        _, status, usage = os.wait4(migrate(url).pid, 0)
        figures["wall_s"] = time.perf_counter() - began
        figures["cpu_s"] = usage.ru_utime + usage.ru_stime + server_seconds(url) - server
        figures["peak_mb"] = usage.ru_maxrss / 1e3
        assert (status, counts(url)) == (0, (0, *before[1:]))
        async with Client(url) as client:  # The first leader does this beside its work.
            began = time.process_time()
            await catch_up(client.session.db)
            figures["counting_cpu_s"] = time.process_time() - began
        report(figures)


if __name__ == "__main__":
    asyncio.run(main())
