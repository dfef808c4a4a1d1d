"""`runtime serve --workers` has further processes run tasks, replaces them, and ends them."""

import asyncio
import os
import re
import signal
from pathlib import Path

import pytest

from tests.support import eventually

BUSY = """
    import asyncio, os, pathlib, time
    from runtime.sdk import DAG, task

    with DAG("busy", schedule="@continuous", max_active_runs=1):
        @task
        async def burn(n):
            until = time.thread_time() + 0.02
            while time.thread_time() < until:
                pass
            print("burnt")
            pathlib.Path(f"ran-{os.getpid()}").touch()
            while pathlib.Path("hold").exists():
                pathlib.Path(f"holds-{n}-{os.getpid()}").touch()
                await asyncio.sleep(0.02)
        burn.expand(n=[0, 1, 2, 3])
"""


def working(server, count):
    """The pid of the latest worker process, once so many have started and it has run a task."""

    def ready():
        return re.findall(r"worker process (\d+) is ready", server.said)

    server.until(lambda: len(ready()) == count)
    server.until(Path(f"ran-{ready()[-1]}").exists)
    return int(ready()[-1])


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


@pytest.mark.slow
def test_a_worker_is_replaced_and_finishes_its_tasks_at_a_stop(cli, child, tmp_path, write):
    write("dags/busy.py", BUSY)
    env = {"RUNTIME_SHUTDOWN_GRACE": "600"}
    with child(tmp_path, "serve", "--port", 0, "--workers", 2, env=env) as server:
        os.kill(working(server, 1), signal.SIGKILL)
        second = working(server, 2)
        assert "was killed by signal 9" in server.said
        Path("hold").touch()
        server.until(lambda: any(Path().glob(f"holds-*-{second}")))
        server.signal()
        server.until_said("Stopping")
        Path("hold").unlink()
        result = server.result()
    assert result.code == 0
    assert "burnt" not in result.out + result.err
    assert has_ended(second)
    states = {task["state"] for task in cli("tasks", "list", "busy", "--json").json}
    assert states.isdisjoint({"running", "failed"})


@pytest.mark.slow
def test_a_worker_whose_server_is_killed_records_its_tasks_and_ends(cli, child, tmp_path, write):
    write("release/busy.py", BUSY)
    Path("dags").symlink_to("release")
    env = {"RUNTIME_SHUTDOWN_GRACE": "600"}
    with child(tmp_path, "serve", "--port", 0, "--workers", 2, env=env) as server:
        worker = working(server, 1)
        Path("hold").touch()
        server.until(lambda: any(Path().glob(f"holds-*-{worker}")))
        run_id = cli("runs", "list", "busy", "--json").json[0]["run_id"]  # Another may follow it.
        server.signal(signal.SIGKILL)
        Path("hold").unlink()
        asyncio.run(eventually(lambda: has_ended(worker), timeout=120))
    held = {int(path.name.split("-")[1]) for path in Path().glob(f"holds-*-{worker}")}
    tasks = cli("tasks", "list", "busy", run_id, "--json").json
    assert held <= {task["map_index"] for task in tasks if task["state"] == "success"}


def test_fewer_than_one_process_is_refused(cli):
    assert "--workers is 0" in cli("serve", "--workers", 0, code=2).err
