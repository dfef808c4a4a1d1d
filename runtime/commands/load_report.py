"""What loading reports to the engine."""

from __future__ import annotations

from msgspec import Struct

from runtime.sdk.spec import DagSpec, SqlTables
from runtime.sdk.workloads import Source


class FoundDag(Struct):
    """A DAG that loaded, and where its code is."""

    spec: DagSpec
    source: Source
    text: str | None = None  # The defining file as it was read, where there is one.
    parse_seconds: float | None = None
    tables: dict[str, SqlTables] | None = None  # What each text of SQL reads and writes.
    files: dict[str, bytes] = {}  # The manifest of the source and all that it names, by digest.
    commit: str | None = None  # Of the git checkout that it was loaded from.
    built_at: float | None = None  # Long ago, for a stored import or a standby's DAG.


class LoadError(Struct, omit_defaults=True):
    """Why a file, or a DAG in it, did not load."""

    file: str
    message: str
    line: int | None = None


class LoadReport(Struct):
    """News from one origin: a folder, a file, or the DAG objects of one program."""

    origin: str
    dags: list[FoundDag] = []  # Those that were just loaded.
    errors: list[LoadError] = []  # All that stand now, at most one a file.
    files: list[str] | None = None
    """All of the origin's files that may hold DAGs. A stored DAG of this origin is retired if its
    file is not among them, or is in `loaded` without it. None retires nothing."""
    loaded: list[str] = []  # The files that were just imported without an error.
