"""`runtime lineage`, on the example's DAGs."""

import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[3] / "examples" / "lineage"
DB = "--db", "sqlite:///lineage.db"


@pytest.fixture
def dags(tmp_path):
    return Path(shutil.copytree(EXAMPLE / "dags", tmp_path / "dags"))


def test_the_example_finds_a_failure_from_another_project(command, cli):
    said = command(program=(str(EXAMPLE / "find_the_cause.py"),)).out
    assert "Cause, in project data: ingest.fetch: ConnectionError: the shop's API" in said
    cause = cli("lineage", "cause", "board", *DB).out
    assert "Cause: ingest.fetch (data): failed in 2025-01-30" in cause
    assert "ConnectionError: the shop's API answered 503" in cause
    assert cli("lineage", "upstream", "books", *DB).out.splitlines() == [
        "books (finance)",
        "└─ books.orders (finance)",
        "   └─ sensor: ingest.load (data)",
        "      └─ ingest.fetch (data)",
    ]
    impact = cli("lineage", "impact", "ingest.fetch", "--json", *DB).json
    assert [dags[0]["owners"] for dags in impact["projects"].values()] == [["bo"], ["ida"], ["fay"]]
    assert "close, orders" in cli("lineage", "impact", "ingest", *DB).out
    assert cli("lineage", "upstream", "project:finance", *DB).out.splitlines()[:3] == [
        "project:finance (finance)",
        "└─ books.orders (finance)",
        "   └─ sensor: ingest.load (data)",
    ]
    for question, dag_id, own in (
        ("upstream", "books", "close"),
        ("downstream", "ingest", "fetch"),
    ):
        asking = "lineage", question, dag_id, "--json", *DB
        assert f"{dag_id}.{own}" not in cli(*asking).out
        assert f"{dag_id}.{own}" in cli(*asking, "--own-tasks").out
    near = cli("lineage", "downstream", "ingest.load", "--depth", 1, "--as-of", 1, "--json", *DB)
    assert len(near.json["nodes"]) == 3
    assert "-->|sensor|" in cli("lineage", "downstream", "ingest", "--format", "mermaid", *DB).out
    assert cli("lineage", "cause", "board", "--format", "dot", *DB).out.startswith("digraph")
    assert "Did you mean 'board'" in cli("lineage", "impact", "bord", *DB, code=2).err


def test_diff_tells_what_a_copy_of_the_folder_would_break(command, cli, dags):
    assert command("lineage", "rebuild", dags, "--json", *DB).json["rows"] == 3
    assert cli("lineage", "rebuild", "--json", *DB).json["changed_dags"] == 0
    copy = Path(shutil.copytree(dags, "checkout"))
    assert command("lineage", "diff", copy, *DB).out == "0 new problems.\n"
    (copy / "ingest.py").write_text((dags / "ingest.py").read_text().replace("load", "store"))
    alone = command("lineage", "diff", copy / "ingest.py", *DB, code=1).out
    assert "Breaks: books.orders waits for ingest.load" in alone and "- DAG" not in alone
    (copy / "books.py").unlink()
    found = command("lineage", "diff", copy, "--json", *DB, code=1).json
    assert (found["removed_dags"], [p["dag_id"] for p in found["breaks"]]) == (["books"], ["board"])
    (copy / "books.py").write_text("from runtime.sdk import DAG\nraise ValueError('typo')")
    assert "typo" in command("lineage", "diff", copy, *DB, code=2).err
