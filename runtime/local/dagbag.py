"""Airflow's `DagBag`: the DAGs of a folder as objects, and what went wrong in importing them."""

from __future__ import annotations

import os
import time
import traceback
import warnings
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from runtime.airflow import lookup
from runtime.airflow.unsupported import refusal
from runtime.loading import archives
from runtime.loading.digests import Stamp, stamp_of
from runtime.loading.failures import describe_failure
from runtime.local import files, project
from runtime.sdk.exceptions import AirflowTaskTimeout

if TYPE_CHECKING:
    from runtime.sdk.decorators.dags import DAG

Place = str | os.PathLike[str]


class FileLoadStat(NamedTuple):
    """What importing one file took and gave."""

    file: str
    duration: timedelta
    dag_num: int
    task_num: int
    dags: str
    warning_num: int


class DagBag:
    """Owns the DAGs of the files that it has imported, each of which it runs anew."""

    def __init__(
        self,
        dag_folder: Place | None = None,
        include_examples: bool | None = None,
        safe_mode: bool = True,
        read_dags_from_db: bool = False,
        *,
        load_op_links: bool = True,
        collect_dags: bool = True,
        known_pools: set[str] | None = None,
        bundle_path: Place | None = None,
        bundle_name: str | None = None,
    ) -> None:
        """The folder is what is deployed, so it also serves for `read_dags_from_db`."""
        if known_pools is not None:
            raise ValueError(refusal("DagBag(known_pools=)", "Compare each task's `pool`."))
        self._project = project.current()
        self.dag_folder = dag_folder or bundle_path or self._project.folder
        self.bundle_path, self.bundle_name = bundle_path, bundle_name
        self.read_dags_from_db, self.load_op_links = read_dags_from_db, load_op_links
        self.dags: dict[str, DAG] = {}
        self.import_errors: dict[str, str] = {}
        self.captured_warnings: dict[str, tuple[str, ...]] = {}
        self.dagbag_stats: list[FileLoadStat] = []
        self._stamps: dict[str, Stamp | None] = {}
        self._files: dict[str, str] = {}  # By DAG id, the file whose import gave it.
        if collect_dags:
            self.collect_dags(include_examples=include_examples, safe_mode=safe_mode)

    @property
    def dag_ids(self) -> list[str]:
        return list(self.dags)

    def size(self) -> int:
        return len(self.dags)

    def get_dag(self, dag_id: str, session: object = None) -> DAG | None:
        return self.dags.get(dag_id)

    def collect_dags(
        self,
        dag_folder: Place | None = None,
        only_if_updated: bool = True,
        include_examples: bool | None = None,
        safe_mode: bool = True,
    ) -> None:
        if include_examples is True:
            raise ValueError(refusal("include_examples=True", "Pass the folder of the examples."))
        folder, stats = os.path.abspath(dag_folder or self.dag_folder), []
        self._project = self._project.holding(folder)
        for file in files.python_files(self._project, folder):
            began = time.perf_counter()
            dags = self.process_file(file, only_if_updated, safe_mode)
            stats.append(
                FileLoadStat(
                    file=file.removeprefix(self._project.folder),
                    duration=timedelta(seconds=time.perf_counter() - began),
                    dag_num=len(dags),
                    task_num=sum(len(dag.task_dict) for dag in dags),
                    dags=str([dag.dag_id for dag in dags]),
                    warning_num=len(self.captured_warnings.get(file, ())),
                )
            )
        self.dagbag_stats = sorted(stats, key=lambda stat: stat.duration, reverse=True)

    def process_file(
        self, filepath: Place | None, only_if_updated: bool = True, safe_mode: bool = True
    ) -> list[DAG]:
        """The DAGs that the file adds. What goes wrong is put in `import_errors`."""
        file = os.path.abspath(filepath or "")
        if not archives.is_file(file) or (safe_mode and not files.may_hold_dags(file)):
            return []
        if only_if_updated and self._stamps.get(file, ()) == stamp_of(file):
            return []
        self._stamps[file] = stamp_of(file)
        self._project = self._project.holding(file)
        dags, problems = self._import(file)
        kept = []
        for dag in dags:
            try:
                self._add(dag, file)
                kept.append(dag)
            except Exception as error:
                problems.append(f"{type(error).__name__}: {error}")
        self.import_errors.pop(file, None)
        if problems:
            self.import_errors[file] = "\n".join(problems)
        return kept

    def bag_dag(self, dag: DAG, root_dag: DAG | None = None) -> None:
        self._add(dag, dag.fileloc)

    def dagbag_report(self) -> str:
        lines = [f"{len(self.dags)} DAGs in {self.dag_folder}"]
        for stat in self.dagbag_stats:
            lines.append(f"{stat.duration}  {stat.file}  {stat.task_num} tasks in {stat.dags}")
        return "\n".join(lines)

    def _import(self, file: str) -> tuple[list[DAG], list[str]]:
        dags: list[DAG] = []
        with warnings.catch_warnings(record=True) as caught:
            try:
                dags, refusals = files.import_file(self._project, file)
                problems = [f"AirflowClusterPolicyViolation: {each}" for each in refusals]
            except (Exception, SystemExit, AirflowTaskTimeout) as error:
                problems = [_described(error, file, self._project.folder)]
        self.captured_warnings.pop(file, None)
        if caught:
            self.captured_warnings[file] = tuple(
                f"{each.filename}:{each.lineno}: {each.category.__name__}: {each.message}"
                for each in caught
            )
        for each in caught:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
        return dags, problems

    def _add(self, dag: DAG, file: str) -> None:
        dag.compile()
        first = self._files.setdefault(dag.dag_id, file)
        if first != file and not _is_borrowed(dag, self.dags[dag.dag_id], (first, file)):
            duplicate: Any = lookup.value_of(
                "airflow.exceptions", "AirflowDagDuplicatedIdException"
            )
            raise duplicate(f"Ignoring DAG {dag.dag_id} from {file} - also found in {first}")
        self.dags[dag.dag_id] = dag


def _is_borrowed(dag: DAG, other: DAG, files: tuple[str, str]) -> bool:
    """Whether one of the files only imports the DAG, from the other or from a helper."""
    return dag is other or (dag.fileloc == other.fileloc and dag.fileloc in files)


def _described(error: BaseException, file: str, root: str) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    start = next((n for n, frame in enumerate(frames) if frame.filename == file), len(frames))
    shown = [frame for frame in frames[start:] if not frame.filename.startswith("<frozen")]
    lines = "".join(traceback.format_list(shown))
    message = describe_failure(error, file, root).message
    if not message.startswith(name := type(error).__name__):
        message = f"{name}: {message}"
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    before = "".join([*traceback.format_exception(cause), "\nThat led to:\n"]) if cause else ""
    return f"{before}Traceback (most recent call last):\n{lines}{message}\n"


def check_cycle(dag: DAG) -> None:
    dag.check_cycle()
