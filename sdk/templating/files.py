"""Where a DAG's template files are. Needs no Jinja."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any


def search_folders(dag: Any) -> tuple[str, ...]:
    given = dag.template_searchpath or ()
    paths = [given] if isinstance(given, str | os.PathLike) else given
    home = os.fspath(dag.folder or ".")
    return tuple(dict.fromkeys([home, *(os.path.join(home, path) for path in paths)]))


def path_of(name: str, dag: Any) -> str | None:
    """Where Jinja would find a template file."""
    parts = name.split("/")
    paths = () if ".." in parts else (os.path.join(f, *parts) for f in search_folders(dag))
    return next(filter(os.path.isfile, paths), None)


def text_of(name: str, dag: Any) -> str:
    """A template file's text or, if Jinja could not load it either, its name."""
    with suppress(OSError, ValueError):
        if path := path_of(name, dag):
            return Path(path).read_text("utf-8-sig")
    return name
