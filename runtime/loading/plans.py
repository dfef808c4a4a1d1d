"""Decides from the files' imports which of them to run, and as which kind of file."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from runtime import airflow
from runtime.airflow import Version
from runtime.airflow.versions import Verdict, decide
from runtime.loading import archives
from runtime.loading.messages import Facts
from runtime.loading.tree import Listing


class ImportPlan(NamedTuple):
    """How to import one file. It is imported again when its plan changes."""

    helpers: frozenset[str]  # The files that it imports, even if only inside a task.
    is_airflow: bool | None  # None: only running it can tell.
    version: Version  # Should it be an Airflow file.
    undecided: Verdict | None  # Set if `version` is good only for DAGs with no time schedule.
    only_through: tuple[str, ...] | None  # As in `Parse`.
    importer: str | None = None  # A DAG file whose import may show that this one has no DAG.


class _Node(NamedTuple):
    """A file in the graph of imports."""

    files: frozenset[str]  # What its imports lead to in the folder.
    foreign: frozenset[str]  # Its other imports, the standard library's aside.


class ImportGraph:
    """The imports between a folder's files, as far as their facts are known."""

    def __init__(self, root: str, files: Iterable[str], facts: Mapping[str, Facts]) -> None:
        self._bases = (root, airflow.plugins_folder(root))
        self._facts = facts
        self._resolved: dict[tuple[str, str], list[str] | None] = {}
        self.nodes: dict[str, _Node] = {}
        pending = list(files)
        for path in pending:
            if path not in self.nodes:
                self.nodes[path] = self._node(path)
                pending += self.nodes[path].files

    def facts(self, path: str) -> Facts:
        return self._facts.get(path) or Facts()

    def _node(self, path: str) -> _Node:
        folder = os.path.dirname(path)
        files: set[str] = set()
        foreign: set[str] = set()
        if self._bases[0] != folder and os.path.basename(path) != "__init__.py":
            package = os.path.relpath(folder, self._bases[0]).replace(os.sep, ".")
            files.update(self._resolve(self._bases[0], package) or ())
        for name in self.facts(path).imports:
            if found := self.files_behind(path, name):
                files.update(found)
            elif name[0] != "." and name.partition(".")[0] not in sys.stdlib_module_names:
                foreign.add(name)
        for name in self.facts(path).named:
            hits = (self._resolve(base, name) for base in self._bases_of(path))
            files.update(next(filter(None, hits), ()))
        return _Node(frozenset(files), frozenset(foreign))

    def files_behind(self, path: str, name: str) -> list[str]:
        """The folder's files that one of the file's imports runs, in order."""
        bare = name.lstrip(".")
        top = bare.partition(".")[0]
        if level := len(name) - len(bare):
            base = os.path.normpath(os.path.dirname(path) + "/.." * (level - 1))
            return self._resolve(base, bare) or self._resolve(base, "__init__") or []
        if top in ("airflow", "runtime") or top in sys.stdlib_module_names:
            return []
        # `from dags.common import x` works where the folder above is on `sys.path`.
        above = [os.path.dirname(b) for b in self._bases if os.path.basename(b) == top]
        found = (self._resolve(base, name) for base in (*self._bases_of(path), *above))
        return next(filter(None, found), [])

    def _bases_of(self, path: str) -> tuple[str, ...]:
        """Its own folder counts too, since files often put that on `sys.path`."""
        archive, bases = archives.archive_of(path), (*self._bases, os.path.dirname(path))
        return (archive, *bases) if archive else bases

    def _resolve(self, base: str, name: str) -> list[str] | None:
        """The files that importing the dotted name from `base` would run."""
        if (base, name) not in self._resolved:
            files, place = list[str](), base
            for part in name.split("."):
                place = os.path.join(place, part)
                files += filter(archives.is_file, (f"{place}/__init__.py", f"{place}.py"))
                if not part or not (os.path.isdir(place) or archives.archive_of(place)):
                    break
            self._resolved[base, name] = files or None
        return self._resolved[base, name]

    def reach(self, path: str) -> list[str]:
        """The file, then its helpers."""
        reached, seen = [path], {path}
        for file in reached:
            reached += sorted(self.nodes[file].files - seen)
            seen |= self.nodes[file].files
        return reached


def make_plans(
    graph: ImportGraph, listing: Listing, setting: Version | None
) -> tuple[dict[str, ImportPlan], Verdict]:
    reaches = {path: graph.reach(path) for path in listing.files}
    imports = {
        path: {name for file in reach for name in graph.nodes[file].foreign}
        for path, reach in reaches.items()
    }
    airflow_files = {path for path in imports if _has(imports[path], "airflow")}
    signs: dict[Version, str] = {}
    for path in sorted(airflow_files):
        for file in reaches[path]:
            for version, name in graph.facts(file).signs.items():
                if version in listing.files[path]:
                    signs.setdefault(version, f"{os.path.basename(file)} uses {name}")
    verdict = decide(setting, signs)
    helpers = {file for node in graph.nodes.values() for file in node.files}
    plans = {}
    for path, reach in reaches.items():
        is_airflow = path in airflow_files or (
            False if _has(imports[path], "runtime.sdk") else None
        )
        packages = None
        if not _shows_a_dag([graph.facts(file) for file in reach], is_airflow):
            ours = ("airflow", "runtime")
            packages = tuple(sorted(n for n in imports[path] if n.partition(".")[0] not in ours))
            # Many an archive holds code for another machine, such as a Spark job.
            if not packages or (path in helpers and not is_airflow) or archives.archive_of(path):
                continue
        if verdict.version in listing.files[path]:
            shown = {version for file in reach for version in graph.facts(file).signs}
            version = verdict.version or (2 if shown == {2} else 3)
            undecided = None if verdict.version else verdict
            if is_airflow is False:
                version, undecided = 3, None  # So that a change of verdict leaves its plan alone.
            plans[path] = ImportPlan(frozenset(reach[1:]), is_airflow, version, undecided, packages)
    return _with_importers(plans, graph), verdict


def _shows_a_dag(reach: list[Facts], is_airflow: bool | None) -> bool:
    """Whether a file's text, or its helpers', is reason enough to run it.

    An import of Airflow is not: a script that shares a helper with DAGs may do harm when it is run.
    """
    if is_airflow is False or reach[0].is_marked:
        return True
    return any(facts.must_run or (is_airflow and _can_build(facts)) for facts in reach)


def _can_build(facts: Facts) -> bool:
    return facts.names_a_dag or any(n.endswith((".DAG", ".dag", ".asset")) for n in facts.imports)


def _with_importers(plans: dict[str, ImportPlan], graph: ImportGraph) -> dict[str, ImportPlan]:
    """A helper whose text shows no DAG need not be run alone, if a DAG file runs it anyway."""
    flows = {
        path
        for path, plan in plans.items()
        if any(graph.facts(file).names_a_dag for file in (path, *plan.helpers))
    }
    for path in sorted(flows):
        for helper in plans[path].helpers - flows:
            if helper in plans and plans[helper].importer is None:
                plans[helper] = plans[helper]._replace(importer=path)
    return plans


def _has(names: Iterable[str], package: str) -> bool:
    return any(name == package or name.startswith(f"{package}.") for name in names)
