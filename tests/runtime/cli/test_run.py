import signal
from pathlib import Path

NOISY = """
    import os, sys
    from runtime.sdk import dag, task

    print("at import")

    def remember(context):
        context["ti"].xcom_push("late", 1)

    @dag(schedule="@daily", is_paused_upon_creation=True)
    def noisy():
        @task
        async def numbers(dag_run):
            print("on the loop \\x1b[2J")
            os.write(1, b"to the descriptor\\n")
            return dag_run.conf["numbers"]

        @task(on_success_callback=remember)
        def square(x):
            os.system("echo from a subprocess")
            return x * x

        @task
        async def about(squares, dag_run):
            return {"password": "hunter2", "sum": sum(squares), "date": dag_run.logical_date}

        about(square.expand(x=numbers()))

    noisy()
"""

TWO = """
    from runtime.sdk import DAG, Variable, task

    with DAG("good"):
        @task
        async def region():
            return await Variable.aget("region", "nowhere")
        region()

    with DAG("bad"):
        @task
        async def explode():
            raise ValueError("no stock")
        explode()
"""


def test_json_is_alone_on_standard_output_and_holds_every_value(command, write):
    flags = "--json", "--run-id", "mon", "--logical-date", "none", "--conf", '{"numbers": [2, 3]}'
    result = command("run", write("noisy.py", NOISY), *flags)
    about = {"password": "hunter2", "sum": 13, "date": None}
    done = {"state": "success", "try_number": 1}
    assert result.json == {
        "dag_id": "noisy",
        "run_id": "mon",
        "state": "success",
        "error": None,
        "tasks": [
            {"task_id": "numbers", "map_index": -1, "xcom": {"return_value": [2, 3]}} | done,
            {"task_id": "square", "map_index": 0, "xcom": {"return_value": 4, "late": 1}} | done,
            {"task_id": "square", "map_index": 1, "xcom": {"return_value": 9, "late": 1}} | done,
            {"task_id": "about", "map_index": -1, "xcom": {"return_value": about}} | done,
        ],
    }
    assert "numbers  | on the loop \\x1b[2J" in result.err
    assert "square[1]  | from a subprocess" in result.err
    assert not Path(".runtime").exists()


def test_a_logical_date_in_the_future_is_run_at_once(command, write):
    result = command("run", write("two.py", TWO), "good", "--logical-date", "2090-01-01")
    assert "succeeded" in result.out


def test_the_summary_masks_secrets(command, write):
    result = command("run", write("noisy.py", NOISY), "-q", "--conf", '{"numbers": [0]}')
    assert '{"password": "***", "sum": 0' in result.out
    assert "succeeded" in result.out
    assert "success" not in result.err


def test_a_failed_run_exits_1_and_says_why(command, write):
    result = command("run", write("two.py", TWO), "bad", code=1)
    assert "failed at task explode" in result.out
    assert "ValueError: no stock" in result.out


def test_a_file_with_several_dags_needs_one_named(command, write):
    result = command("run", write("two.py", TWO), "--json", code=2)
    assert result.json == {"error": "two.py defines 2 DAGs. Name one of these: bad, good."}


def test_a_database_keeps_the_run_but_its_last_good_version_is_not_run(cli, command, write):
    cli("variables", "set", "region", "north", "--db", "sqlite:///kept.db")
    words = "run", write("two.py", TWO), "good", "--db", "sqlite:///kept.db"
    assert '"north"' in command(*words).out
    write("two.py", "from runtime.sdk import DAG\nmissing_name\n")
    assert command(*words, code=2).err.count("two.py:2: NameError") == 1
    assert [run["state"] for run in cli("runs", "list", *words[-2:], "--json").json] == ["success"]


def test_ctrl_c_cancels_the_run_and_lets_its_teardown_run(child, tmp_path, write):
    text = """
        import asyncio
        from runtime.sdk import DAG, task

        with DAG("slow"):
            @task
            async def work():
                print("under way")
                await asyncio.sleep(600)

            @task
            async def tidy(): ...

            work() >> tidy().as_teardown()
    """
    with child(tmp_path, "run", write("slow.py", text), "--json") as running:
        running.until_said("under way")
        running.signal(signal.SIGINT)
        result = running.result()
    assert (result.code, result.json["state"]) == (1, "cancelled")
    assert [task["state"] for task in result.json["tasks"]] == ["cancelled", "success"]


def test_mistakes_are_refused_before_anything_is_loaded(cli, write):
    assert "no DAG file or folder" in cli("run", "absent.py", code=2).err
    assert "not valid JSON" in cli("run", "absent.py", "--conf", "{day: 1}", code=2).err
    assert "must be a JSON object" in cli("run", "absent.py", "--conf", "[1]", code=2).err
    assert "cannot be read" in cli("run", "absent.py", "--conf", "@gone.json", code=2).err
