"""What differs for an Airflow file is a named flag, in one table."""

import ast
from pathlib import Path

from runtime.sdk.support.semantics import BY_AIRFLOW_VERSION, Semantics

ROOT = Path(__file__).parents[2]
FOLDERS = "sdk", "triggers", "stores", "runtime/core", "runtime/engine", "runtime/executors"


def readings_of_the_version(path):
    return [
        f"{path.relative_to(ROOT)}: {ast.unparse(node)}"
        for node in ast.walk(ast.parse(path.read_text()))
        if getattr(node, "attr", getattr(node, "id", None)) in ("airflow", "is_airflow")
        and isinstance(node.ctx, ast.Load)
    ]


def test_only_the_look_up_of_the_flags_asks_whether_a_file_is_airflows():
    paths = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]
    found = [reading for path in paths for reading in readings_of_the_version(path)]
    assert found == ["sdk/workloads.py: self.airflow"], "Add a flag to Semantics, and ask for that."


def test_only_what_a_team_sets_is_the_same_for_every_kind_of_file():
    kinds = BY_AIRFLOW_VERSION.values()
    same = {
        flag
        for flag in Semantics.__struct_fields__
        if len({repr(getattr(kind, flag)) for kind in kinds}) == 1
    }
    from_settings = {"timezone", "sensor_timeout", "max_failed_runs", "task_arguments"}
    from_settings |= {"conf_overrides_params", "max_downstream_keys"}
    from_the_loader = {"airflow_folder", "not_followed", "modernise", "child_path", "link_program"}
    assert same == from_settings | from_the_loader
