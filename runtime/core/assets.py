"""Records asset events, starts the runs that are scheduled on them, and keeps watchers running."""

from __future__ import annotations

import logging
from collections.abc import Container, Iterator
from typing import TYPE_CHECKING

from runtime.core.dag_index import DagIndex
from runtime.core.model import Dispatch, Instance, LiveDag, Watch
from runtime.core.new_run import new_run
from runtime.core.placement import LOOP
from runtime.sdk.assets import BY_NAME
from runtime.sdk.spec import AssetCondition, AssetSpec
from runtime.sdk.support.uris import normal_uri
from runtime.sdk.workloads import AssetUpdate, Failed, Outcome, RunTrigger, Succeeded
from runtime.stores.tables.events import ASSET_EVENT, ASSET_USE, AssetEventRow, AssetUseRow

if TYPE_CHECKING:
    from runtime.core.core import Core

RESTART_WATCHER_AFTER = 5.0

log = logging.getLogger("runtime")


def uris(condition: AssetCondition | None) -> Iterator[str]:
    for part in condition.parts if condition else ():
        yield from (part,) if isinstance(part, str) else uris(part)


def holds(condition: AssetCondition, updated: Container[str]) -> bool:
    parts = (p in updated if isinstance(p, str) else holds(p, updated) for p in condition.parts)
    return all(parts) if condition.how == "all" else any(parts)


def _ignores_spelling(dag: LiveDag) -> bool:
    return dag.source is not None and dag.source.semantics.normalises_asset_uris


class Assets:
    """Owns which DAGs wait for each asset, the events that they have not used, and the watchers."""

    def __init__(self, core: Core) -> None:
        self._core = core
        # By an asset's normal URI, then by the id of a DAG and the way that it spells the URI.
        self._consumers: dict[str, dict[tuple[str, str], LiveDag]] = {}
        self._wanted: dict[Watch, dict[str, LiveDag]] = {}  # One watcher runs for them all.
        self._watches: dict[str, set[Watch]] = {}
        self._watchers: dict[Watch, Dispatch] = {}
        self._troubles: dict[Watch, str] = {}  # The last that was logged.
        # For lineage: what tasks of which version have read and updated, until it is stored.
        self.observed: dict[tuple[LiveDag, str], tuple[DagIndex, set[str], set[str]]] = {}
        self._by_name: set[tuple[str, str]] = set()  # The DAG and URI of each reference by name.
        # DAGs scheduled on partitions, whose keys are in the store: those that the engine is to
        # look at, and those with keys that are held until some run ends.
        self.with_news: dict[LiveDag, None] = {}
        self.held: dict[LiveDag, None] = {}

    @property
    def has_references_by_name(self) -> bool:
        return bool(self._by_name)

    def subscribe(self, dag: LiveDag, assets: str) -> None:
        """Set the URIs, one a line, whose events are kept for the DAG."""
        for uri in dag.row.assets.splitlines():
            self._consumers.get(normal_uri(uri), {}).pop((dag.row.dag_id, uri), None)
            self._by_name.discard((dag.row.dag_id, uri))
        dag.row.assets = assets
        for uri in assets.splitlines():
            self._consumers.setdefault(normal_uri(uri), {})[dag.row.dag_id, uri] = dag
            if uri.startswith(BY_NAME):
                self._by_name.add((dag.row.dag_id, uri))

    def refresh(self, dag: LiveDag) -> None:
        """Follow a change in a DAG's code, or in whether it is active."""
        row, wanted = dag.row, set[Watch]()
        if (
            row.assets
            and dag.dag_index
            and self._core.schedules_runs
            and not (row.paused or row.retired)
        ):
            watched = (a for a in dag.dag_index.spec.assets if a.uri in row.assets.splitlines())
            wanted = {(asset.uri, trigger) for asset in watched for trigger in asset.watchers}
        for watch in self._watches.pop(row.dag_id, set()) - wanted:
            del self._wanted[watch][row.dag_id]
            if not self._wanted[watch] and watch in self._watchers:
                self._core.dispatches.stop(self._watchers.pop(watch), "shutdown")
        for watch in wanted:
            self._watches.setdefault(row.dag_id, set()).add(watch)
            self._wanted.setdefault(watch, {})[row.dag_id] = dag
            self._watch(watch)
        if dag.asset_events:
            self.consume(dag)
        if row.partitions:
            self.look_again(dag)

    def look_at(self, dag: LiveDag) -> None:
        if self._core.schedules_runs and dag.row.partitions == "assets":
            self.with_news[dag] = None

    def look_again(self, dag: LiveDag) -> None:
        """A partitioned DAG has changed, or a run of it has ended. It may have held others back."""
        self.look_at(dag)
        self.with_news |= self.held
        self.held = {}

    def uri_of(self, name: str) -> str:
        """The URI of the one asset with this name, or else the text itself."""
        name = name.removeprefix(BY_NAME)
        if "://" in name or self._consumers.get(name):
            return name
        named = {asset.uri for asset in self._defined() if asset.name == name}
        return named.pop() if len(named) == 1 else name

    def references(self) -> dict[str, str]:
        """The URI that each reference by name would mean."""
        return {BY_NAME + asset.name: asset.uri for asset in self._defined() if asset.name}

    def _defined(self) -> Iterator[AssetSpec]:
        for dag in list(self._core.dags.values()):  # Another thread may be asking.
            assets = dag.dag_index.spec.assets if dag.dag_index else ()
            yield from (asset for asset in assets if not asset.uri.startswith(BY_NAME))

    def _consumers_of(
        self, event: AssetEventRow, name: str | None, is_any_spelling: bool
    ) -> dict[LiveDag, str]:
        """The DAGs that are scheduled on an event's asset, and how each spells it."""
        found: dict[LiveDag, str] = {}
        if self._by_name:
            names = {event.uri, name}
            if name in (None, event.uri):  # Whoever updates it knows only its URI.
                names |= {asset.name for asset in self._defined() if asset.uri == event.uri}
            for reference in sorted(BY_NAME + each for each in names if each):
                consumers = self._consumers.get(normal_uri(reference), {}).items()
                found |= {dag: uri for (_, uri), dag in consumers if uri == reference}
        for (_, uri), dag in self._consumers.get(normal_uri(event.uri), {}).items():
            if uri == event.uri or is_any_spelling or _ignores_spelling(dag):
                found[dag] = uri
        return found

    def emit(self, update: AssetUpdate, by: Instance | None = None) -> AssetEventRow:
        core = self._core
        uri = self.uri_of(update.uri) if update.uri.startswith(BY_NAME) else update.uri
        event = AssetEventRow(core.new_id(), uri, update.extra, core.now)
        event.partition_key = update.partition_key
        if by:
            event.dag_id, event.run_id = by.task.run.row.dag_id, by.task.run.row.run_id
            event.task_id, event.map_index = by.task.indexed.task_id, by.index
            run = by.task.run.row
            if update.partition_key in (None, run.partition_key):
                event.partition_key, event.partition_date = run.partition_key, run.partition_date
        core.changes.put(ASSET_EVENT, event)
        is_any_spelling = by is not None and _ignores_spelling(by.task.run.dag)
        core.freshness.updated(event, by.task.run.row if by else None, is_any_spelling)
        for dag, uri in self._consumers_of(event, update.name, is_any_spelling).items():
            has_partitions = dag.row.partitions == "assets"
            # One partition does not make the whole asset new.
            if self._has_ended(dag) or (event.partition_key and not has_partitions):
                continue
            core.changes.put(ASSET_USE, AssetUseRow(dag.row.dag_id, event.id, uri))
            if has_partitions:
                self.look_at(dag)
            elif not dag.row.retired:  # Otherwise it is read from the store if the file comes back.
                dag.asset_events.setdefault(uri, []).append(event.id)
                core.timers.add(core.now, self.consume, dag)  # After the tick's other events.
        return event

    def observe(self, by: Instance, outcome: Succeeded) -> None:
        """Note the assets of a task that chooses them as it runs. An index speaks for no task."""
        run, spec = by.task.run, by.task.indexed.spec
        updated = {each.uri for each in outcome.assets if not each.uri.startswith("alias:")}
        reads, writes = set(outcome.read).difference(spec.inlets), updated.difference(spec.outlets)
        if (reads or writes) and by.index < 0:
            self.observed[run.dag, spec.task_id] = run.dag_index, reads, writes

    def consume(self, dag: LiveDag) -> None:
        """Start a run with all pending events, if the DAG's condition holds and it has room."""
        core, row = self._core, dag.row
        condition = dag.source and dag.dag_index and dag.dag_index.spec.schedule.assets
        if _ignores_spelling(dag):  # Events may have been stored while it had another spelling.
            for uri in sorted(dag.asset_events.keys() - row.assets.splitlines()):
                events = dag.asset_events.pop(uri)
                dag.asset_events.setdefault(normal_uri(uri), []).extend(events)
        if row.partitions == "assets":  # Its events wait in the store alone.
            dag.asset_events = {}
            self.look_at(dag)
            return
        if not (condition and holds(condition, dag.asset_events) and self.may_start(dag)):
            return
        date = core.now if dag.source and dag.source.semantics.asset_runs_have_dates else None
        key = new_run(
            core, dag, kind="asset_triggered", logical_date=date, interval=(date, date)
        ).key
        for uri, events in dag.asset_events.items():
            for event in events:
                core.changes.put(ASSET_USE, AssetUseRow(row.dag_id, event, uri, key))
        dag.asset_events = {}

    def may_start(self, dag: LiveDag) -> bool:
        """Whether assets may start a run now. If not, `consume` is called once that may change."""
        core, start_date = self._core, dag.row.start_date
        if not core.schedules.has_room(dag) or self._has_ended(dag):
            return False
        if start_date is not None and core.now < start_date:
            core.timers.add(start_date, self.consume, dag)
            return False
        return True

    def _has_ended(self, dag: LiveDag) -> bool:
        end_date = dag.dag_index.spec.schedule.end_date if dag.dag_index else None
        return end_date is not None and end_date < self._core.now

    def _watch(self, watch: Watch) -> None:
        dag = next(iter(self._wanted[watch].values()), None)
        if watch in self._watchers or dag is None or dag.source is None:
            return
        dispatches, (uri, trigger) = self._core.dispatches, watch
        workload = RunTrigger(next(dispatches.ids), dag.source, trigger, dag.row.dag_id, asset=uri)
        self._watchers[watch] = Dispatch(
            workload, LOOP, needs=(), owner=watch, conclude=self._watcher_ended
        )
        dispatches.start(self._watchers[watch])

    def _watcher_ended(self, dispatch: Dispatch, outcome: Outcome, at: float) -> None:
        watch = dispatch.owner
        assert isinstance(watch, tuple)
        del self._watchers[watch]
        if isinstance(outcome, Failed) and self._troubles.get(watch) != str(outcome.error):
            self._troubles[watch] = str(outcome.error)
            log.warning("The watcher of %s failed, and is restarted: %s", watch[0], outcome.error)
        self._core.timers.add(at + RESTART_WATCHER_AFTER, self._watch, watch)
