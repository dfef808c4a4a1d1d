"""Where a variable or a connection is looked for: the backends, the environment, then the store."""

from __future__ import annotations

from collections.abc import Awaitable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from runtime.sdk import masking, secrets
from runtime.sdk.connection import from_environment_connection
from runtime.sdk.protocol import RequestFailed
from runtime.sdk.support.semantics import Semantics
from runtime.sdk.variable import from_environment_variable
from runtime.stores.vault import Vault
from runtime.triggers.host import ConnectionData

if TYPE_CHECKING:
    from runtime.loading.airflow_secrets import AirflowBackends

T = TypeVar("T")


class SecretResolver:
    """Owns the order of the look-up. The secrets in what it finds are masked from then on.

    `semantics` are those of the file that asks, and say which environment variables it sees
    and whether Airflow's `[secrets] backend` is asked, after ours. In the store, the asker's
    `project` comes before what is shared.
    """

    def __init__(self, backend_path: str | None, vault: Vault | None) -> None:
        self._backend_path, self._vault = backend_path, vault
        self.unsaved: dict[str, str | None] = {}
        """Variables that stand in for the store's, for a caller that must not write to it."""

    @cached_property
    def backend(self) -> secrets.SecretsBackend | None:
        """Raises `ValueError` if the setting names no backend."""
        return secrets.load_backend(self._backend_path) if self._backend_path else None

    @cached_property
    def _airflows(self) -> AirflowBackends:
        from runtime.loading.airflow_secrets import AirflowBackends

        return AirflowBackends()

    def _backends(self, semantics: Semantics) -> Iterator[secrets.SecretsBackend]:
        airflows = self._airflows.for_file(semantics) if semantics.airflow_folder else None
        return filter(None, (self.backend, airflows))

    async def variable(
        self, key: str, semantics: Semantics, project: str | None = None
    ) -> str | None:
        value, is_secret = None, False
        for backend in self._backends(semantics):
            if (value := await _from_backend(backend.aget_variable(key), key)) is not None:
                break
        if value is None:
            value = from_environment_variable(key, semantics)
        if value is None and key in self.unsaved:
            value = self.unsaved[key]
        elif (
            value is None
            and self._vault
            and (stored := await self._vault.variable_for(key, project))
        ):
            value, is_secret = stored.value, stored.is_secret
        masking.add_variable(key, value, is_secret=is_secret)
        return value

    async def connection(
        self, conn_id: str, semantics: Semantics, project: str | None = None
    ) -> ConnectionData | None:
        found = None
        for backend in self._backends(semantics):
            if outside := await _from_backend(backend.aget_connection(conn_id), conn_id):
                found = outside.to_data()
                break
        if found is None:
            found = from_environment_connection(conn_id, semantics)
        if found is None and self._vault:
            found = await self._vault.connection_for(conn_id, project)
        if found:
            masking.add_connection(found)
        return found


async def _from_backend(reading: Awaitable[T], name: str) -> T:
    try:
        return await reading
    except Exception as error:
        raise RequestFailed(f"The secrets backend failed on {name!r}: {error!r}") from error
