"""Airflow's `LocalFilesystemBackend`: variables and connections from JSON, YAML or .env files."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from runtime.airflow.connection import Connection
from runtime.airflow.secret_backends import BaseSecretsBackend


class LocalFilesystemBackend(BaseSecretsBackend):
    """Reads its files at each look-up, so an edit counts at once."""

    def __init__(
        self,
        variables_file_path: str | None = None,
        connections_file_path: str | None = None,
        configs_file_path: str | None = None,
    ) -> None:
        self.variables_file, self.connections_file = variables_file_path, connections_file_path
        self.configs_file = configs_file_path

    def get_variable(self, key: str) -> str | None:
        return _text(load_variables(self.variables_file).get(key))

    def get_config(self, key: str) -> str | None:
        return _text(load_variables(self.configs_file).get(key))

    def get_connection(self, conn_id: str) -> Connection | None:
        given = load_variables(self.connections_file).get(conn_id)
        return None if given is None else _connection(conn_id, given)


def load_connections_dict(file_path: str) -> dict[str, Connection]:
    return {name: _connection(name, given) for name, given in load_variables(file_path).items()}


def load_variables(file_path: str | None) -> dict[str, Any]:
    """Its errors give a line's number and never its text, which may be a secret."""
    if not file_path:
        return {}
    path = Path(file_path)
    kind = path.name.rpartition(".")[2].lower()
    if kind not in _READERS:
        raise ValueError(f"The name of {path} must end in .json, .yaml, .yml or .env.")
    try:
        found = _READERS[kind](path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} cannot be read: {error}.") from None
    if not isinstance(found, dict):
        raise ValueError(f"{path} must hold names with their values.")
    return found


def _read_env(text: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            name, is_pair, value = line.partition("=")
            if not (name and is_pair) or name in found:
                raise ValueError(f"line {number} must be NAME=value, with a name of its own")
            found[name] = value
    return found


def _read_yaml(text: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"line {mark.line + 1 if mark else 1} is not valid YAML") from None


_READERS: dict[str, Any] = {"env": _read_env, "json": json.loads}
_READERS |= dict.fromkeys(("yaml", "yml"), _read_yaml)


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value) if isinstance(value, dict | list | bool) else str(value)


def _connection(conn_id: str, given: Any) -> Connection:
    if isinstance(given, list) and len(given) == 1:
        given = given[0]
    if isinstance(given, str):
        return Connection.parse(conn_id, given)
    if not isinstance(given, dict) or {"extra", "extra_dejson"} <= given.keys():
        raise ValueError(f"Connection {conn_id!r} must be one URI, or one object with one extra.")
    fields = {name.removesuffix("_dejson"): _text(value) for name, value in given.items()}
    return Connection.from_json(json.dumps(fields), conn_id)
