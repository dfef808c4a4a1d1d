"""`ObjectStoragePath`: a path on any file system that a provider or fsspec knows."""

from __future__ import annotations

import importlib
import os
import shutil
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath
from typing import IO, Any, Self

from runtime.airflow.providers import ProvidersManager
from runtime.sdk import register_type

_LOCAL = ("", "file", "local")


class ObjectStoragePath:
    """`protocol://[conn_id@]bucket/key`. Nothing is contacted until a method needs it."""

    def __init__(
        self, *parts: Any, protocol: str = "", conn_id: str | None = None, **storage_options: Any
    ) -> None:
        first: Any = parts[0] if parts else ""
        if isinstance(first, ObjectStoragePath):
            protocol, conn_id = protocol or first.protocol, conn_id or first.conn_id
            storage_options, first = first.storage_options | storage_options, first.path
        elif "://" in (first := os.fspath(first)):
            protocol, _, first = first.partition("://")
            if "@" in first.partition("/")[0]:
                named, _, first = first.partition("@")
                conn_id = conn_id or named
        self.protocol: str = protocol
        self.conn_id: str | None = conn_id
        self.storage_options: dict[str, Any] = storage_options
        self._pure: PurePosixPath = PurePosixPath(first, *parts[1:])

    def _at(self, path: str | PurePosixPath) -> Self:
        other = type(self)(self)
        vars(other).update(vars(self), _pure=PurePosixPath(path))
        return other

    def __str__(self) -> str:
        login = f"{self.conn_id}@" if self.conn_id else ""
        return f"{self.protocol}://{login}{self.path}" if self.protocol else self.path

    def __repr__(self) -> str:
        return f"ObjectStoragePath({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObjectStoragePath) and str(self) == str(other)

    def __lt__(self, other: ObjectStoragePath) -> bool:
        return str(self) < str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def joinpath(self, *parts: str) -> Self:
        inside = parts if self.protocol in _LOCAL else [os.fspath(p).lstrip("/") for p in parts]
        return self._at(self._pure.joinpath(*inside))

    __truediv__ = joinpath

    @property
    def path(self) -> str:
        return str(self._pure)

    @property
    def bucket(self) -> str:
        return "" if self.protocol in _LOCAL else self.path.partition("/")[0]

    container = bucket

    @property
    def key(self) -> str:
        return self.path.removeprefix(self.bucket).lstrip("/")

    @property
    def name(self) -> str:
        return self._pure.name

    @property
    def stem(self) -> str:
        return self._pure.stem

    @property
    def suffix(self) -> str:
        return self._pure.suffix

    @property
    def parts(self) -> tuple[str, ...]:
        return self._pure.parts

    @property
    def parent(self) -> Self:
        return self._at(self._pure.parent) if self.key else self

    def with_name(self, name: str) -> Self:
        return self._at(self._pure.with_name(name))

    def with_suffix(self, suffix: str) -> Self:
        return self._at(self._pure.with_suffix(suffix))

    @cached_property
    def fs(self) -> Any:
        """The fsspec file system."""
        if self.protocol not in _LOCAL:
            for name in ProvidersManager().filesystem_module_names:
                if self.protocol in (module := importlib.import_module(name)).schemes:
                    return module.get_fs(self.conn_id, self.storage_options)
            if self.conn_id:
                raise ValueError(f"No installed provider reads {self.protocol}://. Install one.")
        fsspec = importlib.import_module("fsspec")
        return fsspec.filesystem(self.protocol or "file", **self.storage_options)

    def open(self, mode: str = "r", **options: Any) -> IO[Any]:
        file: IO[Any] = self.fs.open(self.path, mode, **options)
        return file

    def read_bytes(self) -> bytes:
        return bytes(self.fs.cat_file(self.path))

    def write_bytes(self, data: bytes) -> int:
        self.fs.pipe_file(self.path, data)
        return len(data)

    def read_text(self, encoding: str = "utf-8") -> str:
        with self.open(encoding=encoding) as file:
            return str(file.read())

    def write_text(self, data: str, encoding: str = "utf-8") -> int:
        self.write_bytes(data.encode(encoding))
        return len(data)

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def is_file(self) -> bool:
        return bool(self.fs.isfile(self.path))

    def is_dir(self) -> bool:
        return bool(self.fs.isdir(self.path))

    def size(self) -> int:
        return int(self.fs.size(self.path))

    def iterdir(self) -> Iterator[Self]:
        children = map(self._at, self.fs.ls(self.path, detail=False))
        return (child for child in children if child != self)

    def glob(self, pattern: str) -> Iterator[Self]:
        return map(self._at, self.fs.glob((self / pattern).path))

    def rglob(self, pattern: str) -> Iterator[Self]:
        return self.glob(f"**/{pattern}")

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        if not self.is_dir():
            self.fs.mkdir(self.path, create_parents=parents)
        elif not exist_ok:
            raise FileExistsError(str(self))

    def touch(self) -> None:
        if not self.exists():
            self.fs.touch(self.path)

    def unlink(self, missing_ok: bool = False) -> None:
        if self.exists():
            self.fs.rm_file(self.path)
        elif not missing_ok:
            raise FileNotFoundError(str(self))

    def rmdir(self, recursive: bool = True) -> None:
        if not recursive and any(self.iterdir()):
            raise OSError(f"{self} is not empty. Pass recursive=True.")
        self.fs.rm(self.path, recursive=True)

    def copy(self, dst: str | ObjectStoragePath, recursive: bool = False) -> None:
        """A file to `dst`, or into it if that is a folder; with `recursive`, a folder's files."""
        target = ObjectStoragePath(dst)
        if self.is_dir():
            if not recursive:
                raise IsADirectoryError(f"{self} is a folder. Pass recursive=True.")
            for file in map(self._at, self.fs.find(self.path)):
                file.copy(target / os.path.relpath(file.path, self.path))
            return
        target = target / self.name if target.is_dir() else target
        if target._is_same_file(self):
            raise shutil.SameFileError(f"{self} cannot be copied or moved onto itself.")
        if target.protocol in _LOCAL:
            target.parent.mkdir(parents=True, exist_ok=True)
        with self.open("rb") as source, target.open("wb") as sink:
            shutil.copyfileobj(source, sink)

    def _is_same_file(self, other: ObjectStoragePath) -> bool:
        are_local = self.protocol in _LOCAL and other.protocol in _LOCAL
        return self == other or (
            are_local and self.exists() and os.path.samefile(self.path, other.path)
        )

    def move(self, path: str | ObjectStoragePath, recursive: bool = False) -> None:
        self.copy(path, recursive)
        self.fs.rm(self.path, recursive=recursive)


register_type(
    ObjectStoragePath,
    lambda path: [path.path, path.protocol, path.conn_id, path.storage_options],
    lambda data: ObjectStoragePath(data[0], protocol=data[1], conn_id=data[2], **data[3]),
)
