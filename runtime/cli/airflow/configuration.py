"""`airflow variables`, `airflow connections` and `airflow pools`."""

from __future__ import annotations

import json
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from runtime.cli import exchange, output
from runtime.cli.airflow.line import Line
from runtime.cli.airflow.parsing import OUTPUT, argument, command, flag
from runtime.cli.airflow.printing import print_rows
from runtime.cli.connections import connection_from, masked_fields
from runtime.cli.pools import pool_from
from runtime.cli.reading import STDIN, parse_json
from runtime.cli.variables import variable_from
from runtime.errors import Conflict, InvalidInput, NotFound
from runtime.operations import Operations
from runtime.operations.as_airflow import secrets
from runtime.operations.as_airflow.values import DEFAULT_POOL, Json, number_for
from runtime.queries.records import PoolView
from runtime.sdk.connection import Connection
from runtime.sdk.masking import MASK
from runtime.stores.vault import VariableData
from runtime.triggers.host import ConnectionData

KEY, FILE, CONN_ID, POOL = map(argument, ("key", "file", "conn_id", "pool"))
AS_JSON, COLOR = flag("-j --json"), argument("--color", choices=("on", "off", "auto"))
SHOWING = flag("--show-values"), flag("--hide-sensitive")
FIELDS = ("type", "host", "login", "password", "schema", "port")


@command("variables list", OUTPUT, *SHOWING)
async def list_variables(line: Line, given: Namespace) -> None:
    """List the variables' keys."""
    _require_showing(given)
    rows: list[Json] = [{"key": key} for key in await line.call(secrets.variable_keys)]
    if given.show_values:
        found = await line.call(secrets.variables)
        rows = [{"key": v.key, "val": MASK if given.hide_sensitive else v.value} for v in found]
    print_rows(rows, given.output)


@command("variables get", KEY, AS_JSON, argument("-d --default"))
async def get_variable(line: Line, given: Namespace) -> None:
    """Print a variable."""
    value = await line.variable(given.key)
    if value is None and given.default is None:
        raise NotFound(f"Variable {given.key} does not exist")
    if value is not None and given.json:
        value = str(parse_json(f"The variable {given.key!r}", value))
    output.write(output.stdout(), f"{given.default if value is None else value}\n")


@command("variables set", KEY, argument("value"), argument("--description"), AS_JSON)
async def set_variable(line: Line, given: Namespace) -> None:
    """Store a variable. With --json, its text is stored as a JSON string."""
    value = json.dumps(given.value) if given.json else given.value
    await line.set_variable(given.key, value, given.description)
    output.say(f"Variable {given.key} created")


@command("variables delete", KEY)
async def delete_variable(line: Line, given: Namespace) -> None:
    """Delete a variable."""
    await line.set_variable(given.key, None, None)
    output.say(f"Variable {given.key} deleted")


@command(
    "variables import",
    FILE,
    argument("-a --action-on-existing-key", choices=("overwrite", "fail", "skip"), dest="action"),
)
async def import_variables(line: Line, given: Namespace) -> None:
    """Store the variables of a file."""
    entries = exchange.read_entries(given.file, None, "VAR")
    stored = {each.key: each for each in await line.call(secrets.variables)}
    kept = sorted(entries.keys() & stored.keys()) if given.action in ("fail", "skip") else []
    if kept and given.action == "fail":
        raise Conflict(f"Failed. These keys: {kept} already exists.")
    new = [variable_from(k, entries[k], stored.get(k)) for k in entries if k not in kept]
    await line.call(secrets.store, variables=new)
    output.say(f"{len(new)} of {len(entries)} variables successfully updated.")
    if kept:
        output.say(
            f"The variables with these keys: {kept} were skipped because they already exists"
        )


@command("variables export", FILE)
async def export_variables(line: Line, given: Namespace) -> None:
    """Write all variables to a file, or with - to stdout."""
    entries = {each.key: _exported(each) for each in await line.call(secrets.variables)}
    _export(given.file, json.dumps(entries, sort_keys=True, indent=4), len(entries), "Variables")


def _exported(variable: VariableData) -> Any:
    value = variable.value
    with suppress(ValueError, RecursionError):
        # Only what an import gives back unchanged: not "1.10", nor a JSON string with its quotes.
        decoded = json.loads(value)
        if isinstance(decoded, dict | list) or exchange.as_text(decoded) == value:
            value = decoded
    if variable.description or (isinstance(value, dict) and "value" in value):
        return {"value": value, "description": variable.description}
    return value


@command("connections list", OUTPUT, argument("--conn-id"), *SHOWING)
async def list_connections(line: Line, given: Namespace) -> None:
    """List the connections. Airflow 2's form has their passwords."""
    _require_showing(given)
    rows: list[Json]
    if line.major == 2 or given.show_values:
        found = await line.call(secrets.connections)
        rows = [_connection(_hidden(each) if given.hide_sensitive else each) for each in found]
    else:
        types = await line.call(secrets.connection_types)
        rows = [{"conn_id": conn_id, "conn_type": kind} for conn_id, kind in types.items()]
    print_rows([row for row in rows if given.conn_id in (None, row["conn_id"])], given.output)


@command("connections get", CONN_ID, OUTPUT, COLOR)
async def get_connection(line: Line, given: Namespace) -> None:
    """Print a connection, with its password."""
    if (connection := await line.connection(given.conn_id)) is None:
        raise NotFound("Connection not found.")
    print_rows([_connection(connection)], given.output)


@command(
    "connections add",
    CONN_ID,
    *(argument(f"--conn-{name}") for name in ("uri", "json", "extra", "description", *FIELDS)),
)
async def add_connection(line: Line, given: Namespace) -> None:
    """Store a connection. Exits 1 if there is one with that id."""
    fields = {name: getattr(given, f"conn_{name}") for name in FIELDS}
    fields["conn_type"] = fields.pop("type")
    ways = [given.conn_uri, given.conn_json, any(fields.values()) and fields]
    if len(entries := list(filter(None, ways))) != 1:
        raise InvalidInput("Give one of --conn-uri, --conn-json, or --conn-type with its fields.")
    new = connection_from(given.conn_id, entries[0])
    if not new.conn_type:
        raise InvalidInput("The connection has no type. Give its conn-type.")
    if given.conn_extra is not None:
        parse_json("--conn-extra", given.conn_extra)
        new.extra = given.conn_extra
    new.description = given.conn_description or new.description
    if given.conn_id in await line.call(secrets.connection_types):
        raise Conflict(f"A connection with `conn_id`={given.conn_id} already exists.")
    await line.call(secrets.store, connections=[new])
    output.say(f"Successfully added `conn_id`={given.conn_id}")


@command("connections delete", CONN_ID, COLOR)
async def delete_connection(line: Line, given: Namespace) -> None:
    """Delete a connection."""
    await line.call(secrets.delete_connection, given.conn_id)
    output.say(f"Successfully deleted connection with `conn_id`={given.conn_id}")


@command("connections import", FILE, flag("--overwrite"))
async def import_connections(line: Line, given: Namespace) -> None:
    """Store the connections of a file."""
    entries = exchange.read_entries(given.file, None, "CONN")
    found = [connection_from(conn_id, entry) for conn_id, entry in entries.items()]
    kept = {} if given.overwrite else await line.call(secrets.connection_types)
    new = [each for each in found if each.conn_id not in kept]
    await line.call(secrets.store, connections=new)
    for conn_id in entries:
        refusal = f"Could not import connection {conn_id}: connection already exists."
        output.say(refusal if conn_id in kept else f"Imported connection {conn_id}")


@command(
    "connections export",
    FILE,
    argument("--file-format --format", choices=("json", "yaml", "env")),
    argument("--serialization-format", choices=("json", "uri")),
)
async def export_connections(line: Line, given: Namespace) -> None:
    """Write all connections to a file, or with - to stdout."""
    form = given.file_format or ("json" if given.file == STDIN else Path(given.file).suffix[1:])
    if form not in ("json", "yaml", "env"):
        raise InvalidInput("The file must have the extension .yaml, .json or .env.")
    if given.serialization_format and form != "env":
        raise InvalidInput("Option `--serialization-format` may only be used with file type `env`.")
    found = await line.call(secrets.connections)
    names = "conn_type", "description", "login", "password", "host", "port", "schema", "extra"
    entries = {each.conn_id: {name: getattr(each, name) for name in names} for each in found}
    if form == "env":
        as_json = given.serialization_format == "json"
        texts = (json.dumps(entries[c.conn_id]) if as_json else _uri(c) for c in found)
        text = "".join(f"{name}={value}\n" for name, value in zip(entries, texts, strict=True))
    elif form == "yaml":
        import yaml

        text = yaml.safe_dump(entries)
    else:
        text = json.dumps(entries, indent=2)
    _export(given.file, text, len(entries), "Connections")


def _uri(data: ConnectionData) -> str:
    return Connection.from_data(data).get_uri()


def _hidden(data: ConnectionData) -> ConnectionData:
    fields = masked_fields(data)
    fields["extra"] = data.extra and MASK
    return ConnectionData(**fields)


def _connection(data: ConnectionData) -> Json:
    names = "conn_id", "conn_type", "description", "host", "schema", "login", "password", "port"
    extra: Any = data.extra or {}
    with suppress(ValueError):
        extra = Connection.from_data(data).get_extra_dejson()
    return {
        "id": number_for(data.conn_id),
        **{name: getattr(data, name) for name in names},
        "is_encrypted": bool(data.password),
        "is_extra_encrypted": bool(data.extra),
        "extra_dejson": extra,
        "get_uri": _uri(data),
    }


@command("pools list", OUTPUT)
async def list_pools(line: Line, given: Namespace) -> None:
    """List the pools."""
    print_rows([_pool(line, pool) for pool in (await _pools(line)).values()], given.output)


@command("pools get", POOL, OUTPUT)
async def get_pool(line: Line, given: Namespace) -> None:
    """Show a pool."""
    if (pool := (await _pools(line)).get(given.pool)) is None:
        raise NotFound(f"Pool {given.pool} does not exist")
    print_rows([_pool(line, pool)], given.output)


@command(
    "pools set",
    *(POOL, argument("slots", type=int), argument("description"), flag("--include-deferred")),
    OUTPUT,
)
async def set_pool(line: Line, given: Namespace) -> None:
    """Make or change a pool."""
    entry = {name: getattr(given, name) for name in ("slots", "description", "include_deferred")}
    await _store_pools(line, {given.pool: entry})
    output.say(f"Pool {given.pool} created")


@command("pools delete", POOL, OUTPUT)
async def delete_pool(line: Line, given: Namespace) -> None:
    """Delete a pool."""
    if given.pool == DEFAULT_POOL:
        raise InvalidInput(f"{DEFAULT_POOL} cannot be deleted. Give it -1 slots for no limit.")
    await line.call(Operations.delete_pool, given.pool)
    output.say(f"Pool {given.pool} deleted")


@command("pools import", FILE)
async def import_pools(line: Line, given: Namespace) -> None:
    """Store the pools of a file."""
    await _store_pools(line, entries := exchange.read_entries(given.file, None))
    output.say(f"Uploaded {len(entries)} pool(s)")


@command("pools export", FILE)
async def export_pools(line: Line, given: Namespace) -> None:
    """Write all pools to a file."""
    names, pools = ("slots", "description", "include_deferred"), await _pools(line)
    entries = {key: {name: getattr(pool, name) for name in names} for key, pool in pools.items()}
    exchange.write_privately(given.file, json.dumps(entries, sort_keys=True, indent=4), True)
    output.say(f"Exported {len(entries)} pools to {given.file}")


async def _pools(line: Line) -> dict[str, PoolView]:
    return {pool.name: pool for pool in await line.call(Operations.every_pool)}


async def _store_pools(line: Line, entries: Json) -> None:
    stored, pools = await _pools(line), [pool_from(name, entry) for name, entry in entries.items()]
    for pool in pools:
        if (before := stored.get(pool.name)) and pool.rate is None:  # Airflow knows of no rate.
            pool.rate, pool.per = before.rate, before.per
        pool.project = pool.project or (before.project if before else None)
    await line.call(Operations.set_pools, pools=pools)


def _pool(line: Line, pool: PoolView) -> Json:
    row: Json = {"pool": pool.name, "slots": pool.slots, "description": pool.description}
    row["include_deferred"] = pool.include_deferred
    return row if line.major == 2 else row | {"team_name": pool.project}


def _require_showing(given: Namespace) -> None:
    if given.hide_sensitive and not given.show_values:
        raise InvalidInput("--hide-sensitive can only be used with --show-values")


def _export(file: str, text: str, count: int, noun: str) -> None:
    if file == STDIN:
        output.write(output.stdout(), text)
        return output.note(f"\n{count} {noun} successfully exported.")
    exchange.write_privately(file, text, overwrite=True)
    output.say(f"{count} {noun} successfully exported to {file}.")
