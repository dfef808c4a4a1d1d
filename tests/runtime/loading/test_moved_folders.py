"""What becomes of DAGs when their folder is served from another path."""

import shutil

from runtime import Runtime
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
