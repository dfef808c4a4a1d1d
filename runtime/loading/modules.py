"""Which DAG folders this process can import from, and the name of a DAG file's module.

A folder goes at the end of `sys.path`, so it hides nothing.
"""

from __future__ import annotations

import importlib.util
import os
import re
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder

from runtime import airflow
from runtime.airflow.defaults import CHILD_PATH
from runtime.loading import archives
from runtime.loading.digests import digest
from runtime.loading.failures import is_inside
from runtime.sdk.workloads import Source

RESERVED = sys.stdlib_module_names | {"__main__", "airflow", "runtime"}

VERSION_ENTRY = os.path.join(os.path.dirname(__file__), "version")
"""An entry of `sys.path` that is no folder: see `spawned.py`."""

_lock = threading.Lock()
_folders: dict[str, bool] = {}  # True if we put it on `sys.path`, False if the host had.
_hosts_own: set[str] = set()  # The entries of `sys.path` that were there before a folder.
_targets: dict[str, str] = {}  # Each place that a link has led to, and the folder that it was.
_is_parser = False


def mark_as_parser() -> None:
    global _is_parser
    _is_parser = True


def is_parser() -> bool:
    """Whether this process is there only to import DAG files."""
    return _is_parser


def read_source(path: str) -> str:
    try:
        return importlib.util.decode_source(archives.read(path))
    except (SyntaxError, UnicodeError) as error:
        name = os.path.basename(path)
        raise SyntaxError(f"{name} cannot be decoded: {error}. Save it as UTF-8.") from None


def folders_of(source: Source) -> list[str]:
    """The folders that the source can import from, in order."""
    if source.module:
        return []
    root = source.folder
    folders = [root]
    if source.airflow:
        folders += airflow.plugins_folder(root), airflow.config_folder(root)
    return [archive, *folders] if (archive := archives.archive_of(source.path)) else folders


def use_folders(folders: Sequence[str]) -> None:
    """Make these importable, ahead of any others that were used before."""
    with _lock:
        for folder in folders:
            if folder not in _folders:
                _hosts_own.update(host_path())
                _folders[folder] = all(os.path.abspath(entry) != folder for entry in sys.path)
            _targets[folder] = _targets[os.path.realpath(folder)] = folder
        others = [folder for folder in _folders if folder not in folders]
        ours = [folder for folder in (*folders, *others) if _folders[folder]]
        sys.path[:] = [entry for entry in sys.path if entry not in ours] + ours


def forget_listings(folders: Sequence[str]) -> None:
    """Python's listing of a folder may predate the file that is about to be imported."""
    for entry in sys.path_importer_cache.copy():
        if entry.startswith(tuple(folders)):
            sys.path_importer_cache.pop(entry, None)


def release_folder(folder: str) -> None:
    """Undo `use_folders`."""
    with _lock:
        for target in [target for target, known in _targets.items() if known == folder]:
            del _targets[target]
        if _folders.pop(folder, False) and folder in sys.path:
            sys.path.remove(folder)


def folders_in_use() -> list[str]:
    return list(_folders)


def has_folders() -> bool:
    return bool(_folders)


def is_in_folder(path: str, *, also_the_hosts: bool = True) -> bool:
    return any(
        is_inside(path, target) and (also_the_hosts or _folders.get(folder))
        for target, folder in _targets.copy().items()
    )


def host_path() -> list[str]:
    """`sys.path` without the folders that we added, or what their files added from inside them."""
    return [
        entry
        for entry in sys.path
        if entry not in (CHILD_PATH, VERSION_ENTRY)
        if not is_in_folder(os.path.join(entry, ""), also_the_hosts=False) or entry in _hosts_own
    ]


def find_after_path(name: str) -> ModuleSpec | None:
    """Editable installs are found only after `sys.path`, and a folder must not hide them."""
    later = sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]
    return next(filter(None, (finder.find_spec(name, None) for finder in later)), None)


def module_name(source: Source, is_file: Callable[[str], bool]) -> tuple[str, bool]:
    """The name for a DAG file's module, and whether `import` finds the file by that name.

    It is the path below the folder, with dots, unless that already means something else.
    """
    relative = os.path.relpath(source.path, source.folder)
    stem, extension = os.path.splitext(relative)
    parts = stem.removesuffix(os.sep + "__init__").split(os.sep)
    if extension == ".py" and "." not in stem and _is_free(parts, source, is_file):
        return ".".join(parts), True
    return private_name(source), False


def private_name(source: Source) -> str:
    """A name for a DAG file's module that no import means."""
    relative = os.path.relpath(source.path, source.folder)
    slug = re.sub(r"\W", "_", os.path.splitext(relative)[0])
    return f"_dag_{slug}_{digest(os.fsencode(relative))[:6]}"


def _is_free(parts: list[str], source: Source, is_file: Callable[[str], bool]) -> bool:
    top, place = parts[0], source.folder
    if top in RESERVED or find_after_path(top):
        return False
    outside = PathFinder.find_spec(top, host_path())
    own = f"{place}/{top}/__init__.py", f"{place}/{top}.py"
    if outside and outside.origin and os.path.abspath(outside.origin) not in own:
        return False
    if parts[1:] and not is_file(f"{place}/{top}/__init__.py"):
        # A folder without `__init__.py` gives way to a package or a module later on the path.
        later = [f"{folder}/{top}" for folder in folders_of(source)[1:]]
        if any(is_file(f"{base}/__init__.py") or is_file(f"{base}.py") for base in later):
            return False
    for part in parts:
        place = os.path.join(place, part)
        package, plain = os.path.join(place, "__init__.py"), place + ".py"
        if source.path == package:
            return True
        if is_file(package) if source.path == plain else is_file(plain) and not is_file(package):
            return False
    return True
