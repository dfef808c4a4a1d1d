import asyncio
import io

import pytest

from runtime import Runtime
from runtime.sdk import DAG, task
from runtime.testing import VirtualClock
from tests.released.stores import restore
from tests.runtime.cli.conftest import PATIENCE, Child


@pytest.fixture
def history(sqlite_db, monkeypatch):
    with DAG("old") as dag:

        @task
        async def one():
            return 1

        one()

    async def make():
        async with Runtime(sqlite_db, dag, clock=(clock := VirtualClock("2020-01-01"))) as rt:
            for name in "abc":
                await (await rt.trigger("old", run_id=name)).wait()
                await clock.advance(24 * 3600)

    asyncio.run(make())
    monkeypatch.setenv("RUNTIME_DB", sqlite_db)


def run_ids(cli, *flags):
    return [run["run_id"] for run in cli("runs", "list", "--json", *flags).json]


def test_clean_deletes_only_once_it_is_told_to(cli, history, monkeypatch):
    words = "db", "clean", "--clean-before-timestamp", "2020-01-01T12:00"
    assert cli(*words, "--dry-run", "--json").json["dag_run"] == 1
    monkeypatch.setattr("sys.stdin", io.StringIO("\nyes\n"))
    assert "1 of dag_run" in cli(*words, code=2).err
    assert run_ids(cli) == ["c", "b", "a"]
    cli(*words)
    assert run_ids(cli) == ["c", "b"]


def test_clean_takes_a_choice_of_tables(cli, history):
    words = "db", "clean", "--before", "2020-01-01T12:00", "--yes", "--json", "--tables"
    assert "cannot be cleaned" in cli(*words, "task_log", "users", code=2).err
    assert cli(*words, "task_log,audit").json == {"audit": 1}
    assert run_ids(cli) == ["c", "b", "a"]


def test_a_backup_holds_the_history_and_says_where_the_key_is(cli, history):
    cli("variables", "set", "region", "north")
    assert "The key" in cli("db", "backup", "monday.db").err
    assert run_ids(cli, "--db", "sqlite:///monday.db") == ["c", "b", "a"]
    assert "exists" in cli("db", "backup", "monday.db", code=2).err


def test_a_backup_does_not_point_to_a_key_file_that_was_rotated_away(cli, history, monkeypatch):
    cli("variables", "set", "region", "north")
    monkeypatch.setenv("RUNTIME_SECRET_KEY", "c3RvcmVkLWZpeHR1cmVzLW9ubHktbm90LXNlY3JldCE=")
    assert "stays in the secret_key setting" in cli("db", "backup", "monday.db").err


def test_copy_moves_the_history_to_postgres(cli, history, postgres_db):
    assert cli("db", "copy", postgres_db, "--json").json["dag_run"] == 3
    assert run_ids(cli, "--db", postgres_db) == ["c", "b", "a"]


def test_only_migrate_makes_a_store(cli, db):
    assert "no runtime database" in cli("runs", "list", "--db", db, code=2).err
    assert "Made a database" in cli("db", "migrate", "--db", db).out
    assert "already" in cli("db", "migrate", "--db", db).out
    assert run_ids(cli, "--db", db) == []


def test_a_trigger_with_no_scheduler_is_kept_and_says_so(cli, history):
    assert "No scheduler is running" in cli("dags", "trigger", "old", "--run-id", "d").err
    assert run_ids(cli, "--state", "queued") == ["d"]


def test_secrets_move_to_a_new_key(cli, monkeypatch):
    old, new = "A" * 43 + "=", "B" * 42 + "A="
    monkeypatch.setenv("RUNTIME_SECRET_KEY", old)
    cli("variables", "set", "region", "north")
    monkeypatch.setenv("RUNTIME_SECRET_KEY", f"{new},{old}")
    assert "1 secret" in cli("db", "rotate-key").out
    monkeypatch.setenv("RUNTIME_SECRET_KEY", new)
    assert cli("variables", "get", "region").out == "north\n"


def test_only_a_command_that_is_meant_to_migrates_an_older_store(cli, sqlite_db, tmp_path):
    restore(1, sqlite_db)
    (file := tmp_path / "empty.py").touch()
    for words in (
        ("runs", "list"),
        ("variables", "set", "a", "b"),
        ("db", "backup", str(tmp_path / "backup.db")),
        ("lineage", "rebuild"),
    ):
        assert "run `runtime db migrate`" in cli(*words, "--db", sqlite_db, code=2).err
    for command in "check", "run":
        with Child(tmp_path, command, file, "--db", sqlite_db) as child:
            assert child.process.wait(PATIENCE) == 2
            assert "run `runtime db migrate`" in child.said
    cli("airflow", "db", "check", "--db", sqlite_db)
    assert "from format 1" in cli("db", "migrate", "--db", sqlite_db).out
    assert cli("runs", "list", "--json", "--db", sqlite_db).json
