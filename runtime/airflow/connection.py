"""Airflow's `Variable`, `Connection` and `BaseHook`: ours, with its spellings and hook lookup."""

from __future__ import annotations

import logging
import pkgutil
from typing import Any

from runtime import sdk
from runtime.airflow.orm.model import Model
from runtime.airflow.providers import ProvidersManager
from runtime.sdk.exceptions import AirflowException
from runtime.sdk.variable import VariableNotFound
from runtime.stores.airflow.tables import VARIABLE_KEYS


class Variable(sdk.Variable, metaclass=Model):
    """Our `Variable`, with Airflow's keywords and further methods."""

    stored_in = "variable"

    def __init__(
        self, key: str | None = None, val: str | None = None, description: str | None = None
    ) -> None:
        self.key, self.val, self.description = key, val, description

    def get_val(self) -> str | None:
        return self.val

    @classmethod
    def get(
        cls, key: str, default: Any = ..., deserialize_json: bool = False, *, default_var: Any = ...
    ) -> Any:
        return super().get(key, default_var if default is ... else default, deserialize_json)

    @classmethod
    def setdefault(
        cls, key: str, default: Any, description: str | None = None, deserialize_json: bool = False
    ) -> Any:
        try:
            return cls.get(key, deserialize_json=deserialize_json)
        except VariableNotFound:
            cls.set(key, default, description, deserialize_json)
            return default

    @classmethod
    def keys(cls, prefix: str | None = None) -> list[str]:
        """Of the stored variables."""
        from runtime.airflow.orm.reading import fetch

        return [key for (key,) in fetch(VARIABLE_KEYS) if key.startswith(prefix or "")]

    @classmethod
    def update(cls, key: str, value: Any, serialize_json: bool = False) -> None:
        """Like `set`, for a variable that must exist."""
        cls.get(key)
        cls.set(key, value, serialize_json=serialize_json)


class Connection(sdk.Connection, metaclass=Model):
    """Our `Connection`, with the methods that providers call."""

    stored_in = "connection"

    @classmethod
    def get_connection_from_secrets(cls, conn_id: str) -> Connection:
        return cls.get(conn_id)

    @property
    def extra_dejson(self) -> dict[str, Any]:
        """As in Airflow, text that is not JSON is logged and read as no extras."""
        try:
            return self._parsed_extra()
        except ValueError as error:
            logging.getLogger("runtime.task.Connection").error("%s", error)
            return {}

    def get_password(self) -> str | None:
        return self.password

    def get_extra(self) -> str | None:
        return self.extra

    def set_extra(self, value: str | None) -> None:
        self.extra = value

    async def aextra_dejson(self) -> dict[str, Any]:
        return self.extra_dejson

    def get_hook(self, *, hook_params: dict[str, Any] | None = None) -> Any:
        """The hook that an installed provider declares for this type of connection."""
        hooks = ProvidersManager().hooks
        if self.conn_type not in hooks:
            raise AirflowException(
                f"Connection {self.conn_id!r} has the type {self.conn_type!r}, for which no "
                f"installed provider has a hook. Install one, or use one of {sorted(hooks)}."
            )
        hook_class = pkgutil.resolve_name(hooks[self.conn_type].hook_class_name)
        return hook_class(**{hook_class.conn_name_attr: self.conn_id}, **(hook_params or {}))


class LoggingMixin:
    """Gives a provider's class its `log`."""

    def __init__(self, context: object = None) -> None:
        """Airflow gives `context` to its log handlers. Ours know the task already."""

    @classmethod
    def logger(cls) -> logging.Logger:
        return logging.getLogger(f"runtime.task.{cls.__name__}")

    @property
    def log(self) -> logging.Logger:
        return self.logger()


class BaseHook(sdk.BaseHook, LoggingMixin):
    """Our hook, which gives Airflow's kind of `Connection`."""

    @classmethod
    def get_connection(cls, conn_id: str) -> Connection:
        return Connection.get_connection_from_secrets(conn_id)  # Which tests patch.

    @classmethod
    async def aget_connection(cls, conn_id: str) -> Connection:
        return await Connection.aget(conn_id)

    @classmethod
    def get_connections(cls, conn_id: str) -> list[Connection]:
        return [cls.get_connection(conn_id)]

    @classmethod
    def get_hook(cls, conn_id: str, hook_params: dict[str, Any] | None = None) -> Any:
        return cls.get_connection(conn_id).get_hook(hook_params=hook_params)
