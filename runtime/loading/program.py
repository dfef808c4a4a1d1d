"""What tells two processes of one program apart when their DAGs have equal sources."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Collection, Iterator, Mapping

from runtime.loading.digests import digest, stamp_of

PACKAGES = "the installed packages"

_CODE = ".py", ".dist-info"


def program_stamps(dag_places: Collection[str]) -> dict[str, str]:
    """A digest for each folder of the program's own modules, and one for what is installed.

    Whole folders count, since a task may import a module later. DAG files and folders do not: each
    attempt brings its version of those.
    """
    installed = [folder for folder in sys.path if folder.endswith("-packages")]
    places = tuple(os.path.join(place, "") for place in dag_places)
    not_own = *places, *installed, os.path.join(os.path.dirname(os.__file__), "")
    stamps = {PACKAGES: "".join(_digest_of(folder) for folder in installed)}
    waiting = set(_module_folders(not_own))
    while waiting:
        folder = waiting.pop()
        if folder not in stamps and not os.path.join(folder, "").startswith(not_own):
            stamps[folder] = _digest_of(folder, places)
            waiting.update(_packages_in(folder))
    return stamps


def first_difference(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str | None:
    """A folder that only one knows makes none: each process imports what its own part needs."""
    return next((name for name, seen in ours.items() if theirs.get(name, seen) != seen), None)


def _module_folders(not_own: tuple[str, ...]) -> Iterator[str]:
    for name, module in sys.modules.copy().items():
        try:  # Any ordinary look at a lazy module would import it.
            file = object.__getattribute__(module, "__dict__").get("__file__")
        except AttributeError:
            continue
        is_own = isinstance(file, str) and not file.startswith(not_own)
        if is_own and name.partition(".")[0] != "runtime":
            yield os.path.dirname(os.path.abspath(file))


@functools.cache  # As the modules stay what they were, whatever becomes of their files.
def _digest_of(folder: str, but: tuple[str, ...] = ()) -> str:
    """That of its modules and distributions."""
    paths = (os.path.join(folder, name) for name in _names_in(folder) if name.endswith(_CODE))
    code = [path for path in paths if path + os.sep not in but]
    # Not the change time: uv links one file into many environments, and each link moves that.
    stamps = [stamp[1:] for stamp in map(stamp_of, code) if stamp]
    return digest(ascii(stamps).encode())


@functools.cache
def _packages_in(folder: str) -> list[str]:
    paths = (os.path.join(folder, name) for name in _names_in(folder) if "." not in name)
    return list(filter(_is_package, paths))


def _names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _is_package(path: str) -> bool:
    return os.path.exists(os.path.join(path, "__init__.py")) and not os.path.islink(path)
