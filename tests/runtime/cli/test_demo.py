from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

DEMO = [Path(__file__).parents[3] / "examples/demo/demo.py"]


def test_in_a_script_it_runs_its_pipeline_and_ends(command):
    assert "Takings of 3 shops: 471.15. Best: berlin." in command(program=DEMO).out


def test_it_serves_history_in_two_projects_and_a_waiting_approval(cli, child, tmp_path):
    with child(tmp_path, "--serve", program=DEMO) as demo:
        demo.until_said("Sign in: http://127.0.0.1:")
        flags = "--json", "--db", demo.said.partition("RUNTIME_DB=")[2].split()[0]
        demo.until(lambda: cli("tasks", "waiting", "--approvals", *flags).json)
        demo.until(lambda: cli("runs", "list", "revenue", *flags).json)
        assert {dag["project"] for dag in cli("dags", "list", *flags).json} == {"sales", "finance"}
        assert cli("dags", "errors", *flags).json == []
        demo.signal()
        demo.until_said("Stopping")
        demo.signal()
        assert demo.result().code == 0
