"""What in a folder looks as if it should give DAGs, and gives none."""

from __future__ import annotations

import os
import re
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import suppress

from msgspec import Struct

from runtime.loading import archives
from runtime.loading.imports import Import
from runtime.loading.scanner import Snapshot

_DESCRIBES_TASKS = re.compile(rb"^\s+(operator|decorator):\s*\S+\.\S+", re.MULTILINE)


class WithoutDags(Struct):
    """A file that gave neither a DAG nor an error."""

    file: str
    reason: str
    output: str = ""  # The end of what it printed and logged.


def without_dags(snapshot: Snapshot, imports: Mapping[str, Import]) -> list[WithoutDags]:
    """It blocks. What another file imports or reads has a use, and is left out."""
    used = {file for path, latest in imports.items() for file in latest.files if file != path}
    used |= {archive for path in imports if (archive := archives.archive_of(path))}
    found = [
        WithoutDags(path, "It was imported, and made no DAG.", latest.output)
        for path, latest in imports.items()
        if latest.made_nothing and (latest.output or snapshot.graph.facts(path).names_a_dag)
    ]
    for path in snapshot.listing.others:
        with suppress(OSError, EOFError, tarfile.TarError):
            found += [WithoutDags(path, reason) for reason in _suspicions(path)]
    return sorted((each for each in found if each.file not in used), key=lambda each: each.file)


def _suspicions(path: str) -> Iterator[str]:
    if archives.is_archive(path):
        for name in archives.python_files(path):
            if _mentions_dags(archives.read(f"{path}/{name}")):
                yield f"Only the files at the top of an archive are imported, and not {name}."
                return
    elif path.endswith((".yaml", ".yml")):
        if _DESCRIBES_TASKS.search(archives.read(path)):
            yield "It describes tasks, and no DAG file read it."
    elif path.endswith(".pyc"):
        if not os.path.exists(path[:-1]) and _mentions_dags(archives.read(path)):
            yield "Compiled files are not imported. Deploy the source."
    else:
        with tarfile.open(path) as opened:
            if any(member.name.endswith(".py") for member in opened):
                yield "Only zip archives are imported. Unpack it, or make it a zip."


def _mentions_dags(data: bytes) -> bool:
    return b"dag" in data.lower() and (b"airflow" in data or b"runtime.sdk" in data)
