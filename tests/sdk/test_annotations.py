"""Annotations may name what is imported only for type checkers."""

import sys

from runtime import Runtime

# Python 3.14 evaluates annotations only when they are read, and so needs no such import.
FUTURE = "from __future__ import annotations" if sys.version_info < (3, 14) else ""

FILE = """
from dataclasses import dataclass
from typing import TYPE_CHECKING
from runtime.sdk import BaseOperator, dag, task, task_group
from runtime.triggers import BaseTrigger, TriggerEvent

if TYPE_CHECKING:
    from only_for_types import Hidden

@dataclass
class Order:
    size: Hidden

class Echo(BaseTrigger):
    def __init__(self, word: Hidden) -> None:
        self.word = word

    async def run(self) -> Hidden:
        yield TriggerEvent(self.word)

class Wait(BaseOperator):
    def __init__(self, word: Hidden, **kwargs: Hidden) -> None:
        super().__init__(**kwargs)
        self.word = word

    def execute(self, context: Hidden) -> Hidden:
        self.defer(trigger=Echo(self.word), method_name="back")

    def back(self, context: Hidden, event: Hidden) -> Hidden:
        return event

def done(context: Hidden) -> Hidden:
    pass

@dag(on_success_callback=done)
def annotated(size: Hidden = 2):
    @task
    def make(size: Hidden, word: Hidden, ti: Hidden = None) -> Hidden:
        return [Order(size), word]

    @task
    async def read(made: list[Hidden]) -> list[Hidden]:
        return [made[0].size, made[1]]

    @task_group
    def group(word: Hidden) -> Hidden:
        return read(make(size, word))

    return group(Wait(task_id="wait", word="hello").output)

annotated()
"""


async def test_a_file_whose_annotations_cannot_be_evaluated_loads_and_runs(sqlite_db, tmp_path):
    (folder := tmp_path / "dags").mkdir()
    (folder / "annotated.py").write_text(FUTURE + FILE)
    async with Runtime(sqlite_db, folder) as rt:
        await rt.loaded()
        assert await (await rt.trigger("annotated")).result(timeout=60) == [2, "hello"]
