"""Commands that show versions, move runs between them, and foresee holds."""

import asyncio

from runtime import Runtime
from tests.runtime.loading.test_git import commit
from tests.runtime.loading.test_stored_code import flow, waiting

MORE = "BashOperator(task_id='more', bash_command=':')"


def test_a_deploy_is_checked_compared_and_taken_up(cli, command, sqlite_db, tmp_path):
    dags, db = tmp_path / "dags", ("--db", sqlite_db)

    async def serve(run_id=None):
        async with Runtime(sqlite_db, dags, shutdown_grace=0) as rt:
            await (waiting(rt, run_id=run_id) if run_id else rt.loaded())

    flow(dags, "return 1", more=MORE, arguments="disable_bundle_versioning=True")
    first = commit(dags)
    asyncio.run(serve("a"))
    flow(dags, "return 1", arguments="disable_bundle_versioning=True")
    warning = command("check", dags, *db).out
    assert "would hold run a of flow.\n  more: " in warning and "no task 'more'" in warning
    second = commit(dags)
    asyncio.run(serve())

    assert [each["commit"] for each in cli("dags", "versions", "flow", "--json", *db).json] == [
        second,
        first,
    ]
    assert f"1 (commit {first})" in cli("runs", "show", "flow", "a", *db).out
    assert "flow.py: changed\n@@" in cli("dags", "diff", "flow", 1, *db).out
    clear = "tasks", "clear", "flow", "a", "go", "--dry-run", *db
    assert "would move from version 1 to 2" in cli(*clear).out
    assert "would move" not in cli(*clear, "--keep-version").out
    upgrade = "runs", "upgrade", "flow", "latest", *db
    assert "It removes, with their results: more" in cli(*upgrade, "--dry-run").out
    assert "moves from version 1 to 2" in cli(*upgrade).out
    assert "has the newest version, 2" in cli(*upgrade).out
