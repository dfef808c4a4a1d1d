"""Operations on pools, variables and connections."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import inf

from msgspec.structs import astuple

from runtime.commands import SetPool
from runtime.errors import InvalidInput, NotFound
from runtime.operations.base import require_count, require_name
from runtime.operations.upkeep import UpkeepOperations
from runtime.queries.records import PoolView
from runtime.queries.shown_secrets import refuse_masks
from runtime.sdk.masking import MASK
from runtime.stores.table import Table
from runtime.stores.tables.dags import POOL, PoolRow
from runtime.stores.tables.secrets import CONNECTION, VARIABLE, SecretRow
from runtime.stores.vault import Stored, VariableData, Vault
from runtime.triggers.host import ConnectionData

CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


class ConfigurationOperations(UpkeepOperations):
    """Variables and connections come back unmasked: a face that shows them must mask them."""

    async def set_pool(
        self,
        name: str,
        slots: int,
        *,
        include_deferred: bool = False,
        rate: int | None = None,
        per: float = 1.0,
        description: str | None = None,
    ) -> None:
        """Create or change a pool. -1 slots is no limit; `rate` bounds starts in `per` seconds."""
        require_count("slots", slots, least=-1)
        if rate is not None:
            require_count("rate", rate)
        if not 0 < per < inf:
            raise InvalidInput(f"per is {per!r}. Give a number of seconds above zero.")
        if description is not None and CONTROL.search(description):
            raise InvalidInput("The pool's description has control characters. Remove them.")
        row = PoolRow(require_name("pool", name), slots, include_deferred, rate, per, description)
        await self._submit(SetPool(name, row))

    async def delete_pool(self, name: str) -> None:
        await self._submit(SetPool(require_name("pool", name), None))

    async def list_pools(self) -> list[PoolView]:
        return [
            PoolView(row.name, row.slots, row.include_deferred, row.rate, row.per, row.description)
            for row in await self.session.db.select(POOL, "ORDER BY name")
        ]

    async def get_variable(self, key: str) -> str:
        value = await self._vault.get_variable(require_name("variable", key))
        if value is None:
            raise NotFound(f"There is no variable {key!r}. See `runtime variables list`.")
        return value

    async def set_variable(
        self, key: str, value: str, description: str | None = None, *, is_secret: bool | None = None
    ) -> None:
        """`is_secret` has it masked whatever its key. By default it keeps the mark that it has."""
        if is_secret is None:
            before = await self._vault.readable(VARIABLE, require_name("variable", key))
            is_secret = isinstance(before, VariableData) and before.is_secret
        await self.store_secrets(variables=[VariableData(key, value, description, is_secret)])

    async def delete_variable(self, key: str) -> None:
        if not await self._vault.delete_variable(require_name("variable", key)):
            raise NotFound(f"There is no variable {key!r}. See `runtime variables list`.")
        await self._audit("delete variable", key)

    async def list_variables(self) -> list[VariableData]:
        return await self._vault.list_variables()

    async def get_connection(self, conn_id: str) -> ConnectionData:
        connection = await self._vault.get_connection(require_name("connection", conn_id))
        if connection is None:
            raise NotFound(f"There is no connection {conn_id!r}. See `runtime connections list`.")
        return connection

    async def set_connection(self, conn_id: str, uri_or_json: str) -> None:
        from runtime.sdk.connection import Connection

        if not isinstance(uri_or_json, str):
            raise InvalidInput(f"The connection {conn_id!r} is not text. Give a URI, or JSON text.")
        try:
            connection = Connection.parse(conn_id, uri_or_json).to_data()
        except ValueError as error:
            raise InvalidInput(str(error)) from None
        await self.store_secrets(connections=[connection])

    async def delete_connection(self, conn_id: str) -> None:
        if not await self._vault.delete_connection(require_name("connection", conn_id)):
            raise NotFound(f"There is no connection {conn_id!r}. See `runtime connections list`.")
        await self._audit("delete connection", conn_id)

    async def list_connections(self) -> list[ConnectionData]:
        return await self._vault.list_connections()

    async def store_secrets(
        self, *, variables: Sequence[VariableData] = (), connections: Sequence[ConnectionData] = ()
    ) -> None:
        """Store many variables and connections, all or none."""
        keys = [require_name("variable", variable.key) for variable in variables]
        ids = [require_name("connection", connection.conn_id) for connection in connections]
        for variable in variables:
            if not isinstance(variable.value, str):
                raise InvalidInput(f"The variable {variable.key!r} is not text. Store it as JSON.")
        for variable in variables:
            await self._refuse_masks(VARIABLE, variable, VariableData(variable.key, ""))
        for connection in connections:
            await self._refuse_masks(CONNECTION, connection, ConnectionData(connection.conn_id))
        await self._vault.set_many(variables=variables, connections=connections)
        for action, names in ("set variable", keys), ("set connection", ids):
            if names:
                await self._audit(action, ", ".join(names))

    async def _refuse_masks(self, table: Table[SecretRow], new: Stored, blank: Stored) -> None:
        if MASK in repr(astuple(new)):
            await self._vault.mask_all()  # So that it is judged as it was shown.
            refuse_masks(new, await self._vault.readable(table, astuple(new)[0]) or blank)

    @property
    def _vault(self) -> Vault:
        return self.session.vault
