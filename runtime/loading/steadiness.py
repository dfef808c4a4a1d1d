"""Watches an import, to learn whether running it again could give anything else.

An import is steady only if all that it did is known to depend on nothing but its own text and the
environment, which forks share. The time, a file, a variable or an unknown library each spoil that.
"""

from __future__ import annotations

import builtins
import cProfile
import dis
import importlib.util
import itertools
import pkgutil
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from runtime.loading.module_set import ModuleSet
from runtime.sdk.operators.child_process import RAW_ENVIRONMENT

Libraries = dict[str, str | None]
"""Dotted names, each with the file of its top-level package."""


_CLEAR_PACKAGES = (sys.stdlib_module_names - {"ctypes", "_ctypes"}) | {
    *("airflow", "runtime", "attr", "attrs", "dateutil", "jinja2", "kubernetes", "markupsafe"),
    *("croniter", "msgspec", "packaging", "pendulum", "pytz", "typing_extensions", "tzdata"),
}
"""The profiler sees all that these do. Others may call Cython or C behind its back."""

_PURE = re.compile(
    r"""
    (str|bytes|bytearray|int|float|list|tuple|dict|dict_keys|dict_items|set|frozenset)\..*
    | (mappingproxy|object|type|property|_io\.StringIO)\..*
    | builtins\.(?!open$|input$|breakpoint$).*
    | (re|_sre|_?collections|itertools|_functools|_operator|math|_json|_abc|_string|_struct)\..*
    | (binascii|_codecs|unicodedata|_?decimal|_bisect|_heapq|_weakref|_typing|typing|msgspec)\..*
    | (_hashlib|_blake2|_md5|_sha\d*|_contextvars|_warnings|_lsprof|markupsafe|zoneinfo)\..*
    | (datetime|pendulum)\.(?!(.*\.)?(now|utcnow|today)$).*
    | _thread\.(allocate_lock|get_ident|lock\..*|RLock\..*)
    | sys\.(_getframe|_getframemodulename|intern|exc_info|getfilesystemencoding|getrecursionlimit)
    | sys\.addaudithook
    | posix\.(fspath|getcwd|putenv|unsetenv|_path_normpath|_path_splitroot_ex)
    | __new__|fromkeys|maketrans|from_iterable|from_bytes|fromhex|__prepare__|__init_subclass__
    | __class_getitem__|__subclasshook__|strptime|fromisoformat|combine|fromordinal|fromtimestamp
    """,
    re.VERBOSE,
)
"""Functions in C, by their module or their object's type. Class methods come with neither."""

_READERS = ("zoneinfo", "inspect", "linecache")  # Of time zones and of source code.
_LABEL = re.compile(r"<(?:method '(\w+)' of '([\w.]+)' objects|(?:built-in method )?([\w.]+).*)>")


class ImportWatch:
    """Owns the record of one import. What libraries do as they are imported is no part of it."""

    def __init__(self) -> None:
        self.libraries: Libraries = {}
        """What it imported that would be the same if it were imported beforehand, in order."""
        self._profile = cProfile.Profile()
        self._is_on = False
        self._thread = threading.get_ident()
        self._namespaces: dict[str, dict[str, Any]] = {}  # Of the folder's modules, by path.
        self._environment = RAW_ENVIRONMENT.copy()

    @contextmanager
    def following(self, modules: ModuleSet) -> Iterator[None]:
        modules.execute = self._execute
        statement, function = builtins.__import__, importlib.import_module
        builtins.__import__ = self._unwatched(statement)
        importlib.import_module = self._unwatched(function)
        try:
            yield
        finally:
            builtins.__import__, importlib.import_module = statement, function
            modules.execute = exec

    def _execute(self, code: CodeType, namespace: dict[str, Any]) -> None:
        self._namespaces[code.co_filename] = namespace
        was_on = self._switch(True)
        try:
            exec(code, namespace)
        finally:
            self._switch(was_on)

    def doubts(self) -> Iterator[str]:
        """Whatever could make the next import differ."""
        packages = {
            vars(module).get("__file__"): name.partition(".")[0]
            for name, module in sys.modules.copy().items()
            if issubclass(type(module), ModuleType)
        }
        for code in self._all_that_ran(packages):
            if isinstance(code, str):
                found = _LABEL.fullmatch(code)
                name = (found[3] or f"{found[2]}.{found[1]}") if found else code
                if not _PURE.fullmatch(name):
                    yield name
            elif code.co_filename in self._namespaces:
                yield from self._doubtful_globals(code)
            elif (file := code.co_filename)[:1] != "<" and packages.get(
                file
            ) not in _CLEAR_PACKAGES:
                yield file

    def _all_that_ran(self, packages: dict[Any, str]) -> list[Any]:
        """But for what ran only in order to read what is fixed."""
        entries = self._profile.getstats()
        calls = {entry.code: entry.calls or () for entry in entries}
        uncalled = Counter({entry.code: entry.callcount for entry in entries})
        for call in itertools.chain(*calls.values()):
            uncalled[call.code] -= call.callcount
        ran = [code for code, count in uncalled.items() if count]
        seen = set(ran)
        for code in ran:
            if packages.get(getattr(code, "co_filename", "")) not in _READERS:
                # From Python 3.12 other threads are seen too, whose calls may not have ended.
                new = {call.code for call in calls.get(code, ())} - seen
                seen |= new
                ran += new
        return ran

    def _doubtful_globals(self, code: CodeType) -> Iterator[str]:
        """What the code names and may call unseen: `pd.Timestamp.now()`, `map(open, paths)`."""
        namespace = vars(builtins) | self._namespaces[code.co_filename]
        names = set(code.co_names)
        doubtful = {n for n in names & namespace.keys() if not self._is_clear(namespace[n], names)}
        for step in dis.get_instructions(code) if doubtful else ():
            if step.opname in ("LOAD_NAME", "LOAD_GLOBAL") and step.argval in doubtful:
                yield step.argval
        if code.co_name != "<module>":  # What a function imports is not among the globals.
            imported = names.intersection(sys.modules)
            yield from (name for name in imported if not self._is_clear(sys.modules[name], names))

    def _is_clear(self, value: object, names: set[str]) -> bool:
        """Whether it is, with those of its attributes that are among `names`."""
        kind = type(value)
        if kind is BuiltinFunctionType:
            return _PURE.fullmatch(_name_of(value)) is not None
        is_holder = issubclass(kind, ModuleType | type)
        maker: Any = value if is_holder or kind is FunctionType else kind
        home = maker.__name__ if issubclass(kind, ModuleType) else str(maker.__module__)
        if home.partition(".")[0] not in _CLEAR_PACKAGES and not self._is_of_folder(home):
            return False
        if not is_holder:
            return True
        holders = getattr(value, "__mro__", ()) if issubclass(kind, type) else (value,)
        held = {name for holder in holders for name in names.intersection(vars(holder))}
        return all(self._is_clear(getattr(value, name, None), names - {name}) for name in held)

    def _is_of_folder(self, module: str) -> bool:
        """A package counts if a module below it does, since it may have no file of its own."""
        known = (namespace["__name__"] for namespace in self._namespaces.values())
        return any(f"{name}.".startswith(f"{module}.") for name in known)

    def _switch(self, is_on: bool) -> bool:
        was_on = self._is_on
        if is_on != was_on:
            self._is_on = False  # From Python 3.12, the profiler imports a module as it switches.
            self._profile.enable() if is_on else self._profile.disable()
            self._is_on = is_on
        return was_on

    def _unwatched(self, load: Callable[..., ModuleType]) -> Callable[..., ModuleType]:
        def load_unwatched(name: str, *args: Any, **kwargs: Any) -> ModuleType:
            if not self._is_on or threading.get_ident() != self._thread:
                return load(name, *args, **kwargs)
            self._switch(False)
            count, own = len(sys.modules), len(self._namespaces)
            # A library may read what the file has set for it, so from then on none is noted.
            is_as_found = self._environment == RAW_ENVIRONMENT
            try:
                module = load(name, *args, **kwargs)
                is_library = own == len(self._namespaces) and len(sys.modules) > count
                if is_library and is_as_found and not any(args[3:]):
                    self.note(name, args[2] if args[2:] else None)
                return module
            finally:
                self._switch(True)

        return load_unwatched

    def note(self, name: str, items: Sequence[str] | None = None) -> None:
        """Add a module that has been imported, and names in it, to the libraries."""
        self._environment = RAW_ENVIRONMENT.copy()
        if spec := getattr(sys.modules.get(name.partition(".")[0]), "__spec__", None):
            names = [name, *(f"{name}.{item}" for item in items or ())]
            self.libraries |= dict.fromkeys(names, spec.origin)


def import_libraries(libraries: Libraries) -> None:
    """One that fails here, or is found only on a path that the file adds, is left to the file."""
    for name, origin in libraries.items():
        with suppress(Exception):
            spec = importlib.util.find_spec(name.partition(".")[0])
            if spec and spec.origin == origin:
                pkgutil.resolve_name(name)


def _name_of(function: Any) -> str:
    owner = function.__self__
    if owner is None or isinstance(owner, ModuleType):
        return f"{function.__module__}.{function.__name__}"
    if isinstance(owner, type):
        return str(function.__name__)
    kind = type(owner)
    return f"{kind.__module__}.{kind.__name__}.{function.__name__}".removeprefix("builtins.")
