"""Gives a version's code the files that its import read, at their live paths.

Python has no hook for this, so its functions for files and programs are wrapped, from when the
first version with such files is loaded. They act as ever for any other caller and any other path.
A file that a task changes is data from then on, and tasks get the live one (`written.py`).
"""

from __future__ import annotations

import builtins
import errno
import functools
import glob
import io
import os
import pkgutil
import stat
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from importlib.machinery import SourceFileLoader
from typing import Any

from runtime.loading import written
from runtime.loading.module_set import ModuleSet, is_importing, running_set, set_of
from runtime.loading.program_writes import ProgramWrites
from runtime.loading.stored_files import StoredFiles
from runtime.sdk.model.context import current_context

_READING = frozenset("rbt")

_originals: list[tuple[object, str, Any]] = []
_read_by_dag: dict[int, set[str]] = {}  # By the DAG's id().


class Wrapped:
    """Like the built-in that it stands for, it does not become a method in a class that has it."""

    def __init__(self, wrapper: Any, original: Any) -> None:
        functools.update_wrapper(self, original)  # First, as the original may be one of these.
        self._call, self._original = functools.partial(wrapper, original), original

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        """`shutil` looks for it in `os.supports_follow_symlinks` and the like."""
        return bool(self._original == (other._original if isinstance(other, Wrapped) else other))

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        module = "os" if self._original.__module__ == os.name else "io"
        return pkgutil.resolve_name, (f"{module}:{self._original.__name__}",)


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
        (os, "lstat", _stat_of_live),
        (os, "listdir", _listdir),
        (os, "scandir", _scandir),
        (os, "system", _system),
        (os, "open", _open_descriptor),
        (os, "mkdir", _make_folder),
        *((os, name, _make_link) for name in ("link", "symlink")),
        *((os, name, _change) for name in ("remove", "unlink", "rmdir", "rename", "replace")),
    ):
        original = getattr(owner, name)
        _originals.append((owner, name, original))
        setattr(owner, name, Wrapped(wrapper, original))
    for cls, name, method in (
        (SourceFileLoader, "get_code", _get_code),
        (subprocess.Popen, "__init__", _start_program),
        (subprocess.Popen, "wait", _ask_for_end),
        (subprocess.Popen, "poll", _ask_for_end),
    ):
        _originals.append((cls, name, getattr(cls, name)))
        setattr(cls, name, _as_method(method, getattr(cls, name)))


def _as_method(wrapper: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(self: object, /, *args: Any, **kw: Any) -> Any:
        return wrapper(original, self, *args, **kw)

    return method


def uninstall() -> None:
    while _originals:
        setattr(*_originals.pop())


def assign(files: StoredFiles, dags: Iterable[object]) -> None:
    """DAGs that share helpers share a set, but each gets only what its own version read."""
    for dag in dags if files.read else ():
        if id(dag) not in _read_by_dag:
            weakref.finalize(dag, _read_by_dag.pop, id(dag))
        _read_by_dag.setdefault(id(dag), set()).update(files.read)


def read_by_caller(owner: ModuleSet) -> Collection[str]:
    context = None if owner is ModuleSet.sole else current_context.get(None)
    if context is None or set_of(context.runtime.dag) is not owner:
        return owner.files.read
    return _read_by_dag.get(id(context.runtime.dag), ())


def _locate(path: object) -> tuple[ModuleSet, str] | None:
    owner = running_set()
    if owner is None or not owner.files.needs_overlay:
        return None
    if not isinstance(path, str | os.PathLike):
        return None
    place = owner.files.place(os.fsdecode(path))
    return (owner, place) if place else None


def _stored(path: object) -> bytes | None:
    if not (found := _locate(path)) or found[1] not in read_by_caller(found[0]):
        return None
    files, place = found[0].files, found[1]
    # An import must give the version's graph, whatever its tasks have done to the file.
    is_data = not is_importing.get() and written.is_noted(files.root, place)
    return None if is_data else files.read.get(place)


def _note_change(path: object, *, may_be_folder: bool = False) -> None:
    """Who changes a file must see the change, and so must the tasks after it."""
    if not (found := _locate(path)):
        return
    files, changed = found[0].files, found[1]
    places = [changed] if changed in files.read else []
    for place in files.absent.copy():
        is_inside = may_be_folder and place.startswith(f"{changed}/")
        if (is_inside or f"{changed}/".startswith(f"{place}/")) and files.is_absent(place):
            places.append(place)
    if may_be_folder and changed in files.folders:
        places += [place for place in files.read.copy() if place.startswith(f"{changed}/")]
    for place in places:
        if is_importing.get():
            files.read.pop(place, None)
            files.absent.discard(place)
        else:
            written.note(files.root, place)


def _listed(path: object) -> list[str] | None:
    """A task that lists a folder wants what is there now, so only an import gets the old list."""
    found = _locate(path) if is_importing.get() else None
    return found[0].files.listings.get(found[1]) if found else None


def _require_present(path: Any) -> None:
    """An import does not find what its version did not have."""
    found = _locate(path) if is_importing.get() else None
    if found and found[0].files.is_absent(found[1]):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))


def _descriptor(data: bytes) -> int:
    """A real file, since callers may map it or hand it to a library in C."""
    if hasattr(os, "memfd_create"):
        fd = os.memfd_create("stored")
    else:
        fd, name = tempfile.mkstemp()
        os.unlink(name)
    os.fchmod(fd, 0o600)  # A copy of it gets this mode.
    os.pwrite(fd, data, 0)
    return fd


def _open(original: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kw: Any) -> Any:
    if not _READING.issuperset(mode):
        opened = original(file, mode, *args, **kw)
        _note_change(file)
        return opened
    _require_present(file)
    if (data := _stored(file)) is not None and len(args) < 6 and not kw.get("opener"):
        kw["opener"] = lambda *_: _descriptor(data)
    return original(file, mode, *args, **kw)


def _open_descriptor(
    original: Callable[..., int], path: Any, flags: int, *args: Any, **kw: Any
) -> int:
    descriptor = original(path, flags, *args, **kw)
    if flags & os.O_CREAT and kw.get("dir_fd") is None:
        _note_change(path)
    return descriptor


def _make_folder(original: Callable[..., None], path: Any, *args: Any, **kw: Any) -> None:
    original(path, *args, **kw)
    if kw.get("dir_fd") is None:
        _note_change(path)


def _make_link(original: Callable[..., None], src: Any, dst: Any, *args: Any, **kw: Any) -> None:
    original(src, dst, *args, **kw)
    if kw.get("dir_fd") is None and kw.get("dst_dir_fd") is None:
        _note_change(dst, may_be_folder=True)


def _change(original: Callable[..., None], /, *args: Any, **kw: Any) -> None:
    original(*args, **kw)
    if all(value is None for name, value in kw.items() if name.endswith("dir_fd")):
        for path in (*args, *kw.values()):
            _note_change(path, may_be_folder=True)


def _writes_of(command: Any, cwd: Any = None, env: Any = None) -> ProgramWrites | None:
    owner = None if is_importing.get() else running_set()
    places = [*read_by_caller(owner), *owner.files.absent] if owner else []
    return ProgramWrites(owner.files, places, command, cwd, env) if owner and places else None


def _system(original: Callable[..., int], command: Any) -> int:
    writes = _writes_of(command)
    try:
        return original(command)
    finally:
        if writes:
            writes.note()


def _start_program(
    original: Callable[..., None], program: Any, args: Any, *a: Any, **kw: Any
) -> None:
    if writes := _writes_of(args, kw.get("cwd"), kw.get("env")):
        program._runtime_writes = writes
    original(program, args, *a, **kw)


def _ask_for_end(original: Callable[..., Any], program: Any, /, *args: Any, **kw: Any) -> Any:
    code = original(program, *args, **kw)
    if code is not None and (writes := getattr(program, "_runtime_writes", None)):
        writes.note()
    return code


def _stat_of_stored(data: bytes) -> os.stat_result:
    with io.FileIO(_descriptor(data)) as file:
        return os.fstat(file.fileno())


def _stat_of_live(original: Callable[..., os.stat_result], path: Any, **kw: Any) -> os.stat_result:
    """With the size of what `open` gives, since `tarfile` and uploads read just that much."""
    live = original(path, **kw)
    data = _stored(path) if stat.S_ISREG(live.st_mode) and kw.get("dir_fd") is None else None
    return live if data is None or len(data) == live.st_size else _stat_of_stored(data)


def _stat(original: Callable[..., os.stat_result], path: Any, **kw: Any) -> os.stat_result:
    if kw.get("dir_fd") is None:
        _require_present(path)
    try:
        return _stat_of_live(original, path, **kw)
    except (FileNotFoundError, NotADirectoryError):
        found = None if kw.get("dir_fd") else _locate(path)
        if found and (data := _stored(path)) is not None:
            return _stat_of_stored(data)
        if found and is_importing.get():
            if found[1] in found[0].files.folders:
                return original("/")
            if os.path.basename(found[1]) in (_listed(os.path.dirname(path)) or ()):
                return original(__file__)
        raise


def _listdir(original: Callable[..., list[str]], path: Any = None) -> list[str]:
    _require_present(path)
    names = _listed(path)
    return original(path) if names is None else [name.rstrip("/") for name in names]


def _scandir(original: Callable[..., Any], path: Any = None) -> Any:
    _require_present(path)
    names = _listed(path)
    return original(path) if names is None else _Entries([_Entry(path, name) for name in names])


def _get_code(original: Callable[..., Any], loader: SourceFileLoader, name: str) -> Any:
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
