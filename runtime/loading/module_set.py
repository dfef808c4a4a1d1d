"""Runs the modules of a DAG folder from a version's stored files, and keeps a record of each.

What a version has not stored comes from the live folder. Modules are compiled from source every
time, since a `.pyc` cannot tell two edits within a second apart.
"""

from __future__ import annotations

import importlib
import importlib.util
import io
import linecache
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakValueDictionary

from runtime.loading import modules
from runtime.loading.failures import OWN_LINES, is_called_by_folder
from runtime.loading.stored_files import StoredFiles, compile_module
from runtime.sdk.model.context import current_context
from runtime.sdk.protocol import current_channel
from runtime.sdk.workloads import Source

if TYPE_CHECKING:
    from runtime.sdk.decorators.dags import DAG

current_set: ContextVar[ModuleSet | None] = ContextVar("current_set", default=None)
"""Set while a module is run, and for a trigger. An attempt's is found through its DAG."""

is_importing: ContextVar[bool] = ContextVar("is_importing", default=False)

published: dict[str, ModuleType] = {}
"""What we have put into `sys.modules`. All else there is the host's, and is left alone."""

_ENDINGS = "/__init__.py", ".py", ""
_MACHINERY = "importlib", "importlib._bootstrap", "_frozen_importlib", __name__

_by_dag: WeakValueDictionary[int, ModuleSet] = WeakValueDictionary()  # By the DAG's id().


@dataclass(eq=False)
class Imported:
    """One execution of a file."""

    module: ModuleType
    path: str
    text: str = ""
    dags: list[DAG] = field(default_factory=list)  # Those that it registered or holds as globals.
    sizes: dict[int, int] = field(default_factory=dict)  # By a DAG's id(), its tasks at the end.
    thread: int = field(default_factory=threading.get_ident)
    done: threading.Event = field(default_factory=threading.Event)


class ModuleSet:
    """Owns the modules of one version, in a process that runs no other: a parser or a worker."""

    sole: ClassVar[ModuleSet | None] = None
    """The set of such a process."""

    last: ClassVar[ModuleSet | None] = None
    """The set that takes in what is imported from a folder outside of any attempt."""

    def __init__(self, files: StoredFiles) -> None:
        self.files = files
        self.execute: Callable[[CodeType, dict[str, Any]], object] = exec
        self.modules: dict[str, Imported] = {}
        self.finished: list[Imported] = []  # In the order of their ends.
        self.missed: dict[str, list[str]] = {}
        """In a parser, the modules that the folder's code sought in vain, and their places."""
        self.is_current = True

    def enter(self) -> None:
        """From now on the folder's modules are imported into this set."""
        self._take_over()
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)

    def import_file(self, source: Source) -> Imported:
        """Import a DAG file once."""
        self.enter()
        name, is_importable = modules.module_name(source, self.files.has_file)
        # With no package to import first and no other thread to share it with, it needs no search.
        is_direct = ModuleSet.sole is self and os.path.dirname(source.path) == source.root
        if is_importable and not is_direct and not is_hosts(name):
            self.import_module(name)
        if (record := self.modules.get(name)) and record.path == source.path:
            return record
        spec = self._spec(name, source.path)
        return self.run(spec, importlib.util.module_from_spec(spec))

    def import_module(self, name: str) -> ModuleType:
        return importlib.import_module(name)

    def find(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """Python's search of a path, with the stored files in the place of the folder's."""
        entries, leaf = list(sys.path if path is None else path), name.rpartition(".")[2]
        searched, portions = entries if leaf in self.files.names else [], []
        bases = [os.path.abspath(os.path.join(entry, leaf)) for entry in searched]
        paths = [base + end for base in bases for end in _ENDINGS]
        stored = dict(zip(paths, self.files.places(paths), strict=True))
        for position, base in enumerate(bases):
            for file in (f"{base}/__init__.py", f"{base}.py"):
                if stored[file] in self.files.modules:
                    return _outside(name, entries[:position], path) or self._spec(name, file)
            if stored[base] in self.files.folders:
                portions.append(base)
        spec = PathFinder.find_spec(name, entries)
        places = [] if spec is None else _places(spec)
        if spec is None and modules.is_parser() and is_called_by_folder(_MACHINERY.__contains__):
            inside = [os.path.abspath(entry) for entry in entries if os.path.isdir(entry)]
            self.missed[name] = [f"{folder}/{leaf}{end}" for folder in inside for end in _ENDINGS]
        elif places and is_importing.get() and self.files.is_absent(stored.get(places[0])):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if not (portions or (places and self._may_take(places[0]))):
            return spec
        if other := _outside(name, entries if portions else [], path):
            return other
        if spec and spec.origin and not any(map(self.files.is_namespace, portions)):
            return self._spec(name, spec.origin) if type(spec.loader) is SourceFileLoader else spec
        shared = [] if spec is None or spec.origin else places
        folders = list(dict.fromkeys([*portions, *shared]))
        spec = ModuleSpec(name, _Loader(self, name, f"{folders[0]}/__init__.py"))
        spec.submodule_search_locations = folders
        return spec

    def run(self, spec: ModuleSpec, module: ModuleType) -> Imported:
        """Run the module's file, if it has one, and keep it under its name."""
        record = Imported(module, spec.origin or "")
        self.modules.setdefault(spec.name, record)
        return self._run(spec.name, record)

    def release(self) -> None:
        """Take its modules out of `sys.modules`."""
        self.is_current = False
        for name, record in list(self.modules.items()):
            linecache.cache.pop(record.path, None)
            if published.get(name) is record.module:
                withdraw(name)
        if ModuleSet.sole is self:
            ModuleSet.sole = None
        if ModuleSet.last is self:
            ModuleSet.last = None

    def _take_over(self) -> None:
        if ModuleSet.sole not in (None, self):
            ModuleSet.sole.release()
        ModuleSet.sole = ModuleSet.last = self

    def _publish(self, name: str, module: ModuleType) -> None:
        if sys.modules.setdefault(name, module) is module:
            published[name] = module

    def _may_take(self, path: str) -> bool:
        """In a folder that the host had on its path, only what a DAG imports is ours."""
        is_for_dag = current_channel.get(None) is not None
        return modules.is_in_folder(path, also_the_hosts=is_for_dag)

    def _spec(self, name: str, path: str) -> ModuleSpec:
        spec = importlib.util.spec_from_file_location(name, path, loader=_Loader(self, name, path))
        assert spec is not None
        return spec

    def _run(self, name: str, record: Imported) -> Imported:
        in_set, importing = current_set.set(self), is_importing.set(True)
        try:
            if self.modules[name] is record:
                self._publish(name, record.module)
            if record.path:
                self._execute(record)
            self.finished.append(record)
            return record
        except BaseException:
            if self.modules[name] is record:
                del self.modules[name]
            if published.get(name) is record.module:
                withdraw(name)
            raise
        finally:
            record.done.set()
            is_importing.reset(importing)
            current_set.reset(in_set)

    def _execute(self, record: Imported) -> None:
        from runtime.sdk.decorators.dags import DAG, collect

        path, stored = record.path, self.files.module_at(record.path)
        record.text = modules.read_source(path) if stored is None else stored.decode()
        # Tracebacks and `inspect.getsource` must show this text. With no time, it never expires.
        lines = len(record.text), None, io.StringIO(record.text).readlines(), path
        linecache.cache[path] = vars(record.module)[OWN_LINES] = lines
        code = self.files.compiled.get(path) or compile_module(record.text, path)
        with collect() as registered:
            self.execute(code, vars(record.module))
        # Not isinstance, which would wake lazy proxies by asking for their __class__.
        held = [value for value in vars(record.module).values() if issubclass(type(value), DAG)]
        record.dags = list({id(dag): dag for dag in (*registered, *held)}.values())
        record.sizes = {id(dag): len(dag.task_dict) for dag in record.dags}
        _by_dag.update(dict.fromkeys(record.sizes, self))


def running_set() -> ModuleSet | None:
    """The set of the import, trigger or attempt that calls this."""
    if found := ModuleSet.sole or current_set.get():
        return found
    context = current_context.get(None)
    return None if context is None else set_of(context.runtime.dag)


def set_of(dag: object) -> ModuleSet | None:
    return _by_dag.get(id(dag))


def remove_finder() -> None:
    if _Finder in sys.meta_path:
        sys.meta_path.remove(_Finder)


def is_hosts(name: str) -> bool:
    return name in sys.modules and sys.modules.get(name) is not published.get(name)


def withdraw(name: str) -> None:
    module = published.pop(name, None)
    if module is not None and sys.modules.get(name) is module:
        del sys.modules[name]
        package, _, attribute = name.rpartition(".")
        # Otherwise `from package import module` would go on finding the old one.
        if is_hosts(package) and vars(sys.modules[package]).get(attribute) is module:
            delattr(sys.modules[package], attribute)


class _Loader(SourceFileLoader):
    """Hands a module to its set."""

    def __init__(self, owner: ModuleSet, name: str, path: str) -> None:
        super().__init__(name, path)
        self._owner = owner

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        self._owner.run(module.__spec__, module)


def is_ours(spec: ModuleSpec) -> bool:
    return isinstance(spec.loader, _Loader)


class _Finder:
    """Stands just before Python's own search of `sys.path`, and takes over the folders' files."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        owner = running_set() or ModuleSet.last
        return owner.find(name, path) if owner else None


def _places(spec: ModuleSpec) -> list[str]:
    return [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())


def _outside(name: str, entries: list[str], path: Sequence[str] | None) -> ModuleSpec | None:
    """An installed module of that name, which a folder must not hide."""
    others = [entry for entry in entries if not modules.is_in_folder(os.path.abspath(entry) + "/")]
    spec = PathFinder.find_spec(name, others) if others else None
    if spec and spec.origin:
        return spec
    return modules.find_after_path(name) if path is None else None
