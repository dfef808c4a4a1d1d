"""The annotations of a `@dag` function check and convert a conf before its run exists."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict
from uuid import UUID, uuid4

import asyncpg
import httpx
import msgspec
import pytest
from pydantic import BaseModel, Field, field_validator

from runtime import Client, Conflict, InvalidInput, RunFailed, Runtime
from runtime.sdk import Param, dag, task
from runtime.testing import VirtualClock, sandbox


@pytest.fixture(autouse=True)
def patient_clients(monkeypatch):
    """A client that gives up on a slow leader takes a conf that its classes would refuse."""
    monkeypatch.setattr("runtime.session.session.QUERY_PATIENCE", 120)


class Order(BaseModel):
    cents: int
    card: str | None = None

    @field_validator("cents")
    @classmethod
    def is_even(cls, cents):
        if cents % 2:
            raise ValueError("must be even")
        return cents


@dataclass
class Parcel:
    day: date
    id: UUID = field(default_factory=uuid4)


@dataclass
class Gift:
    order: Order


class Point(msgspec.Struct):
    x: int


@dataclass
class Pickup:
    shop: str


@dataclass
class Express(Pickup):
    hour: int


@dataclass
class Either:
    way: Pickup | Gift


class Tour(msgspec.Struct, frozen=True):
    stops: list[Pickup]


class Choice(TypedDict):
    way: Pickup | Gift
    day: NotRequired[date]


class Exact(BaseModel, strict=True):
    day: date


class Size(enum.Enum):
    SMALL = "s"


@task
async def echo(value):
    return value


@dag
def checkout(order: Order, note: str = ""):
    return echo(order)


def taking(annotation, default=...):
    def d(value=default):
        return echo(value)

    d.__annotations__["value"] = annotation
    return dag(d)()


DAY, ID = date(2030, 1, 2), UUID(int=1)
CASES = [
    (int, 5, 5, ["5", 5.0, True, None]),
    (float, 5, 5.0, ["5"]),
    (str | None, None, None, [5, DAY]),
    (list[int], (1,), [1], [["a"], 1]),
    (Literal["a", "b"], "a", "a", ["c"]),
    (Annotated[int, msgspec.Meta(ge=1)], 1, 1, [0]),
    (Annotated[int, Field(ge=1)], 1, 1, [0]),
    (dict[int, date], {"1": "2030-01-02"}, {1: DAY}, [{"1": "soon"}]),
    (datetime, "2030-01-02T00:00:00Z", datetime(2030, 1, 2, tzinfo=UTC), ["soon"]),
    (Decimal, "1.10", Decimal("1.10"), [[]]),
    (Path, "/a", Path("/a"), [1]),
    (Size | None, "s", Size.SMALL, ["xl"]),
    (Point, {"x": 1}, Point(1), [{"x": "1"}, {}, "junk"]),
    (Parcel, {"day": "2030-01-02", "id": str(ID)}, Parcel(DAY, ID), [{"day": 1}, Point(1)]),
    (Gift, {"order": {"cents": 2}}, Gift(Order(cents=2)), [{"order": {}}]),
    (Gift | Parcel, Parcel(DAY, ID), Parcel(DAY, ID), [{}]),
    (Pickup | Express, {"shop": "a", "hour": 9}, Express("a", 9), [{}]),
    (Pickup | None, Express("a", 9), Express("a", 9), [{}]),
    (list[Pickup], [Express("a", 9)], [Express("a", 9)], [[{}]]),
    (list[Gift | Pickup], [{"shop": "a"}], [Pickup("a")], [[{}], "junk"]),
    (dict[str, Gift | Pickup], {"k": {"shop": "a"}}, {"k": Pickup("a")}, [{"k": {}}]),
    (tuple[Gift | Pickup, ...], [{"shop": "a"}], (Pickup("a"),), [[{}]]),
    (Annotated[Gift | Pickup, "The way"], {"shop": "a"}, Pickup("a"), [{}]),
    (Choice, {"way": {"shop": "a"}}, {"way": Pickup("a")}, [{"way": {}}, {}]),
    (Tour, {"stops": [Express("a", 9)]}, Tour([Express("a", 9)]), [{}]),
    (Exact, {"day": "2030-01-02"}, Exact(day=DAY), [{"day": 1}]),
    (list[Order], [{"cents": 2}], [Order(cents=2)], [[{"cents": "x"}]]),
    (Order, Order(cents=2, card="4242"), Order(cents=2, card="4242"), ["junk"]),
]


@pytest.mark.parametrize("has_leader", [True, False])
async def test_each_kind_of_annotation_converts_or_refuses(sqlite_db, has_leader):
    dags = [taking(case[0]) for case in CASES]
    for number, each in enumerate(dags):
        each.dag_id = f"d{number}"
    async with Runtime(sqlite_db, dags) as rt, Client(sqlite_db) as client:
        if not has_leader:
            await rt.stop()
        for each, (_, given, _, refused) in zip(dags, CASES, strict=True):
            for value in refused:
                with pytest.raises(InvalidInput, match="param 'value'") as caught:
                    await client.trigger(each.dag_id, conf={"value": value})
                assert list(caught.value.fields) == ["value"]
            await client.trigger(each.dag_id, conf={"value": given}, run_id="r")
        assert len((await client.list_runs()).items) == len(CASES)
        if not has_leader:
            await rt.start()
        for each, (_, _, expected, _) in zip(dags, CASES, strict=True):
            result = await (await rt.get_run(each.dag_id, "r")).result(30)
            assert (result, isinstance(result, type(expected))) == (expected, True)


async def test_a_class_that_msgspec_cannot_make_takes_only_an_instance():
    async with sandbox(taking(Either)) as rt:
        with pytest.raises(InvalidInput, match="Give an instance, as msgspec cannot make"):
            await rt.trigger("d", conf={"value": {"way": {"shop": "a"}}})
        run = await rt.trigger("d", conf={"value": Either(Pickup("a"))})
        assert await run.result(30) == Either(Pickup("a"))


async def test_a_misspelt_or_missing_key_is_refused_unless_the_function_takes_any():
    @dag
    def bare():
        echo(1)

    @dag(params={"extra": 1})
    def open_ended(n: int = 1, **conf):
        echo(n)

    async with sandbox(checkout(), bare(), open_ended()) as rt:
        with pytest.raises(InvalidInput, match=r"no param 'ordr'\. Did you mean 'order'"):
            await rt.trigger(checkout, conf={"ordr": {"cents": 2}})
        with pytest.raises(InvalidInput, match="No value for param 'order'"):
            await rt.trigger(checkout())
        for each in (bare, open_ended):
            assert (await rt.trigger(each, conf={"other": 1})).conf == {"other": 1}


async def test_defaults_params_and_unknown_names_are_left_as_they_are():
    @dataclass
    class Local:
        n: int

    day = Param("2030-01-02", type="string")

    @dag
    def d(a: int = None, b: date = "today", c: date = day, e: Hidden = 0, f: Local = 0):  # noqa: F821, RUF013
        return echo([a, b, c, e, f])

    async with sandbox(d()) as rt:
        run = await rt.trigger(d, conf={"a": None, "c": "any", "e": "x", "f": {"n": 1}})
        assert await run.result(30) == [None, "today", "any", "x", Local(1)]


async def test_a_repeated_trigger_gets_its_run_whatever_defaults_were_made():
    async with sandbox(taking(Parcel)) as rt:
        first, again = [
            await rt.trigger("d", conf={"value": {"day": "2030-01-02"}}, run_id="r") for _ in "ab"
        ]
        assert first.conf == again.conf == {"value": await first.result(30)}
        with pytest.raises(Conflict, match="another conf"):
            await rt.trigger("d", conf={"value": {"day": "2030-01-03"}}, run_id="r")


async def test_the_api_and_the_form_go_by_the_annotations():
    async with sandbox(checkout()) as rt:
        transport = httpx.ASGITransport(rt.asgi(auth=lambda request: ("admin", "ada")))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
            path = "/api/v1/dags/checkout/runs"
            refused = await http.post(path, json={"conf": {"order": {"cents": 3}}})
            assert refused.is_client_error and "must be even" in refused.text
            made = await http.post(path, json={"conf": {"order": {"cents": 4}}, "run_id": "r"})
            assert made.is_success
        assert await (await rt.get_run("checkout", "r")).result(30) == Order(cents=4)
        schema = await rt.params_schema("checkout")
    assert schema["required"] == ["order"]
    assert schema["properties"]["order"]["properties"]["cents"]["type"] == "integer"
    assert schema["properties"]["note"] == {"type": "string", "default": ""}


async def test_a_transaction_is_refused_before_anything_is_written(postgres_db):
    async with Runtime(postgres_db, checkout()), Client(postgres_db) as client:
        connection = await asyncpg.connect(postgres_db)
        async with connection.transaction():
            with pytest.raises(InvalidInput, match="must be even"):
                await client.trigger(checkout, conf={"order": {"cents": 1}}, connection=connection)
            run = await client.trigger(
                checkout, conf={"order": {"cents": 2}}, connection=connection
            )
        await connection.close()
        assert await run.result(30) == run.conf["order"] == Order(cents=2)


async def test_a_stored_schedule_is_checked_when_it_is_set():
    async with sandbox(checkout(), clock=(clock := VirtualClock())) as rt:
        with pytest.raises(InvalidInput, match="must be even"):
            await rt.set_schedule("s", "checkout", "@daily", conf={"order": {"cents": 1}})
        await rt.set_schedule("s", "checkout", "@daily", conf={"order": {"cents": 2}})
        await clock.advance(86_401)
        assert await (await rt.find_run("checkout")).result(30) == Order(cents=2)


FILE = """
from dataclasses import dataclass
from runtime.sdk import dag, task

@dataclass
class Box:
    size: int

    def __post_init__(self):
        if self.size < 0:
            raise ValueError("a size is not negative")

@task
def measure(box, dag_run):
    return [type(box) is Box, type(dag_run.conf["box"]) is Box, box.size]

@dag
def boxes(box: Box):
    return measure(box)

boxes()
"""


async def test_the_classes_of_a_file_judge_a_conf_and_reach_its_workers(sqlite_db, tmp_path):
    (file := tmp_path / "boxes.py").write_text(FILE)
    async with Runtime(sqlite_db, file) as rt, Client(sqlite_db) as client:
        await rt.loaded()
        with pytest.raises(InvalidInput, match="not negative"):
            await client.trigger("boxes", conf={"box": {"size": -1}})
        run = await client.trigger("boxes", conf={"box": {"size": 2}})
        assert await run.result(60) == [True, True, 2]


async def test_a_failure_says_which_run_task_and_exception():
    @dag
    def fails():
        return task(lambda: {}["a"], task_id="t")()

    async with sandbox(fails()) as rt:
        with pytest.raises(RunFailed) as caught:
            await (await rt.trigger(fails, run_id="r")).result(30)
    failure = caught.value
    assert (failure.dag_id, failure.run_id, failure.task_id) == ("fails", "r", "t")
    assert (failure.state, failure.error_type) == ("failed", "KeyError")
