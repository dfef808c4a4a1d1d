"""`BaseHook`: the base of classes that wrap a client of an outside system."""

from __future__ import annotations

import logging
from typing import Any

from runtime.sdk.connection import Connection


class BaseHook:
    """The base of a client for an outside system, which finds its connection by id."""

    def __init__(self, logger_name: str | None = None) -> None:
        self._logger_name = logger_name

    @property
    def log(self) -> logging.Logger:
        # Subclasses often do not call `__init__`.
        name = getattr(self, "_logger_name", None) or type(self).__name__
        return logging.getLogger(f"runtime.task.{name}")

    @classmethod
    def get_connection(cls, conn_id: str) -> Connection:
        return Connection.get(conn_id)

    @classmethod
    async def aget_connection(cls, conn_id: str) -> Connection:
        return await Connection.aget(conn_id)

    def get_conn(self) -> Any:
        """The client that this hook wraps."""
        raise NotImplementedError(f"{type(self).__name__} must define get_conn(self).")
