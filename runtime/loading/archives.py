"""Zipped DAGs. A file in `dags/x.zip` has the path `dags/x.zip/flow.py`, as it has for Python."""

from __future__ import annotations

import functools
import importlib.util
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from runtime.commands.versions import digest

if TYPE_CHECKING:
    import zipfile

SUFFIX = ".zip"
_INTO_ARCHIVE = re.compile(r"(.*\.zip)/", re.IGNORECASE | re.DOTALL)
_LARGEST = 256 * 1024 * 1024


class BadArchive(OSError):
    """A file is named as an archive, and cannot be read as one."""


class Unpacked(NamedTuple):
    """All of an archive, by paths that are relative to the DAG folder, as in a `Manifest`."""

    modules: dict[str, bytes]
    others: dict[str, bytes]
    listings: dict[str, list[str]]


def is_archive(path: str) -> bool:
    return path.lower().endswith(SUFFIX)


def archive_of(path: str) -> str | None:
    """The archive that a path leads into. It need not exist any more."""
    found = _INTO_ARCHIVE.match(path)
    return found[1] if found and not os.path.isdir(found[1]) else None


def python_files(archive: str) -> list[str]:
    """Their names. It unpacks nothing, since this may well be a large file of data."""
    with _opened(archive) as opened:
        return [each.filename for each in _members(opened) if each.filename.endswith(".py")]


def digests(archive: str) -> dict[str, str]:
    """That of each file, by its path. Raises `OSError`."""
    return _digests(archive, _stamp(archive))


def read(path: str) -> bytes:
    """The contents of a file that may be in an archive. Raises `OSError`."""
    if not (archive := archive_of(path)):
        with open(path, "rb") as file:
            return file.read()
    if (data := _contents(archive, _stamp(archive)).get(path)) is None:
        raise FileNotFoundError(f"{archive} does not have {os.path.relpath(path, archive)}.")
    return data


def is_file(path: str) -> bool:
    try:
        return path in digests(archive) if (archive := archive_of(path)) else os.path.isfile(path)
    except OSError:
        return False


def unpack(archive: str, root: str) -> Unpacked:
    """Raises `OSError`."""
    found, top = Unpacked({}, {}, {}), os.path.relpath(archive, root)
    listed: dict[str, set[str]] = {}
    for path, data in _contents(archive, _stamp(archive)).items():
        place = top + path.removeprefix(archive)
        if (text := _as_module(path, data)) is None:
            found.others[place] = data
        else:
            found.modules[place] = text
        ending = ""
        while place != top:
            place, name = os.path.split(place)
            listed.setdefault(place, set()).add(name + ending)
            ending = "/"
    found.listings.update((place, sorted(names)) for place, names in listed.items())
    return found


def _as_module(path: str, data: bytes) -> bytes | None:
    try:
        return importlib.util.decode_source(data).encode() if path.endswith(".py") else None
    except (SyntaxError, ValueError):
        return None


def _stamp(archive: str) -> object:
    status = os.stat(archive)
    return status.st_ctime_ns, status.st_size, status.st_ino


@functools.lru_cache(1024)
def _digests(archive: str, stamp: object) -> dict[str, str]:
    return {path: digest(data) for path, data in _contents(archive, stamp).items()}


@functools.lru_cache(1)
def _contents(archive: str, stamp: object) -> dict[str, bytes]:
    with _opened(archive) as opened:
        members = _members(opened)
        if sum(each.file_size for each in members) > _LARGEST:
            raise ValueError(f"it holds more than {_LARGEST >> 20} MB")
        return {f"{archive}/{each.filename}": opened.read(each) for each in members}


def _members(opened: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Without folders, what macOS and Python add, and names that lead out of the archive."""
    skipped = {"", ".", "..", "__MACOSX", "__pycache__"}
    for each in opened.infolist():
        each.filename = each.filename.replace("\\", "/")  # Windows PowerShell writes these.
    return [each for each in opened.infolist() if skipped.isdisjoint(each.filename.split("/"))]


@contextmanager
def _opened(archive: str) -> Iterator[zipfile.ZipFile]:
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(archive) as opened:
            yield opened
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise BadArchive(
            f"{os.path.basename(archive)} cannot be read as a zip archive: {error}. "
            "Make it again, or list it in .runtimeignore."
        ) from None
