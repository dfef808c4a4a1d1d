import sys
import zipfile
from datetime import UTC, datetime

import pytest

from runtime.sdk import DAG, DagDefinitionError, EmptyOperator, task
from runtime.sdk.operators.virtualenv import BranchExternalPythonOperator, ExternalPythonOperator
from runtime.testing import sandbox

external = task.external_python(python=sys.executable, skip_on_exit_code=9, env_vars={"OWN": "own"})


async def test_a_function_runs_alone_in_another_python():
    @external
    async def works(pair, *, ds, logical_date, **context):
        import os

        print("from the child")
        return pair, ds, logical_date.year, context["params"], os.environ["OWN"]

    @external
    def raises():
        raise ValueError("in the child")

    @external
    def skips():
        raise SystemExit(9)

    @external
    def wants(ti):
        return ti

    def choose():
        return "chosen"

    with DAG("d", params={"n": 1}) as dag:
        works((1, {"{{ 1 + 1 }}"})), raises(), skips(), wants()
        branch = BranchExternalPythonOperator(
            task_id="branch", python=sys.executable, python_callable=choose
        )
        branch >> [EmptyOperator(task_id="chosen"), EmptyOperator(task_id="other")]
        ExternalPythonOperator(task_id="absent", python="/no/python", python_callable=choose)
    async with sandbox(dag) as rt:
        run = await (await rt.trigger("d", logical_date="2024-01-02")).wait()
        tasks = {t.task_id: t for t in await run.tasks()}
        assert await run.xcom("works") == ((1, {"2"}), "2024-01-02", 2024, {"n": 1}, "own")
        assert "from the child" in await run.log("works")
        assert "ValueError: in the child" in str(tasks["raises"].error)
        assert 'raise ValueError("in the child")' in await run.log("raises")
        assert "'ti' cannot be passed" in str(tasks["wants"].error)
        assert "no Python at '/no/python'" in str(tasks["absent"].error)
        states = [tasks[name].state for name in ("skips", "chosen", "other")]
        assert states == ["skipped", "success", "skipped"]


def test_a_function_without_source_of_its_own_is_refused():
    with DAG("d"), pytest.raises(DagDefinitionError, match="made by def"):
        ExternalPythonOperator(task_id="t", python=sys.executable, python_callable=lambda: 1)


def write_wheel(folder):
    wheel = folder / "only_here-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("only_here.py", "ANSWER = 42")
        about = "only_here-1.dist-info"
        archive.writestr(
            f"{about}/METADATA", "Metadata-Version: 2.1\nName: only_here\nVersion: 1\n"
        )
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{about}/RECORD", "")
    return wheel


async def test_requirements_are_installed_once_into_a_cached_environment(tmp_path):
    wheel = write_wheel(tmp_path)
    (tmp_path / "needs.txt").write_text("{{ params.wheel }}\n")

    @task.virtualenv(
        requirements="needs.txt",
        index_urls=[],
        system_site_packages=False,
        venv_cache_path=tmp_path / "cache",
    )
    def isolated(name, logical_date):
        from importlib.util import find_spec

        import only_here

        return only_here.ANSWER, name, find_spec("pendulum"), logical_date

    @task.virtualenv
    def sharing():
        import msgspec

        return msgspec.__name__

    with DAG("d", params={"wheel": str(wheel)}, template_searchpath=tmp_path) as dag:
        isolated("data.txt"), sharing()
    async with sandbox(dag) as rt:
        for day in (1, 2):
            moment = datetime(2024, 1, day, tzinfo=UTC)
            run = await rt.trigger("d", logical_date=moment)
            await run.result()
            assert await run.xcom("isolated") == (42, "data.txt", None, moment)
            assert await run.xcom("sharing") == "msgspec"
            wheel.unlink(missing_ok=True)


async def test_a_mapped_output_arrives_from_inside_a_dict():
    @task
    async def double(x):
        return 2 * x

    @task.external_python(python=sys.executable, string_args="whole")
    def show(given):
        return given, virtualenv_string_args  # noqa: F821

    with DAG("d") as dag:
        dag.add_result(show({"all": double.expand(x=[1, 2])}))
    async with sandbox(dag) as rt:
        assert await (await rt.trigger("d")).result() == ({"all": [2, 4]}, ["whole"])


async def test_a_stand_in_replaces_a_body_that_would_run_elsewhere():
    def real(x):
        return "real"

    calls = []
    with DAG("d", executor="process") as dag:
        external(real).override(task_id="foreign")(1)
        external(real).override(task_id="mapped").expand(x=[2])
        task(real, task_id="pooled")(3), task(real, task_id="kept")(4)
    stand_ins = dict.fromkeys(["foreign", "mapped", "pooled"], lambda x: calls.append(x))
    async with sandbox(dag, replace=stand_ins) as rt:
        run = await (await rt.trigger("d")).wait()
        assert (run.state, sorted(calls), await run.xcom("kept")) == ("success", [1, 2, 3], "real")
    assert [each.executor for each in dag.tasks] == [None] * 4
