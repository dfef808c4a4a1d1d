"""The modules that this process imported from DAG folders: naming, importing and forgetting them.

A folder goes at the end of `sys.path`, so it hides nothing. Its modules are compiled from source
every time, since a `.pyc` cannot tell two edits within a second apart. Only modules that were
imported for a DAG are ever forgotten; the host's own are left alone.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import TYPE_CHECKING

from runtime.loading.digests import Stamp, digest, stamp_of
from runtime.loading.failures import is_inside
from runtime.sdk.protocol import current_channel
from runtime.sdk.support.semantics import Semantics, current_semantics

if TYPE_CHECKING:
    from runtime.sdk.decorators.dags import DAG

_RESERVED = sys.stdlib_module_names | {"__main__", "airflow", "runtime"}


@dataclass(eq=False)
class Imported:
    """One execution of a file."""

    name: str
    module: ModuleType
    path: str
    stamp: Stamp | None
    text: str
    is_stored: bool  # The text is an old version's, not the disk's.
    semantics: Semantics = field(default_factory=current_semantics.get)
    dags: list[DAG] = field(default_factory=list)  # Those that it registered or holds as globals.
    sizes: dict[int, int] = field(default_factory=dict)  # By a DAG's id(), its tasks at the end.
    children: list[Imported] = field(default_factory=list)  # What it was the first to import.
    is_current: bool = True

    def uses(self, other: Imported) -> bool:
        """Errs towards yes: Python does not report the import of a module that it already has."""
        if other in self.children or self.name.startswith(other.name + "."):
            return True
        return other.leaf in self._words

    @property
    def leaf(self) -> str:
        return self.name.rpartition(".")[2]

    @cached_property
    def _words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", self.text))


_lock = threading.RLock()
_folders: dict[str, bool] = {}  # True if we put it on `sys.path`, False if the host had.
_in_front = ""  # The folder that was used last.
_imported: dict[str, Imported] = {}
_namespaces: set[str] = set()  # Folders with no `__init__.py` that were imported as packages.
_importer: ContextVar[Imported | None] = ContextVar("importer", default=None)


class _Loader(SourceFileLoader):
    """Runs a file's present text, or the text that it is given, and keeps a record of it."""

    def __init__(self, name: str, path: str, text: str | None = None) -> None:
        super().__init__(name, path)
        self._text = text

    def exec_module(self, module: ModuleType) -> None:
        stamp, is_stored = stamp_of(self.path), self._text is not None
        text = read_source(self.path) if self._text is None else self._text
        self.record = record = Imported(self.name, module, self.path, stamp, text, is_stored)
        if importer := _importer.get():
            importer.children.append(record)
        token = _importer.set(record)
        try:
            _execute(record)
        finally:
            _importer.reset(token)
        with _lock:
            if sys.modules.get(self.name) is module:
                _imported[self.name] = record


def read_source(path: str) -> str:
    with open(path, "rb") as file:
        return importlib.util.decode_source(file.read())


def _execute(record: Imported) -> None:
    from runtime.sdk.decorators.dags import DAG, collect

    code = compile(record.text, record.path, "exec", dont_inherit=True)
    with collect() as registered:
        exec(code, vars(record.module))
    # Not isinstance, which would wake lazy proxies by asking for their __class__.
    held = [value for value in vars(record.module).values() if issubclass(type(value), DAG)]
    record.dags = list({id(dag): dag for dag in (*registered, *held)}.values())
    record.sizes = {id(dag): len(dag.task_dict) for dag in record.dags}


class _Finder:
    """Stands just before Python's own search of `sys.path`, and takes over the folders' files."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or not (places := _places(spec)):
            return spec
        added = [ours for folder, ours in [*_folders.items()] if is_inside(places[0], folder)]
        if any(added) and path is None and (installed := _find_after_path(name)):
            return installed
        is_for_dag = any(added) or (added and current_channel.get(None) is not None)
        if is_for_dag and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, places[0])
        elif is_for_dag and spec.origin is None:
            _namespaces.add(name)
        return spec


def _places(spec: ModuleSpec) -> list[str]:
    return [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())


def _find_after_path(name: str) -> ModuleSpec | None:
    """Editable installs are found only after `sys.path`, and a folder must not hide them."""
    later = sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]
    return next(filter(None, (finder.find_spec(name, None) for finder in later)), None)


def use_folders(folders: Sequence[str]) -> None:
    """Make these importable, ahead of any others that were used before."""
    global _in_front
    with _lock:
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
        for folder in folders:
            if folder not in _folders:
                _folders[folder] = all(os.path.abspath(entry) != folder for entry in sys.path)
        others = [folder for folder in _folders if folder not in folders]
        ours = [folder for folder in (*folders, *others) if _folders[folder]]
        sys.path[:] = [entry for entry in sys.path if entry not in ours] + ours
        # Python's listing of a folder may predate the file that is about to be imported.
        for entry in sys.path_importer_cache.copy():
            if entry.startswith(tuple(folders)):
                sys.path_importer_cache.pop(entry, None)
        if others and folders[0] != _in_front:
            _make_room(folders)
        _in_front = folders[0]


def _make_room(folders: Sequence[str]) -> None:
    """Give up the module names that another folder took and that these folders also have."""
    for name, record in list(_imported.items()):
        is_here = any(is_inside(record.path, folder) for folder in folders)
        if not is_here and PathFinder.find_spec(name.partition(".")[0], folders):
            _unregister(record)
    _drop_empty_namespaces()


def _drop_empty_namespaces() -> None:
    for name in sorted(_namespaces, reverse=True):
        if not any(other.startswith(f"{name}.") for other in sys.modules.copy()):
            _namespaces.discard(name)
            _remove(name, sys.modules.get(name))


def host_path() -> list[str]:
    """`sys.path` without the folders that we added."""
    return [entry for entry in sys.path if not _folders.get(entry)]


def release_folder(folder: str) -> None:
    """Undo `use_folders`, and forget what was imported from the folder."""
    with _lock:
        _forget(record for record in _imported.values() if is_inside(record.path, folder))
        _drop_empty_namespaces()
        if _folders.pop(folder, False) and folder in sys.path:
            sys.path.remove(folder)
        if not _folders and _Finder in sys.meta_path:
            sys.meta_path.remove(_Finder)


def module_name(path: str, root: str) -> tuple[str, bool]:
    """The name for a DAG file's module, and whether `import` finds the file by that name.

    It is the path below the folder, with dots, unless that already means something else.
    """
    relative = os.path.relpath(path, root)
    stem, extension = os.path.splitext(relative)
    parts = stem.removesuffix(os.sep + "__init__").split(os.sep)
    if extension == ".py" and "." not in stem and _is_free(parts, path, root):
        return ".".join(parts), True
    slug = re.sub(r"\W", "_", stem)
    return f"_dag_{slug}_{digest(os.fsencode(relative))[:6]}", False


def _is_free(parts: list[str], path: str, root: str) -> bool:
    if parts[0] in _RESERVED or _find_after_path(parts[0]):
        return False
    outside = PathFinder.find_spec(parts[0], host_path())
    if outside and outside.origin and not is_inside(os.path.abspath(outside.origin), root):
        return False
    place = root
    for part in parts:
        place = os.path.join(place, part)
        package, plain = os.path.join(place, "__init__.py"), place + ".py"
        if path == package:
            return True
        if os.path.isfile(package) if path == plain else _hides_folder(plain, package):
            return False
    return True


def _hides_folder(plain: str, package: str) -> bool:
    return os.path.isfile(plain) and not os.path.isfile(package)


def import_file(path: str, root: str, *, afresh: bool = False) -> Imported:
    """Import a DAG file once. `afresh` runs it directly, even if an import of it is stuck."""
    name, is_importable = module_name(path, root)
    with _lock:
        for other in list(_imported.values()):
            if other.is_stored and (other.path == path or other.leaf in read_source(path)):
                _unregister(other)
            elif other.path == path and other.semantics != current_semantics.get():
                _forget([other])  # A file of the other kind imported it.
    if is_importable and not afresh:
        if name not in sys.modules or _is_ours(name):
            importlib.import_module(name)
        if (record := _imported.get(name)) and record.path == path:
            return record
    return run_file(name, path)


def run_file(name: str, path: str, text: str | None = None) -> Imported:
    """Run a file, or `text` in its place. Text takes the module's name only if that is free."""
    loader = _Loader(name, path, text)
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    if name not in sys.modules or (text is None and _is_ours(name)):
        sys.modules[name] = module
    try:
        loader.exec_module(module)
    except BaseException:
        if sys.modules.get(name) is module:
            del sys.modules[name]
        raise
    return loader.record


def _is_ours(name: str) -> bool:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return spec is not None and isinstance(spec.loader, _Loader)


def imported() -> list[Imported]:
    with _lock:
        return list(_imported.values())


def with_helpers(record: Imported) -> list[Imported]:
    """The record and all that it uses, directly or not."""
    reached, rest = [record], [other for other in imported() if other is not record]
    for user in reached:
        used = [other for other in rest if user.uses(other)]
        reached += used
        rest = [other for other in rest if other not in used] if used else rest
    return reached


def forget(paths: Iterable[str]) -> None:
    """Have these files, and the modules that use them, run again when next imported."""
    wanted = set(paths)
    with _lock:
        _forget(record for record in _imported.values() if record.path in wanted)


def forget_edited() -> None:
    forget(record.path for record in imported() if record.stamp != stamp_of(record.path))


def _forget(records: Iterable[Imported]) -> None:
    queue = list(records)
    for record in queue:
        if record.is_current:
            record.is_current = False
            _unregister(record)
            queue += [user for user in _imported.values() if user.uses(record)]


def _unregister(record: Imported) -> None:
    _imported.pop(record.name, None)
    _remove(record.name, record.module)


def _remove(name: str, module: ModuleType | None) -> None:
    if module is not None and sys.modules.get(name) is module:
        del sys.modules[name]
        package, _, attribute = name.rpartition(".")
        # Otherwise `from package import module` would go on finding the old one.
        if package in sys.modules and vars(sys.modules[package]).get(attribute) is module:
            delattr(sys.modules[package], attribute)
