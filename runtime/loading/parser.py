"""The job of a parser process: import a DAG file and compile it, or survey some files."""

from __future__ import annotations

import faulthandler
import logging
import os
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Sequence
from dis import opmap
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import IO, TYPE_CHECKING, NoReturn

from runtime.loading import airflow_home, archives, overlay, survey
from runtime.loading.airflow_home import AirflowHome
from runtime.loading.arguments import arguments_digest
from runtime.loading.digests import MISSING, content_of
from runtime.loading.failures import describe_failure, is_inside
from runtime.loading.messages import ORDERS, Parse, Parsed, ParsedDag, Survey, Surveyed
from runtime.loading.module_set import Imported, ModuleSet
from runtime.loading.modules import is_in_folder, mark_as_parser
from runtime.loading.parser_warming import warm_up
from runtime.loading.reads import Reads
from runtime.loading.scope import importing
from runtime.loading.stored_files import StoredFiles
from runtime.loading.templates import template_files
from runtime.loading.traces import ParserState, Surroundings
from runtime.processes.child_socket import ChildChannel, ChildSocket
from runtime.processes.cpu_wait import seconds_kept_waiting
from runtime.processes.framing import frame
from runtime.processes.messages import ChannelSettings
from runtime.sdk.compile.public import without_secrets
from runtime.sdk.exceptions import AirflowNotFoundException, DagDefinitionError
from runtime.sdk.masking import add_environment, mask

if TYPE_CHECKING:
    from runtime.sdk.decorators.dags import DAG

__all__ = ["ORDERS", "serve", "warm_up"]

_MOST_WARNINGS = 20
_MOST_OUTPUT = 4000
_MISSING = ModuleNotFoundError, AirflowNotFoundException, FileNotFoundError, ConnectionError
_READS_ENVIRONMENT = os._Environ.__getitem__.__code__


def serve(connection: ChildSocket, kill_grace: float) -> NoReturn:
    """Its only output is the stack, after a crash or when it is aborted for taking too long."""
    sys.argv[:] = [""]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(os.dup(2))
    os.dup2(nowhere := os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(nowhere, 2)
    mark_as_parser()
    job = connection.next_order()
    if isinstance(job, Survey):
        _finish(connection, Surveyed([survey.facts_of(path) for path in job.paths]))
    add_environment(os.environ)
    reads, state = Reads.for_folder(job.source.root), ParserState() if job.may_share else None
    os.stat = overlay.Wrapped(reads.probe, os.stat)
    while True:
        result = _parse(job, connection, reads)
        if state is None or result.error or not state.restore():
            _finish(connection, result)
        result.stays = True
        connection.send(result)
        job = connection.next_order()


def _finish(connection: ChildSocket, result: Parsed | Surveyed) -> NoReturn:
    connection.send(result)
    os._exit(0)  # Threads and exit handlers that the file left behind must not hold us.


def _parse(job: Parse, connection: ChildSocket, reads: Reads) -> Parsed:
    source = job.source
    if job.only_through is not None and not any(map(survey.may_make_dags, job.only_through)):
        return Parsed()
    sys.meta_path[:] = [each for each in sys.meta_path if type(each) is not _AirflowGuard]
    if not source.airflow:
        sys.meta_path.insert(0, _AirflowGuard(job, connection))
    channel = ChildChannel(connection, 1, ChannelSettings(clock_offset=job.now - time.time()))
    output = _keep_output() if job.keeps_output else None
    began = _own_time()
    result, warned = Parsed(), _keep_warnings(source.root)
    modules, opened = ModuleSet(StoredFiles(source.root)), set[str]()
    archive = archives.archive_of(source.path)
    watched = [archive] if archive else []
    watched += airflow_home.places_to_watch(source) if source.airflow else ()
    seen = {path: content_of(path) for path in watched}
    plugins = airflow_home.plugin_modules(source, modules.files) if source.airflow else []
    before = Surroundings()
    reads.start()
    try:
        if archive:
            modules.files.add(*archives.unpack(archive, source.root))
            overlay.install()
        with importing(source, channel):
            home = AirflowHome(source, modules, modules.files, plugins) if source.airflow else None
            record = modules.import_file(source)
            dags = _dags(record, _helpers(modules, record), job.max_tasks)
            dags, refusals = home.admit(dags) if home else (dags, {})
            opened, helpers = reads.so_far(), _helpers(modules, record)
            result.dags = [_parsed(dag, helpers, refusals.get(dag.dag_id)) for dag in dags]
            result.templates = {dag.dag_id: named for dag in dags if (named := template_files(dag))}
            own = [each.module for each in (record, *helpers)]
            result.arguments = arguments_digest(dags, own, source.root)
        if output and not dags:
            result.output = _end_of(output)
        result.modules = [helper.path for helper in helpers]
        result.helpers_are_plain = not any(helper.dags for helper in helpers)
        result.text = record.text
        frame(result)  # A value that cannot be sent is the file's error, not a crash.
    except BaseException as error:
        result = Parsed(error=describe_failure(error, source.path, source.root))
        result.missing = error.name if isinstance(error, ModuleNotFoundError) else None
        raiser = _raiser_of(error)
        lacks_variable = raiser is _READS_ENVIRONMENT
        result.lacks_input = isinstance(error, _MISSING) or lacks_variable
        is_folders = raiser is not None and is_inside(raiser.co_filename, source.root)
        result.has_raised = is_folders and not (error.__cause__ or error.__context__)
    result.warnings = [mask(text) for text in warned]
    if result.error:
        result.error.message = mask(result.error.message)
    result.began_at, result.seconds = job.now, _own_time() - began
    result.reads = reads.finish() | seen
    if not result.error:
        absent = _still_absent(reads, modules)
        result.reads |= dict.fromkeys(absent, MISSING)
        opened |= absent
    result.probed = {path: kind for path, kind in reads.probed.items() if path not in result.reads}
    result.has_asked_outside = reads.has_asked_outside
    result.opened = sorted(opened.intersection(result.reads) - {source.path, *result.modules})
    result.may_sway_libraries = before.have_changed()
    if job.may_share:
        modules.release()
    return result


def _still_absent(reads: Reads, modules: ModuleSet) -> set[str]:
    """Where in the folder its code looked in vain. What appears there makes another version."""
    unfound = (paths for name, paths in modules.missed.items() if name not in sys.modules)
    sought = (path for path in reads.missed.union(*unfound) if not reads.is_scratch(path))
    return {path for path in sought if is_in_folder(path) and not os.path.lexists(path)}


def _raiser_of(error: BaseException) -> CodeType | None:
    """The code whose `raise` it comes from, unless it comes from a call or an operator."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None:
        return None
    code, at = last.tb_frame.f_code, last.tb_lasti  # A frame of compiled code may be empty.
    return code if opmap["RAISE_VARARGS"] in code.co_code[at : at + 1] else None


def _own_time() -> float:
    return time.perf_counter() - seconds_kept_waiting(os.getpid())


def _keep_output() -> IO[bytes]:
    output = tempfile.TemporaryFile()  # noqa: SIM115
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    logging.basicConfig(force=True, level=logging.INFO, format="%(levelname)s %(message)s")
    return output


def _end_of(output: IO[bytes]) -> str:
    output.seek(0)
    return mask(output.read().decode(errors="replace"))[-_MOST_OUTPUT:].strip()


def _keep_warnings(root: str) -> dict[str, None]:
    """From now on the result gains each different warning that points into the folder."""
    kept: dict[str, None] = {}

    def keep(message: object, category: type, filename: str, lineno: int, *_: object) -> None:
        if category is UserWarning and is_inside(filename, root) and len(kept) < _MOST_WARNINGS:
            text = f"{os.path.relpath(filename, root)}:{lineno}: {message}"
            kept[text.encode(errors="backslashreplace").decode()] = None

    warnings.showwarning = keep  # type: ignore[assignment]
    return kept


def _helpers(modules: ModuleSet, record: Imported) -> list[Imported]:
    return [other for other in modules.finished if other is not record and other.path]


def _dags(record: Imported, helpers: list[Imported], max_tasks: int) -> list[DAG]:
    dags: dict[str, DAG] = {}
    for dag in (dag for holder in (record, *helpers) for dag in holder.dags):
        if dags.setdefault(dag.dag_id, dag) is not dag and dag in record.dags:
            raise DagDefinitionError(
                f"The file makes two DAGs with the id {dag.dag_id!r}. Give each its own.",
                dag.location,
            )
        if len(dag.task_dict) > max_tasks:
            raise DagDefinitionError(
                f"DAG {dag.dag_id!r} has {len(dag.task_dict):,} tasks, and max_tasks is "
                f"{max_tasks:,}. Map a task with expand(), split the DAG, or raise the setting.",
                dag.location,
            )
    return list(dags.values())


def _parsed(dag: DAG, helpers: list[Imported], refusal: str | None) -> ParsedDag:
    spec = without_secrets(dag.compile())
    is_timed = spec.schedule.timetable is not None or getattr(dag, "is_daily_in_2", False)
    return ParsedDag(spec, _maker(dag, helpers), is_timed, refusal and mask(refusal))


def _maker(dag: DAG, helpers: list[Imported]) -> str | None:
    """The first imported file to end with the DAG as it is now."""
    size = len(dag.task_dict)
    return next((helper.path for helper in helpers if helper.sizes.get(id(dag)) == size), None)


class _AirflowGuard:
    """Notices an import of `airflow` that the text of the folder did not show."""

    def __init__(self, job: Parse, connection: ChildSocket) -> None:
        self._job = job
        self._connection = connection

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "airflow" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if self._job.may_be_airflow:
            _finish(self._connection, Parsed(is_airflow=True))
        raise ModuleNotFoundError(
            "A package imports airflow, but this file is written for runtime.sdk. "
            "Add `import airflow` to load it as an Airflow file, with Airflow's defaults."
        )
