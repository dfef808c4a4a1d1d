"""The runtime is killed at the commits of a durable body. `make kill-steps` leaves none out."""

import asyncio
import contextlib
import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from runtime.stores.database import connect
from tests.support import free_port
from tests.support.services import Redis, runtime_command

pytestmark = pytest.mark.anyio

RESULT = [[0, 1, "caught", "late"], [["a0", "a1"], ["b0", "b1"]], 42, True, 2]
ROOT, DAGS = Path(__file__).parents[3], Path(__file__).parent / "dags"
SEED = os.environ.get("SEED", "3")


@contextlib.contextmanager
def settings_for(executor, folder):
    if executor != "celery":
        yield {}
        return
    with Redis(folder) as broker:
        port = free_port()
        where = "--broker", broker.url, "--scheduler", f"http://127.0.0.1:{port}"
        with runtime_command("worker", DAGS, *where, cwd=folder, PYTHONPATH=str(ROOT)):
            yield {"port": port, "executors": {"celery": {"broker": broker.url}}}


@pytest.mark.parametrize(
    "executor",
    ["loop", *(pytest.param(name, marks=pytest.mark.slow) for name in ("process", "celery"))],
)
async def test_a_kill_at_any_commit_repeats_no_finished_step_and_loses_no_signal(
    db, executor, tmp_path, monkeypatch
):
    journal = tmp_path / "journal"
    stride = os.environ.get("STRIDE", "13" if executor == "loop" else "29")  # Odd: both sides.
    monkeypatch.setenv("ERRAND_EXECUTOR", executor)
    with settings_for(executor, tmp_path) as settings:
        arguments = db, journal, SEED, stride, json.dumps(settings)
        lives = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "tests.runtime.steps.lives", *arguments),
            cwd=ROOT,
        )
        assert await lives.wait() == 0
    starts, committed, results = defaultdict(list), set(), {}
    for word, *rest in map(str.split, journal.read_text().splitlines()):
        if word == "ran":
            starts[rest[0], rest[1]].append(rest[2:])
        elif word == "committed":
            committed.update(rest)
        else:
            results[rest[0]] = json.loads(rest[1])
    print(
        f"{len(results) - 1} kills; {sum(len(runs) > 1 for runs in starts.values())} steps cut off"
    )
    assert len(results) > 1 and committed
    assert results == dict.fromkeys(results, RESULT)
    for name, runs in starts.items():
        runs.sort(key=lambda run: int(run[0]))  # A worker that outlives its runtime may write late.
        assert len({key for _, key, _ in runs}) == 1, f"{name} changed its idempotency key."
        assert not committed & {nonce for *_, nonce in runs[:-1]}, f"{name} ran after its end."
    store = await connect(db)
    try:
        for rows, each in [
            ("dag_run WHERE dag_id = 'double'", 1),
            ("step WHERE kind = 'emit'", 2),
            ("signal_queue", 0),
        ]:
            assert await store.fetch(f"SELECT count(*) FROM {rows}") == [(each * len(results),)]
    finally:
        await store.close()
