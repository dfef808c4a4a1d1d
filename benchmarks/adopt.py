"""`runtime adopt` on a history of a million task instances: its time, and its peak memory.

    python benchmarks/adopt.py [sqlite|postgres] [TASK_INSTANCES]

The store is of the kind that is named. Airflow's database is SQLite, with 20 DAGs of 20 tasks.
Every second instance has an XCom, every twentieth an earlier try, and those of the last 30 runs
have rendered fields. A tenth of the size runs first, which shows whether memory grows.
"""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

import harness

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.runtime.adoption.written import WrittenAirflow

DAGS, TASKS = 20, 20
FILE = f"""
from datetime import datetime
from airflow import DAG
from airflow.operators.bash import BashOperator

for number in range({DAGS}):
    with DAG(f"dag{{number}}", schedule="@daily", start_date=datetime(2024, 1, 1)):
        for task in range({TASKS}):
            BashOperator(task_id=f"task{{task}}", bash_command="true")
"""


def write_history(airflow, instances):
    days = max(instances // (DAGS * TASKS), 1)
    airflow.db.execute("BEGIN")
    for dag_id in (f"dag{number}" for number in range(DAGS)):
        airflow.dag(dag_id)
        for day in range(1, days + 1):
            airflow.run(dag_id, day)
            for task in range(TASKS):
                name = dag_id, day, f"task{task}"
                airflow.task(*name, "success", tries=1 if task else 2)
                if task % 2:
                    airflow.xcom(*name, {"rows": day * task, "path": f"s3://lake/{dag_id}/{day}"})
                if day > days - 30:
                    airflow.rendered(*name, bash_command=f"load {day}")
    airflow.db.execute("COMMIT")
    return days * DAGS * TASKS


def adopt(url, db):
    """The seconds, the CPU seconds and the peak megabytes of the command."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "runtime", "adopt", url, "--db", db]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit("The adoption failed.")
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


async def measure(store, wanted):
    async with harness.database(store) as db:
        Path("dags").mkdir()
        Path("dags/all.py").write_text(FILE)
        airflow = WrittenAirflow(Path("airflow.db").absolute())
        instances = write_history(airflow, wanted)
        seconds, cpu, peak = adopt(airflow.url, db)
        harness.report(
            {
                "task_instances": instances,
                "seconds": seconds,
                "per_minute": instances / seconds * 60,
                "cpu_seconds": cpu,
                "peak_mb": peak,
                "repeat_seconds": adopt(airflow.url, db)[0],
            }
        )


if __name__ == "__main__":
    size = int(sys.argv[2]) if len(sys.argv) > 2 else 1_000_000
    for instances in (size // 10, size):
        asyncio.run(measure(sys.argv[1] if len(sys.argv) > 1 else "sqlite", instances))
