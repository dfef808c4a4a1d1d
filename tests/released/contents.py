"""The DAG and the values behind the stored fixtures. Later versions must keep running this."""

import asyncio
import dataclasses
import enum
from collections import OrderedDict, namedtuple
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pendulum
import pydantic

from runtime.sdk import DAG, Asset, DateTimeSensor, SignalSensor, Variable, task

START = datetime(2030, 1, 1, tzinfo=UTC)
SECRET_KEY = "c3RvcmVkLWZpeHR1cmVzLW9ubHktbm90LXNlY3JldCE="


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Order:
    number: int


class Line(msgspec.Struct):
    item: str


class Customer(pydantic.BaseModel):
    name: str


Point = namedtuple("Point", "x y")

VALUES = [
    *(None, True, -7, 2**80, 1.5, float("inf"), float("nan"), "é", b"\0\xff", bytearray(b"a")),
    *([1], (1, 2), {3}, frozenset({4}), {"a": 1}, {(1, 2): "pair", 3: None}, OrderedDict(a=1)),
    *(date(2024, 2, 29), time(1, 2, 3), timedelta(days=1, microseconds=1), datetime(2024, 1, 1)),
    datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    pendulum.datetime(2024, 1, 1, tz="Asia/Tokyo"),
    *(Decimal("1.10"), UUID(int=5), PurePosixPath("/a/b"), Colour.RED),
    *(Order(1), Line("tea"), Customer(name="x"), Point(1, 2)),
]


def dags(is_resumed):
    """Until `is_resumed`, the run called "live" stops short in every way that a task can."""
    left, right = Asset("s3://fixture/left"), Asset("s3://fixture/right")

    def goes_on(run_id):
        return is_resumed or run_id != "live"

    async def report(context):
        if not goes_on(context["run_id"]):
            await asyncio.Event().wait()
        context["ti"].xcom_push("reported", True)

    @task(outlets=[left], on_success_callback=report)
    async def values():
        return VALUES

    @task(pool="two")
    async def running(x, run_id=None):
        if x == 1 and not goes_on(run_id):
            await asyncio.Event().wait()
        return x, await Variable.aget("unit")

    @task(retries=1, retry_delay=timedelta(hours=1))
    async def retrying(run_id=None):
        assert goes_on(run_id)

    @task.sensor(poke_interval=60)
    async def checking(run_id=None):
        return goes_on(run_id)

    with DAG("everything", max_active_runs=1) as everything:
        values(), running.expand(x=[0, 1, 2]), retrying(), checking()
        SignalSensor(task_id="signalled", name="go")
        DateTimeSensor(task_id="timed", target_time="{{ logical_date }}")
    with DAG("hourly", schedule="@hourly", start_date=START, catchup=True) as hourly:
        retrying()
    with DAG("consumer", schedule=left & right) as consumer:
        retrying()
    return everything, hourly, consumer
