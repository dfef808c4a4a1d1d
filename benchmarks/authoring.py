# /// script
# requires-python = ">=3.11"
# dependencies = ["apache-airflow==3.3.2"]
# ///
"""Builds and sorts a chain whose tasks are declared last to first. Prints one JSON line.

python benchmarks/authoring.py runtime
uv run benchmarks/authoring.py airflow
"""

import importlib
import json
import os
import sys
import tempfile
import time
from itertools import pairwise

SIZE = 10_000


def main(product):
    sdk = importlib.import_module(f"{product}.sdk")
    with sdk.DAG("warm"):
        sdk.BaseOperator(task_id="warm")
    began = time.perf_counter()
    with sdk.DAG("chain") as dag:
        tasks = [sdk.BaseOperator(task_id=f"t{number}") for number in range(SIZE)]
        for later, earlier in pairwise(tasks):
            earlier >> later
    built = time.perf_counter() - began
    sorts = []
    for _ in range(7):
        began = time.perf_counter()
        order = dag.task_group.topological_sort()
        sorts.append(time.perf_counter() - began)
        assert [task.task_id for task in order] == [task.task_id for task in reversed(tasks)]
    print(json.dumps({"build_s": round(built, 4), "sort_ms": round(1e3 * sorted(sorts)[3], 2)}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["AIRFLOW_HOME"] = home
        main(sys.argv[1])
