"""`AssetEventSensor` waits for the events that pass its filters."""

from datetime import timedelta

import pytest

from runtime.sdk import DAG, Asset, AssetEventSensor, DagDefinitionError
from runtime.sdk.sensors.asset import RunAfter
from runtime.testing import VirtualClock, sandbox

orders = Asset("orders", "s3://shop/orders")
FILTERS = {
    "key": ({"partition_key": "{{ params.region }}"}, ["eu"]),
    "pattern": ({"partition_key_regexp_pattern": "^(eu|us)", "expected_count": 2}, ["us", "eu"]),
    "extra": ({"extra": {"rows": "3"}}, ["eu"]),
    "after": ({"after": RunAfter(offset=timedelta(seconds=1))}, ["eu"]),
    "function": ({"after": lambda context: context["dag_run"].run_after}, ["eu"]),
    "before": ({"before": "2030-01-01T00:00:00Z", "count_policy": "exact"}, ["us"]),
    "newest": (
        {"after": "2029-01-01", "ascending": False, "limit": 2, "expected_count": 2},
        ["eu", "us"],
    ),
    "processed": ({"after": "2029-01-01", "process_result": lambda found: found[1:]}, ["eu"]),
}


async def test_each_filter_waits_for_its_own_events():
    with DAG("defines", schedule=[orders]) as defines:
        pass
    with DAG("waits", params={"region": "eu"}) as waits:
        for name, (options, _) in FILTERS.items():
            AssetEventSensor(task_id=name, asset=Asset.ref(name="orders"), **options)
    clock = VirtualClock("2030-01-01T00:00:00Z")
    async with sandbox(defines, waits, clock=clock) as rt:
        await rt.emit_asset_event("orders", {"rows": 2}, partition_key="us")
        await clock.advance(10)
        run = await rt.trigger("waits")
        await clock.advance(10)
        assert [task.task_id for task in await run.tasks() if task.state == "success"] == ["before"]
        await rt.emit_asset_event("orders", {"rows": 3}, partition_key="eu")
        await clock.advance(120)
        for name, (_, keys) in FILTERS.items():
            assert [event["partition_key"] for event in await run.xcom(name)] == keys, name


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "no filter"),
        ({"partition_key": "a", "limit": 1, "count_policy": "exact"}, "2 or more"),
        ({"partition_key": "a", "count_policy": "most"}, "'minimum' or 'exact'"),
    ],
)
def test_a_sensor_that_could_not_tell_is_refused(options, words):
    with DAG("a"), pytest.raises(DagDefinitionError, match=words):
        AssetEventSensor(task_id="wait", asset=orders, **options)
