"""The pytest plugin: a team's tests for Airflow pass, and nobody else's are touched."""

import re
import shutil
from pathlib import Path

import asyncpg
import pytest

from tests.runtime.airflow.running import environment
from tests.runtime.local.support import pytest_in, python, write

HERE = Path(__file__).parent
MANUAL = HERE.parents[2] / "docs/testing.md"
NOTICE = "gave runtime's names, and not the Apache Airflow in"


@pytest.fixture
def project(tmp_path):
    """With a stand-in for an installed Apache Airflow."""
    write(tmp_path / "site/airflow/__init__.py", "IS_REAL = True")
    write(tmp_path / "site/airflow/configuration.py", "")
    write(tmp_path / "pytest.ini", "[pytest]\npythonpath = site\nfilterwarnings = error")
    write(tmp_path / "test_ours.py", "def test():\n    from airflow import DAG")
    write(tmp_path / "test_real.py", "def test():\n    from airflow import IS_REAL")
    return tmp_path


@pytest.mark.parametrize("version", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_the_usual_tests_of_an_airflow_team_pass(version):
    said = pytest_in(HERE / "team", f"--runtime-airflow={version}", PYTHONDONTWRITEBYTECODE="1")
    assert re.search(r"^\d+ passed in", said, re.M) and "runtime:" not in said


@pytest.mark.slow
@pytest.mark.parametrize("airflow", ["beside", "alone"])
async def test_tests_that_use_a_real_provider_pass(airflow, postgres_db, tmp_path):
    warehouse = await asyncpg.connect(postgres_db)
    await warehouse.execute("CREATE TABLE o (n int)")
    await warehouse.close()
    folder = shutil.copytree(HERE / "habits", tmp_path / "habits")
    # That environment has no pytest, so it borrows this one's, behind all of its own packages.
    borrowed = f"import sys; sys.path.append({str(Path(pytest.__file__).parents[1])!r})"
    said = python(
        folder,
        *("-c", f"{borrowed}; import pytest; sys.exit(pytest.main(['-q', '-p', 'runtime']))"),
        program=environment(airflow) / "python",
        AIRFLOW_CONN_WH=postgres_db,
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
    )
    assert "9 passed" in said and (NOTICE in said) == (airflow == "beside")


@pytest.mark.slow
def test_the_manuals_examples_pass(tmp_path):
    for name, text in re.findall(r"^```py\n# (\S+)\n(.*?)^```", MANUAL.read_text(), re.M | re.S):
        write(tmp_path / name, text)
    assert "6 passed" in pytest_in(tmp_path)


def test_a_project_without_airflow_loads_nothing_and_sees_no_change(tmp_path):
    write(
        tmp_path / "test_other.py",
        """
        import importlib.util, logging, sys

        def test():
            importlib.util.find_spec("airflow")
            ours = {name for name in sys.modules if name.startswith(("runtime", "airflow"))}
            assert ours == {"runtime", "runtime.exports", "runtime.syntax", "runtime.pytest_plugin"}
            assert logging.getLogger().level == logging.WARNING
        """,
    )
    assert "runtime" not in pytest_in(tmp_path)


@pytest.mark.slow
def test_a_projects_own_module_named_airflow_is_left_alone(project):
    (project / "site/airflow/configuration.py").unlink()
    assert "runtime" not in pytest_in(project, "test_real.py")


@pytest.mark.parametrize(
    "words", [("--no-summary",), pytest.param(("-p", "xdist", "-n", "1"), marks=pytest.mark.slow)]
)
def test_a_real_airflow_is_never_hidden_in_silence(project, words):
    assert pytest_in(project, "test_ours.py", *words).count(NOTICE) == 1


@pytest.mark.parametrize("switch", ["--runtime-airflow=off", "-oruntime_airflow=off"])
def test_a_switch_leaves_airflow_alone(project, switch):
    assert "runtime" not in pytest_in(project, "test_real.py", switch)


@pytest.mark.slow
def test_an_airflow_that_was_imported_first_stays_and_is_named(project):
    write(project / "site/eager.py", "import airflow")
    assert "these tests used Apache Airflow" in pytest_in(project, "test_real.py", "-p", "eager")


@pytest.mark.slow
def test_a_wrong_choice_is_refused(project):
    assert "Write auto, 2, 3 or off" in pytest_in(project, "-oruntime_airflow=no", code=4)


@pytest.mark.slow
def test_the_version_is_that_of_the_dag_folder(tmp_path):
    write(tmp_path / "flows/old.py", "from airflow import DAG\nDAG('a', schedule_interval=None)")
    write(
        tmp_path / "test_it.py",
        "def test():\n    import airflow\n    assert airflow.DAG('b').catchup",
    )
    assert "runtime:" not in pytest_in(tmp_path, "-oruntime_dags=flows")
