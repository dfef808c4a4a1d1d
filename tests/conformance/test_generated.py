"""Runs random DAGs that combine features, and compares each with what Airflow did."""

import asyncio
import json
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import pytest

from runtime import Runtime
from tests.conformance.generate import HEADER, generate

LINES = (Path(__file__).parent / "generated.jsonl").read_text().splitlines()
CASES = {case["seed"]: case for case in map(json.loads, LINES)}
LOGICAL_DATE = datetime(2024, 3, 15, 6, 30, tzinfo=UTC)


def ran(task_id, index, state, value=None):
    """An instance of the generator's `work` that was tried once."""
    xcom = {"note": f"{task_id}/{index}/1"} | ({"return_value": value} if value else {})
    return [task_id, index, state, 1, xcom]


def correct(seed, state, *instances):
    """Put the right answer for some tasks in place of a recording of a bug in Airflow."""
    case, task_ids = CASES[seed], {instance[0] for instance in instances}
    kept = [instance for instance in case["tasks"] if instance[0] not in task_ids]
    case.update(state=state, tasks=kept + list(instances))


# Airflow loses `on_failure_fail_dagrun` of a mapped teardown when it serializes the DAG.
correct(10031, "failed")

# A `one_*` rule is met before the input to map over exists. Airflow gives up; the task should wait.
correct(
    10080,
    "failed",
    ran("g17.g19.t9", 0, "skipped"),
    ran("g17.g19.t9", 1, "success", {"x": None, "y": [1, 2]}),
    ran("g17.g19.t9", 2, "skipped"),
    ran("g17.g19.t9", 3, "success", {"x": None, "y": [2, 2]}),
)
correct(10199, "success", *(ran("t5", i, "success", {"x": i + 1, "y": None}) for i in (0, 1)))

# Airflow gives the bare value of a mapped group with one instance, and a list for any other number.
correct(10190, "failed", ran("t4", -1, "success", {"x": ["g3.t3/0/1"], "y": "202403156"}))

# Under `none_failed_min_one_success`, Airflow lets a failure at index 1 of a group block index 0.
# Mapped over a literal list in place of a task's value, it gives the answer below.
correct(
    10198,
    "failed",
    ran("g1.g11.t5", 0, "skipped"),
    ran("g1.g11.t6", 0, "failed"),
    *([task_id, 1, "upstream_failed", 0, {}] for task_id in ("g1.g11.t5", "g1.g11.t6")),
)


async def outcome(runtime, seed):
    run = await runtime.trigger(f"gen_{seed:05}", logical_date=LOGICAL_DATE)
    await run.wait(timeout=500)
    tasks = {(t.task_id, t.map_index): [t.state, t.try_number, {}] for t in await run.tasks()}
    for xcom in (await run.list_xcoms(masked=False, limit=1000)).items:
        tasks[xcom.task_id, xcom.map_index][2][xcom.key] = xcom.value
    return run.state, [[*key, *found] for key, found in tasks.items()]


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    """One runtime runs all cases at once, from few files and on threads, as that is quickest."""
    folder, blocks = tmp_path_factory.mktemp("generated"), []
    for seed, case in CASES.items():
        if "source" in case:
            (folder / f"gen_{seed:05}.py").write_text(case["source"])
        else:
            blocks.append(generate(seed))
            digest = sha256(blocks[-1].encode()).hexdigest()
            assert digest.startswith(case["digest"]), f"Seed {seed} gives another DAG than it did."
    (folder / "seeds.py").write_text(HEADER + "".join(blocks))

    async def run_all():
        db, executors = f"sqlite:///{folder}/state.db", {"default": {"class": "thread"}}
        async with Runtime(db, dags=[folder], airflow=3, executors=executors) as runtime:
            await runtime.loaded()
            outcomes = await asyncio.gather(*(outcome(runtime, seed) for seed in CASES))
        return dict(zip(CASES, outcomes, strict=True))

    return asyncio.run(run_all())


def as_text(instances):
    """As JSON, so that true differs from 1."""
    return sorted(json.dumps(instance, sort_keys=True) for instance in instances)


@pytest.mark.timeout(600)
@pytest.mark.xdist_group("generated")
@pytest.mark.parametrize("seed", CASES)
def test_a_generated_dag_ends_as_recorded(observed, seed):
    state, instances = observed[seed]
    assert as_text(instances) == as_text(CASES[seed]["tasks"])
    assert state == CASES[seed]["state"]
