import pytest

from runtime.sdk import masking
from tests.runtime.web.support import open_site


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    """What one test stores as a secret must not be masked in the next."""
    monkeypatch.setattr(masking, "known", masking.SecretSet())


@pytest.fixture
async def site(sqlite_db):
    async with open_site(sqlite_db) as site:
        yield site


@pytest.fixture
async def each_site(db):
    """Once on each store."""
    async with open_site(db) as site:
        yield site
