"""`runtime connections`: add, read, import and export connections."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import App, Parameter
from msgspec.structs import asdict

from runtime.cli import exchange, output
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import Db, Json, OnlyOwner, Owner, Search, connected, connected_to_show
from runtime.cli.reading import STDIN, object_argument, read_text
from runtime.errors import Conflict, InvalidInput
from runtime.queries.shown_secrets import ConnectionView, masked_text
from runtime.sdk.connection import Connection
from runtime.sdk.masking import MASK
from runtime.stores.tables.secrets import CONNECTION
from runtime.triggers.host import ConnectionData

app = App(
    name="connections",
    help="""Add, read, import and export connections.

For example:
  runtime connections add warehouse postgres://app:secret@db:5432/sales
  runtime connections add shop --type http --host https://shop.example
  runtime connections import airflow-connections.yaml
""",
)

CONNECTIONS = Listing[dict[str, Any]](
    {
        "id": lambda connection: connection["conn_id"],
        "project": lambda connection: connection["project"],
        "type": lambda connection: connection["conn_type"],
        "host": lambda connection: connection["host"],
        "port": lambda connection: connection["port"],
        "schema": lambda connection: connection["schema"],
        "login": lambda connection: connection["login"],
        "description": lambda connection: connection["description"],
    },
    "No connections.",
)


@Parameter(name="*", group="Fields, in place of a URI")
@dataclass(frozen=True, kw_only=True)
class Fields:
    """The flags that give a connection field by field, in place of a URI."""

    conn_type: Annotated[str | None, Parameter(name=["--type", "--conn-type"])] = None
    host: Annotated[str | None, Parameter(alias="--conn-host")] = None
    port: Annotated[str | None, Parameter(alias="--conn-port")] = None
    schema: Annotated[str | None, Parameter(alias="--conn-schema")] = None
    login: Annotated[str | None, Parameter(alias="--conn-login")] = None
    password: Annotated[
        str | None, Parameter(alias="--conn-password", allow_leading_hyphen=True)
    ] = None
    extra: Annotated[str | None, Parameter(alias="--conn-extra", metavar="JSON")] = None


@app.command(name="list")
async def list_connections(
    *, search: Search = None, project: OnlyOwner = None, db: Db = None, paging: Paging = FIRST_PAGE
) -> None:
    """List the stored connections, with secrets masked."""
    async with connected_to_show(db) as client:
        found = [
            masked_fields(each) | {"project": owner}
            for owner in ([project] if project else await client.session.vault.owners(CONNECTION))
            for each in await client.list_connections(project=owner)
            if ConnectionView.of(each, project=owner).matches(search)
        ]
    await CONNECTIONS.show_list(found, paging)


@app.command
async def get(
    conn_id: str,
    /,
    *,
    reveal: bool = False,
    project: Owner = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Show a connection.

    Parameters
    ----------
    reveal
        Do not mask its secrets.
    """
    async with connected_to_show(db) as client:
        connection = await client.get_connection(conn_id, project=project)
    fields = asdict(connection) if reveal else masked_fields(connection)
    (output.print_json if as_json else output.print_fields)(fields)


@app.command(alias="set")
async def add(
    conn_id: str,
    /,
    uri: Annotated[str | None, Parameter(alias=["--conn-uri", "--conn-json"])] = None,
    *,
    fields: Fields | None = None,
    description: str | None = None,
    overwrite: exchange.Overwrite = False,
    project: Owner = None,
    db: Db = None,
) -> None:
    """Store a connection, encrypted.

    Parameters
    ----------
    uri
        A URI or a JSON object. With -, standard input is read.
    description
        What it is for.
    """
    if (uri is None) == (fields is None):
        raise InvalidInput("Give either a URI, or fields such as --type and --host.")
    entry: Any = read_text(STDIN) if uri == STDIN else uri or dict(vars(fields))
    if fields and fields.extra is not None:
        entry["extra"] = object_argument("--extra", fields.extra)
    connection = connection_from(conn_id, entry)
    connection.description = description or connection.description
    async with connected(db, create=True) as client:
        stored = {each.conn_id: each for each in await client.list_connections(project=project)}
        if not overwrite and stored.get(conn_id, connection) != connection:
            raise Conflict(f"There is a connection {conn_id!r}. Pass --overwrite to replace it.")
        await client.store_secrets(connections=[connection], project=project)
    output.say(f"Stored {conn_id}.")


@app.command
async def delete(conn_id: str, /, *, project: Owner = None, db: Db = None) -> None:
    """Delete a connection."""
    async with connected(db) as client:
        await client.delete_connection(conn_id, project=project)
    output.say(f"Deleted {conn_id}.")


@app.command(name="import")
async def import_connections(
    file: exchange.Source,
    /,
    *,
    form: exchange.Format = None,
    existing: exchange.Existing = "refuse",
    project: Owner = None,
    db: Db = None,
) -> None:
    """Store all the connections of a file, or none. Airflow's exports are read as they are."""
    entries = exchange.read_entries(file, form, "CONN")
    given = {conn_id: connection_from(conn_id, entry) for conn_id, entry in entries.items()}
    async with connected(db, create=True) as client:
        stored = {each.conn_id: each for each in await client.list_connections(project=project)}
        connections = exchange.to_store(given, stored, existing)
        await client.store_secrets(connections=connections, project=project)
    output.say(f"Imported {output.counted(len(connections), 'connection')}.")


@app.command
async def export(
    file: exchange.Target = STDIN,
    /,
    *,
    overwrite: exchange.Overwrite = False,
    project: Owner = None,
    db: Db = None,
) -> None:
    """Write the shared connections, or a project's, as JSON, unmasked."""
    async with connected(db) as client:
        entries = {
            each.conn_id: asdict(each) for each in await client.list_connections(project=project)
        }
        await exchange.note_other_owners(client, CONNECTION, project)
    for fields in entries.values():
        del fields["conn_id"]
    exchange.write_entries(file, entries, "connection", overwrite)


def connection_from(conn_id: str, entry: Any) -> ConnectionData:
    if isinstance(entry, dict):
        if entry.get("conn_id", conn_id) != conn_id:
            raise InvalidInput(f"Connection {conn_id!r} has another conn_id inside. Remove it.")
        if "extra_dejson" in entry and entry.get("extra") is None:
            entry["extra"] = entry.pop("extra_dejson")
        entry = json.dumps({k: exchange.as_text(v) for k, v in entry.items() if v is not None})
    if not isinstance(entry, str):
        raise InvalidInput(f"Connection {conn_id!r} must be a URI, or an object with its fields.")
    try:
        return Connection.parse(conn_id, entry).to_data()
    except ValueError as error:
        raise InvalidInput(str(error)) from None


def masked_fields(connection: ConnectionData) -> dict[str, Any]:
    fields = asdict(connection)
    fields["password"] = connection.password and MASK
    fields["extra"] = connection.extra and masked_text(connection.extra)
    shown = asdict(ConnectionView.of(connection))
    fields |= {name: shown[name] for name in ("host", "schema", "login", "description")}
    try:
        Connection.from_data(connection).get_extra_dejson()
    except ValueError:
        fields["extra"] = MASK  # With no names in it, there is no telling which part is secret.
    return fields
