"""The base class of Airflow's secrets backends, and the arguments that they are made with."""

from __future__ import annotations

import json
import os
import pkgutil
from typing import Any

from runtime.airflow.cfg import converted
from runtime.airflow.connection import Connection


class BaseSecretsBackend:
    """What providers' backends derive from. Each overrides the look-ups that it has."""

    @staticmethod
    def build_path(path_prefix: str, secret_id: str, sep: str = "/") -> str:
        return sep.join((path_prefix, secret_id))

    def get_variable(self, key: str) -> str | None:
        return None

    def get_config(self, key: str) -> str | None:
        return None

    def get_conn_value(self, conn_id: str) -> str | None:
        older = getattr(self, "get_conn_uri", None)  # Its name before Airflow 2.3.
        return older(conn_id=conn_id) if older else None

    def deserialize_connection(self, conn_id: str, value: str) -> Connection:
        return Connection.parse(conn_id, value.strip())

    def get_connection(self, conn_id: str) -> Connection | None:
        value = self.get_conn_value(conn_id=conn_id)
        return self.deserialize_connection(conn_id=conn_id, value=value) if value else None


def make_backend(path: str, arguments: str) -> Any:
    cls = converted("secrets", "backend", path, pkgutil.resolve_name)
    return cls(**converted("secrets", "backend_kwargs", arguments, backend_arguments))


def backend_arguments(text: str) -> dict[str, Any]:
    """`backend_kwargs`, and over them those that the environment gives one by one."""
    arguments = json.loads(text or "{}")
    if not isinstance(arguments, dict):
        raise ValueError("write a JSON object")
    prefix = "AIRFLOW__SECRETS__BACKEND_KWARG__"
    single = (name for name in os.environ if name.startswith(prefix) and name != prefix)
    return arguments | {name.removeprefix(prefix).lower(): os.environ[name] for name in single}
