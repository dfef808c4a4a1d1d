"""Works out from a file's text which installed libraries its import and its tasks will need.

A file is only ever given libraries that it would have imported itself, before it changed anything
that they might read. So it cannot tell that they were there already.
"""

from __future__ import annotations

import ast
import functools
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from runtime.airflow.providers import package_of
from runtime.loading import modules

if TYPE_CHECKING:
    from runtime.loading.plans import ImportGraph

DOUBT = "?"
"""Among a file's imports: code has run that may have changed the environment or the path."""

STOP = "!"
"""Among a file's imports: code has run that may have changed a library, which nothing shows."""

_SEEN_CALLS = frozenset({"os", "sys", "logging", "log", "logger", "print", "load_dotenv"})
_ELSEWHERE = re.compile(r"virtualenv|external_python|docker|kubernetes|pyspark")
_SETS_ENVIRONMENT = re.compile(r"environ\.(setdefault|update|pop)|putenv|dotenv")
_FIRST_DEFINITION = re.compile(r"^(class |def |async def |@)", re.MULTILINE)
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef


class Needs(NamedTuple):
    """Names of modules, each after those that it imports."""

    sure: tuple[str, ...] = ()  # Imported before any of the folder's code has done anything.
    likely: tuple[str, ...] = ()  # These too, if the import leaves the process as it found it.
    in_tasks: tuple[str, ...] | None = None  # None if a task may have to prepare for its imports.


def top_imports(tree: ast.Module) -> list[str]:
    """What the module imports whenever it is run, in order, with `DOUBT` and `STOP` in between."""
    found = []
    for statement in tree.body:
        found += _names_in(statement.body[0] if isinstance(statement, ast.Try) else statement)
        if (mark := _mark_of(statement)) and found[-1:] != [mark]:
            found.append(mark)
        if mark == STOP:
            break
    return found


def task_imports(tree: ast.Module) -> list[str]:
    """What the module's functions import whenever they are called, in this interpreter."""
    return [
        name
        for node in ast.walk(tree)
        if isinstance(node, _FUNCTIONS)
        if not any(_ELSEWHERE.search(ast.unparse(each)) for each in node.decorator_list)
        for statement in node.body
        for name in _names_in(statement)
    ]


def sets_environment(text: str) -> bool:
    return _SETS_ENVIRONMENT.search(text) is not None


def _names_in(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        prefix = "." * statement.level + (f"{statement.module}." if statement.module else "")
        return [prefix + alias.name for alias in statement.names]
    return []


def _mark_of(statement: ast.stmt) -> str:
    mark, pending = "", list[ast.AST]([statement])
    for node in pending:
        is_store = (
            isinstance(node, ast.Attribute | ast.Subscript) and type(node.ctx) is not ast.Load
        )
        if is_store or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
            start = ast.unparse(node)
            if re.split(r"\W", start)[0] not in _SEEN_CALLS or start.startswith("sys.modules"):
                return STOP
        if is_store or isinstance(node, ast.Call):
            mark = DOUBT
        pending += (
            node.decorator_list if isinstance(node, _FUNCTIONS) else ast.iter_child_nodes(node)
        )
    return mark


class Installed:
    """Owns one look at the installed libraries, none of which it imports."""

    def __init__(self) -> None:
        self._path = modules.host_path()
        self._behind: dict[str, dict[str, None]] = {}
        self._homes: dict[str, list[str]] = {}

    def needs_of(self, path: str, graph: ImportGraph, helpers: frozenset[str]) -> Needs:
        found: dict[str, None] = {}
        sure = None
        for name in self._in_order(path, graph, {path}):
            if name == STOP:
                break
            if name != DOUBT:
                found |= self._modules_behind(name)
            elif sure is None:
                sure = tuple(found)
        likely, in_tasks = tuple(found), None
        if not any(
            graph.facts(f).may_patch or graph.facts(f).sets_environment for f in (path, *helpers)
        ):
            names = graph.facts(path).task_imports
            in_tasks = tuple({each: None for name in names for each in self._modules_behind(name)})
        return Needs(likely if sure is None else sure, likely, in_tasks)

    def _in_order(self, path: str, graph: ImportGraph, seen: set[str]) -> Iterator[str]:
        for name in graph.facts(path).top_imports:
            if name in (DOUBT, STOP) or self._modules_behind(name):
                yield name
                continue
            for helper in graph.files_behind(path, name):
                if helper not in seen:
                    seen.add(helper)
                    yield from self._in_order(helper, graph, seen)

    def _modules_behind(self, name: str) -> dict[str, None]:
        """Providers are looked into, since their many names lead to the same few libraries."""
        if name not in self._behind:
            found = self._behind[name] = {}
            for module, file in self._files_of(name):
                if package_of(module):
                    for imported in _opening_imports(file):
                        found |= self._modules_behind(imported)
                found[module] = None
        return self._behind[name]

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


def _opening_imports(file: str) -> list[str]:
    try:
        return _read_opening_imports(file, os.stat(file).st_mtime_ns)
    except (OSError, SyntaxError, ValueError):
        return []


@functools.lru_cache(4096)
def _read_opening_imports(file: str, modified: int) -> list[str]:
    opening = _FIRST_DEFINITION.split(modules.read_source(file), 1)[0]
    return [name for statement in ast.parse(opening).body for name in _names_in(statement)]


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
