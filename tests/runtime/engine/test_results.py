"""A run's result is its task's value or an error, and never a stand-in for one."""

import pytest

from runtime import RunFailed
from runtime.sdk import dag, task
from runtime.sdk.exceptions import AirflowSkipException
from runtime.testing import sandbox


@task
async def ship(parcel=1, ti=None):
    if parcel == 1:
        ti.xcom_push("return_value", "half done")
        raise RuntimeError("no carrier")
    if parcel == 3:
        raise AirflowSkipException
    return parcel


@task
async def label(parcel):
    return parcel


@task(trigger_rule="all_done")
async def tidy():
    pass


def checkout(make_result):
    @dag
    def checkout():
        result = make_result()
        result >> tidy()
        return result

    return checkout()


@pytest.mark.parametrize(
    "make_result", [ship, lambda: label(label(ship())), lambda: ship.expand(parcel=[2, 1])]
)
async def test_a_result_whose_task_failed_raises_though_the_run_succeeded(make_result):
    async with sandbox(checkout(make_result)) as rt:
        run = await rt.trigger("checkout")
        with pytest.raises(RunFailed, match="has no result: task 'ship' failed") as raised:
            await run.result(60)
    assert run.state == "success"
    assert (raised.value.task_id, raised.value.error) == ("ship", "RuntimeError: no carrier")


@pytest.mark.parametrize(("parcel", "result"), [(0, 0), (3, None)])
async def test_a_result_may_be_false_and_that_of_a_skipped_task_is_none(parcel, result):
    async with sandbox(checkout(lambda: ship(parcel))) as rt:
        assert await (await rt.trigger("checkout")).result(60) == result
