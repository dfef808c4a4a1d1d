from pathlib import Path

DAILY = """
    from datetime import datetime
    from zoneinfo import ZoneInfo
    from runtime.sdk import DAG, Variable, task

    print("at import")
    start = datetime(2025, 3, 29, tzinfo=ZoneInfo("Europe/Berlin"))
    with DAG(Variable.get("name"), schedule="@daily", start_date=start, catchup=True):
        @task
        async def touch():
            open("ran", "w").close()
        touch()
"""


def test_it_reports_runs_and_errors_and_leaves_nothing_behind(command, write):
    good = write("dags/daily.py", DAILY).absolute()
    bad = write("dags/bad.py", "from runtime.sdk import DAG\n\n1 / 0\n").absolute()
    flags = "--now", "2025-04-10", "--runs", "2", "--json"
    report = command("check", *flags, env={"RUNTIME_VAR_NAME": "daily"}, code=2).json
    (dag,) = report["dags"]
    assert (dag["dag_id"], dag["file"]) == ("daily", str(good))
    assert [(run["start"], run["end"], run["run_after"]) for run in dag["next_runs"]] == [
        ("2025-03-28T23:00:00+00:00", "2025-03-29T23:00:00+00:00", "2025-03-29T23:00:00+00:00"),
        ("2025-03-29T23:00:00+00:00", "2025-03-30T22:00:00+00:00", "2025-03-30T22:00:00+00:00"),
    ]
    message = "ZeroDivisionError: division by zero"
    assert report["errors"] == [{"file": str(bad), "line": 3, "message": message}]
    assert not Path("ran").exists()
    assert not Path(".runtime").exists()


def test_with_a_database_files_read_its_variables_and_change_none(cli, command, write):
    db = "--db", "sqlite:///state.db"
    cli("variables", "set", "name", "stored", *db)
    write("dags/daily.py", DAILY + '    Variable.set("name", "changed")\n')
    result = command("check", *db)
    assert result.out.startswith("stored  dags/daily.py\n")
    assert "runs at 2025-03-31 00:00:00+02:00 for logical date 2025-03-30" in result.out
    assert cli("variables", "get", "name", *db).out == "stored\n"


def test_a_custom_timetable_is_asked_and_its_failure_is_an_error(command, write):
    text = """
        from runtime.sdk import DAG, Timetable

        class Moody(Timetable):
            def next_dagrun_info(self, **_):
                print("thinking")
                raise SystemExit("not today")

        with DAG("moody", schedule=Moody()):
            pass
    """
    (error,) = command("check", write("moody.py", text), "--json", code=2).json["errors"]
    assert error["message"] == "The timetable of DAG 'moody' failed: SystemExit: not today"


def test_a_dependency_on_a_dag_that_is_not_there_is_a_warning(command, write):
    text = """
        from runtime.sdk import DAG, ExternalTaskSensor

        with DAG("report"):
            ExternalTaskSensor(task_id="wait", external_dag_id="elsewhere")
    """
    (warning,) = command("check", write("report.py", text), "--json").json["warnings"]
    assert (warning["kind"], warning["task_id"]) == ("dangling", "wait")


def test_the_starter_folder_works_and_is_never_overwritten(cli, command, write):
    write("runtime.toml", "port = 9000\n")
    cli("init")
    assert Path("runtime.toml").read_text() == "port = 9000\n"
    tasks = command("run", "dags/hello.py", "--json").json["tasks"]
    assert tasks[-1]["xcom"] == {"return_value": "Hello, Ada! Hello, Grace! Hello, Edsger!"}


def test_a_mistyped_executor_is_an_error(command, write):
    write("dags/a.py", "from runtime.sdk import DAG\ndag = DAG('a', executor='proces')")
    (error,) = command("check", "--json", code=2).json["errors"]
    assert "executor 'proces'" in error["message"] and "'process'" in error["message"]


def test_a_next_run_after_the_year_9999_is_an_error(command, write):
    text = """
        from datetime import datetime, timedelta
        from runtime.sdk import DAG

        with DAG("far", schedule=timedelta(days=3_000_000), start_date=datetime(2020, 1, 1)):
            pass
    """
    (error,) = command("check", write("far.py", text), "--json", code=2).json["errors"]
    assert "after the year 9999" in error["message"]
