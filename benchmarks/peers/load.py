# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "apache-airflow[postgres]==3.3.2",
#     "apache-airflow-providers-amazon",
#     "apache-airflow-providers-http",
#     "pandas",
#     "sentry-sdk",
# ]
#
# [tool.uv]
# compile-bytecode = true
# ///
"""What loading a DAG folder costs in Airflow's DagBag and in runtime. No task is run.

Run it with a Python that has Airflow, runtime and the folder's libraries, and with the variables
that the folder reads in the environment. It imports the folder's files, so cut the network off
(`unshare -n`) for a folder that is not yours.
"""

import argparse
import asyncio
import contextlib
import importlib.metadata
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.dont_write_bytecode = True
import common
import folder_shapes

DAGBAG = """
import json, sys
try:
    from airflow.dag_processing.dagbag import DagBag
except ImportError:
    from airflow.models.dagbag import DagBag
sys.path.append(sys.argv[1])  # Airflow 3 leaves this to its DAG processor.
ids = list(DagBag(sys.argv[1]).dags)
print("\\n" + json.dumps({"dags": [{"dag_id": each} for each in ids]}))
"""
QUIET = 2  # Seconds without work, after which a runtime counts as idle.


def timed(*command: object) -> tuple[float, float, set[str]]:
    """Seconds on the clock, CPU seconds of all its processes, and the DAGs that it found."""
    cpu, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    wall = time.perf_counter() - began
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
    if (start := ("\n" + done.stdout).rfind("\n{")) < 0:
        sys.exit(done.stdout + done.stderr)
    report, _ = json.JSONDecoder().raw_decode(done.stdout[start:])
    return wall, cpu, {dag["dag_id"] for dag in report["dags"]}


def beside_dagbag(folder: Path, version: int, rounds: int) -> dict:
    commands = {
        "dagbag": ("-c", DAGBAG, folder),
        "check": ("-m", "runtime", "check", folder, "--airflow", version, "--json"),
    }
    taken = [{name: timed(*each) for name, each in commands.items()} for _ in range(rounds)]
    figures, found = {}, {}
    for name in commands:
        walls, cpus, (found[name], *_) = zip(*(each[name] for each in taken), strict=True)
        figures[f"{name}_dags"] = len(found[name])
        figures[f"{name}_s"] = round(statistics.median(walls), 2)
        figures[f"{name}_cpu_s"] = round(statistics.median(cpus), 2)
    return figures | {"only_in_dagbag": sorted(found["dagbag"] - found["check"])}


def own_tree() -> dict:
    """CPU seconds so far and memory of this process and those below it."""
    ticks = kilobytes = 0
    for pid in (pids := common._tree(os.getpid())):
        with contextlib.suppress(OSError, IndexError):
            ticks += sum(map(int, common._stat(pid)[11:15]))
            rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
            kilobytes += int(rollup.split("\nPss:")[1].split()[0]) * (pid != os.getpid())
    return {"cpu": ticks / common.TICK, "mb": kilobytes // 1000, "processes": len(pids) - 1}


async def when_idle() -> dict:
    before = own_tree()
    while True:
        await asyncio.sleep(QUIET)
        if (now := own_tree())["cpu"] - before["cpu"] < 0.1:
            return now
        before = now


async def while_serving(folder: Path, version: int, interval: float) -> dict:
    """The DAGs of Airflow files start paused."""
    from runtime import Runtime

    began, cpu = time.monotonic(), own_tree()["cpu"]
    options = {"airflow": version, "rescan_interval": interval}
    async with Runtime("sqlite:///state.db", dags=[folder], **options) as rt:
        await rt.loaded()
        loaded = await when_idle()
        if (left := began + interval - time.monotonic()) < 0:
            sys.exit("The rescan began before the load had ended. Give --rescan more seconds.")
        await asyncio.sleep(left - 1)
        idle = own_tree()
        await asyncio.sleep(3 * QUIET)
        rescanned = await when_idle()
    return {
        "start_cpu_s": round(loaded["cpu"] - cpu, 2),
        "rescan_cpu_s": round(rescanned["cpu"] - idle["cpu"], 2),
        "warm_mb": idle["mb"],
        "warm_processes": idle["processes"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help=f"a path, or one of {', '.join(folder_shapes.SHAPES)}")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median counts")
    parser.add_argument(
        "--rescan", type=float, help="also serve it, and rescan after these seconds"
    )
    args = parser.parse_args()
    version = int(importlib.metadata.version("apache-airflow").partition(".")[0])
    folder = Path(args.folder).absolute()
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(home):
        if args.folder in folder_shapes.SHAPES:
            folder = folder_shapes.write(args.folder, Path(home))
            os.environ["PYTHONPATH"] = home
            sys.path.append(home)
        os.environ.setdefault("AIRFLOW_HOME", home)
        os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"
        os.environ["AIRFLOW__CORE__DAGS_FOLDER"] = str(folder)
        os.environ["AIRFLOW__CORE__PLUGINS_FOLDER"] = str(folder.with_name("plugins"))
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        figures = beside_dagbag(folder, version, args.rounds) if args.rounds else {}
        if args.rescan:
            figures |= asyncio.run(while_serving(folder, version, args.rescan))
    print(json.dumps({"folder": args.folder, "airflow": version} | figures))


if __name__ == "__main__":
    main()
