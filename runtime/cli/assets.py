"""`runtime assets`: record changes to assets, and see how they stand."""

from __future__ import annotations

from datetime import timedelta
from functools import partial
from typing import Annotated, Any

from cyclopts import App, Parameter

from runtime.cli import output
from runtime.cli.listing import FIRST_PAGE, Listing, Paging
from runtime.cli.options import Db, Json, connected, connected_to_show
from runtime.cli.reading import object_argument
from runtime.errors import NotFound
from runtime.queries.assets import PartitionState, PartitionView
from runtime.queries.freshness import Freshness
from runtime.queries.records import AssetEventView, Page

assets = App(
    name="assets",
    help="""Record changes to assets, and see how they stand.

For example:
  runtime assets emit s3://lake/orders --extra '{"rows": 120}'
  runtime assets show s3://lake/orders
  runtime assets partitions s3://lake/orders --state missing
""",
)

ASSET_EVENTS = Listing[AssetEventView](
    {
        "asset": lambda event: event.uri,
        "partition": lambda event: event.partition_key,
        "at": lambda event: event.at,
        "dag": lambda event: event.dag_id,
        "run": lambda event: event.run_id,
        "task": lambda event: event.task_id,
        "started": lambda event: ", ".join(f"{r.dag_id} {r.run_id}" for r in event.started) or None,
        "extra": lambda event: event.extra or None,
    },
    "No asset events.",
)
FRESHNESS = Listing[Freshness](
    {
        "asset": lambda asset: asset.uri,
        "state": lambda asset: "stale" if asset.is_stale else "fresh",
        "updated": lambda asset: asset.updated_at or "never",
        "within": lambda asset: timedelta(seconds=asset.fresh_within),
        "stale at": lambda asset: asset.stale_at,
        "cause": lambda asset: " ".join(cause.text for cause in asset.causes),
    },
    "No such assets.",
)
PARTITIONS = Listing[PartitionView](
    {
        "key": lambda each: each.key,
        "state": lambda each: each.state,
        "updated": lambda each: each.updated_at,
        "dag": lambda each: each.dag_id,
        "run": lambda each: each.run_id,
        "why": lambda each: " ".join(each.reasons),
    },
    "No such partitions.",
)

Moment = Annotated[str | None, Parameter(metavar="ISO")]


@assets.command
async def emit(
    uri: str,
    /,
    *,
    extra: Annotated[str | None, Parameter(metavar="JSON")] = None,
    partition_key: str | None = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Record that an asset has changed, which starts the DAGs that are scheduled on it.

    Parameters
    ----------
    extra
        Data for those runs: a JSON object, or @FILE that holds one.
    partition_key
        The partition that has changed.
    """
    data = object_argument("--extra", extra)
    async with connected(db) as client:
        event = await client.emit_asset_event(uri, data, partition_key=partition_key)
    return output.print_json(event) if as_json else output.say(f"Recorded a change to {event.uri}.")


@assets.command
async def events(uri: str | None = None, /, *, db: Db = None, paging: Paging = FIRST_PAGE) -> None:
    """List changes to assets, or to one, newest first."""
    async with connected_to_show(db) as client:
        await ASSET_EVENTS.show(partial(client.list_asset_events, uri), paging)


@assets.command
async def freshness(*, stale: bool = False, db: Db = None, paging: Paging = FIRST_PAGE) -> None:
    """List the assets that have a fresh_within, and why any is too old.

    Parameters
    ----------
    stale
        Only those that are too old.
    """
    async with connected_to_show(db) as client:
        await FRESHNESS.show(partial(client.list_freshness, only_stale=stale), paging)


@assets.command
async def show(uri: str, /, *, db: Db = None, as_json: Json = False) -> None:
    """Show an asset's last update and freshness, and what makes and uses it."""
    async with connected_to_show(db) as client:
        asset = await client.get_asset(uri)
    if not (asset.updated_at or asset.producers or asset.consumers):
        raise NotFound(f"No DAG names the asset {uri!r}, and it has no event. Give its URI.")
    if as_json:
        return output.print_json(asset)
    fields: dict[str, Any] = {"asset": uri, "last event": asset.updated_at or "never"}
    if bound := asset.freshness:
        fields["state"] = "stale" if bound.is_stale else "fresh"
        fields["fresh within"] = timedelta(seconds=bound.fresh_within)
        fields["stale at"] = bound.stale_at
    for name, found in (("made by", asset.producers), ("used by", asset.consumers)):
        fields[name] = [".".join(filter(None, (each.dag_id, each.task_id))) for each in found]
    output.print_fields(fields | {"stale runs": asset.stale_runs or None})
    for cause in bound.causes if bound else ():
        output.say(f"Cause: {cause.text}")


@assets.command
async def partitions(
    uri: str,
    /,
    *,
    since: Moment = None,
    until: Moment = None,
    state: PartitionState | None = None,
    as_list: bool = False,
    db: Db = None,
    paging: Paging = FIRST_PAGE,
) -> None:
    """List an asset's partitions: present, stale, running, failed or missing.

    Parameters
    ----------
    since
        For keys that are times. By default the span is the latest months.
    as_list
        Every key that exists, in the order of the keys, and none that is missing.
    """
    async with connected_to_show(db) as client:

        async def fetch(limit: int, after: str | None) -> Page[PartitionView]:
            found = await client.list_partitions(
                uri,
                since=since,
                until=until,
                state=state,
                as_list=as_list,
                limit=limit,
                after=after,
            )
            if found.grain and after is None:
                span = f"{output.cell(found.since)} to {output.cell(found.until)}"
                older = " For earlier ones give --since." if found.earlier else ""
                output.note(f"{span}: {output.tally(found.counts) or 'none'}.{older}")
            return Page(found.items, found.next)

        await PARTITIONS.show(fetch, paging)
