"""Runs every recorded Airflow DAG on both stores, and compares each task instance."""

import asyncio
import json
from datetime import datetime
from pathlib import Path

import pytest
from cryptography.fernet import Fernet

from runtime import Client, Runtime
from runtime.sdk.operators.external import CONDITION_KEY

FOLDER = Path(__file__).parent / "dags"
CASES = {file.stem: json.loads(file.read_text()) for file in sorted(FOLDER.glob("*.json"))}


def task(case, task_id, map_index=-1):
    place = (task_id, map_index)
    return next(t for t in case["tasks"] if (t["task_id"], t["map_index"]) == place)


def post_execute_gets_the_result(case):
    trail = task(case, "succeeds")["xcom"]["trail"]
    trail[trail.index("post_execute method(None)")] = "post_execute method(result)"


def fail_fast_fails_the_run(case):
    case["state"] = "failed"


def each_index_skips_its_other_side(case):
    for name, index in [("lane.even", 0), ("lane.odd", 1)]:
        task(case, name, index).update(state="skipped", try_number=0, xcom={})
    task(case, "lane.join", 0)["xcom"]["return_value"] = ["#1", None]
    task(case, "lane.join", 1)["xcom"]["return_value"] = [None, "#2"]


def the_default_is_always_used(case):
    pulled = task(case, "pull")["xcom"]["return_value"]
    pulled.update(list_with_gap_default=["D", "B"], missing_key_default="D")


def values_come_back_unchanged(case):
    described = task(case, "describe")["xcom"]["return_value"]
    described[3], described[6] = ["Decimal", "Decimal('1.10')"], ["dict", "{1: 'int key'}"]


def one_value_is_still_a_sequence(case):
    task(case, "gather")["xcom"]["return_value"] = ["ok"]


def the_whole_mapped_group_is_skipped(case):
    for index in (0, 1):
        task(case, "lane.second", index).update(state="skipped", try_number=0)


def the_group_uses_its_default(case):
    case["state"] = "success"
    task(case, "lane.show", 0).update(state="success", xcom={"return_value": [1, 0]})


def it_maps_over_the_groups_values(case):
    case["state"] = "success"
    blocked = task(case, "after")
    ran = blocked | {"state": "success", "try_number": 1}
    case["tasks"][:1] = [
        ran | {"map_index": i, "xcom": {"return_value": [[i + 1]]}} for i in (0, 1)
    ]


CORRECTIONS = {
    "a_group_kwargs_default": the_group_uses_its_default,
    "a_map_group_value": it_maps_over_the_groups_values,
    "callback_task_order": post_execute_gets_the_result,
    "fail_fast_pending": fail_fast_fails_the_run,
    "map_group_branching": each_index_skips_its_other_side,
    "map_group_rules": one_value_is_still_a_sequence,
    "short_circuit_groups": the_whole_mapped_group_is_skipped,
    "xcom_pull_forms": the_default_is_always_used,
    "xcom_types_round_trip": values_come_back_unchanged,
}
for name, case in CASES.items():
    if "suspect" in case:
        CORRECTIONS[name](case)

RACES = {
    ("map_group_pull", "lane.sibling", 0): {"return_value": ["a"]},
    ("map_group_pull", "lane.sibling", 1): {"return_value": ["b"]},
    ("rule_over_mapped", "part_fail_one_done", -1): {"return_value": []},
    ("rule_over_mapped", "part_fail_one_failed", -1): {"return_value": []},
}
"""The other right result of a task that reads an index which it does not wait for."""

REASONS = {
    "invalid_cycle": "a >> b >> c >> a",
    "invalid_duplicate_id": "already has a task or group 'twice'",
    "invalid_fail_fast_rule": "fail_fast forbids",
    "invalid_nested_mapping": "nested mapping is not supported",
    "params_rejected_conf": "11 is greater than the maximum of 10",
}


async def attempt(runtime, case):
    """Run the case to its end or, if it is refused, say how, in the form of a recording."""
    for error in await runtime.list_load_errors():
        if Path(error.file).stem == case["dag_id"]:
            return {"state": "import_error", "error": error.message}
    date = case["logical_date"] and datetime.fromisoformat(case["logical_date"])
    try:
        run = await runtime.trigger(
            case["dag_id"], conf=case["conf"], run_id="conformance", logical_date=date
        )
    except ValueError as error:
        return {"state": "rejected", "error": str(error)}
    await run.wait(timeout=500)
    return None


async def recording_of(run):
    xcoms = (await run.list_xcoms(masked=False, limit=1000)).items
    tasks = {}
    for view in await run.tasks():
        place = (view.task_id, view.map_index)
        tasks[place] = {
            "state": view.state,
            "try_number": view.try_number,
            "xcom": {x.key: x.value for x in xcoms if (x.task_id, x.map_index) == place},
            "rendered_map_index": view.rendered_map_index,
            "error": view.error,
        }
    return {"state": run.state, "tasks": tasks}


# One worker takes each store, or every worker would run all the cases again.
STORES = [
    pytest.param(store, marks=[pytest.mark.xdist_group(f"conformance-{store}"), *marks])
    for store, marks in [("sqlite", []), ("postgres", [pytest.mark.slow])]
]


@pytest.fixture(scope="module", params=STORES)
def observed(request, tmp_path_factory):
    """One runtime for each store runs all cases at once."""

    async def run_all(db):
        async with Runtime(db, dags=[FOLDER], airflow=3) as runtime:
            await runtime.loaded()
            refusals = await asyncio.gather(*(attempt(runtime, case) for case in CASES.values()))
        # Callbacks may push XComs after their run has ended. Stopping waits for them.
        async with Client(db) as client:
            return {
                name: refusal or await recording_of(await client.get_run(name, "conformance"))
                for name, refusal in zip(CASES, refusals, strict=True)
            }

    with pytest.MonkeyPatch.context() as patch:
        # One case stores a variable, for which PostgreSQL needs a key.
        patch.setenv("RUNTIME_SECRET_KEY", Fernet.generate_key().decode())
        # All cases start at once, so a sensor's one check may take longer than its timeout.
        patch.setattr("runtime.core.waits.LAST_CHECK", 120)
        for case in CASES.values():
            for name, value in case["env"].items():
                patch.setenv(name, value)
        if request.param == "sqlite":
            return asyncio.run(run_all(f"sqlite:///{tmp_path_factory.mktemp('cases')}/state.db"))
        server = request.getfixturevalue("postgres_server")
        with server.database() as database:
            return asyncio.run(run_all(server.url(database)))


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", CASES)
def test_a_run_ends_as_recorded(observed, name):
    case, seen = CASES[name], observed[name]
    assert seen["state"] == case["state"], seen
    if "error" in case:
        assert REASONS[name] in seen["error"]
        return
    assert sorted(seen["tasks"]) == [(t["task_id"], t["map_index"]) for t in case["tasks"]]
    for expected in case["tasks"]:
        actual = seen["tasks"][expected["task_id"], expected["map_index"]]
        opaque = expected.get("opaque_xcom", [])
        assert set(opaque) <= actual["xcom"].keys()
        # A recording leaves out Airflow's own bookkeeping, so ours is left out too.
        plain = {k: v for k, v in actual["xcom"].items() if k not in (*opaque, CONDITION_KEY)}
        if plain == RACES.get((name, expected["task_id"], expected["map_index"])):
            expected = expected | {"xcom": plain}
        for field in ("state", "try_number", "xcom", "rendered_map_index"):
            # As JSON text, so that true differs from 1.
            value = json.dumps(plain if field == "xcom" else actual[field], sort_keys=True)
            wanted = json.dumps(expected.get(field), sort_keys=True)
            assert value == wanted, (expected["task_id"], field, actual["error"])
