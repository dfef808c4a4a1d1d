"""The import example, as its README runs it, with the scheduler killed half way."""

import sqlite3
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from runtime import Client, Runtime
from tests.support import eventually, free_port
from tests.support.services import Uvicorn, runtime_command

EXAMPLE = Path(__file__).parents[2] / "examples" / "paged_import"


@pytest.mark.slow
async def test_an_import_goes_on_from_its_page_after_a_kill(sqlite_db, tmp_path):
    async with Runtime(sqlite_db):  # It makes the database.
        pass
    serve = "serve", EXAMPLE / "dags", "--db", sqlite_db, "--port", free_port()
    with (
        Uvicorn("source:app", EXAMPLE, PAGE_SECONDS="0.1") as source,
        runtime_command(*serve, cwd=tmp_path, SOURCE_URL=source.url) as server,
    ):
        async with (
            Client(sqlite_db) as client,
            httpx.AsyncClient(trust_env=False, timeout=60) as http,
        ):
            await eventually(client.list_dags, 120, 0.1)
            run, copied = await client.trigger("customers"), []
            async for progress in run.stream("copy"):
                copied.append(progress["copied"])
                if progress["copied"] == 600:
                    server.kill()
                    server.start()
            assert copied == list(range(100, 2001, 100))
            assert await run.result(120) == 2000
            pages = (await http.get(f"{source.url}/requests")).json()
    assert pages == sorted(pages)
    assert pages[:7] == [0, 100, 200, 200, 300, 400, 500]
    assert len(pages) <= 22  # With the one that was refused, and the one that was cut off.
    with closing(sqlite3.connect(tmp_path / "customers.db")) as db:
        assert db.execute("SELECT count(*) FROM customer").fetchone() == (2000,)
