"""Copies variables, connections, pools and assets' state. What was set or deleted here stays."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

from runtime.commands import SetPool
from runtime.errors import InvalidInput
from runtime.sdk import codec, masking
from runtime.sdk.support.uris import normal_uri
from runtime.stores.airflow_history import state
from runtime.stores.airflow_history.schema import AirflowDatabase, moment
from runtime.stores.queries import adoption
from runtime.stores.queries.reader import rows_with
from runtime.stores.table import Batch, Table
from runtime.stores.tables.adoption import ADOPTED, AdoptedRow
from runtime.stores.tables.dags import POOL, PoolRow
from runtime.stores.tables.secrets import CONNECTION, VARIABLE, SecretRow
from runtime.stores.tables.steps import NO_RUN, STATE, STEP, StepRow
from runtime.stores.vault import Stored, VariableData
from runtime.triggers.host import ConnectionData

if TYPE_CHECKING:
    from runtime.adoption.transfer import Transfer

KEY = "AIRFLOW__CORE__FERNET_KEY"
UNTOUCHED_DEFAULT_POOL = "default_pool", 128

Secrets = dict[Table[SecretRow], dict[str, Stored]]


async def read_secrets(airflow: AirflowDatabase) -> Secrets:
    """All are masked from now on. Without the key it raises, as a DAG would run without them."""
    found: Secrets = {VARIABLE: {}, CONNECTION: {}}
    for key, stored, is_encrypted, description in await state.variables(airflow):
        value = decrypted(stored, f"variable {key!r}") if is_encrypted else stored
        found[VARIABLE][key] = variable = VariableData(key, value or "", description)
        masking.add_secret(variable.secrets())
    for conn_id, *fields, hides_password, hides_extra in await state.connections(airflow):
        connection = ConnectionData(conn_id, *(field or None for field in fields))
        name = f"connection {connection.conn_id!r}"
        if hides_password:
            connection.password = decrypted(connection.password, name)
        if hides_extra:
            connection.extra = decrypted(connection.extra, name)
        found[CONNECTION][connection.conn_id] = connection
        masking.add_connection(connection)
    return found


def decrypted(token: str | None, name: str) -> str | None:
    from cryptography.fernet import Fernet, InvalidToken, MultiFernet

    if not token:
        return token
    remedy = f"Set {KEY} to what `airflow config get-value core fernet_key` prints."
    if not (keys := os.environ.get(KEY, "").strip()):
        raise InvalidInput(f"Airflow's {name} is encrypted. {remedy}")
    try:
        return MultiFernet([Fernet(key.strip()) for key in keys.split(",")]).decrypt(token).decode()
    except (InvalidToken, ValueError):
        remedy += " If Airflow cannot read it either, delete it there."
        raise InvalidInput(f"{KEY} does not decrypt Airflow's {name}. {remedy}") from None


async def copy_secrets(transfer: Transfer, secrets: Secrets) -> None:
    vault = transfer.session.vault
    for table, theirs in secrets.items():
        marks = {name: repr(at) for name, at in (await vault.stamps(table)).items()}
        ours = {name: await vault.readable(table, name) for name in marks.keys() & theirs.keys()}
        news: list[Any] = await _news(transfer, table.name, theirs, ours, marks)
        if not transfer.report.dry_run:
            await (vault.set_many(news) if table is VARIABLE else vault.set_many((), news))
            stamps = await vault.stamps(table)
            names = (each.key if table is VARIABLE else each.conn_id for each in news)
            await _record(transfer, table.name, {name: repr(stamps[name]) for name in names})


async def copy_pools(transfer: Transfer) -> None:
    theirs = {
        name: PoolRow(name, slots, bool(deferred), description=text)
        for name, slots, deferred, text in await state.pools(transfer.airflow)
        if (name, slots) != UNTOUCHED_DEFAULT_POOL  # It is no limit that the team has chosen.
    }
    ours = {pool.name: pool for pool in await transfer.db.select(POOL)}
    marks = {name: adoption.stamp(pool) for name, pool in ours.items()}
    for pool in await _news(transfer, POOL.name, theirs, ours, marks):
        if not transfer.report.dry_run:
            await transfer.submit(SetPool(pool.name, pool))
            await _record(transfer, POOL.name, {pool.name: adoption.stamp(pool)})


async def copy_asset_states(transfer: Transfer) -> None:
    kind, stored = "state value", await state.asset_states(transfer.airflow)
    rows = (state_row(NO_RUN, normal_uri(uri), -1, *entry) for uri, *entry in stored)
    theirs = {_name(row): row for row in rows}
    ours = {_name(row): row for row in await rows_with(transfer.db, STEP, run=NO_RUN)}
    marks, batch = {name: adoption.stamp(row) for name, row in ours.items()}, Batch()
    for row in await _news(transfer, kind, theirs, ours, marks):
        batch.put(STEP, row)
        batch.put(ADOPTED, AdoptedRow("", kind, _name(row), ours=adoption.stamp(row)))
    await transfer.write(batch)


def state_row(
    run: int, owner: str, index: int, key: str, stored: str, at: Any, expiry: Any = None
) -> StepRow:
    row = StepRow(run, owner, index, STATE, key, STATE, "", "", ended_at=moment(at))
    row.value, row.due_at = codec.encode(json.loads(stored)), moment(expiry)
    return row


def _name(row: StepRow) -> str:
    return f"{row.key} of {row.task_id}"


async def _news(
    transfer: Transfer,
    kind: str,
    theirs: dict[str, Any],
    ours: dict[str, Any],
    marks: dict[str, str],
) -> list[Any]:
    """`marks` has, for each that is stored here, a text that changes whenever it is set."""
    adopted, news = await adoption.adopted_among(transfer.db, "", kind, list(theirs)), []
    for name, value in sorted(theirs.items()):
        if ours.get(name) == value:
            continue
        if marks.get(name) == (adopted[name].ours if name in adopted else None):
            news.append(value)
        else:
            reason = f"{kind.capitalize()}s that were set or deleted here, and stay as they are"
            transfer.report.leave(reason, name)
    transfer.report.copied[kind] += len(news)
    return news


async def _record(transfer: Transfer, kind: str, marks: dict[str, str]) -> None:
    batch = Batch()
    for name, mark in marks.items():
        batch.put(ADOPTED, AdoptedRow("", kind, name, ours=mark))
    await transfer.write(batch)
