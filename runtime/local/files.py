"""Imports DAG files into this process. Their helpers are ordinary modules, for tests to patch."""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import TYPE_CHECKING

from runtime import airflow
from runtime.errors import InvalidInput, NotFound, suggestion
from runtime.loading import archives, modules, tree
from runtime.loading.airflow_home import AirflowHome, plugin_modules
from runtime.loading.failures import describe_failure
from runtime.loading.module_set import Imported, ModuleSet
from runtime.loading.semantics import semantics_of
from runtime.loading.stored_files import StoredFiles
from runtime.local.project import Project, facts_of
from runtime.sdk.workloads import Source

if TYPE_CHECKING:
    from runtime.sdk.decorators.dags import DAG


class _OneFile(ModuleSet):
    """Runs the DAG file itself, and leaves every import in it to Python."""

    def enter(self) -> None:
        """It takes over no imports."""

    def run_afresh(self, source: Source) -> Imported:
        name = modules.private_name(source)
        sys.modules.pop(name, None)
        spec = self._spec(name, source.path)
        return self.run(spec, importlib.util.module_from_spec(spec))


def python_files(project: Project, path: str) -> list[str]:
    """The file, or those of the folder that its ignore files keep."""
    if not os.path.isdir(path):
        return list(tree.list_file(path).files)
    reading = project.verdict.version
    return sorted(file for file, kept in tree.list_folder(path).files.items() if reading in kept)


def may_hold_dags(file: str) -> bool:
    """Airflow's test in safe mode, which also passes our own files."""
    text = archives.read(file).lower()
    return b"runtime.sdk" in text or (b"airflow" in text and (b"dag" in text or b"asset" in text))


def import_file(project: Project, file: str) -> tuple[list[DAG], list[str]]:
    """The file's DAGs, and why a policy refuses any others. Raises what the file raises."""
    source, before = project.source(file), airflow.last_source
    project.make_importable(source)
    owner = _OneFile(stored := StoredFiles(source.root))
    with semantics_of(source):
        if not source.airflow:
            return owner.run_afresh(source).dags, []
        airflow.install(source)
        try:
            home = AirflowHome(source, owner, stored, plugin_modules(source, stored))
            dags, refusals = home.admit(owner.run_afresh(source).dags)
        finally:
            airflow.last_source = before
    return [dag for dag in dags if dag.dag_id not in refusals], list(refusals.values())


def load_dag(project: Project, path: str, dag_id: str | None) -> DAG:
    """One DAG of a file or folder, by importing as few files as may be."""
    if not os.path.exists(path):
        raise NotFound(f"There is no DAG file or folder at {path}.")
    found: dict[str, DAG] = {}
    problems: list[str] = []
    for file in _likeliest_first(project, path, dag_id):
        try:
            dags, refusals = import_file(project, file)
            for dag in dags:
                dag.compile()
        except (Exception, SystemExit) as error:
            failure = describe_failure(error, file, project.folder)
            dags, refusals = [], [f"{file}:{failure.line or 1}: {failure.message}"]
        found |= {dag.dag_id: dag for dag in dags}
        problems += refusals
        if dag_id in found:
            return found[dag_id]
    if problems:
        raise InvalidInput("\n".join(problems))
    if dag_id is None and len(found) == 1:
        return found.popitem()[1]
    choices = f"Name one of these: {', '.join(sorted(found))[:500]}."
    if dag_id is None and found:
        raise InvalidInput(f"{path} defines {len(found)} DAGs. {choices}")
    if not found:
        raise NotFound(f"{path} defines no DAG. Call your @dag function at the top level.")
    raise NotFound(f"{path} has no DAG {dag_id!r}. {suggestion(dag_id or '', found, choices)}")


def _likeliest_first(project: Project, path: str, dag_id: str | None) -> list[str]:
    files = python_files(project, path)
    if os.path.isdir(path):
        files = [file for file in files if may_hold_dags(file) or facts_of(file).names_a_dag]
    return sorted(files, key=lambda file: (dag_id or "").encode() not in archives.read(file))
