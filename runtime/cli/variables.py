"""`runtime variables`: set, read, import and export variables."""

from __future__ import annotations

from typing import Annotated, Any

from cyclopts import App, Parameter
from msgspec.structs import asdict, replace

from runtime.cli import exchange, output
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import Db, Json, OnlyOwner, Owner, Search, connected, connected_to_show
from runtime.cli.reading import STDIN, read_text
from runtime.queries.shown_secrets import VariableView
from runtime.stores.tables.secrets import VARIABLE
from runtime.stores.vault import VariableData

app = App(
    name="variables",
    help="""Set, read, import and export variables.

For example:
  runtime variables set region eu-west-1
  runtime variables set api_key - < key.txt
  runtime variables import airflow-variables.json
""",
)

VARIABLES = Listing[dict[str, Any]](
    {
        "key": lambda variable: variable["key"],
        "project": lambda variable: variable["project"],
        "description": lambda variable: output.shortened(variable["description"] or "", 40),
        "value": lambda variable: variable["value"],
    },
    "No variables.",
)


@app.command(name="list")
async def list_variables(
    *, search: Search = None, project: OnlyOwner = None, db: Db = None, paging: Paging = FIRST_PAGE
) -> None:
    """List the stored variables, with secrets masked."""
    async with connected_to_show(db) as client:
        views = [
            VariableView.of(variable, project=owner)
            for owner in ([project] if project else await client.session.vault.owners(VARIABLE))
            for variable in await client.list_variables(project=owner)
        ]
    rows = [asdict(view) for view in views if view.matches(search)]
    await VARIABLES.show_list(rows, paging)


@app.command
async def get(key: str, /, *, project: Owner = None, db: Db = None, as_json: Json = False) -> None:
    """Print a variable's value as it is stored, even if it is secret."""
    async with connected(db) as client:
        value = await client.get_variable(key, project=project)
    if as_json:
        output.print_json({"key": key, "value": value})
    elif output.stdout().isatty():
        output.say(value)
    else:
        output.write(output.stdout(), f"{value}\n")


@app.command(name="set")
async def set_variable(
    key: str,
    value: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    description: str | None = None,
    secret: Annotated[bool | None, Parameter(negative="--no-secret")] = None,
    project: Owner = None,
    db: Db = None,
) -> None:
    """Store a variable, encrypted.

    Parameters
    ----------
    value
        Its text. With -, standard input is read, which keeps it out of the shell's history.
    description
        What it is for. By default it keeps the one that it has.
    secret
        Mask its value, whatever its key looks like. By default it keeps the mark that it has.
    """
    text = read_text(STDIN).removesuffix("\n") if value == STDIN else value
    async with connected(db, create=True) as client:
        if description is None:
            stored = await client.list_variables(project=project)
            description = {each.key: each.description for each in stored}.get(key)
        await client.set_variable(key, text, description or None, is_secret=secret, project=project)
    output.say(f"Set {key}.")


@app.command
async def delete(key: str, /, *, project: Owner = None, db: Db = None) -> None:
    """Delete a variable."""
    async with connected(db) as client:
        await client.delete_variable(key, project=project)
    output.say(f"Deleted {key}.")


@app.command(name="import")
async def import_variables(
    file: exchange.Source,
    /,
    *,
    form: exchange.Format = None,
    existing: exchange.Existing = "refuse",
    project: Owner = None,
    db: Db = None,
) -> None:
    """Store all the variables of a file, or none. Airflow's exports are read as they are."""
    entries = exchange.read_entries(file, form, "VAR")
    async with connected(db, create=True) as client:
        stored = {each.key: each for each in await client.list_variables(project=project)}
        given = {key: variable_from(key, entry, stored.get(key)) for key, entry in entries.items()}
        variables = exchange.to_store(given, stored, existing)
        await client.store_secrets(variables=variables, project=project)
    output.say(f"Imported {output.counted(len(variables), 'variable')}.")


@app.command
async def export(
    file: exchange.Target = STDIN,
    /,
    *,
    overwrite: exchange.Overwrite = False,
    project: Owner = None,
    db: Db = None,
) -> None:
    """Write the shared variables, or a project's, as JSON, unmasked."""
    async with connected(db) as client:
        entries = {each.key: _entry(each) for each in await client.list_variables(project=project)}
        await exchange.note_other_owners(client, VARIABLE, project)
    exchange.write_entries(file, entries, "variable", overwrite)


def _entry(variable: VariableData) -> Any:
    about = {"description": variable.description, "is_secret": variable.is_secret}
    about = {name: value for name, value in about.items() if value}
    return {"value": variable.value} | about if about else variable.value


def variable_from(key: str, entry: Any, stored: VariableData | None) -> VariableData:
    variable = stored or VariableData(key, "")
    if isinstance(entry, dict) and entry.keys() - {"description", "is_secret"} == {"value"}:
        variable = replace(variable, is_secret=bool(entry.get("is_secret", variable.is_secret)))
        if description := entry.get("description"):
            variable = replace(variable, description=exchange.as_text(description))
        entry = entry["value"]
    return replace(variable, value=exchange.as_text(entry))
