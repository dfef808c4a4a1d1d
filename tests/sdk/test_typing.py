"""mypy and pyright see a task's own signature, its edges and a run's result."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = """
from dataclasses import dataclass
from typing import Any, assert_type

from runtime import RunFailed, Runtime, SyncClient
from runtime.sdk import (
    DAG, BashOperator, EmptyOperator, TaskInstance, chain, dag, setup, task, task_group, teardown
)

@dataclass
class Order: ...
@dataclass
class Receipt:
    cents: int
class Pool: ...

@task
async def count(shop: str) -> int: ...
@task(retries=2)
def total(counts: list[int], scale: int = 1) -> float: ...
@task.sensor(poke_interval=1)
async def ready(path: str) -> bool: ...
@setup
def create(name: str) -> str: ...
@teardown(on_failure_fail_dagrun=True)
def drop(name: str) -> None: ...
@task_group
def lane(shop: str) -> None: ...
@task
async def order_of(details: dict[str, Any]) -> Order: ...
@task
async def details() -> dict[str, Any]: ...
@task
async def charge(order: Order, ti: TaskInstance) -> Receipt: ...
@task
async def save(order: Order, db: Pool) -> None: ...
@task
async def note(ti: TaskInstance) -> None: ...
@task
async def anything() -> Any: ...
@task(retires=2)  # wrong
def misspelt() -> None: ...
@task(retries="2")  # wrong
def mistyped() -> None: ...
@task.sensor(poke_intervall=1)  # wrong
def misspelt_sensor() -> bool: ...

@dag(schedule=None)
def orders(day: str) -> None:
    _ = ready("x") >> total(count.expand(shop=["a"]), scale=count("a")) >> [lane("a"), lane("b")]
    total.override(task_id="other")([1, count(day)])
    order = order_of(details())
    _ = order >> note() >> charge(order=order) >> drop(create("a"))
    chain(order, charge(order), save(order))
    BashOperator(task_id="a", bash_command=create("a"), env=details())
    _ = count(details()["shop"]), count(EmptyOperator(task_id="b").output), charge(anything())
    count.expand(shop=count.expand(shop=["a"]).map(str))
    save(order).as_teardown(setups=order)
    count(1)  # wrong
    count(count("a"))  # wrong
    count(shop=count("a"))  # wrong
    total([create("a")])  # wrong
    charge(create("a"))  # wrong
    save(charge(order))  # wrong
    save(order=charge(order), db=Pool())  # wrong
    count("a", "b")  # wrong
    total.function("a")  # wrong
    ready(pth="x")  # wrong
    create(None)  # wrong
    lane(2)  # wrong
    lane(count("a"))  # wrong
    EmptyOperator(task_id="a", retries="2")  # wrong

@dag
def checkout(order: Order) -> Receipt:
    return charge(order)
@dag(tags=["a"])
def counted() -> int:
    return count("a")
@dag
def confused(order: Order) -> Order:
    return charge(order)  # wrong

orders(3)  # wrong

async def main(rt: Runtime, client: SyncClient) -> None:
    run = await rt.trigger(checkout, conf={"order": Order()})
    assert_type(await run.result(), Receipt)
    assert_type(await (await rt.trigger(counted())).result(), int)
    assert_type(await (await rt.trigger("checkout")).result(), Any)
    assert_type(await (await rt.trigger(DAG("plain"))).result(), Any)
    assert_type(client.trigger(checkout()).wait().result(), Receipt)
    assert_type(client.list_runs(limit=1).items[0].run_id, str)
    await rt.deploy(checkout(), DAG("plain"))
    print((await run.result()).euros)  # wrong
    print(run.result().cents)  # wrong
    print(run.state == "succeeded")  # wrong
    print((await run.task("a")).state == "done")  # wrong
    client.pause(1)  # wrong
    client.trigger("checkout", config={})  # wrong
    client.list_rusn()  # wrong
    try:
        await run.result()
    except RunFailed as failure:
        assert_type(failure.task_id, str | None)
        print(failure.state == "success")  # wrong
"""
ROOT = Path(__file__).parents[2]
WRONG = [number for number, line in enumerate(SOURCE.splitlines(), 1) if "# wrong" in line]

pytestmark = pytest.mark.slow


def check(tmp_path, *command):
    (file := tmp_path / "typed.py").write_text(SOURCE)
    done = subprocess.run(
        [sys.executable, "-m", *command, str(file)], capture_output=True, text=True, cwd=ROOT
    )
    return done.stdout + done.stderr


def test_mypy_finds_the_mistakes_and_nothing_else(tmp_path):
    options = ["--follow-imports=silent", "--disable-error-code=empty-body", "--config-file="]
    said = check(tmp_path, "mypy", *options, "--strict", f"--cache-dir={ROOT / '.mypy_cache/user'}")
    assert sorted({int(n) for n in re.findall(r"typed\.py:(\d+): error", said)}) == WRONG, said


def test_pyright_finds_the_mistakes_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # Or it looks for a newer release.
    settings = {"extraPaths": [str(ROOT)], "reportUnnecessaryComparison": "error"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    said = check(tmp_path, "pyright", "--project", str(tmp_path), "--pythonpath", sys.executable)
    found = re.findall(r"typed\.py:(\d+):\d+ - (?:error|warning)", said)
    assert sorted(set(map(int, found))) == WRONG, said
