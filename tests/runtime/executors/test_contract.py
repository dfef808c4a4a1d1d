"""The contract, on the executors that need no service and on the one in the docs."""

import re
from pathlib import Path
from typing import ClassVar

from tests.runtime.executors.contract import ExecutorContract

DOCS = Path(__file__).parents[3] / "docs" / "executors.md"


def documented_executor():
    names = {"__name__": __name__}
    exec(re.search(r"```python\n(.*?)\n@dag", DOCS.read_text(), re.DOTALL)[1], names)
    return names["PacedExecutor"]


class TestLoop(ExecutorContract):
    options: ClassVar = {"class": "loop"}


class TestThread(ExecutorContract):
    options: ClassVar = {"class": "thread"}


class TestProcess(ExecutorContract):
    options: ClassVar = {"class": "process"}


class TestDocumented(ExecutorContract):
    options: ClassVar = {"class": documented_executor()}
