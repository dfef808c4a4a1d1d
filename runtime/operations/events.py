"""Operations on what wakes or starts work from outside: signals and asset events."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from runtime.commands import EmitAssetEvent, SendSignal
from runtime.commands.partitions import require_key
from runtime.commands.revisions import signal_revision
from runtime.errors import InvalidInput, require_name
from runtime.operations.about import a_dag, an_asset, their_dags
from runtime.operations.base import PAGE, number_after, one_more, page_of
from runtime.operations.declaring import OPERATOR, VIEWER, operation
from runtime.queries import asset_events, listings
from runtime.queries.instances import marker
from runtime.queries.records import AssetEventView, Page, SignalView, shown, when
from runtime.session.promises import send_within
from runtime.stores.queries.runs import find_run
from runtime.stores.tables.events import SignalRow
from runtime.triggers.signal import CHECKED_ANSWER

if TYPE_CHECKING:
    from runtime.operations import Operations


@operation(role=OPERATOR, about=a_dag)
async def signal(
    self: Operations,
    name: str,
    payload: Any = None,
    *,
    dag_id: str | None = None,
    run_id: str | None = None,
    revision: str | None = None,
    connection: object = None,
) -> int | None:
    """Send a signal to one run or, with no run named, to all. It is kept until awaited.

    Return how many waiting tasks it wakes, or None if no scheduler is running. For a run that
    has ended that is always 0. With your own PostgreSQL `connection`, it is sent if that one's
    transaction commits, and None is returned.
    """
    command = SendSignal(require_name("signal", name), self.session.encode("payload", payload))
    command.revision = revision
    if name.startswith(CHECKED_ANSWER):
        raise InvalidInput(f"The signal {name!r} is the runtime's own. Answer the task's approval.")
    if (dag_id is None) != (run_id is None):
        raise InvalidInput("To send a signal to one run, give both its DAG id and its run id.")
    if dag_id is not None:
        await self.session.dag(dag_id)
        command.dag_id, command.run_id = dag_id, require_name("run id", run_id)
    if connection is None:
        woken = await self._submit(command)
        if woken is None and command.run_id:
            run = await find_run(self.session.db, command.dag_id, command.run_id)
            return 0 if run and run.ended_at is not None else None
        return woken
    if revision is not None:
        raise InvalidInput(
            "revision cannot be used with connection, as it could only be checked after your "
            "commit. Leave out one of them."
        )
    command.actor = self._actor
    await send_within(self.session, connection, command)
    return None


@operation(role=VIEWER, about=their_dags)
async def list_signals(
    self: Operations, name: str | None = None, *, limit: int = PAGE, after: str | None = None
) -> Page[SignalView]:
    """The signals that were sent, by name."""
    rows = await listings.signals(self.session.db, self._scope, one_more(limit), after, name=name)
    await self.session.vault.mask_readable()
    return page_of(rows, limit, _signal, lambda row: marker(row.name, row.dag_id, row.run_id))


@operation(role=OPERATOR, about=an_asset)
async def emit_asset_event(
    self: Operations,
    uri: str,
    extra: Mapping[str, Any] | None = None,
    *,
    partition_key: str | None = None,
    request_id: str | None = None,
) -> AssetEventView:
    """Record that an asset has changed, which starts the DAGs that are scheduled on it.

    With a `partition_key`, only that partition has, and only DAGs with partitions follow.
    For an hour, the same call with the same `request_id` gives the first event and records none.
    """
    if not (isinstance(uri, str) and uri.isprintable() and 0 < len(uri.encode()) <= 1500):
        raise InvalidInput(
            f"The asset URI {uri!r:.80} is not 1 to 1,500 bytes of plain text. "
            "Give an asset's `uri`."
        )
    encoded = self.session.encode("extra data", dict(extra or {}))
    uri = await asset_events.as_declared(self.session.db, uri)
    command = EmitAssetEvent(uri, encoded, actor=self._actor)
    if partition_key is not None:
        command.partition_key = require_key(partition_key)
    if request_id is None:
        row = await self._submit(command)
    else:
        row = await self.session.submit_once(command, require_name("request id", request_id))
    await self.session.vault.mask_readable()
    return (await asset_events.views(self.session.db, self._scope, [row]))[row.id]


@operation(role=VIEWER, about=their_dags)
async def list_asset_events(
    self: Operations, uri: str | None = None, *, limit: int = PAGE, after: str | None = None
) -> Page[AssetEventView]:
    """Changes to assets, newest first."""
    uri = uri and await asset_events.as_declared(self.session.db, uri)
    return await _events(self, limit, after, uri=uri)


@operation(role=VIEWER, about=a_dag)
async def list_starting_events(
    self: Operations, dag_id: str, run_id: str, *, limit: int = PAGE, after: str | None = None
) -> Page[AssetEventView]:
    """The asset events that started a run, newest first."""
    run = await self.get_run(dag_id, run_id)
    return await _events(self, limit, after, started=run._row.id)


async def _events(
    self: Operations,
    limit: int,
    after: str | None,
    *,
    uri: str | None = None,
    started: int | None = None,
) -> Page[AssetEventView]:
    db, before = self.session.db, number_after(after)
    rows = await asset_events.newest(
        db, self._scope, one_more(limit), before, uri=uri, started=started
    )
    await self.session.vault.mask_readable()
    views = await asset_events.views(db, self._scope, rows)
    return page_of(rows, limit, lambda row: views[row.id], lambda row: row.id)


def _signal(row: SignalRow) -> SignalView:
    address = row.name, row.dag_id or None, row.run_id or None
    return SignalView(
        *address, shown(row.payload), when(row.sent_at), row.actor, signal_revision(row)
    )
