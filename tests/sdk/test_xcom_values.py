"""Values passing from task to task through the real engine and stores."""

import math
from datetime import datetime
from zoneinfo import ZoneInfo

from runtime import Runtime
from runtime.sdk import DAG, task

AWKWARD = [math.nan, math.inf, "NaN", (1, (2,)), {3}, {4: b"\0"}, 2**80, "\ud800\0"]
AWKWARD += [datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))]


async def test_values_come_back_with_their_type_on_both_stores(db):
    @task
    async def produce():
        return AWKWARD

    @task
    async def spoil(values):
        values[4].clear()

    @task
    def describe(value):
        return repr(value)

    @task
    async def unsupported():
        return {"handle": object()}

    with DAG("d") as dag:
        values = produce()
        spoil(values) >> describe(values)
        describe.override(task_id="each").expand(value=values)
        unsupported()
    async with Runtime(db, [dag]) as rt:
        run = await (await rt.trigger("d")).wait()
        assert await run.xcom("describe") == repr(await run.xcom("produce")) == repr(AWKWARD)
        assert await run.xcom("each") == list(map(repr, AWKWARD))
        failed = await run.task("unsupported")
        assert failed.state == "failed" and "type object cannot be stored" in str(failed.error)


OWN_CLASSES = """
import dataclasses, enum
from runtime.sdk import dag, task

class Size(enum.Enum):
    BIG = 1

@dag
def d():
    @dataclasses.dataclass
    class Box:
        size: Size

    @task
    def in_process():
        return Box(Size.BIG)

    @task
    async def on_loop(box):
        assert box == Box(Size.BIG)
        return box

    @task
    def back(box):
        return box == Box(Size.BIG)

    back(on_loop(in_process()))

d()
"""


async def test_classes_of_a_dag_file_pass_between_processes(sqlite_db, tmp_path):
    (tmp_path / "boxes.py").write_text(OWN_CLASSES)
    async with Runtime(sqlite_db, [tmp_path / "boxes.py"]) as rt:
        await rt.loaded()
        run = await rt.trigger("d")
        await run.result()
        assert await run.xcom("back") is True
        assert (await run.list_xcoms("in_process")).items[0].value == {"size": 1}
