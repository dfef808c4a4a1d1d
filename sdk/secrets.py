"""Where variables and connections come from besides the store: a backend, and the environment."""

from __future__ import annotations

import asyncio
import os
import pkgutil

from runtime.sdk.connection import Connection
from runtime.triggers.host import ConnectionData


class SecretsBackend:
    """Looks in an outside vault. Override the blocking methods, which are called in a thread, or
    their async forms. Return None for a name that is not there, and raise if the vault is away."""

    def get_variable(self, key: str) -> str | None:
        return None

    def get_conn_value(self, conn_id: str) -> str | None:
        """The connection as a URI or as JSON."""
        return None

    def get_connection(self, conn_id: str) -> ConnectionData | None:
        text = self.get_conn_value(conn_id)
        return parse_connection(conn_id, text) if text else None

    async def aget_variable(self, key: str) -> str | None:
        return await asyncio.to_thread(self.get_variable, key)

    async def aget_connection(self, conn_id: str) -> Connection | None:
        data = await asyncio.to_thread(self.get_connection, conn_id)
        return Connection.from_data(data) if data else None


def load_backend(path: str) -> SecretsBackend:
    """An instance of the class that the `secrets_backend` setting names."""
    try:
        cls = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"The secrets_backend {path!r} cannot be imported: {error}. Write it as module.Class."
        ) from error
    if not (isinstance(cls, type) and issubclass(cls, SecretsBackend)):
        raise ValueError(f"The secrets_backend {path!r} must be a subclass of SecretsBackend.")
    return cls()


def parse_connection(conn_id: str, uri_or_json: str) -> ConnectionData:
    """Raise `ValueError`, whose message shows none of the text, if it is neither."""
    return Connection.parse(conn_id, uri_or_json).to_data()


def from_environment_variable(key: str, airflow: bool) -> str | None:
    return _from_environment(f"VAR_{key.upper()}", airflow)


def from_environment_connection(conn_id: str, airflow: bool) -> ConnectionData | None:
    text = _from_environment(f"CONN_{conn_id.upper()}", airflow)
    return parse_connection(conn_id, text) if text else None


def outside_a_task(what: str, environment_name: str) -> RuntimeError:
    # Not "not found": a default would silently stand in for a value that is stored.
    return RuntimeError(
        f"{what} was read outside a task and outside the loading of a DAG file, where the store "
        f"cannot be reached. Read it in a task or a template, or set {environment_name}."
    )


def _from_environment(name: str, airflow: bool) -> str | None:
    value = os.environ.get(f"RUNTIME_{name}")
    return os.environ.get(f"AIRFLOW_{name}") if value is None and airflow else value
