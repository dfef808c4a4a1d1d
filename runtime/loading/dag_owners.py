"""Keeps which file each DAG id belongs to, and turns the results of imports into reports."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from runtime.commands.load_report import FoundDag, LoadError, LoadReport


@dataclass
class Result:
    """What came of importing a file."""

    dags: dict[str, FoundDag] = field(default_factory=dict)
    borrowed: dict[str, str] = field(default_factory=dict)  # The file that each was imported from.
    refused: dict[str, str] = field(default_factory=dict)  # Why each may not be used.
    error: LoadError | None = None


class DagOwners:
    """A DAG id stays with its file until that file is gone or loads without it."""

    def __init__(self, origin: str, owners: Mapping[str, str]) -> None:
        self._origin = origin
        self._owners = dict(owners)
        self._files = set(owners.values())
        self._gone: set[str] = set()
        self._successors: set[str] = set()  # Files that came as those went.
        self._fresh: dict[str, Result] = {}
        self._contested: dict[str, Result] = {}  # They want an id that another file has.
        self._errors: dict[str, LoadError] = {}

    @property
    def files(self) -> Set[str]:
        return self._files

    def note_files(self, files: Set[str]) -> None:
        """A file that went as another came may have been renamed, so its DAGs are kept a moment."""
        if gone := self._files - files:
            self._gone |= gone
            self._successors |= files - self._files
        self._files = set(files)

    def record(self, path: str, result: Result) -> None:
        self._contested.pop(path, None)
        self._fresh[path] = result

    def report(self, waiting: Set[str]) -> LoadReport:
        """The news, given the files that await an import."""
        files = self._files
        self._successors &= waiting
        if not self._successors:
            self._gone.clear()
        fresh = {path: self._fresh[path] for path in sorted(self._fresh) if path in files}
        self._fresh = {}
        for result in fresh.values():
            _drop_borrowed(result, files)
        self._errors = {p: e for p, e in self._errors.items() if p in files and p not in fresh}
        self._owners = {
            dag_id: path
            for dag_id, path in self._owners.items()
            if path in files
            and (path not in fresh or fresh[path].error or dag_id in fresh[path].dags)
        }
        found = LoadReport(self._origin, files=sorted(files | self._gone))
        contested, self._contested = self._contested, {}
        for path, result in (contested | fresh).items():
            if path in files:
                self._settle(path, result, found, waiting, is_fresh=path in fresh)
        found.errors = [self._errors[path] for path in sorted(self._errors)]
        return found

    def _settle(
        self, path: str, result: Result, found: LoadReport, waiting: Set[str], is_fresh: bool
    ) -> None:
        if result.error:
            self._errors[path] = result.error
            return
        problems = list(result.refused.values())
        wanted = [dag_id for dag_id in result.dags if dag_id not in result.refused]
        won = [dag_id for dag_id in wanted if dag_id not in self._owners]
        self._owners |= dict.fromkeys(won, path)
        lost = [dag_id for dag_id in wanted if self._owners[dag_id] != path]
        if lost:
            self._contested[path] = result
        # An owner that is about to be imported may be giving the DAG up, as when it was moved.
        problems += [
            f"The DAG id {dag_id!r} is used in both {self._owners[dag_id]} and {path}. "
            "The first stays in force; give one of them another id."
            for dag_id in lost
            if self._owners[dag_id] not in waiting
        ]
        if problems:
            more = f" {len(problems) - 1} more of its DAGs are not loaded." if problems[1:] else ""
            self._errors[path] = LoadError(path, problems[0] + more)
        else:
            self._errors.pop(path, None)
        if is_fresh or won:
            found.dags += [result.dags[d] for d in wanted if self._owners[d] == path]
            found.loaded += [] if result.refused else [path]


def _drop_borrowed(result: Result, files: Set[str]) -> None:
    """A DAG that was imported from another DAG file is that file's."""
    for dag_id, maker in result.borrowed.items():
        if maker in files:
            del result.dags[dag_id]
            result.refused.pop(dag_id, None)
