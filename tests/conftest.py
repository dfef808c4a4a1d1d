"""Fixtures for every test: a fresh database of each kind, and faults around commits."""

import os
from unittest.mock import patch

import pytest

from runtime.sdk import masking
from tests.support import KEY
from tests.support.environment import PATIENT
from tests.support.faults import Faults
from tests.support.postgres import PgBouncer, PostgresServer

os.environ.update(PATIENT)


@pytest.fixture(autouse=True)
def own_secrets():
    """What one test stores as a secret must not be masked in the next."""
    with patch.object(masking, "known", masking.SecretSet()):
        yield


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres_server():
    """Shared by the session. A test that stops it must start it again."""
    with PostgresServer() as server:
        yield server


@pytest.fixture
def sqlite_db(tmp_path):
    return f"sqlite:///{tmp_path}/state.db"


@pytest.fixture
def shared_key(monkeypatch):
    """On PostgreSQL, the setting does what the key file does on SQLite."""
    monkeypatch.setenv("RUNTIME_SECRET_KEY", os.environ.get("RUNTIME_SECRET_KEY", KEY))


@pytest.fixture
def postgres_db(postgres_server, shared_key):
    with postgres_server.database() as name:
        yield postgres_server.url(name)


@pytest.fixture
def pgbouncer_db(postgres_server, shared_key):
    with postgres_server.database() as name, PgBouncer(postgres_server) as bouncer:
        yield bouncer.url(name)


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    """The URL of an empty database, once for each store."""
    return request.getfixturevalue(f"{request.param}_db")


@pytest.fixture
def faults(monkeypatch):
    return Faults(monkeypatch)
