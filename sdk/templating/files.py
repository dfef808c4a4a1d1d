"""Where a DAG's template files are. Needs no Jinja."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from runtime.sdk.templating import TemplateError


def search_folders(dag: Any) -> tuple[str, ...]:
    given = dag.template_searchpath or ()
    paths = [given] if isinstance(given, str | os.PathLike) else given
    home = os.fspath(dag.folder or ".")
    return tuple(dict.fromkeys([home, *(os.path.join(home, path) for path in paths)]))


def path_of(name: str, folders: Iterable[str]) -> str | None:
    """Where a template file is. No name leads out of the folders."""
    parts = name.split("/")
    paths = () if ".." in parts else (os.path.join(folder, *parts) for folder in folders)
    return next(filter(os.path.isfile, paths), None)


def decode(name: str, data: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        problem = f"The template file {name!r} cannot be read: {error}."
        raise TemplateError(f"{problem} Save it as UTF-8.") from None


def text_of(name: str, dag: Any) -> str:
    """A template file's text or, if Jinja could not load it either, its name."""
    with suppress(OSError, ValueError, TemplateError):
        if path := path_of(name, search_folders(dag)):
            return decode(name, Path(path).read_bytes())
    return name
