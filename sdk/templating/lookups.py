"""`var.value`, `var.json` and `conn`: variables and connections, read when a template asks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from runtime.sdk.connection import Connection
from runtime.sdk.exceptions import AirflowNotFoundException
from runtime.sdk.variable import Variable


class Lookup:
    """Reads by attribute or by key. Only `get` with a default forgives a missing name."""

    def __init__(self, label: str, read: Callable[[str], Any]) -> None:
        self._label = label
        self._read = read

    def get(self, key: str, default: Any = ..., *, default_conn: Any = ...) -> Any:
        default = default_conn if default is ... else default
        try:
            return self._read(key)
        except AirflowNotFoundException:
            if default is ...:
                raise
            return default

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        return self._read(key)

    def __getitem__(self, key: str) -> Any:
        return self._read(key)

    __iter__ = None  # Or Python would iterate by asking for the keys 0, 1, 2 and so on.

    def __repr__(self) -> str:
        return f"<{self._label}>"


VARIABLES = {
    "value": Lookup("var.value", Variable.get),
    "json": Lookup("var.json", partial(Variable.get, deserialize_json=True)),
}
CONNECTIONS = Lookup("conn", Connection.get)
