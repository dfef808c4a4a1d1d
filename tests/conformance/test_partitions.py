"""Our partitions against Airflow's: the keys that mappers and timetables give, and whole runs."""

import json
import shutil
from datetime import UTC
from pathlib import Path

import pytest

from runtime import Runtime, sdk
from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.partitions.stored import from_data, to_data
from runtime.testing import VirtualClock, sandbox
from tests.conformance.partitions import cases
from tests.support import eventually
from tests.support.semantics import semantics

FOLDER = Path(cases.__file__).parent
KEYS = json.loads((FOLDER / "keys.json").read_text())
RUNS = json.loads((FOLDER / "runs.json").read_text())
NAMES = {name: getattr(sdk, name) for name in dir(sdk) if name[0].isupper()}
# Airflow steps back from a time that the clocks skip to that same time, and so loses a partition.
REPEATS_A_KEY = (
    "CronPartitionTimetable('30 2 * * *', timezone='Europe/Berlin', run_offset=-1) from 2024-03-30"
)


def utc(date):
    return date and date.astimezone(UTC).isoformat()


def test_mappers_give_the_keys_dates_and_windows_that_airflows_do():
    def as_stored(text):
        return from_data(json.loads(json.dumps(to_data(eval(text, NAMES)))))

    for text, keys in cases.mappers():
        assert cases.results(text, keys, NAMES) == KEYS[text], text
        assert cases.results(f"stored({text!r})", keys, {"stored": as_stored}) == KEYS[text], text


@pytest.mark.parametrize("text", cases.POLICIES)
def test_wait_policies_decide_as_airflows_do(text):
    assert cases.attempt(cases.verdicts, text, NAMES) == KEYS[text]


async def test_cron_timetables_run_the_partitions_that_airflows_do():
    dags = {}
    for number, (text, start, end) in enumerate(cases.timetables()):
        dates = {"start_date": start, "end_date": end, "catchup": True}
        with semantics(refuse_repeated_keys=False):
            timetable = eval(text, NAMES)
        with sdk.DAG(f"d{number}", schedule=timetable, **dates) as dag:
            sdk.EmptyOperator(task_id="write")
        dags[f"{text} from {start:%F}"] = dag
    clock = VirtualClock("2026-01-01T00:00:00Z")
    async with sandbox(*dags.values(), clock=clock) as rt:
        await clock.advance()
        for name, dag in dags.items():
            runs = reversed((await rt.list_runs(dag.dag_id)).items)
            seen = [[utc(r.run_after), r.partition_key, utc(r.partition_date)] for r in runs]
            expected = KEYS[name]
            if name == REPEATS_A_KEY:
                (due, *first), (_, *second), *_ = expected
                assert first == second
                expected = [
                    [due, "2024-03-30T02:30:00", "2024-03-30T01:30:00+00:00"],
                    *expected[1:],
                ]
            assert seen == expected, name


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Santiago", "Australia/Sydney"])
def test_our_own_dags_may_not_give_the_repeated_hour_one_key(zone):
    def partitions(cron, timezone=zone, **options):
        return sdk.CronPartitionTimetable(cron, timezone=timezone, **options).partitions()

    for cron in "0 * * * *", "*/10 * * * *", "30 * * * *":
        with pytest.raises(DagDefinitionError, match="same key"):
            partitions(cron)
        assert partitions(cron, key_format="%Y-%m-%dT%H:%M%z") and partitions(cron, "Asia/Tokyo")
    assert partitions("30 2 * * *") and partitions("0 23 * * *")


async def test_the_scenarios_make_the_runs_that_airflows_scheduler_made(db, tmp_path):
    for folder in "dags", "plugins":
        shutil.copytree(FOLDER / folder, tmp_path / folder)

    async def line(run):
        events = await rt.list_starting_events(run.dag_id, run.run_id)
        dates = utc(run.partition_date), utc(run.logical_date)
        consumed = sorted([event.uri, event.partition_key] for event in events)
        return [run.partition_key, *dates, run.kind, run.state, consumed]

    async def all_have_ended():
        runs = await rt.list_runs(state="success")
        return len(runs.items) >= sum(map(len, RUNS.values()))

    async with Runtime(db, tmp_path / "dags") as rt:
        await rt.loaded()
        assert await rt.list_load_errors() == []
        for dag_id in RUNS:
            await rt.unpause(dag_id)
        for name, key in cases.EVENTS:
            await rt.emit_asset_event(name, partition_key=key)
        for dag_id, key in cases.TRIGGERS:
            await rt.trigger(dag_id, partition_key=key)
        await eventually(all_have_ended)
        for dag_id, recorded in RUNS.items():
            assert sorted([await line(run) for run in await rt.list_runs(dag_id)]) == recorded
