"""Works out from a file's text which installed libraries its import and its tasks will need.

A file is only ever given libraries that it would have imported itself, before it changed anything
that they might read. So it cannot tell that they were there already.
"""

from __future__ import annotations

import ast
import functools
import glob
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

from runtime.airflow.cfg import LOCAL_SETTINGS
from runtime.airflow.lookup import target_of
from runtime.airflow.providers import package_of
from runtime.loading import airflow_home, modules, sentry
from runtime.loading.import_order import (
    CALL,
    DOUBT,
    STOP,
    first_calls,
    names_in,
    sets_environment,
    top_imports,
)
from runtime.loading.messages import Facts
from runtime.loading.sharing import weight_of
from runtime.loading.traces import may_patch
from runtime.sdk.workloads import Source
from runtime.syntax import parse_python

if TYPE_CHECKING:
    from runtime.loading.plans import ImportGraph, ImportPlan

T = TypeVar("T")

_FIRST_DEFINITION = re.compile(r"^(class |def |async def |@)", re.MULTILINE)
_IMPORTS_AIRFLOW = re.compile(r"^(from|import) airflow\b", re.MULTILINE)


class Needs(NamedTuple):
    """Names of modules, each after those that it imports."""

    sure: tuple[str, ...] = ()  # Imported before any of the folder's code has done anything.
    likely: tuple[str, ...] = ()  # These too, if the import leaves the process as it found it.
    in_tasks: tuple[str, ...] | None = None  # None if a task may have to prepare for its imports.
    is_unprepared: bool = False  # All that it imports by name is among the `sure`.


class Installed:
    """Owns one look at the installed libraries, none of which it imports."""

    def __init__(self, root: str, graph: ImportGraph) -> None:
        self._root, self._graph = root, graph
        folders = modules.folders_of(Source("", root, airflow=3))
        self._folders = tuple(os.path.join(folder, "") for folder in folders)
        self.weights: dict[str, int] = {}
        """Of each module among the needs, as `weight_of` gives it."""
        self._path = modules.host_path()
        self._behind: dict[str, dict[str, None]] = {}
        self._targets = tuple(f"{each}/" for each in self._path if _has_packages(each))
        self._helpers: dict[tuple[str, str], list[tuple[str, str]]] = {}
        self._integrations: dict[str, tuple[list[str], bool]] = {}
        self._homes: dict[str, list[str]] = {}

    def needs_of(self, path: str, plan: ImportPlan) -> Needs:
        found: dict[str, None] = {}
        sure, named, seen = None, None, {path}
        for name in itertools.chain(
            self._before_airflow_files if plan.is_airflow else (), self._in_order(path, seen)
        ):
            if name == STOP:
                break
            if name == CALL:
                named = tuple(found)
            elif name != DOUBT:
                found[name] = None
            elif sure is None:
                sure = tuple(found)
        likely, in_tasks = tuple(found), None
        if not self._may_prepare(seen | plan.helpers):
            names = self._graph.facts(path).task_imports
            in_tasks = tuple({each: None for name in names for each in self._modules_behind(name)})
        sure = likely if sure is None else sure
        return Needs(sure, likely, in_tasks, sure == (likely if named is None else named))

    @functools.cached_property
    def _before_airflow_files(self) -> list[str]:
        """The imports of the local settings and the plugins, which are run for every file."""
        settings, found = airflow_home.local_settings_file(self._root), []
        for name in (LOCAL_SETTINGS, *airflow_home.live_plugin_modules(self._root)):
            seen = set[str]()
            names = list(self._order_behind(settings, name.partition(":")[0], seen))
            if name != LOCAL_SETTINGS:  # Airflow loads plugins late, so no file can rely on one.
                names = list(itertools.takewhile(lambda name: name != STOP, names))
                names = [name for name in names if name != CALL]  # The file's own follow.
            found += [name for name in names if name != DOUBT or self._may_prepare(seen)]
        return found

    def _may_prepare(self, files: Iterable[str]) -> bool:
        return any(each.may_patch or each.sets_environment for each in map(self._facts_of, files))

    def _in_order(self, path: str, seen: set[str]) -> Iterator[str]:
        for name in self._facts_of(path).top_imports:
            yield from self._order_behind(path, name, seen)

    def _order_behind(self, path: str, name: str, seen: set[str]) -> Iterator[str]:
        if name in (DOUBT, STOP):
            yield name
        elif name.startswith(CALL):
            yield CALL
            yield from self._imported_by_call(path, name.removeprefix(CALL))
        elif installed := self._modules_behind(name):
            yield from installed
        else:
            for module, helper in self._helpers_behind(path, name):
                if helper not in seen:
                    before = seen.copy()
                    seen.add(helper)
                    yield from self._in_order(helper, seen)
                    if module and self._are_as_libraries(seen - before):
                        yield module

    def _imported_by_call(self, path: str, function: str) -> Iterator[str]:
        """Sentry's `init` imports each installed library that it knows, which takes seconds."""
        for _, helper in self._helpers_behind(path, function)[-1:]:
            if not self._is_installed(helper):
                function = self._facts_of(helper).first_calls.get(function.rpartition(".")[2], "")
        if function != sentry.INIT:
            return
        for _, listing in list(self._files_of(sentry.INTEGRATIONS))[1:]:
            for integration in _read(sentry.automatic_integrations, listing) or ():
                names, _ = self._behind_integration(integration)
                yield from names

    def _behind_integration(self, name: str) -> tuple[list[str], bool]:
        """The libraries that it imports, and whether it gets to its end.

        Its own modules are left out, since they refuse to be imported if they cannot work.
        """
        found = []
        for _, file in list(self._files_of(name))[2:]:
            if file not in self._integrations:
                self._integrations[file] = [], True  # For one that is imported in a circle.
                self._integrations[file] = self._follow_integration(file)
            names, is_whole = self._integrations[file]
            found += names
            if not is_whole:
                return found, False
        return found, True

    def _follow_integration(self, file: str) -> tuple[list[str], bool]:
        found = []
        for name, is_needed in _read(sentry.integration_imports, file) or ():
            top = name.partition(".")[0]
            if top == "sentry_sdk":
                is_one = name.startswith(sentry.INTEGRATIONS)
                names, is_there = self._behind_integration(name) if is_one else ([], True)
            else:
                names = list(self._modules_behind(name))
                is_there = bool(names) or top in sys.stdlib_module_names
            found += names
            if is_needed and not is_there:
                return found, False
        return found, True

    def _helpers_behind(self, path: str, name: str) -> list[tuple[str, str]]:
        """A team's modules on `PYTHONPATH` count too, and only those come with their names."""
        if (key := (os.path.dirname(path), name)) not in self._helpers:
            in_folder = (("", file) for file in self._graph.files_behind(path, name))
            self._helpers[key] = list(self._files_of(name)) or list(in_folder)
        return self._helpers[key]

    def _are_as_libraries(self, files: set[str]) -> bool:
        is_folders = any(file.startswith(self._folders) for file in files)
        return not (is_folders or self._may_prepare(files))

    def _facts_of(self, path: str) -> Facts:
        if path in self._graph.nodes:
            return self._graph.facts(path)
        return _read(_facts_in, path) or Facts()

    def _modules_behind(self, name: str) -> dict[str, None]:
        """Packages for Airflow are looked into, as their many names lead to a few libraries."""
        if name not in self._behind:
            found = self._behind[name] = {}
            if moved := _moved_to(name):
                found |= self._modules_behind(moved)
            for depth, (module, file) in enumerate(self._files_of(name)):
                if self._is_installed(file):
                    if module not in self.weights:
                        is_library = not (depth or package_of(module))
                        self.weights[module] = weight_of(file, is_library=is_library)
                    for imported in _read(_opening_imports, file) or ():
                        found |= self._modules_behind(imported)
                    found[module] = None
        return self._behind[name]

    def _is_installed(self, file: str) -> bool:
        return "-packages/" in file or file.startswith(self._targets)

    def _files_of(self, name: str) -> Iterator[tuple[str, str]]:
        """The modules that importing a dotted name runs, with their files."""
        top = name.partition(".")[0]
        if not top or (top in modules.RESERVED and not package_of(name)):
            return
        folders, parts = self._homes_of(top), name.split(".")
        for depth, part in enumerate(parts, 1):
            module, bases = ".".join(parts[:depth]), [f"{folder}/{part}" for folder in folders]
            files = (base + end for base in bases for end in ("/__init__.py", ".py"))
            is_ours = top == "airflow" and not package_of(module)
            file = None if is_ours else next(filter(os.path.isfile, files), None)
            if file:
                yield module, file
                if not file.endswith("/__init__.py"):
                    return
            folders = list(filter(os.path.isdir, bases))

    def _homes_of(self, top: str) -> list[str]:
        if top not in self._homes:
            self._homes[top] = self._path
            with suppress(Exception):  # The finder is an editable install's own.
                if (spec := modules.find_after_path(top)) and spec.origin:
                    place = spec.origin.removesuffix("/__init__.py")
                    self._homes[top] = [*self._path, os.path.dirname(place)]
        return self._homes[top]


def _has_packages(folder: str) -> bool:
    """As after `pip install --target`."""
    return "-packages" not in folder and any(glob.iglob("*.dist-info", root_dir=folder))


def _moved_to(name: str) -> str | None:
    """Many an old name of Airflow's own is now a provider's."""
    module, _, last = name.rpartition(".")
    if not name.startswith("airflow.") or package_of(name):
        return None
    target = target_of(module, last)
    return target and target.removesuffix(":*").replace(":", ".")


def _read(reader: Callable[[str, str], T], file: str) -> T | None:
    try:
        return cast(T, _read_once(reader, file, os.stat(file).st_mtime_ns))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


@functools.lru_cache(4096)
def _read_once(reader: Callable[[str, str], object], file: str, modified: int) -> object:
    return reader(file, modules.read_source(file))


def _opening_imports(file: str, text: str) -> list[str]:
    opening = _FIRST_DEFINITION.split(text, 1)[0]
    if "/airflow/providers/" in file:
        return [name for each in parse_python(opening).body for name in _tried_by_provider(each)]
    names = top_imports(parse_python(opening)) if _IMPORTS_AIRFLOW.search(opening) else []
    return list(itertools.takewhile(lambda name: name not in (DOUBT, STOP), names))


def _tried_by_provider(statement: ast.stmt) -> list[str]:
    """Its heaviest libraries are often in a `try`. So are names that only some Airflows have."""
    if not isinstance(statement, ast.Try):
        return names_in(statement)
    return [name for name in names_in(statement.body[0]) if not name.startswith(("airflow", "."))]


def _facts_in(file: str, text: str) -> Facts:
    tree = parse_python(text)
    return Facts(
        top_imports=top_imports(tree),
        first_calls=first_calls(tree),
        sets_environment=sets_environment(text),
        may_patch=may_patch(tree),
    )


def imported_since(count: int) -> tuple[str, ...]:
    """The installed libraries' modules that came after this process had that many."""
    found = []
    for name in list(sys.modules)[count:] if len(sys.modules) > count else ():
        spec = getattr(sys.modules.get(name), "__dict__", {}).get("__spec__")
        is_library = name.partition(".")[0] not in modules.RESERVED or package_of(name)
        file = spec.origin if spec and spec.name == name and spec.has_location else None
        if is_library and file and not modules.is_in_folder(file):
            found.append(name)
    return tuple(found)
