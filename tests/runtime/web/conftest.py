import pytest

from tests.runtime.web.support import open_site


@pytest.fixture
async def site(sqlite_db):
    async with open_site(sqlite_db) as site:
        yield site


@pytest.fixture
async def each_site(db):
    """Once on each store."""
    async with open_site(db) as site:
        yield site
