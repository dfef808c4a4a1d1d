"""What the runtime and a parser or a library server say to each other."""

from __future__ import annotations

from msgspec import Struct

from runtime.airflow import Version
from runtime.commands.load_report import LoadError
from runtime.loading.digests import Stamp
from runtime.processes.framing import Decoder
from runtime.processes.messages import CommonOrder, CommonReport
from runtime.sdk.spec import DagSpec
from runtime.sdk.workloads import Source


class Survey(Struct, tag=True, array_like=True):
    """Read these files without running them."""

    paths: list[str]


class Facts(Struct, omit_defaults=True):
    """What a file's text says about it."""

    imports: list[str] = []  # Anywhere in the file. A relative one keeps its dots.
    named: list[str] = []  # What it gives to `import_module` in so many words.
    needs: list[str] = []  # Its imports from `airflow`, but for those that it can do without.
    top_imports: list[str] = []  # As `import_order.top_imports` gives them.
    task_imports: list[str] = []
    first_calls: dict[str, str] = {}
    sets_environment: bool = False  # By a call. An assignment counts for `may_patch`.
    signs: dict[Version, str] = {}
    may_patch: bool = False  # It may change a module that it imports.
    names_a_dag: bool = False  # It calls, or decorates with, something named as DAGs are.
    is_marked: bool = False  # It has the words by which Airflow picks the files that it runs.
    must_run: bool = False  # Its imports do not settle whether it holds a DAG.


class Surveyed(Struct, tag=True, array_like=True):
    """A parser's reply with what it learnt of files without running them."""

    facts: list[Facts | None]  # None for a file that cannot be read or has a syntax error.


class Parse(Struct, tag=True, array_like=True):
    """Import a file and compile its DAGs."""

    source: Source
    max_tasks: int
    now: float
    may_be_airflow: bool = False  # If it turns out to import `airflow`, stop and say so.
    only_through: tuple[str, ...] | None = None  # Run it only if one of these may make DAGs.
    may_share: bool = False  # The parser may have imported other files, and may go on to more.
    keeps_output: bool = False


class ParsedDag(Struct):
    """One DAG of an imported file."""

    spec: DagSpec
    made_in: str | None = None  # Another file of the folder, if the DAG was imported from there.
    depends_on_version: bool = False  # Its runs would differ between Airflow 2 and 3.
    refusal: str | None = None  # Why a cluster policy will not have it.


class Parsed(Struct, tag=True, array_like=True):
    """A parser's reply to the import of a file."""

    dags: list[ParsedDag] = []
    text: str = ""
    error: LoadError | None = None
    reads: dict[str, str] = {}  # The digest of each file and folder that the import looked at.
    modules: list[str] = []  # The folder's files that it imported.
    opened: list[str] = []  # Those of `reads` that the file's own code asked for.
    templates: dict[str, dict[str, str]] = {}  # Their paths, by DAG id and name.
    warnings: list[str] = []  # About what the file sets to no effect.
    missing: str | None = None  # The module whose absence is the error.
    lacks_input: bool = False  # It failed for want of a package, file, server or variable.
    arguments: str = ""  # A digest of the values that its tasks were given.
    output: str | None = None  # If it made no DAG, the end of what it printed, if that was kept.
    seconds: float = 0.0
    is_airflow: bool = False  # The answer to `may_be_airflow`.
    may_sway_libraries: bool = False  # It changed what they read, or where they are found.
    stays: bool = False  # The parser is as it was, and waits for another job.
    probed: dict[str, int] = {}  # The kind of each path that it asked about, as with `exists`.
    has_asked_outside: bool = False  # A server, a database or a program.
    has_raised: bool = False  # The error is a `raise` in the folder's code, with no other cause.
    helpers_are_plain: bool = False  # None of its `modules` made or holds a DAG.
    began_at: float | None = None


class Preload(Struct, tag=True, array_like=True):
    """A library server's first order: import these for the files of a folder."""

    source: Source
    names: list[str]
    programs: list[str]  # The modules of those that it is to warm up.


class Preloaded(Struct, tag=True, array_like=True):
    """A library server's reply. From then on it only forks."""

    unshareable: int | None = None  # The place of the name that made it unfit for that.
    reads: dict[str, str] = {}  # As in `Parsed`.
    stamps: dict[str, Stamp | None] = {}  # Of the files whose change would outdate it.


Job = Survey | Parse

ORDERS = Decoder(Job | CommonOrder)
REPORTS = Decoder(Surveyed | Parsed | CommonReport)
LIBRARY_ORDERS = Decoder(Preload | CommonOrder)
LIBRARY_REPORTS = Decoder(Preloaded | CommonReport)
