"""Gives a version's code the files that its import read, at their live paths.

Python has no hook for this, so its functions for files are wrapped, from when the first version
with such files is loaded. They act as ever for any other caller and any other path.
"""

from __future__ import annotations

import builtins
import functools
import glob
import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from typing import Any

from runtime.loading.module_set import is_importing, running_set
from runtime.loading.stored_files import StoredFiles

_originals: list[tuple[object, str, Any]] = []


class _Wrapped:
    """Like the built-in that it stands for, it does not become a method in a class that has it."""

    def __init__(self, wrapper: Any, original: Any) -> None:
        self._call = functools.partial(wrapper, original)
        functools.update_wrapper(self, original)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)


def install() -> None:
    if _originals:
        return
    # Python 3.13's pathlib lists folders through a class that has kept the function.
    classes = [value for value in vars(glob).values() if isinstance(value, type)]
    keepers = [cls for cls in classes if getattr(cls, "scandir", None) is os.scandir]
    for owner, name, wrapper in (
        *((cls, "scandir", _scandir) for cls in keepers),
        (builtins, "open", _open),
        (io, "open", _open),
        (sys.modules["_io"], "open", _open),  # By this one `runpy` reads.
        (os, "stat", _stat),
        (os, "listdir", _listdir),
        (os, "scandir", _scandir),
    ):
        original = getattr(owner, name)
        _originals.append((owner, name, original))
        setattr(owner, name, _Wrapped(wrapper, original))
    _originals.append((SourceFileLoader, "get_code", SourceFileLoader.get_code))
    SourceFileLoader.get_code = functools.partialmethod(_get_code, SourceFileLoader.get_code)  # type: ignore[assignment,method-assign]


def uninstall() -> None:
    while _originals:
        setattr(*_originals.pop())


def _locate(path: object) -> tuple[StoredFiles, str] | None:
    owner = running_set()
    if owner is None or not (owner.files.read or owner.files.listings):
        return None
    if not isinstance(path, str | os.PathLike):
        return None
    place = owner.files.place(os.fsdecode(path))
    return (owner.files, place) if place else None


def _stored(path: object) -> bytes | None:
    found = _locate(path)
    return found[0].read.get(found[1]) if found else None


def _listed(path: object) -> list[str] | None:
    """A task that lists a folder wants what is there now, so only an import gets the old list."""
    found = _locate(path) if is_importing.get() else None
    return found[0].listings.get(found[1]) if found else None


def _descriptor(data: bytes) -> int:
    """A real file, since callers may map it or hand it to a library in C."""
    if hasattr(os, "memfd_create"):
        fd = os.memfd_create("stored")
    else:
        fd, name = tempfile.mkstemp()
        os.unlink(name)
    os.pwrite(fd, data, 0)
    return fd


def _open(original: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kw: Any) -> Any:
    if (found := _locate(file)) and (data := found[0].read.get(found[1])) is not None:
        if not set(mode) <= set("rbt"):
            found[0].read.pop(found[1], None)  # Who writes a file must read what was written.
        elif len(args) < 6 and not kw.get("opener"):
            kw["opener"] = lambda *_: _descriptor(data)
    return original(file, mode, *args, **kw)


def _stat(original: Callable[..., os.stat_result], path: Any, **kw: Any) -> os.stat_result:
    try:
        return original(path, **kw)
    except (FileNotFoundError, NotADirectoryError):
        found = None if kw.get("dir_fd") else _locate(path)
        if found and (data := found[0].read.get(found[1])) is not None:
            with io.FileIO(_descriptor(data)) as file:
                return os.fstat(file.fileno())
        if found and is_importing.get():
            if found[1] in found[0].folders:
                return original("/")
            if os.path.basename(found[1]) in (_listed(os.path.dirname(path)) or ()):
                return original(__file__)
        raise


def _listdir(original: Callable[..., list[str]], path: Any = None) -> list[str]:
    names = _listed(path)
    return original(path) if names is None else [name.rstrip("/") for name in names]


def _scandir(original: Callable[..., Any], path: Any = None) -> Any:
    names = _listed(path)
    return original(path) if names is None else _Entries([_Entry(path, name) for name in names])


def _get_code(loader: SourceFileLoader, original: Callable[..., Any], name: str) -> Any:
    """For a module that is loaded by its path, which Python would take from a live `.pyc`."""
    data = _stored(loader.path)
    return original(loader, name) if data is None else loader.source_to_code(data, loader.path)


class _Entry:
    """As `os.DirEntry`, which cannot be made."""

    def __init__(self, folder: Any, name: str) -> None:
        self._is_folder = name.endswith("/")
        self.name = name.rstrip("/")
        self.path = os.path.join(folder, self.name)

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is_folder

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return not self._is_folder

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path)


class _Entries:
    """As what `os.scandir` gives."""

    def __init__(self, entries: list[_Entry]) -> None:
        self._rest = iter(entries)

    def __iter__(self) -> Iterator[_Entry]:
        return self

    def __next__(self) -> _Entry:
        return next(self._rest)

    def __enter__(self) -> _Entries:
        return self

    def close(self, *_: object) -> None:
        self._rest = iter(())

    __exit__ = close
