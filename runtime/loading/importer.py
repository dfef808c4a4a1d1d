"""Imports a version of a DAG's code into this process, and undoes what that did to the process."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from weakref import WeakSet

from runtime import airflow
from runtime.airflow import children, finder
from runtime.loading import isolation, module_set, modules, objects, overlay, pools, spawned
from runtime.loading.airflow_home import AirflowHome, plugin_modules
from runtime.loading.code_cache import Imported
from runtime.loading.module_set import ModuleSet
from runtime.loading.scope import importing
from runtime.loading.steadiness import ImportWatch, Libraries, import_libraries
from runtime.loading.stored_files import Ask, StoredFiles, fetch
from runtime.sdk.protocol import Channel
from runtime.sdk.workloads import Source

_importers: WeakSet[Importer] = WeakSet()  # Several runtimes in one process may share a folder.


class Importer:
    """Owns the folders that one `DagCodeCache` has made importable.

    With `owns_process` there is only one source, whose modules need not be kept apart.
    """

    def __init__(self, *, owns_process: bool) -> None:
        self._owns_process = owns_process
        self._prepared: dict[Source, StoredFiles] = {}
        self._watch: ImportWatch | None = None
        self._folders: set[str] = set()
        _importers.add(self)

    def run(self, source: Source, dag_id: str, channel: Channel, ask: Ask) -> Imported:
        self._folders.update(modules.folders_of(source))
        if source.airflow:
            finder.install_for(self)
        with importing(source, channel):
            if source.module is not None:
                return Imported({dag_id: objects.rebuild(source, dag_id)})
            return self._import(source, self._prepared.get(source) or fetch(source, ask))

    @contextmanager
    def watching(self) -> Iterator[ImportWatch]:
        """In a process that it owns, note what the import meanwhile does."""
        self._watch = ImportWatch()
        try:
            yield self._watch
        finally:
            self._watch = None

    def prepare(self, source: Source, libraries: Libraries, channel: Channel) -> bool:
        """Do all of an import but run the folder's code, so that each fork has only that to do.

        False if the libraries themselves ran such code, or made a DAG. Raises `LoadFailed`.
        """
        from runtime.sdk.decorators.dags import collect

        self._prepared[source] = files = fetch(source, channel.ask_blocking)
        files.compile_ahead()
        with importing(source, channel), collect() as made:
            import_libraries(libraries)
            airflow.warm_providers()
        paths = (getattr(module, "__dict__", {}).get("__file__") for module in sys.modules.values())
        return not (made or any(map(modules.is_in_folder, filter(None, list(paths)))))

    def close(self) -> None:
        """Undo what imports did to `sys.path`, `sys.modules` and `sys.meta_path`."""
        finder.release(self)
        ours, self._folders = self._folders, set()
        folders = ours.difference(*(other._folders for other in list(_importers)))
        for folder in folders:
            modules.release_folder(folder)
        isolation.release_folders(folders)
        if not modules.has_folders():
            children.remove_from_path()
            spawned.remove_from_path()
            overlay.uninstall()
            pools.uninstall()
            module_set.remove_finder()

    def _import(self, source: Source, files: StoredFiles) -> Imported:
        if files.needs_overlay:
            overlay.install()
        spawned.add_to_path()
        if not self._owns_process:
            pools.install()
        owner = ModuleSet(files) if self._owns_process else isolation.set_for(source, files)
        with self._watch.following(owner) if self._watch else nullcontext():
            plugins = plugin_modules(source, files) if source.airflow else []
            home = AirflowHome(source, owner, files, plugins) if source.airflow else None
            record = owner.import_file(source)
            own = [other for other in owner.finished if files.module_at(other.path) is not None]
            # Where no helper is stored, the set is this file's alone.
            holders = [*(own if len(files.modules) > 1 else owner.finished), record]
            dags = {dag.dag_id: dag for holder in holders for dag in holder.dags}
            if home:
                kept, refusals = home.admit(list(dags.values()))
                dags = {dag.dag_id: dag for dag in kept if dag.dag_id not in refusals}
        overlay.assign(files, dags.values())
        for dag_id, templates in files.templates.items():
            if dag_id in dags:
                dags[dag_id].stored_templates = templates
        return Imported(dags, owner)
