"""Each member and argument of Airflow's main classes works, or is refused by its name."""

import re

import pytest

from runtime.airflow import lookup
from runtime.airflow.keywords import modernise
from runtime.airflow.unsupported import members
from runtime.sdk.model.constructor import accepted_arguments
from tests.runtime.airflow.running import results, run_folder
from tests.runtime.loading.support import write

LOOKS = """
from airflow import DAG
from airflow.decorators import task
from runtime.airflow.unsupported import members

with DAG("team.looks", schedule=None):
    @task
    def unexplained(dag, dag_run, ti):
        owners, found = {"DAG": dag, "DagRun": dag_run, "TaskInstance": ti}, []
        for kind, _, name in (member.partition(".") for member in members()):
            try:
                kind in owners and getattr(owners[kind], name)
            except Exception as error:
                if f"{name} is not supported" not in str(error):
                    found.append(f"{kind}.{name}: {error!r}")
        return "; ".join(found)

    unexplained()
    task(lambda dag: [dag.relative_fileloc, dag.safe_dag_id], task_id="names")()
"""


@pytest.mark.parametrize("version", [2, 3])
async def test_a_member_has_a_value_or_is_refused_by_name(tmp_path, version):
    write(tmp_path / "dags/team/looks.py", LOOKS)
    ended = (await run_folder(tmp_path / "dags", airflow=version))["team.looks"]
    assert not (unexplained := results(ended)["unexplained"]), unexplained
    assert results(ended)["names"] == ["team/looks.py", "team__dot__looks"]


def test_only_these_arguments_of_operators_are_unknown():
    unknown = set()
    for module, name, argument in re.findall(r"(\S+):(\w+)\((\w+)\)", " ".join(members())):
        if name != "DAG":
            modernise(operator := lookup.value_of(module, name), given := {argument: True})
            unknown |= {f"{name}.{key}" for key in given.keys() - accepted_arguments(operator)}
    assert unknown == {
        "FileSensor.trigger_kwargs",
        "TriggerDagRunOperator.durable",
        "TriggerDagRunOperator.openlineage_inject_parent_info",
    }
