"""Airflow's DAG files: the names they import, their version, their defaults and their folder."""

import importlib
import logging
import subprocess
import sys

import pytest

from runtime.airflow.names import MODULES
from runtime.sdk.timetables.schedule import Schedule
from tests.runtime.loading.support import dag_file, ids, scan, until, watching, write

DAY = 86400
NEUTRAL = "from airflow import DAG\n"
THREE = "from airflow.sdk import DAG\n"
TWO = NEUTRAL + "COMMAND = 'echo {{ execution_date }}'\n"


def daily(dag_id):
    arguments = f"{dag_id!r}, schedule='@daily', start_date=datetime(2026, 1, 1)"
    return f"from datetime import datetime\ndag = DAG({arguments})"


def versions(found):
    return {dag.spec.dag_id: dag.source.airflow for dag in found.dags}


def test_every_name_in_the_table_stands_for_something():
    for target in {target for names in MODULES.values() for target in names.values()}:
        module, _, attribute = target.partition(":")
        if not module.startswith("airflow.providers."):
            assert attribute == "*" or hasattr(importlib.import_module(module), attribute), target


async def test_each_kind_of_file_has_its_own_defaults(tmp_path):
    write(tmp_path / "theirs.py", NEUTRAL + daily("theirs"))
    write(tmp_path / "ours.py", "from runtime.sdk import DAG\n" + daily("ours"))
    for version in (2, 3):
        found = await scan(tmp_path, airflow=version)
        assert versions(found) == {"ours": None, "theirs": version}
        ours, theirs = (dag.spec for dag in found.dags)
        assert (ours.paused_upon_creation, ours.max_active_tasks) == (False, None)
        assert (theirs.paused_upon_creation, theirs.max_active_tasks) == (True, 16)
        assert (ours.schedule.catchup, theirs.schedule.catchup) == (False, version == 2)
        ticks = [Schedule(dag.schedule, 0.0).next(None, 2e9) for dag in (ours, theirs)]
        assert [tick.run_after - tick.start for tick in ticks] == [DAY, DAY if version == 2 else 0]


async def test_a_file_is_airflows_through_a_helper_a_plugin_or_a_package(tmp_path, monkeypatch):
    dags = tmp_path / "dags"
    monkeypatch.syspath_prepend(tmp_path / "installed")
    for place, name in (("dags", "helper"), ("plugins", "plugin"), ("installed", "package")):
        write(tmp_path / place / f"{name}.py", THREE + "make = DAG")
        write(dags / f"by_{name}.py", f"from {name} import make\nmade = make({name!r})")
    assert versions(await scan(dags)) == {"helper": 3, "package": 3, "plugin": 3}


@pytest.mark.parametrize(
    ("sign", "version"),
    [
        (THREE, 3),
        (TWO, 2),
        (NEUTRAL + "def f(): from airflow.operators.dummy import DummyOperator", 2),
        (NEUTRAL + "def f(): DAG('x', schedule_interval=None)", 2),
        (NEUTRAL + "def f(**context): context['prev_ds']", 2),
    ],
)
async def test_one_file_shows_the_version_of_the_folder(tmp_path, caplog, sign, version):
    caplog.set_level(logging.INFO, "runtime")
    write(tmp_path / "shows.py", sign)
    write(tmp_path / "neutral.py", NEUTRAL + daily("neutral"))
    assert versions(await scan(tmp_path)) == {"neutral": version}
    assert f"as Airflow {version}: shows.py uses" in caplog.text


NO_SIGNS = (
    '"""Once used {{ execution_date }}."""\n'
    "try:\n    from airflow.sdk import DAG\nexcept ImportError:\n    from airflow import DAG\n"
    "# schedule_interval\nCOMMAND = '{{ params.execution_date }}'\n"
)


@pytest.mark.parametrize(
    ("texts", "reason"), [([NO_SIGNS], "no file uses"), ([TWO, THREE], "both Airflow 2")]
)
async def test_the_version_is_never_guessed_for_a_time_schedule(tmp_path, texts, reason):
    for number, text in enumerate(texts):
        write(tmp_path / f"other{number}.py", text)
    write(tmp_path / "a.py", NEUTRAL + daily("timed") + "\nmanual = DAG('manual', schedule=None)")
    write(tmp_path / "ours.py", dag_file("ours", arguments="schedule='@daily'"))
    found = await scan(tmp_path)
    assert ids(found) == ["manual", "ours"]
    (error,) = found.errors
    assert all(words in error.message for words in ("'timed'", reason, "airflow setting"))
    assert error.file not in found.loaded


async def test_a_new_file_settles_the_version_and_a_typing_mistake_does_not_undo_it(tmp_path):
    write(tmp_path / "a.py", NEUTRAL + daily("a"))
    async with watching(tmp_path) as view:
        assert list(view.errors) == ["a.py"]
        write(tmp_path / "b.py", THREE)
        await until(lambda: "a" in view.dags)
        write(tmp_path / "b.py", THREE + "def (")
        await until(lambda: "b.py" in view.errors)
        assert list(view.errors) == ["b.py"]


@pytest.mark.parametrize(
    ("header", "patterns", "kept"),
    [
        (TWO, "old  # gone\n^dr.+s/", ["new"]),
        (THREE, "old*\ndrafts/\n.*", ["bold", "new"]),
        (NEUTRAL, "old*\n^dr.+s/", ["bold", "new"]),
    ],
)
async def test_airflowignore_is_read_as_the_version_reads_it(tmp_path, header, patterns, kept):
    write(tmp_path / ".airflowignore", patterns)
    for name in ("old", "bold", "new", "drafts/idea"):
        write(tmp_path / f"{name}.py", header + f"dag = DAG({name.replace('/', '.')!r})")
    assert ids(await scan(tmp_path)) == kept


async def test_an_unknown_name_fails_by_name(tmp_path):
    write(tmp_path / "a.py", "from airflow.sdk import Varable  # A DAG file.")
    write(tmp_path / "b.py", "import airflow.nonsense  # A DAG file.")
    write(tmp_path / "c.py", "from airflow.providers.absent.hooks import Hook  # A DAG file.")
    a, b, c = (error.message for error in (await scan(tmp_path)).errors)
    assert "airflow.sdk.Varable" in a and "Did you mean 'Variable'?" in a
    assert "airflow.nonsense" in b
    assert "airflow.providers.absent" in c


def test_an_installed_airflow_never_starts_but_its_providers_are_found(tmp_path):
    for started in ("__init__", "sdk/__init__", "providers/standard/__init__"):
        write(tmp_path / f"installed/airflow/{started}.py", "raise SystemExit('started')")
    write(
        tmp_path / "installed/airflow/providers/acme/hooks.py",
        "from airflow.sdk import BaseHook\nclass AcmeHook(BaseHook): ...",
    )
    write(tmp_path / "dags/ours.py", dag_file("ours"))
    write(tmp_path / "dags/theirs.py", THREE + "dag = DAG('theirs')")
    program = """
        import importlib.util, os, sys
        sys.path.append(os.path.abspath("installed"))
        from runtime import sdk
        from runtime.loading.code_cache import DagCodeCache
        from runtime.sdk.workloads import Source
        DagCodeCache().load_blocking(Source(os.path.abspath("dags/ours.py")), "ours", None)
        assert "installed" in importlib.util.find_spec("airflow").origin
        theirs = Source(os.path.abspath("dags/theirs.py"), airflow=3)
        DagCodeCache().load_blocking(theirs, "theirs", None)
        import airflow
        from airflow.providers.acme.hooks import AcmeHook
        from airflow.providers.standard.operators.empty import EmptyOperator
        assert issubclass(AcmeHook, sdk.BaseHook)
        assert (EmptyOperator, airflow.sdk.Param) == (sdk.EmptyOperator, sdk.Param)
    """
    command = [sys.executable, write(tmp_path / "host.py", program)]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
