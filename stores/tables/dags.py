"""Tables of what is deployed: DAGs, their versions, files that failed to load, and pools."""

from __future__ import annotations

from runtime.stores.table import Index, Row, Table


class DagRow(Row):
    """A DAG as it stands now, with its current version."""

    dag_id: str
    version: int
    origin: str  # The folder, file or program that it came from. Only that origin retires it.
    file: str
    project: str
    schedule: str
    tags: str  # Each between newlines, so that one can be found with LIKE.
    owner: str | None
    description: str | None
    created_at: float
    paused: bool = False
    retired: bool = False
    parse_seconds: float | None = None
    # The last tick that got a run, and the next one due.
    last_run_after: float | None = None
    last_start: float | None = None
    last_end: float | None = None
    next_run_after: float | None = None
    next_logical_date: float | None = None
    failures_in_a_row: int = 0
    error: str | None = None  # Why it cannot be scheduled.
    digest: str = ""  # Of its newest version.
    start_date: float | None = None  # A start that moves with the clock stays where it first was.
    start_seen_at: float = 0.0
    assets: str = ""  # The URIs that it is scheduled on, one a line.
    host: str | None = None  # The machine on which a leader last loaded it.
    pause_reason: str | None = None  # What to know before unpausing it.
    is_being_adopted: bool | None = None  # Airflow's history is not all here, so nothing is due.
    grants: str | None = None  # To those outside its project, as `grants_column` writes it.
    partitions: str | None = None  # Where its runs' keys come from: cron, assets or runtime.

    @property
    def date_column(self) -> str:
        """What a span of dates means for its runs."""
        return "partition_date" if self.partitions in ("cron", "assets") else "logical_date"


class VersionRow(Row):
    """One version of a DAG: its spec, and where its code is."""

    dag_id: str
    version: int  # Counts from 1 for each DAG.
    digest: str
    created_at: float
    spec: bytes  # A `DagSpec`.
    source: bytes  # A `Source`.
    text_digest: str | None
    git_commit: str | None = None  # Of its folder, when it was first loaded.


class SourceRow(Row):
    """The text of a DAG file, kept once however many versions share it."""

    digest: str
    text: bytes


class FileRow(Row):
    """A `Manifest`, or a file that one names, kept once however many versions share it."""

    digest: str
    token: bytes
    fingerprint: str  # Of the key that encrypted it. Empty if it is not encrypted.
    stored_at: float  # When a new version last wanted it.


class ImportRow(Row):
    """What the last import of a file gave. Any process that loads the file writes it."""

    origin: str
    file: str
    at: float
    result: bytes  # An `EarlierImport`.


class LoadErrorRow(Row):
    """Why a file did not load."""

    origin: str
    file: str
    line: int | None
    message: str
    at: float


class PoolRow(Row):
    """A pool's limits."""

    name: str
    slots: int
    include_deferred: bool = False
    rate: int | None = None  # At most this many starts in any `per` seconds.
    per: float = 1.0
    description: str | None = None
    project: str | None = None  # Only its tasks get slots.


class RateUseRow(Row):
    """A start that still counts toward its pool's rate."""

    id: int
    pool: str
    at: float


SCOPE_INDEXES = (
    Index("dag_project", ("project", "dag_id")),
    Index("dag_grants", ("grants", "dag_id"), "grants IS NOT NULL"),
)
DAG = Table("dag", DagRow, ("dag_id",), SCOPE_INDEXES)
VERSION = Table(
    "dag_version", VersionRow, ("dag_id", "version"), (Index("version_text", ("text_digest",)),)
)
SOURCE = Table("dag_source", SourceRow, ("digest",))
FILE = Table("dag_file", FileRow, ("digest",))
IMPORT = Table("dag_import", ImportRow, ("origin", "file"))
LOAD_ERROR = Table("load_error", LoadErrorRow, ("origin", "file"))
POOL = Table("pool", PoolRow, ("name",))
RATE_USE = Table("rate_use", RateUseRow, ("id",))

TABLES = (DAG, VERSION, SOURCE, FILE, IMPORT, LOAD_ERROR, POOL, RATE_USE)
