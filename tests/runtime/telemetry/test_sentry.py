"""What a task tells the real Sentry SDK stays with that task. Sentry patches a process for good."""

import json
import subprocess
import sys
from pathlib import Path

DAGS = Path(__file__).parent / "dags"
HOST = "import asyncio, scoped; asyncio.run(scoped.main())"


def test_a_tasks_scope_and_context_reach_neither_the_host_nor_another_task(sqlite_db):
    seen = json.loads(subprocess.check_output([sys.executable, "-c", HOST, sqlite_db], cwd=DAGS))
    common = {"service": "shop", "dag_id": "scoped", "run_id": "a"}
    common |= {"map_index": -1, "try_number": 1}

    host = seen.pop("host")
    assert host == {"tags": {"service": "shop"}, "user": None, "crumbs": [], "found": "caller"}
    assert seen.pop("failure")["tags"] == {**common, "task_id": "fail"}
    assert len(seen) == 6
    for name, event in seen.items():
        own = {"task_id": name, name: "isolation", f"{name}.current": "current"}
        if not name.startswith("process"):
            own["wrapped"] = name
        assert event == {
            "tags": common | own,
            "user": {"id": name},
            "crumbs": [name],
            "found": None,
        }
