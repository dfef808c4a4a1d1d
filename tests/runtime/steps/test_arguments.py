"""How a step's arguments tell one call from another."""

from runtime import Runtime
from runtime.sdk import step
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
