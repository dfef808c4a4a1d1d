"""The contract runs on SQLite, on PostgreSQL, and through PgBouncer in a schema of its own."""

import pytest

from runtime.stores.database import connect


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def place(request):
    """The arguments of `connect`."""
    url = request.getfixturevalue(f"{request.param}_db")
    return url, 'Our "own" schema?' if request.param == "pgbouncer" else None


@pytest.fixture
async def opened():
    """Connects, and closes at the end of the test."""
    databases = []

    async def open_database(*args, **options):
        databases.append(await connect(*args, **options))
        return databases[-1]

    yield open_database
    for database in databases:
        await database.close()


@pytest.fixture
async def store(place, opened):
    return await opened(*place)


@pytest.fixture
async def other(store, place, opened):
    """The same database, as a second process would have it."""
    return await opened(*place)
