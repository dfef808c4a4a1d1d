"""The DAG objects that this process has, and how it imports those that it lacks."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakSet

from msgspec.structs import replace

from runtime import airflow
from runtime.airflow import finder
from runtime.commands.load_report import FoundDag
from runtime.errors import suggestion
from runtime.loading import modules, objects
from runtime.loading.digests import contradicts
from runtime.loading.failures import LoadFailed, describe_failure
from runtime.loading.modules import Imported
from runtime.loading.scope import folders_of, importing
from runtime.sdk.protocol import Channel
from runtime.sdk.workloads import Source

if TYPE_CHECKING:
    from runtime.sdk.decorators.dags import DAG

__all__ = ["DagCodeCache", "LoadFailed"]

_TEXTS_KEPT = 4  # Stored versions of one file that stay loaded.
_libraries: WeakSet[DagCodeCache] = WeakSet()  # Several runtimes in one process may share a folder.


@dataclass
class _Entry:
    dags: dict[str, DAG]
    record: Imported | None = None


class DagCodeCache:
    """Safe on any thread. Each source is imported on its own, so a slow one holds up no other."""

    def __init__(self, import_timeout: float = 30.0) -> None:
        self._import_timeout = import_timeout
        self._objects: dict[str, DAG] = {}
        self._entries: dict[Source, _Entry] = {}
        self._by_path: dict[str, list[Source]] = {}  # Oldest first.
        self._newest: dict[str, Source] = {}  # The last that was asked for from the disk.
        self._pending: dict[Source, Future[_Entry]] = {}
        self._folders: set[str] = set()
        self._lock = threading.Lock()
        _libraries.add(self)

    def add(self, dag: DAG, timezone: str) -> FoundDag:
        """Keep a DAG that the program built itself."""
        found = objects.describe(dag, timezone)
        self._objects[dag.dag_id] = dag
        return found

    def get(self, source: Source, dag_id: str) -> DAG | None:
        """The DAG, if having it takes no import."""
        if source.module is not None and source.text is None and dag_id in self._objects:
            return self._objects[dag_id]
        entry = self._entry(source)
        if entry is None or (entry.record is not None and not entry.record.is_current):
            return None
        return entry.dags.get(dag_id)

    def load_blocking(self, source: Source, dag_id: str, channel: Channel) -> DAG:
        """The DAG, imported on this thread if need be. Raises `LoadFailed`."""
        if (dag := self.get(source, dag_id)) is not None:
            return dag
        future, is_ours = self._claim(source)
        if is_ours:
            self._fulfil(future, source, dag_id, channel)
        return _pick(future.result(), source, dag_id)

    async def load(self, source: Source, dag_id: str, channel: Channel) -> DAG:
        """As `load_blocking`, in a thread that is abandoned after the import timeout."""
        if (dag := self.get(source, dag_id)) is not None:
            return dag
        future, is_ours = self._claim(source)
        if is_ours:
            threading.Thread(
                target=contextvars.copy_context().run,
                args=(self._fulfil, future, source, dag_id, channel),
                name="runtime-import",
                daemon=True,
            ).start()
        try:
            async with asyncio.timeout(self._import_timeout):
                entry = await asyncio.wrap_future(future)
        except TimeoutError:
            raise LoadFailed(
                f"Importing {source.path} took more than {self._import_timeout:g} s. "
                "Move slow work into a task, or raise import_timeout."
            ) from None
        return _pick(entry, source, dag_id)

    def close(self) -> None:
        """Undo what imports did to `sys.path`, `sys.modules` and `sys.meta_path`."""
        finder.release(self)
        folders, self._folders = self._folders, set()
        for folder in folders.difference(*(other._folders for other in list(_libraries))):
            modules.release_folder(folder)

    def _entry(self, source: Source) -> _Entry | None:
        """For a stored text, the import of the same revision from the disk will do."""
        entry = self._entries.get(source)
        if entry is None and source.text is not None:
            return self._entries.get(replace(source, text=None))
        return entry

    def _claim(self, source: Source) -> tuple[Future[_Entry], bool]:
        with self._lock:
            if future := self._pending.get(source):
                return future, False
            future = self._pending[source] = Future()
            future.set_running_or_notify_cancel()  # So that no one waiter can cancel it for all.
            return future, True

    def _fulfil(
        self, future: Future[_Entry], source: Source, dag_id: str, channel: Channel
    ) -> None:
        result: _Entry | LoadFailed
        try:
            self._folders.update(folders_of(source))
            if source.airflow:
                finder.install_for(self)
            with importing(source, channel):
                result = self._import(source, dag_id)
                if source.airflow and dag_id in result.dags:
                    airflow.warm(result.dags[dag_id])
        except BaseException as error:
            # Code that works is better than none while one of its helper modules is broken.
            result = self._entry(source) or _failure(error, source)
        with self._lock:
            del self._pending[source]
        if isinstance(result, LoadFailed):
            future.set_exception(result)
        else:
            future.set_result(result)

    def _import(self, source: Source, dag_id: str) -> _Entry:
        if source.module is not None:
            return self._keep(source, _Entry({dag_id: objects.rebuild(source, dag_id)}))
        modules.forget_edited()
        root = source.folder
        if source.text is None:
            self._newest[source.path] = source
            self._forget_other_revision(source)
            is_stuck = any(s.path == source.path and s != source for s in self._pending.copy())
            record = modules.import_file(source.path, root, afresh=is_stuck)
        else:
            name, _ = modules.module_name(source.path, root)
            record = modules.run_file(name, source.path, source.text)
        dags = {dag.dag_id: dag for dag in record.dags}
        if dag_id not in dags:
            for helper in modules.with_helpers(record):
                dags = {dag.dag_id: dag for dag in helper.dags} | dags
        entry = _Entry(dags, record)
        # The file may have been edited again, and must not be remembered as what it is not.
        return entry if contradicts(source.revision, record.text) else self._keep(source, entry)

    def _forget_other_revision(self, source: Source) -> None:
        for other in tuple(self._by_path.get(source.path, ())):
            entry = self._entries.get(other)
            is_other = other.text is None and other != source
            if is_other and entry and entry.record and entry.record.is_current:
                modules.forget(record.path for record in modules.with_helpers(entry.record))

    def _keep(self, source: Source, entry: _Entry) -> _Entry:
        with self._lock:
            self._entries[source] = entry
            if source.module is None:
                known = [s for s in self._by_path.get(source.path, ()) if s != source] + [source]
                on_disk = [s for s in known if s.text is None]
                kept = [s for s in on_disk if s == self._newest[s.path]] or on_disk[-1:]
                kept += [s for s in known if s.text is not None][-_TEXTS_KEPT:]
                self._by_path[source.path] = kept
                for dropped in set(known).difference(kept):
                    del self._entries[dropped]
        return entry


def _pick(entry: _Entry, source: Source, dag_id: str) -> DAG:
    if dag_id in entry.dags:
        return entry.dags[dag_id]
    remedy = suggestion(dag_id, entry.dags, "It must define the same DAGs in every process.")
    raise LoadFailed(f"Importing {source.path} gave no DAG {dag_id!r}. {remedy}")


def _failure(error: BaseException, source: Source) -> LoadFailed:
    if isinstance(error, LoadFailed):
        return error
    found = describe_failure(error, source.path, source.folder)
    place = f"{source.path}, line {found.line}," if found.line else source.path or source.module
    failure = LoadFailed(f"{place} could not be imported: {found.message}")
    failure.__cause__ = error
    return failure
