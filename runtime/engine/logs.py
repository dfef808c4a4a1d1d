"""Gathers what attempts log, and stores it masked and capped with each tick."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from runtime.core.model import Instance
from runtime.engine.log_copier import LogCopier
from runtime.engine.log_indexer import LogIndexer
from runtime.executors.outcomes import storable
from runtime.sdk.masking import mask
from runtime.sdk.workloads import ExecuteCallback, Source, Workload
from runtime.stores.tables.runs import LOG, LogRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

Place = tuple[int, str, int, int]
"""Run, task id, map index and try."""

STOPPED = {"timeout": "it ran out of time", "user": "on request", "shutdown": "the runtime stopped"}

log = logging.getLogger("runtime")


class Logs:
    """Owns the text that awaits the next commit, and the size of each live attempt's log."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._pending: dict[Place, list[bytes]] = {}
        self._airflows: dict[Place, Source] = {}  # Those of `_pending` that may be copied.
        self._numbers: dict[int, int] = {}  # By workload, of its last notice in `_pending`.
        self.copier = LogCopier(engine)
        self.indexer = LogIndexer(engine)
        self._sizes: dict[int, dict[Place, int]] = {}  # By run, for as long as it is live.

    def write(self, workload: Workload, text: str, number: int = 0) -> None:
        """The `number` is committed with the text, so that the next leader knows a repeat."""
        if number and (instance := self._adoptable(workload.id)):
            if (workload.id, number) <= (instance.ensure_detail().logged or ()):
                return
            self._numbers[workload.id] = number
        if workload.run is None:
            log.info("Watcher of %s: %s", getattr(workload, "asset", ""), mask(text).rstrip())
            return
        if isinstance(workload, ExecuteCallback) and workload.lapse:  # It has no run to keep a log.
            log.info("Callback of %s: %s", workload.lapse.uri, mask(text).rstrip())
            return
        index = workload.map_index if workload.task_id else -1
        place = workload.run.key, workload.task_id or "", index, workload.try_number
        sizes, limit = self._sizes.setdefault(place[0], {}), self._engine.settings.max_log_size
        room = limit - sizes.get(place, 0)
        if room < 0:
            return
        data = storable(text, workload).encode()
        sizes[place] = limit - room + len(data)
        if len(data) > room:
            cut = f"\n[The log was cut here, at {limit:,} bytes: the max_log_size setting.]\n"
            data = (data[:room].decode(errors="ignore") + cut).encode()
        self._pending.setdefault(place, []).append(data)
        if workload.source.semantics.airflow_folder:
            self._airflows[place] = workload.source
        self._engine.tick.wake()

    def flush(self) -> None:
        core = self._engine.core
        for stopped in core.changes.stops:
            if isinstance(stopped.owner, Instance) and stopped.stopped:
                self.write(stopped.workload, f"Stopped: {STOPPED[stopped.stopped]}.\n")
        if not self._pending:
            return
        for workload_id, number in self._numbers.items():
            if instance := self._adoptable(workload_id):
                instance.ensure_detail().logged = workload_id, number
                core.changes.instances[instance.key] = instance
        self._numbers.clear()
        for place, parts in self._pending.items():
            core.changes.put(LOG, row := LogRow(*place, core.new_id(), b"".join(parts)))
            self.indexer.count(len(row.text))
            if source := self._airflows.pop(place, None):
                self.copier.owe(row, source)
        self._pending.clear()
        if len(self._sizes) > 2 * (len(core.runs.live) + len(core.callbacks.pending)) + 64:
            self._sizes = {
                run: sizes for run, sizes in self._sizes.items() if run in core.runs.live
            }

    def _adoptable(self, workload_id: int) -> Instance | None:
        """The workload's instance, if the next leader would take the workload over."""
        dispatch = self._engine.core.dispatches.active.get(workload_id)
        owner = dispatch.owner if dispatch and not dispatch.stopped else None
        return (
            owner
            if isinstance(owner, Instance) and owner.detail and owner.detail.dispatch
            else None
        )
