"""Each conflict rule, and debounce, with three real processes that trigger one key at once."""

import asyncio
import sys
from collections import Counter
from subprocess import PIPE

import pytest

from runtime import Runtime
from runtime.sdk import DAG
from tests.runtime.engine.helpers import Gate
from tests.support import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

RACER = """
import asyncio, sys
from runtime import Client, Conflict

async def main():
    async with Client(sys.argv[1]) as client:
        print("ready", flush=True)
        input()
        for _ in range(10):
            for rule in ("queue", "reject", "replace", "debounce"):
                debounce = 600 if rule == "debounce" else None
                try:
                    await client.trigger(rule, key="k", debounce=debounce)
                except Conflict:
                    print(rule)

asyncio.run(main())
"""


async def test_each_rule_holds_with_three_processes_racing(db):
    gates, dags = {}, []
    for rule in ("queue", "reject", "replace", "debounce"):
        options = {} if rule == "debounce" else {"on_key_conflict": rule}
        with DAG(rule, max_active_runs_per_key=1, **options) as dag:
            gates[rule] = Gate()
            gates[rule].task("work")
        dags.append(dag)
    async with Runtime(db, dags, shutdown_grace=0) as rt:
        await rt.loaded()
        command = sys.executable, "-c", RACER, db
        racers = [
            await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE) for _ in "abc"
        ]
        for racer in racers:
            await racer.stdout.readline()
        said = await asyncio.gather(*(racer.communicate(b"go\n") for racer in racers))
        assert [racer.returncode for racer in racers] == [0, 0, 0]

        async def has_one_left():  # The last begins a tick after the one that it replaces ends.
            return len(await rt.list_runs("replace", state="cancelled")) == 29

        await eventually(has_one_left, 60)
        await eventually(lambda: rt.list_runs("replace", state="running"), 60)
        states = {rule: Counter(run.state for run in await rt.list_runs(rule)) for rule in gates}
        queued = (await rt.list_runs("queue")).items
        gates["queue"].open()
        for run in queued:
            await (await rt.get_run("queue", run.run_id)).wait(60)
    assert Counter(b"".join(output for output, _ in said).split()) == {b"reject": 29}
    assert states == {
        "queue": {"running": 1, "queued": 29},
        "reject": {"running": 1},
        "replace": {"running": 1, "cancelled": 29},
        "debounce": {"queued": 1},
    }
    assert (gates["queue"].most, len(gates["queue"].entered)) == (1, 30)
