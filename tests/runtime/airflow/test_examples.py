"""The example DAGs that come with Airflow 3.3.2 and its standard provider, unchanged."""

import json
import shutil
from pathlib import Path

import pytest

from tests.runtime.airflow.running import environment, execute, run_folder_in

RECORDED = json.loads((Path(__file__).parent / "recorded/examples.json").read_text())
MISSING = {
    "example_asset_sensor": "airflow.providers.standard.version_compat",
}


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
async def test_the_examples_load_or_name_what_is_missing(programs, tmp_path):
    folder = copy_examples(programs, tmp_path / "dags")
    report = await execute(programs / "runtime", "check", folder, "--json", home=tmp_path)
    errors = {Path(error["file"]).stem: error["message"] for error in report["errors"]}
    assert errors.keys() == MISSING.keys(), errors
    for name, message in errors.items():
        assert MISSING[name] in message
    loaded = {Path(dag["file"]).stem for dag in report["dags"]}
    assert loaded == {file.stem for file in folder.glob("*.py")} - MISSING.keys()
    assert len(loaded) >= 55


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
