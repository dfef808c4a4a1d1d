"""Keeps versions apart in the runtime's own process, which has many DAGs and one `sys.modules`.

An attempt that is under way when a deploy comes, a trigger of an older run, and two subfolders with
a `helper.py` each all need one name to mean several modules. So each set of modules has an
`__import__` of its own. `sys.modules` is for those that look there, such as `pickle`: it has the
module itself or, once a name has several, a stand-in for the caller's.
"""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import os
import sys
import threading
from collections.abc import Collection, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from weakref import WeakSet

from runtime.loading import modules
from runtime.loading.module_set import (
    Imported,
    ModuleSet,
    current_set,
    is_hosts,
    is_ours,
    published,
    running_set,
    withdraw,
)
from runtime.loading.stored_files import StoredFiles
from runtime.sdk.workloads import Source

_lock = threading.RLock()
_sets: WeakSet[IsolatedSet] = WeakSet()
_shared: WeakSet[IsolatedSet] = WeakSet()  # Those with helpers, which further versions may join.
_awaited: dict[int, Imported] = {}  # By thread.


class IsolatedSet(ModuleSet):
    """Owns the modules of versions that agree on every file, and so share their helpers' state."""

    def __init__(self, source: Source) -> None:
        super().__init__(StoredFiles(source.folder))
        self._kind = _kind(source)
        self._revisions: dict[str, str] = {}  # By DAG file.
        self._meanings: dict[str, str] = {}
        self._builtins: dict[str, Any] = {}

    def may_take(self, source: Source, files: StoredFiles, meanings: Mapping[str, str]) -> bool:
        return (
            self.is_current
            and self._kind == _kind(source)
            and self._revisions.get(source.path, source.revision) == source.revision
            and files.agrees_with(self.files)
            and all(self._meanings.get(name, place) == place for name, place in meanings.items())
        )

    def take(self, source: Source, files: StoredFiles, meanings: Mapping[str, str]) -> None:
        self._revisions[source.path] = source.revision
        self._meanings.update(meanings)
        self.files.add(files.modules, files.read, files.listings, files.absent, files.links)
        self._builtins.update(vars(builtins), __import__=self._import_statement)
        for name in [name for name in published if name.rpartition(".")[2] in files.names]:
            if name not in self.modules:
                _stand_in_for(name, published[name])

    def import_module(self, name: str) -> ModuleType:
        package, _, leaf = name.rpartition(".")
        parent = self.import_module(package) if package else None
        while (record := self.modules.get(name)) and _wait_for(record):
            pass  # If it failed on the other thread, it is run again here.
        if record:
            return record.module
        spec = self._find_own(name, parent)
        if spec is None:
            return importlib.import_module(name)
        record = Imported(importlib.util.module_from_spec(spec), spec.origin or "")
        if self.modules.setdefault(name, record) is not record:
            return self.import_module(name)
        self._run(name, record)
        if parent is not None:
            is_own = package in self.modules
            setattr(parent, leaf, record.module if is_own else sys.modules[name])
        return record.module

    def run(self, spec: ModuleSpec, module: ModuleType) -> Imported:
        known = self.modules.get(spec.name)
        if known and known.module is not module and sys.modules.get(spec.name) is module:
            published[spec.name] = module  # Python has looked for what only this set still had.
            _stand_in_for(spec.name, known.module)
            return known
        return super().run(spec, module)

    def _find_own(self, name: str, parent: ModuleType | None) -> ModuleSpec | None:
        if is_hosts(name) or name.partition(".")[0] in modules.RESERVED:
            return None
        token = current_set.set(self)
        try:
            spec = self.find(name, None if parent is None else getattr(parent, "__path__", []))
        finally:
            current_set.reset(token)
        if spec is None and name in published:  # Only another version has it.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec if spec and is_ours(spec) else None

    def _import_statement(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if level:
            package = (globals or {}).get("__package__")
            name = importlib.util.resolve_name("." * level + name, package)
        top = name.partition(".")[0]
        if top in modules.RESERVED or (top not in self.files.names and is_hosts(top)):
            return builtins.__import__(name, globals, locals, fromlist or ())
        module = self.import_module(name)
        if not fromlist:
            return self.import_module(top)
        if name not in self.modules and top not in self.files.names:
            return builtins.__import__(name, globals, locals, fromlist)
        if hasattr(module, "__path__"):
            for item in getattr(module, "__all__", ()) if "*" in fromlist else fromlist:
                self._import_from(module, name, item)
        return module

    def _import_from(self, module: ModuleType, name: str, item: str) -> None:
        try:
            if not hasattr(module, item):
                self.import_module(f"{name}.{item}")
        except ModuleNotFoundError as error:
            if error.name != f"{name}.{item}":  # Else the statement says what is missing.
                raise

    def _take_over(self) -> None:
        ModuleSet.last = self

    def _execute(self, record: Imported) -> None:
        vars(record.module)["__builtins__"] = self._builtins
        super()._execute(record)

    def _publish(self, name: str, module: ModuleType) -> None:
        leaf = name.rpartition(".")[2]
        with _lock:
            super()._publish(name, module)
            is_wanted = any(leaf in other.files.names for other in _shared if other is not self)
            if name in published and (is_wanted or published[name] is not module):
                _stand_in_for(name, module)


def set_for(source: Source, files: StoredFiles) -> IsolatedSet:
    """The set that the version may run in, with its files added."""
    is_shared, meanings = len(files.modules) > 1, _meanings(source, files)
    with _lock:
        fitting = [each for each in _shared if is_shared and each.may_take(source, files, meanings)]
        fitting.sort(key=lambda each: sum(place in each.files.modules for place in files.modules))
        found = fitting[-1] if fitting else IsolatedSet(source)
        found.take(source, files, meanings)
        _sets.add(found)
        if is_shared:
            _shared.add(found)
        return found


def outdate(paths: Collection[str]) -> None:
    """Have the sets that ran any of these helpers made anew: what they read may have changed."""
    with _lock:
        for each in [each for each in _shared if each.is_current]:
            each.is_current = not any(each.files.module_at(path) is not None for path in paths)


def release_folders(folders: Collection[str]) -> None:
    with _lock:
        for each in [each for each in _sets if each.files.root in folders]:
            each.release()
            _sets.discard(each)
            _shared.discard(each)
        held = {name for each in _sets for name in each.modules.copy()}
        for name in published.keys() - held:
            withdraw(name)


def _kind(source: Source) -> object:
    return *modules.folders_of(source), source.airflow, source.timezone


def _meanings(source: Source, files: StoredFiles) -> dict[str, str]:
    """The file or folder that each top-level name may mean to the version."""
    own = os.path.relpath(source.path, source.folder)
    alters_path = any(b"sys.path" in t or b"addsitedir" in t for t in files.modules.values())
    found = {}
    for place in sorted(files.modules.keys() - {own}):
        parts = place.removesuffix(".py").removesuffix("/__init__").split("/")
        for end in range(1, len(parts) + 1 if alters_path else 2):
            found[parts[end - 1]] = "/".join(parts[:end])
    return found


def _wait_for(record: Imported) -> bool:
    """Wait while another thread runs the module. In a circle of imports nobody can wait."""
    if record.done.is_set():
        return False
    thread = threading.get_ident()
    with _lock:
        blocker: Imported | None = record
        while blocker and not blocker.done.is_set():
            if blocker.thread == thread:
                return False
            blocker = _awaited.get(blocker.thread)
        _awaited[thread] = record
    try:
        return record.done.wait()
    finally:
        del _awaited[thread]


def _stand_in_for(name: str, latest: ModuleType) -> None:
    """`latest` is what those get who run no version, such as the host."""
    if type(latest) is _StandIn or is_hosts(name):
        return
    package, _, leaf = name.rpartition(".")
    sys.modules[name] = published[name] = _StandIn(name, latest)
    if is_hosts(package):
        setattr(sys.modules[package], leaf, published[name])


class _StandIn(ModuleType):
    """Stands in `sys.modules` for whichever module has its name in the caller's version."""

    __slots__ = ("_meant",)

    def __init__(self, name: str, latest: ModuleType) -> None:
        def meant() -> ModuleType:
            owner = running_set()
            if owner and (record := owner.modules.get(name)):
                return record.module
            if owner and name.rpartition(".")[2] in owner.files.names:
                with contextlib.suppress(ModuleNotFoundError):
                    return owner.import_module(name)
            return latest

        ModuleType.__setattr__(self, "_meant", meant)

    def __getattribute__(self, name: str) -> Any:
        return getattr(ModuleType.__getattribute__(self, "_meant")(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(ModuleType.__getattribute__(self, "_meant")(), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(ModuleType.__getattribute__(self, "_meant")(), name)
