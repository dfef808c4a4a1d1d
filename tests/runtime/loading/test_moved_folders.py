"""What becomes of DAGs when their folder is served from another path."""

import shutil

from runtime import Client, Runtime
from tests.runtime.loading.support import dag_file, write


async def deployed(db, path):
    async with Runtime(db, path) as rt:
        await rt.loaded()
        dags = [await rt.get_dag(dag.dag_id) for dag in await rt.list_dags()]
        return sorted(dag.dag_id for dag in dags if not dag.retired)


async def test_a_dag_that_only_the_old_path_had_is_retired(sqlite_db, tmp_path):
    for name in ("moved", "dropped", "broken"):
        write(tmp_path / f"1/{name}.py", dag_file(name))
    write(tmp_path / "2/moved.py", dag_file("moved"))
    write(tmp_path / "2/broken.py", dag_file("broken", "1 / 0"))
    assert await deployed(sqlite_db, tmp_path / "1") == ["broken", "dropped", "moved"]
    assert await deployed(sqlite_db, tmp_path / "2") == ["broken", "moved"]


async def test_other_folders_keep_their_dags_until_they_are_gone(sqlite_db, tmp_path):
    for name in ("north/a", "north/b", "south/c"):
        write(tmp_path / f"{name}.py", dag_file(name[-1]))
    for path in ("north", "north/a.py", "south"):
        assert {"a", "b"} <= set(await deployed(sqlite_db, tmp_path / path))
    shutil.rmtree(tmp_path / "north")
    assert await deployed(sqlite_db, tmp_path / "south") == ["c"]


async def test_a_folder_on_another_machine_keeps_its_dags_and_their_runs(sqlite_db, tmp_path):
    write(tmp_path / "there/far.py", dag_file("far"))
    write(tmp_path / "here/near.py", dag_file("near"))
    async with Runtime(sqlite_db, tmp_path / "there") as rt:
        await rt.loaded()
    async with Client(sqlite_db) as client:
        await client.session.db.transact([("UPDATE dag SET host = 'elsewhere'", ())])
    (tmp_path / "there").rename(tmp_path / "unseen")
    async with Runtime(sqlite_db, tmp_path / "here") as rt:
        await rt.loaded()
        assert not (await rt.get_dag("far")).retired
        run = await rt.trigger("far")
    (tmp_path / "unseen").rename(tmp_path / "there")
    async with Runtime(sqlite_db, tmp_path / "there") as rt:
        assert (await (await rt.get_run("far", run.run_id)).wait(60)).state == "success"
