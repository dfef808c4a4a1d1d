"""How a step's function and arguments tell one call from another."""

import functools

import pytest

from runtime import RunFailed, Runtime
from runtime.sdk import step
from runtime.testing import sandbox
from tests.runtime.steps.bodies import dag_of


async def test_a_replay_knows_each_kind_of_plain_argument(sqlite_db):
    values, ran, tries = [None, True, 1, 1.0, "1", b"1", 2**70, "\ud800", (1,), [1]], [], []

    @step
    async def same(value):
        ran.append(value)
        return value

    async def body():
        tries.append(None)
        is_first = len(tries) == 1
        results = [await same(value) for value in (values if is_first else values[::-1])]
        if is_first:
            raise RuntimeError("Once more.")
        return results[::-1]

    async with Runtime(sqlite_db, [dag_of(body, retries=1, retry_delay=0)]) as rt:
        results = await (await rt.trigger("d")).result(60)
    assert repr(results) == repr(ran) == repr(values)


class Stock:
    @staticmethod
    @step
    async def update(order):
        return "stock"


@step
async def update(order):
    return "ledger"


async def test_a_step_is_not_answered_by_another_of_its_name():
    tries = []

    @step
    async def charge():
        tries.append(None)
        assert len(tries) > 1

    async def body(ti=None):
        try:
            await charge()
        except AssertionError:
            await Stock.update(1)
            raise
        seen.append(await update(1))
        assert ti.try_number == 3

    seen = []
    async with sandbox(dag_of(body, retries=2)) as rt:
        await (await rt.trigger("d")).result(30)
    assert seen == ["ledger", "ledger"]


async def test_a_replay_that_calls_a_namesake_in_place_of_a_step_fails():
    async def body(ti=None):
        await (update if ti.try_number == 1 else Stock.update)(1)
        assert ti.try_number == 2

    async with sandbox(dag_of(body, retries=1)) as rt:
        with pytest.raises(RunFailed, match="ReplayError: The step 'update'"):
            await (await rt.trigger("d")).result(30)


async def test_a_step_that_was_moved_keeps_its_record(monkeypatch):
    async def body(ti=None):
        answer = await update(1)
        monkeypatch.setitem(globals(), "update", Stock.update)
        assert ti.try_number == 2
        return answer

    async with sandbox(dag_of(body, retries=1)) as rt:
        assert await (await rt.trigger("d")).result(30) == "ledger"


async def test_a_step_over_a_plain_wrapper_is_told_where_to_go():
    async def fetch(): ...

    async def body():
        await step(functools.wraps(fetch)(lambda: fetch()))()

    async with sandbox(dag_of(body)) as rt:
        with pytest.raises(RunFailed, match="put @step below that decorator"):
            await (await rt.trigger("d")).result(30)


async def test_partials_of_two_functions_do_not_share_a_record():
    async def body(ti=None):
        function = update if ti.try_number == 1 else Stock.update
        await step(functools.partial(function, 1))()
        assert ti.try_number == 2

    async with sandbox(dag_of(body, retries=1)) as rt:
        with pytest.raises(RunFailed, match="ReplayError"):
            await (await rt.trigger("d")).result(30)
