"""`SecretsBackend`: an outside vault that variables and connections may come from."""

from __future__ import annotations

import asyncio
import pkgutil
from collections.abc import Awaitable, Callable
from typing import Any, final

from runtime.sdk.connection import Connection
from runtime.sdk.support.awaiting import is_async_callable
from runtime.triggers.host import ConnectionData


class SecretsBackend:
    """Looks in an outside vault. Override the `get_` methods, as `def` or `async def`.

    Return None for a name that is not there, and raise if the vault cannot be reached.
    """

    def get_variable(self, key: str) -> str | Awaitable[str | None] | None:
        return None

    def get_conn_value(self, conn_id: str) -> str | Awaitable[str | None] | None:
        """The connection as a URI or as JSON."""
        return None

    async def get_connection(self, conn_id: str) -> ConnectionData | None:
        text = await _off_the_loop(self.get_conn_value, conn_id)
        return Connection.parse(conn_id, text).to_data() if text else None

    @final
    async def aget_variable(self, key: str) -> str | None:
        text: str | None = await _off_the_loop(self.get_variable, key)
        return text

    @final
    async def aget_connection(self, conn_id: str) -> Connection | None:
        found = await _off_the_loop(self.get_connection, conn_id)
        return Connection.from_data(found) if isinstance(found, ConnectionData) else found or None


async def _off_the_loop(read: Callable[[str], Any], name: str) -> Any:
    return await (read(name) if is_async_callable(read) else asyncio.to_thread(read, name))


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
