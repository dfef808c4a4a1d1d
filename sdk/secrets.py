"""Where variables and connections come from besides the store: a backend, and the environment."""

from __future__ import annotations

import os
from collections.abc import Awaitable

from runtime.sdk.awaiting import run_to_end
from runtime.sdk.connection import Connection
from runtime.triggers.host import ConnectionData


class SecretsBackend:
    """Looks in an outside vault. A method may be async, or may block: it then runs in a thread.

    Return None for a name that is not there, and raise if the vault cannot be reached.
    """

    def get_variable(self, key: str) -> str | Awaitable[str | None] | None:
        return None

    def get_conn_value(self, conn_id: str) -> str | Awaitable[str | None] | None:
        """The connection as a URI or as JSON."""
        return None

    def get_connection(
        self, conn_id: str
    ) -> ConnectionData | Awaitable[ConnectionData | None] | None:
        text = self.get_conn_value(conn_id)
        text = run_to_end(text) if isinstance(text, Awaitable) else text
        return parse_connection(conn_id, text) if text else None


def parse_connection(conn_id: str, uri_or_json: str) -> ConnectionData:
    """Raise `ValueError`, whose message shows none of the text, if it is neither."""
    text = uri_or_json.strip()
    read = Connection.from_json if text.startswith("{") else Connection.from_uri
    return read(text, conn_id).to_data()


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
