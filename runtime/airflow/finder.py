"""Answers `import airflow...` from our names and the index, so an installed Airflow never starts.

Provider packages other than the standard one are real code, found on `sys.path` as usual.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from runtime.airflow import fallbacks, index, lookup
from runtime.airflow.names import MODULES
from runtime.airflow.providers import NAMESPACES, package_of
from runtime.airflow.unsupported import ABSENT, why_not
from runtime.errors import suggestion

_EXAMPLES = "airflow.example_dags"  # Their helper modules are ordinary code.
_KNOWN = NAMESPACES | {
    name.rsplit(".", up)[0] for name in (*MODULES, _EXAMPLES) for up in range(name.count(".") + 1)
}
_OF_THE_FOLDER = "airflow.settings"  # Its values are not kept, since a process may load several.

_lock = threading.RLock()
_users: set[object] = set()
_set_aside: dict[str, ModuleType] = {}  # The host's `airflow` while ours is installed, or ours.


class _Module(ModuleType):
    """Imports what stands behind a name only when the name is used."""

    def __getattr__(self, name: str) -> Any:
        qualified = f"{self.__name__}.{name}"
        if name == "__all__":
            return list(MODULES.get(self.__name__) or index.names_in(self.__name__))
        if _has_name(self.__name__, name):
            if fallbacks.depends_on_version(self.__name__, name):
                fallbacks.check(self.__name__, name)
                return lookup.value_of(self.__name__, name)  # The next importer is checked too.
            value = lookup.value_of(self.__name__, name)
        elif name.startswith("__"):
            raise AttributeError(name)
        elif _is_module(qualified):
            value = importlib.import_module(qualified)
        else:
            raise AttributeError(_explain(qualified))
        if self.__name__ != _OF_THE_FOLDER:
            setattr(self, name, value)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module `decorators.task_group` must not hide the function of that name.
        if not (isinstance(value, _Module) and _has_name(self.__name__, name)):
            super().__setattr__(name, value)


def _is_module(name: str) -> bool:
    return name in _KNOWN or name in index.modules()


def _has_name(module: str, name: str) -> bool:
    if name in MODULES.get(module, ()):
        return True
    path = f"{module}.{name}"
    is_other = name.startswith("__") or path in _KNOWN or path in ABSENT
    return not is_other and name in index.names_in(module)


def _explain(qualified: str) -> str:
    if qualified in ABSENT:
        return why_not(qualified)
    module, _, name = qualified.rpartition(".")
    paths = (known.rpartition(".") for known in index.modules())
    below = [last for parent, _, last in paths if parent == module]
    remedy = suggestion(name, [*MODULES.get(module, ()), *index.names_in(module), *below], "")
    return f"{qualified} is in no version of Airflow from 2.7 to 3.4. {remedy}".strip()


def why_missing(name: str) -> str | None:
    """What importing or using this module or name would say, if it is ours to answer for."""
    name = name.removesuffix(".*")
    module, _, last = name.rpartition(".")
    if name in _KNOWN or _is_real(name):
        return None
    if _has_name(module, last):
        entry = index.find(module, last) if lookup.is_refused(module, last) else None
        return why_not(name, entry.path) if entry else None
    if _is_module(name):
        works = any(lookup.target_of(name, each) for each in index.defined_in(name))
        return None if works or not index.defined_in(name) else why_not(name)
    return _explain(name if _is_module(module) else module)


def _is_real(name: str) -> bool:
    return package_of(name) is not None or name.startswith(f"{_EXAMPLES}.")


class _Finder:
    """Answers imports of `airflow` with our modules."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != "airflow":
            return None
        if _is_real(name):
            return PathFinder.find_spec(name, path, target)
        if _is_module(name):
            spec = ModuleSpec(name, cls, is_package=True)  # type: ignore[arg-type]
            if name in NAMESPACES or name == _EXAMPLES:
                spec.submodule_search_locations = installed_folders(name)
            return spec
        # `from airflow.x import name` comes here too. With no `name=`, Python keeps our message.
        raise ModuleNotFoundError(_explain(name))

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        """There is nothing to run."""


def installed_folders(package: str) -> list[str]:
    folders = (os.path.join(entry, *package.split(".")) for entry in sys.path)
    return [folder for folder in folders if os.path.isdir(folder)]


def install() -> None:
    """From now on `airflow` means our classes in this process."""
    from runtime.airflow import operator_members

    with _lock:
        if _Finder not in sys.meta_path:
            operator_members.give_to_operators()
            _swap_modules()
            sys.meta_path.insert(0, _Finder)


def install_for(user: object) -> None:
    """As `install`, until every such user has called `release`. An earlier `install` stays."""
    with _lock:
        if _users or _Finder not in sys.meta_path:
            _users.add(user)
        install()


def release(user: object) -> None:
    with _lock:
        if user in _users:
            _users.remove(user)
            if not _users:
                sys.meta_path.remove(_Finder)
                _swap_modules()


def _swap_modules() -> None:
    """Ours are kept too, since libraries that were imported meanwhile hold their classes."""
    names = [name for name in sys.modules.copy() if name.partition(".")[0] == "airflow"]
    present = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(_set_aside)
    _set_aside.clear()
    _set_aside.update(present)
