"""The example DAGs that come with Airflow 3.3.2 and its standard provider, unchanged."""

import json
import shutil
from pathlib import Path

import pytest

from runtime import Runtime
from tests.runtime.airflow.running import environment, execute, run_folder_in
from tests.support import eventually

RECORDED = json.loads((Path(__file__).parent / "recorded/examples.json").read_text())

IN_AIRFLOW = """
import json, os, sys
output = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # Airflow logs there.
from airflow.dag_processing.dagbag import DagBag
bag = DagBag(sys.argv[1])
dags = {d.dag_id: [os.path.basename(d.fileloc), len(d.tasks)] for d in bag.dags.values()}
print(json.dumps([dags, sorted(map(os.path.basename, bag.import_errors))]), file=output, flush=True)
"""

HOUR, REGIONS = "2026-06-01T00:00:00", ["apac", "eu", "us"]
PARTITIONS = {
    "clean_and_combine_player_stats": ["2026-06-01T00"],
    "compute_player_odds": ["2026-06-01T00"],
    "player_odds_quality_check_wont_ever_to_trigger": [],
    "aggregate_regional_sales": [f"{region}|2026-06-14" for region in REGIONS],
    "regional_stats_breakdown": ["eu"],
    "summarize_live_region_stats": ["us"],
    "daily_team_a_rollup": ["2026-06-01"],
    "monthly_team_a_rollup": ["2026-06"],
    "daily_inference": [f"2026-06-0{day}" for day in range(1, 8)],
    "trailing_week_inference": [*(f"2026-05-{day}" for day in range(26, 32)), "2026-06-01"],
    "segment_region_stats_rollup": ["all_regions"],
    "segment_region_stats_early_rollup": ["all_regions"],
    "scatter_live_region_to_segments": REGIONS,
}
"""The keys that the descriptions in `example_asset_partition.py` promise."""


@pytest.fixture
def programs():
    return environment("beside")


def copy_examples(programs, target, names=None):
    (package,) = programs.parent.glob("lib/*/site-packages/airflow")
    for folder in (package / "example_dags", package / "providers/standard/example_dags"):
        shutil.copytree(folder / "sql", target / "sql", dirs_exist_ok=True)
        for file in folder.glob("[!_]*.py"):
            if names is None or file.stem in names:
                shutil.copy(file, target)
    return target


@pytest.mark.slow
async def test_every_example_that_airflow_loads_loads_here(programs, tmp_path):
    folder = copy_examples(programs, tmp_path / "dags")
    settings = {
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "600",
    }
    theirs, refused = await execute(
        programs / "python", "-c", IN_AIRFLOW, folder, home=tmp_path, **settings
    )
    assert len({file for file, _ in theirs.values()}) == 68
    assert refused == ["example_asset_sensor.py"]  # It demands Airflow 3.4.
    report = await execute(programs / "runtime", "check", folder, "--json", home=tmp_path)
    assert [Path(error["file"]).name for error in report["errors"]] == refused
    assert {d["dag_id"]: [Path(d["file"]).name, d["tasks"]] for d in report["dags"]} == theirs


@pytest.mark.slow
async def test_the_partition_example_runs_the_keys_that_it_describes(programs, tmp_path, sqlite_db):
    async def keys(**filters):
        return {
            dag_id: sorted(run.partition_key for run in await rt.list_runs(dag_id, **filters))
            for dag_id in PARTITIONS
        }

    async def have_ended():
        return sum(map(len, (await keys(state="success")).values())) >= expected

    expected = sum(map(len, PARTITIONS.values()))
    folder = copy_examples(programs, tmp_path / "dags", ["example_asset_partition"])
    async with Runtime(sqlite_db, [folder]) as rt:
        await rt.loaded()
        for dag_id in PARTITIONS:
            await rt.unpause(dag_id)
        for dag_id, key in {
            "ingest_team_a_player_stats": HOUR,
            "team_b_player_stats": "2026-06-01T00:15:00",
            "team_c_player_stats": "2026-06-01T00:30:00",
            "train_weekly_model": HOUR,
            "ingest_region_stats": "eu",
            "ingest_regional_sales": None,
            "live_region_player_stats": None,
            "multi_region_player_stats": None,
        }.items():
            await rt.trigger(dag_id, partition_key=key)
        for hour in range(1, 24):
            key = f"2026-06-01T{hour:02}:00:00"
            await rt.emit_asset_event("team_a_player_stats", partition_key=key)
        for day in range(2, 31):
            await rt.emit_asset_event("daily_team_a", partition_key=f"2026-06-{day:02}")
        await eventually(have_ended, 120, 0.2)
        assert await keys() == PARTITIONS


@pytest.mark.slow
async def test_the_examples_end_as_they_do_in_airflow(programs, tmp_path):
    """Only the recorded ones run. Others install packages, delete files or call outside hosts."""
    folder = copy_examples(programs, tmp_path / "dags", RECORDED["files"])
    date = RECORDED["inputs"]["logical_date"]
    ended = await run_folder_in(programs, folder, dag_ids=[*RECORDED["runs"]], logical_date=date)
    seen = {
        dag_id: {"state": run["state"], "tasks": {k: v["state"] for k, v in run["tasks"].items()}}
        for dag_id, run in ended.items()
    }
    assert seen == RECORDED["runs"], [run["logs"] for run in ended.values() if run["logs"]]
