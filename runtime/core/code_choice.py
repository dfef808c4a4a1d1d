"""Decides which code a task of a run gets, or why there is none. Nothing here changes anything."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from runtime.core.dag_index import DagIndex
from runtime.sdk.spec import TaskSpec
from runtime.sdk.workloads import Source


class Code(NamedTuple):
    """A version and its source. With `hold`, a sentence, the task must not be started with it."""

    dag_index: DagIndex
    source: Source
    hold: str | None = None


def choose_code(
    own: DagIndex, task_id: str | None, *, present: Code, previous: Sequence[DagIndex] = ()
) -> Code:
    """For a task of a run of the version `own` or, with no task, for the DAG's callbacks.

    `previous` are the earlier DAG objects that the program keeps for runs under way.
    """
    newest, source = present.dag_index, own.source
    if own is newest:
        return present
    follows = own.spec.follows_newest or newest.spec.follows_newest
    has_same_files = source.is_stored and source.files == present.source.files
    stored = source.moved_to(present.source.root or source.root)
    if source.is_stored and not (has_same_files or follows):
        return Code(own, stored)
    candidates = [present, *(Code(each, each.source) for each in previous)]
    if previous and not follows:
        candidates.sort(key=lambda code: _distance(own, code))
    for code in candidates:
        if task_id is None or not _misfit(own, code.dag_index, task_id, has_same_files):
            return code
    assert task_id is not None
    problem = _misfit(own, newest, task_id, has_same_files)
    return Code(own, stored, f"Its run is of version {own.version}, and {problem}.")


def has_same_inputs(old: TaskSpec, new: TaskSpec) -> bool:
    return old.upstream == new.upstream and _is_given_the_same(old, new)


def _is_given_the_same(old: TaskSpec, new: TaskSpec) -> bool:
    is_known = old.reads is not None and new.reads is not None
    same_results = old.reads == new.reads or not is_known
    return same_results and (old.expand, old.mapped_group) == (new.expand, new.mapped_group)


def _misfit(own: DagIndex, other: DagIndex, task_id: str, has_same_files: bool) -> str | None:
    if task_id not in other.tasks:
        return f"the present code has no task {task_id!r}"
    old, new = own.tasks[task_id].spec, other.tasks[task_id].spec
    # A file that chains the items of a set orders the same tasks anew at each import.
    is_reordered = has_same_files and all(name in own.tasks for name in new.upstream)
    if old.upstream != new.upstream and not is_reordered:
        now, before = _listed(new.upstream), _listed(old.upstream)
        return f"in the present code {task_id!r} comes after {now}, not after {before}"
    if not _is_given_the_same(old, new):
        if (old.expand, old.mapped_group) != (new.expand, new.mapped_group):
            return f"the present code maps {task_id!r} differently"
        now, before = _listed(new.reads or ()), _listed(old.reads or ())
        return f"the present code gives {task_id!r} the results of {now}, not of {before}"
    return None


def _distance(own: DagIndex, code: Code) -> tuple[bool, bool]:
    """The run's very code comes first, and then code of its shape, so that one serves it all."""
    return code.source.revision != own.source.revision, code.dag_index.shape != own.shape


def _listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more or "no task"
