"""A type checker sees a task's own signature through the decorators."""

import re
import subprocess
import sys
from pathlib import Path

SOURCE = """
from runtime.sdk import EmptyOperator, dag, setup, step, task, task_group

@task
async def count(shop: str) -> int: ...
@task(retries=2)
def total(counts: list[int], scale: int = 1) -> float: ...
@task.sensor(poke_interval=1)
async def ready(path: str) -> bool: ...
@setup
def create(name: str) -> str: ...
@task_group
def lane(shop: str) -> None: ...

@dag(schedule=None)
def orders(day: str) -> None:
    ready("x") >> total(count.expand(shop=["a"]), scale=count("a")) >> [lane("a"), lane("b")]
    reveal_type(count("a"))  # PlainXComArg[int]
    reveal_type(total.override(task_id="other")([1]))  # PlainXComArg[float]
    count(1)  # arg-type
    total.function("a")  # arg-type
    total()  # call-arg
    ready(pth="x")  # call-arg
    create(None)  # arg-type
    lane(2)  # arg-type
    EmptyOperator(task_id="a", retries="2")  # arg-type

orders(3)  # arg-type

@step(retries=1)
async def ask(text: str) -> int: ...
async def agent() -> None:
    reveal_type(await ask("a"))  # int
    await ask(1)  # arg-type
"""


def test_mypy_sees_signatures_through_task(tmp_path):
    file = tmp_path / "typed.py"
    file.write_text(SOURCE)
    options = ["--follow-imports=silent", "--disable-error-code=empty-body", "--config-file="]
    command = [sys.executable, "-m", "mypy", *options, f"--cache-dir={tmp_path}", str(file)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    said = {}
    for line, text in re.findall(r"typed\.py:(\d+): (.*)", done.stdout):
        if text.startswith(("error", "note: Revealed")):
            said[int(line)] = said.get(int(line), "") + text
    lines = enumerate(SOURCE.splitlines(), 1)
    expected = {number: text.partition("# ")[2] for number, text in lines if "# " in text}
    assert said.keys() == expected.keys(), done.stdout + done.stderr
    for number, text in expected.items():
        assert text in said[number]
