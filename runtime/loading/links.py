"""Notices that a link was swapped under a file that followed it, as by `Path(__file__).resolve()`.

What such a file read is still unchanged in the old release, so no digest tells of the deploy.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from runtime.loading.dag_owners import Result
from runtime.loading.failures import is_inside

_RESOLVES = re.compile(rb"\.resolve\(|realpath")


class FollowedLinks:
    """Owns the real path that the folder had at the import of each such file."""

    def __init__(self) -> None:
        self._targets: dict[str, str] = {}

    def note(self, path: str, target: str, inputs: Iterable[str], result: Result) -> None:
        found = next(iter(result.dags.values()), None)
        texts = [(found.text or "").encode(), *found.files.values()] if found else []
        if any(is_inside(file, target) for file in inputs) or any(map(_RESOLVES.search, texts)):
            self._targets[path] = target
        else:
            self._targets.pop(path, None)

    def left_behind(self, target: str, paths: Collection[str]) -> set[str]:
        """Those of `paths` that were imported while the folder led elsewhere. Each is told once."""
        behind = {path for path, then in self._targets.items() if then != target}
        self._targets = {p: t for p, t in self._targets.items() if p in paths and p not in behind}
        return behind
