"""The `[secrets] backend` of an Airflow folder, as one of our own backends."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Callable
from importlib.machinery import PathFinder
from typing import Any, TypeVar

from runtime import airflow
from runtime.airflow import finder
from runtime.airflow.cfg import Cfg
from runtime.loading import modules
from runtime.sdk.secrets import SecretsBackend
from runtime.sdk.support.semantics import Semantics
from runtime.sdk.workloads import Source
from runtime.triggers.host import ConnectionData

T = TypeVar("T")


class AirflowBackends:
    """Owns one backend for each folder and value of the settings."""

    def __init__(self) -> None:
        self._made: dict[tuple[Source, str, str], _Backend] = {}

    def for_file(self, semantics: Semantics) -> SecretsBackend | None:
        source = Source("", semantics.airflow_folder, airflow=semantics.airflow)
        cfg = Cfg(source)
        if not (path := cfg.get("secrets", "backend")):
            return None
        key = source, path, cfg.get("secrets", "backend_kwargs") or ""
        return self._made.setdefault(key, _Backend(*key))


class _Backend(SecretsBackend):
    """Owns the provider's object, which is imported and made at the first look-up."""

    def __init__(self, source: Source, path: str, arguments: str) -> None:
        self._source, self._path, self._arguments = source, path, arguments
        self._theirs: Any = None
        self._making = threading.Lock()

    async def get_variable(self, key: str) -> str | None:
        text: str | None = await self._ask(lambda backend: backend.get_variable(key=key))
        return text

    async def get_connection(self, conn_id: str) -> ConnectionData | None:
        found = await self._ask(lambda backend: backend.get_connection(conn_id=conn_id))
        return found.to_data() if found else None

    async def _ask(self, read: Callable[[Any], T]) -> T:
        # With the caller's channel, a backend that reads a variable would be asking itself.
        return await asyncio.to_thread(contextvars.Context().run, self._ask_blocking, read)

    def _ask_blocking(self, read: Callable[[Any], T]) -> T:
        finder.install_for(user := object())  # Backends import as late as in a look-up.
        try:
            with self._making:
                if self._theirs is None:
                    self._theirs = self._make()
            return read(self._theirs)
        finally:
            finder.release(user)

    def _make(self) -> Any:
        from runtime.airflow.secret_backends import make_backend

        folders = modules.folders_of(self._source)
        if PathFinder.find_spec(self._path.partition(".")[0], folders):
            modules.use_folders(folders)
        airflow.install(self._source)
        return make_backend(self._path, self._arguments)
