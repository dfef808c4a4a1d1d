"""The DAG objects that this process has, and how it imports those that it lacks."""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from runtime.commands.load_report import FoundDag
from runtime.errors import suggestion
from runtime.loading import objects
from runtime.loading.failures import DagMissing, LoadFailed, describe_failure
from runtime.sdk.protocol import Channel, GetFiles
from runtime.sdk.workloads import Source

if TYPE_CHECKING:
    from runtime.loading.importer import Importer
    from runtime.loading.module_set import ModuleSet
    from runtime.loading.stored_files import Ask
    from runtime.sdk.decorators.dags import DAG

__all__ = ["DagCodeCache", "LoadFailed"]


class Imported(Struct):
    """The DAGs of one imported source."""

    dags: dict[str, DAG]
    modules: ModuleSet | None = None  # None for a DAG object.


class DagCodeCache:
    """Owns the DAGs that this process has imported, each from the stored files of its version.

    Safe on any thread. Each source is imported on its own, so a slow one holds up no other.
    With `owns_process` there is only one source, whose modules need not be kept apart.
    """

    def __init__(self, import_timeout: float = 30.0, *, owns_process: bool = False) -> None:
        self.sources_in_use: Callable[[], Collection[Source]] = tuple
        """Those that stay loaded when another version of their file is."""
        self._import_timeout = import_timeout
        self._owns_process = owns_process
        self._objects: dict[str, DAG] = {}
        self._previous: dict[tuple[Source, str], DAG] = {}
        self._replaced: dict[str, tuple[Source, DAG]] = {}
        self._serial = itertools.count()
        self._entries: dict[Source, Imported] = {}
        self._by_path: dict[str, list[Source]] = {}
        self._asked_last: dict[str, Source] = {}  # By path. An earlier import may end later.
        self._pending: dict[Source, Future[Imported]] = {}
        self._importer: Importer | None = None
        self._lock = threading.Lock()

    @property
    def importer(self) -> Importer:
        """Made at its first use: a program that has only its own DAG objects needs none."""
        from runtime.loading.importer import Importer

        with self._lock:
            self._importer = self._importer or Importer(owns_process=self._owns_process)
            return self._importer

    def add(self, dag: DAG) -> None:
        """Keep a DAG that the program built itself."""
        self._objects[dag.dag_id] = dag

    def add_previous(self, dag: DAG, timezone: str) -> FoundDag:
        """Keep an earlier form of a DAG, under a source that no other object has."""
        found = objects.describe(dag, timezone)
        found.source = self._keep_previous(found.source, dag)
        return found

    def set_aside(self, source: Source, dag_id: str) -> Source:
        """Make an object that is about to be replaced a previous one, and give its new source."""
        self._replaced[dag_id] = source, self._objects[dag_id]
        return self._keep_previous(source, self._objects[dag_id])

    def drop_previous(self, source: Source, dag_id: str) -> None:
        del self._previous[source, dag_id]

    def _keep_previous(self, source: Source, dag: DAG) -> Source:
        source = replace(source, text_digest=f"previous {next(self._serial)}")
        self._previous[source, dag.dag_id] = dag
        return source

    def get(self, source: Source, dag_id: str, *, even_outdated: bool = False) -> DAG | None:
        """The DAG, if having it takes no import."""
        if self._previous and (earlier := self._previous.get((source, dag_id))) is not None:
            return earlier
        if source.module is not None and dag_id in self._objects:
            replaced = self._replaced.get(dag_id)  # Work may be on its way with the old source.
            return replaced[1] if replaced and replaced[0] == source else self._objects[dag_id]
        entry = self._entries.get(source)
        if entry is None or (entry.modules and not entry.modules.is_current and not even_outdated):
            return None
        return entry.dags.get(dag_id)

    def load_blocking(
        self, source: Source, dag_id: str, channel: Channel, files: dict[str, bytes] | None = None
    ) -> DAG:
        """The DAG, imported on this thread if need be. Raises `LoadFailed`.

        Unless the version's `files` are given, by digest, the channel is asked for them.
        """

        def ask(request: GetFiles) -> dict[str, bytes]:
            return channel.ask_blocking(request) if files is None else files

        if (dag := self.get(source, dag_id)) is not None:
            return dag
        run = partial(self.importer.run, source, dag_id, channel, ask)
        future, is_ours = self._claim(source)
        if is_ours:
            self._fulfil(future, source, run)
        return _pick(future.result(), source, dag_id)

    async def load(self, source: Source, dag_id: str, channel: Channel) -> DAG:
        """As `load_blocking`, in a thread that is abandoned after the import timeout."""
        loop = asyncio.get_running_loop()

        def ask(request: GetFiles) -> dict[str, bytes]:
            return asyncio.run_coroutine_threadsafe(channel.ask(request), loop).result()

        return await self._load(source, dag_id, channel, ask)

    async def load_found(self, found: FoundDag, channel: Channel) -> DAG:
        """As `load`, for a version that is not stored yet."""
        contents = found.files | {found.source.text_digest: (found.text or "").encode()}
        return await self._load(found.source, found.spec.dag_id, channel, lambda _: contents)

    def close(self) -> None:
        """Undo what imports did to `sys.path`, `sys.modules` and `sys.meta_path`."""
        if self._importer:
            self._importer.close()

    async def _load(self, source: Source, dag_id: str, channel: Channel, ask: Ask) -> DAG:
        if (dag := self.get(source, dag_id)) is not None:
            return dag
        # Our own modules are imported here, since two threads that began that could deadlock.
        run = partial(self.importer.run, source, dag_id, channel, ask)
        future, is_ours = self._claim(source)
        if is_ours:
            threading.Thread(
                target=contextvars.copy_context().run,
                args=(self._fulfil, future, source, run),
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

    def _claim(self, source: Source) -> tuple[Future[Imported], bool]:
        with self._lock:
            if future := self._pending.get(source):
                return future, False
            future = self._pending[source] = Future()
            self._asked_last[source.path] = source
            future.set_running_or_notify_cancel()  # So that no one waiter can cancel it for all.
            return future, True

    def _fulfil(
        self, future: Future[Imported], source: Source, run: Callable[[], Imported]
    ) -> None:
        result: Imported | LoadFailed
        try:
            self._keep(source, result := run())
        except BaseException as error:
            # An earlier import of the same files is better than none.
            result = self._entries.get(source) or _failure(error, source)
        with self._lock:
            del self._pending[source]
        if isinstance(result, LoadFailed):
            future.set_exception(result)
        else:
            future.set_result(result)

    def _keep(self, source: Source, entry: Imported) -> None:
        """Of the file's other imports, the latest of each version that is in use stays."""
        with self._lock:
            self._entries[source] = entry
            if source.module is not None:
                return
            others = [other for other in self._by_path.get(source.path, ()) if other != source]
            in_use = {each.files for each in self.sources_in_use()} if others else set()
            kept = {other.files: other for other in others if other.files in in_use}
            kept[source.files] = source
            if (last := self._asked_last[source.path]) in others:
                kept[last.files] = last
            self._by_path[source.path] = list(kept.values())
            for dropped in {*others, source}.difference(kept.values()):
                del self._entries[dropped]


def _pick(entry: Imported, source: Source, dag_id: str) -> DAG:
    if dag_id in entry.dags:
        return entry.dags[dag_id]
    remedy = suggestion(dag_id, entry.dags, "It must define the same DAGs in every process.")
    raise DagMissing(f"Importing {source.path} gave no DAG {dag_id!r}. {remedy}")


def _failure(error: BaseException, source: Source) -> LoadFailed:
    if isinstance(error, LoadFailed):
        return error
    found = describe_failure(error, source.path, source.folder)
    place = f"{source.path}, line {found.line}," if found.line else source.path or source.module
    failure = LoadFailed(f"{place} could not be imported: {found.message}")
    failure.__cause__ = error
    return failure
