"""`runtime pools`: set, read, import and export the limits on how many tasks run at once."""

from __future__ import annotations

from typing import Annotated, Any

import msgspec
from cyclopts import App, Parameter
from msgspec import Meta, Struct
from msgspec.structs import asdict

from runtime.cli import exchange, output
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import Db, Json, connected
from runtime.cli.reading import STDIN
from runtime.client import Client
from runtime.errors import InvalidInput, NotFound, suggestion
from runtime.queries.records import PoolView

app = App(
    name="pools",
    help="""Limit how many tasks run at once.

For example:
  runtime pools set warehouse 4
  runtime pools set shop_api 10 --rate 100 --per 60
""",
)

POOLS = Listing[PoolView](
    {
        "pool": lambda pool: pool.name,
        "project": lambda pool: pool.project,
        "slots": lambda pool: "unlimited" if pool.slots < 0 else pool.slots,
        "counts deferred": lambda pool: pool.include_deferred,
        "rate": lambda pool: pool.rate and f"{pool.rate} per {pool.per:g} s",
        "description": lambda pool: pool.description,
    },
    "No pools.",
)


class _Entry(Struct, forbid_unknown_fields=True):
    """A pool in a file. It is checked here, so that a bad one stops the import before it begins."""

    slots: Annotated[int, Meta(ge=-1, lt=2**31)]
    include_deferred: bool = False
    rate: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    per: Annotated[float, Meta(gt=0)] = 1.0
    description: str | None = None
    project: Annotated[str, Meta(min_length=1)] | None = None


@app.command(name="list")
async def list_pools(*, db: Db = None, paging: Paging = FIRST_PAGE) -> None:
    """List the pools."""
    async with connected(db) as client:
        await POOLS.show_list(await client.list_pools(), paging)


@app.command
async def get(name: str, /, *, db: Db = None, as_json: Json = False) -> None:
    """Show a pool."""
    async with connected(db) as client:
        pools = await _stored(client)
    if name not in pools:
        remedy = suggestion(name, pools, "See `runtime pools list`.")
        raise NotFound(f"There is no pool {name!r}. {remedy}")
    if as_json:
        return output.print_json(pools[name])
    output.print_fields({heading: of(pools[name]) for heading, of in POOLS.columns.items()})


@app.command(name="set")
async def set_pool(
    name: str,
    /,
    slots: int,
    description: str | None = None,
    *,
    include_deferred: Annotated[bool | None, Parameter(negative="--no-include-deferred")] = None,
    rate: int | None = None,
    per: Annotated[float | None, Parameter(metavar="SECONDS")] = None,
    project: str | None = None,
    db: Db = None,
) -> None:
    """Make or change a pool. What is not given stays as it is.

    Parameters
    ----------
    slots
        How many slots it has; -1 for no limit.
    description
        What it protects.
    include_deferred
        Whether a task keeps its slots while it waits.
    rate
        The most tasks that may start in each period; 0 for no limit.
    per
        That period; by default one second.
    project
        The project whose tasks alone may use it; "" for every project.
    """
    async with connected(db, create=True) as client:
        await client.update_pool(
            name,
            slots,
            include_deferred=include_deferred,
            rate=rate,
            per=per,
            description=description,
            project=project,
        )
    output.say(f"Set {name}.")


@app.command
async def delete(name: str, /, *, db: Db = None) -> None:
    """Delete a pool. Tasks that name it then wait until it is made again."""
    async with connected(db) as client:
        await client.delete_pool(name)
    output.say(f"Deleted {name}.")


@app.command(name="import")
async def import_pools(
    file: exchange.Source,
    /,
    *,
    form: exchange.Format = None,
    existing: exchange.Existing = "refuse",
    db: Db = None,
) -> None:
    """Store the pools of a file. Airflow's exports are read as they are."""
    given = {
        name: pool_from(name, entry) for name, entry in exchange.read_entries(file, form).items()
    }
    async with connected(db, create=True) as client:
        pools = exchange.to_store(given, await _stored(client), existing)
        await client.set_pools(pools)
    output.say(f"Imported {output.counted(len(pools), 'pool')}.")


@app.command
async def export(
    file: exchange.Target = STDIN, /, *, overwrite: exchange.Overwrite = False, db: Db = None
) -> None:
    """Write all pools as JSON."""
    async with connected(db) as client:
        entries = {pool.name: asdict(pool) for pool in await client.list_pools()}
    for fields in entries.values():
        del fields["name"]
        if fields["project"] is None:
            del fields["project"]
    exchange.write_entries(file, entries, "pool", overwrite)


async def _stored(client: Client) -> dict[str, PoolView]:
    return {pool.name: pool for pool in await client.list_pools()}


def pool_from(name: str, entry: Any) -> PoolView:
    try:
        fields = entry if isinstance(entry, dict) else {"slots": entry}
        return PoolView(name, **asdict(msgspec.convert(fields, _Entry, strict=False)))
    except msgspec.ValidationError as error:
        raise InvalidInput(f"Pool {name!r} cannot be imported: {error}.") from None
