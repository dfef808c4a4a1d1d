"""`runtime adopt --verify` reports each difference from what Airflow did, and nothing else."""

import pytest

from runtime.adoption.verify_fields import TRUNCATED, is_same
from tests.runtime.adoption.written import day, run_id

SALES = """
with daily("sales", 9, "@daily"):
    load = BashOperator(task_id="load", bash_command="touch ran; load {{ ds }}")
    send = BashOperator(
        task_id="send",
        bash_command="send {{ ti.xcom_pull('load') }}\\nto {{ var.value.region }}\\nend",
        env={"ID": "{{ macros.uuid.uuid4() }}"},
    )
    load >> send
"""


@pytest.fixture
def sales(team):
    airflow = team.airflow
    airflow.dag("sales", next_day=3, edges={"load": ["send"], "send": []})
    airflow.put("variable", "region", "north", 0, None)
    for number in (1, 2):
        airflow.run("sales", number, load="success", send="success")
        airflow.xcom("sales", number, "load", number)
        airflow.rendered("sales", number, "load", bash_command=f"touch ran; load 2024-01-0{number}")
        command = f"send {number}\nto north\nend"
        airflow.rendered("sales", number, "send", bash_command=command, env={"ID": "any"})
    return team


async def test_the_same_folder_is_clean_and_nothing_is_stored_or_run(sales):
    sales.write(SALES)
    said = (await sales.adopt("--verify")).out
    assert "2 runs, 2 run dates, 1 next run, 2 tasks, 1 edge, 4 fields.\nNo differences" in said
    assert "env of send, which comes out differently each time" in said
    assert {path.name for path in sales.home.iterdir()} == {"airflow.db", "dags"}


async def test_each_difference_is_reported_once_with_both_sides(sales):
    changed = SALES.replace('9, "@daily"', '9, "0 6 * * *"').replace("{{ ds }}", "{{ ds_nodash }}")
    sales.write(changed.replace("load >> send", "EmptyOperator(task_id='new') >> send"))
    sales.airflow.put("variable", "region", "south", 0, None)
    sales.airflow.dag("lost")
    said = (await sales.adopt("--verify", code=1)).out
    assert (
        "  template: bash_command of load, in 2 runs\n"
        f"    run      {run_id(2)}\n"
        "    Airflow  touch ran; load 2024-01-02\n"
        "    here     touch ran; load 20240102\n"
        "                                 ^\n"
    ) in said
    assert "    -to north\n    +to south\n" in said
    assert "reads the variable 'region', which may have changed" in said
    assert "here     from 2024-01-02 06:00:00Z to 2024-01-03 06:00:00Z" in said
    assert "edges: what send comes after\n    Airflow  load\n    here     new\n" in said
    assert "tasks: new, in 2 runs" in said
    assert "no file of the folder gives it" in said
    assert "7 differences in 2 DAGs" in said


@pytest.mark.slow
async def test_runs_from_before_an_edit_in_airflow_are_no_difference(sales):
    sales.write(SALES)
    sales.airflow.rendered("sales", 1, "load", bash_command="the old command")
    sales.airflow.task("sales", 1, "dropped", "success")
    sales.airflow.db.execute("UPDATE dag_run SET dag_hash = 'old' WHERE id = 1")
    [dag] = (await sales.adopt("--verify", "--json")).json["dags"]
    assert [each["subject"] for each in dag["earlier"]] == ["dropped", "bash_command of load"]


@pytest.mark.slow
async def test_a_template_that_fails_here_is_a_difference(sales):
    sales.write(SALES.replace("{{ ds }}", "{{ no_such_name }}"))
    assert "'no_such_name' is undefined" in (await sales.adopt("--verify", code=1)).out


LONG = "select 'a'\n" * 50


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("login hunter2 now", "login *** now", True),
        ("logout hunter2 now", "login *** now", False),
        ("login hunter2 later", "login *** now", False),
        ({"password": 1, "user": "a"}, {"password": "***", "user": "a"}, True),
        ({"password": 1, "user": "b"}, {"password": "***", "user": "a"}, False),
        (LONG, f"{TRUNCATED}{LONG[:100]!r}... ", True),
        (LONG, f"{TRUNCATED}{LONG[:100]}...", True),
        ("x" + LONG, f"{TRUNCATED}{LONG[:100]!r}... ", False),
        ({"b": LONG, "a": 1}, TRUNCATED + str({"a": 1, "b": LONG})[:60] + "...", True),
        (("a", 1), ["a", 1], True),
        ((), "()", True),
        ([day(1)], str([day(1)]), True),
        (day(1), "2024-01-01 00:00:00+00:00", True),
        (day(2), "2024-01-01 00:00:00+00:00", False),
        (print, "<callable builtins.print>", True),
        (..., None, True),
        (1, 2, False),
        (None, 2, False),
        ("text", None, False),
        (day(1), None, False),
    ],
)
def test_masking_truncation_and_json_are_no_difference(ours, theirs, expected):
    assert is_same(ours, theirs) == expected
