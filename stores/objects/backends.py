"""The interface of a place for objects, the two built in, and how a setting becomes one."""

from __future__ import annotations

import os
import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from runtime.stores.errors import StoreError
from runtime.stores.files import create_private, sync

BUCKETS = ("s3", "s3a", "gs", "az", "abfs", "abfss", "azure")
IMPORT_PATH = re.compile(r"[\w.]+:[\w.]+")


class XComBackend(ABC):
    """Keeps bytes under names of 32 hexadecimal digits. Methods may block: threads call them."""

    @abstractmethod
    def put(self, name: str, data: bytes) -> None:
        """Return only when the object would survive a crash. A name is written once."""

    @abstractmethod
    def get(self, name: str) -> bytes:
        """Raise `FileNotFoundError` if there is no such object."""

    @abstractmethod
    def delete(self, names: Sequence[str]) -> None:
        """A name that has no object is no error."""


class FolderBackend(XComBackend):
    """Not obstore's folder, which returns before a file is on disk."""

    def __init__(self, path: str) -> None:
        self._folder = Path(path).absolute()

    def put(self, name: str, data: bytes) -> None:
        path = self._folder / name
        create_private(path)
        path.write_bytes(data)
        sync(path)
        sync(self._folder)

    def get(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()

    def delete(self, names: Sequence[str]) -> None:
        for name in names:
            (self._folder / name).unlink(missing_ok=True)


class BucketBackend(XComBackend):
    """S3, GCS or Azure. It makes only obstore's blocking calls: the others can abort an exit."""

    def __init__(self, url: str, **options: Any) -> None:
        try:
            from obstore.store import from_url
        except ImportError:
            raise StoreError('Object storage needs an extra: pip install ".[storage]"') from None
        self._store = from_url(url, **options)

    def put(self, name: str, data: bytes) -> None:
        self._store.put(name, data)

    def get(self, name: str) -> bytes:
        return b"".join(self._store.get(name).stream())

    def delete(self, names: Sequence[str]) -> None:
        for name in names:  # A bulk delete stops at the first missing name on some stores.
            try:
                self._store.delete(name)
            except FileNotFoundError:
                continue


def open_backend(where: str, options: Mapping[str, Any]) -> XComBackend:
    """`where` is a bucket's URL, a folder's path or URL, or `module:Class`."""
    try:
        backend = _create(where, options)
    except StoreError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise StoreError(
            f"The object_storage setting or its options cannot be used: {cause}"
        ) from error
    if not isinstance(backend, XComBackend):
        raise StoreError(f"The object_storage {where!r} is not a subclass of XComBackend.")
    return backend


def _create(where: str, options: Mapping[str, Any]) -> object:
    if IMPORT_PATH.fullmatch(where):
        return pkgutil.resolve_name(where)(**options)
    if "://" not in where:
        return FolderBackend(os.path.expanduser(where), **options)
    url = urlsplit(where)
    if url.scheme == "file" and not url.netloc:
        return FolderBackend(unquote(url.path), **options)
    if url.scheme in BUCKETS:
        return BucketBackend(where, **options)
    raise StoreError(
        "The object_storage setting has an unknown form. Use s3://bucket/prefix, gs://..., "
        "az://..., file:///absolute/folder, a folder's path or module:Class."
    )
