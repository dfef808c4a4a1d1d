"""Each stated limit, just under and far over, in a process whose memory is capped."""

import subprocess
import sys

import pytest

PRELUDE = """
import asyncio, logging, resource
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
from runtime import InvalidInput, RunFailed, Runtime
from runtime.sdk import DAG, task

MIB = 2**20

async def refusal(awaitable):
    try:
        await awaitable
    except (InvalidInput, RunFailed) as error:
        return str(error)
    raise AssertionError("It was accepted.")

async def outcome(rt, **conf):
    return await (await rt.trigger("d", conf=conf)).result()
"""

MAIN = """
async def main():
    async with Runtime("sqlite:///state.db", [dag], shutdown_grace=0) as rt:
        await check(rt)
asyncio.run(main())
"""

CASES = {
    "xcom": """
@task
async def make(dag_run=None):
    return bytes(dag_run.conf["size"])
@task
async def measure(data):
    return len(data)
with DAG("d") as dag:
    dag.add_result(measure(make()))
async def check(rt):
    assert await outcome(rt, size=64 * MIB - 16) == 64 * MIB - 16
    assert "limit is 67,108,864" in await refusal(outcome(rt, size=300 * MIB))
""",
    "conf and nesting": """
@task
async def measure(dag_run=None):
    return len(dag_run.conf["value"])
with DAG("d") as dag:
    dag.add_result(measure())
def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value
async def check(rt):
    assert await outcome(rt, value="x" * (MIB - 16)) == MIB - 16
    assert "max_conf_size" in await refusal(outcome(rt, value="x" * 200 * MIB))
    assert await outcome(rt, value=nested(98)) == 1
    assert "100" in await refusal(outcome(rt, value=nested(20_000)))
""",
    "log": """
@task
async def talk(dag_run=None):
    for _ in range(dag_run.conf["lines"]):
        logging.getLogger("talk").info("x" * (MIB - 100))
with DAG("d") as dag:
    talk()
async def check(rt):
    for lines, is_cut in (16, False), (2000, True):
        log = await (await (await rt.trigger("d", conf={"lines": lines})).wait()).log("talk")
        assert 15 * MIB < len(log) < 16 * MIB + 200 and ("was cut" in log) == is_cut
""",
    "mapped instances": """
@task
async def numbers(dag_run=None):
    return list(range(dag_run.conf["n"]))
@task
async def pair(a, b):
    await asyncio.Event().wait()
with DAG("d") as dag:
    pair.expand(a=numbers(), b=numbers())
async def check(rt):
    assert "max_map_length" in await refusal(outcome(rt, n=100_000))
    run = await rt.trigger("d", conf={"n": 1000})
    while (await run.task("pair", 0)).state != "running":
        await asyncio.sleep(0.01)
    assert (await run.task("pair", 999_999)).state == "none"
""",
}


@pytest.mark.parametrize("limit", CASES)
def test_a_limit_holds_without_running_out_of_memory(limit, tmp_path):
    command = [sys.executable, "-c", PRELUDE + CASES[limit] + MAIN]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
