"""Works out whether a mapped task expands, and into how many instances."""

from __future__ import annotations

from collections.abc import Iterable

from runtime.core.dag_index import length_of
from runtime.core.model import TaskInRun
from runtime.core.rules import BAD, EAGER, OK, RUN, TURNED_DOWN, judge
from runtime.sdk.spec import EVERY_INSTANCE
from runtime.sdk.workloads import Error
from runtime.states import FAILED, SKIPPED, SUCCESS, UPSTREAM_FAILED


def find_length(task: TaskInRun, verdict: str, limit: int) -> tuple[int, str]:
    """The length of a mapped task that has a verdict, and the verdict that then stands.

    With a length of zero it ends as a single instance, which is given a note of why.
    """
    indexed, run = task.indexed, task.run
    assert indexed.length
    known = _known_lengths(task)
    missing = {
        source: run.task(run.dag_index.tasks[source.task_id]).outcomes
        for source in indexed.sources
        if known[source.task_id].get(source.key, -1) < 0
    }
    if indexed.sources and verdict not in (RUN, SUCCESS):
        # A rule that skips must not hide that the input failed. A branch or a halt may.
        is_by_rule = verdict == SKIPPED and not task.seen & TURNED_DOWN and not run.is_halted
        has_failed = any(outcomes & BAD for outcomes in missing.values())
        return 0, UPSTREAM_FAILED if is_by_rule and has_failed else verdict
    if missing:
        source = max(missing, key=lambda source: missing[source] & (OK | BAD))
        note = f"{source.task_id!r} left no list or dict under {source.key!r} to map over"
        task.instance(-1).ensure_detail().note = note
        return 0, UPSTREAM_FAILED if missing[source] & (OK | BAD) else SKIPPED
    length = length_of(indexed.length, known)
    if length > limit:
        task.instance(-1).ensure_detail().error = Error(
            "MapTooLong",
            f"Task {indexed.task_id!r} would be mapped {length:,} times, over the limit of "
            f"{limit:,}. Map over batches, or raise the max_map_length setting.",
        )
        return 0, FAILED
    return length, verdict if length or verdict not in (RUN, SUCCESS) else SKIPPED


def source_lengths(task: TaskInRun) -> dict[str, dict[str, int]]:
    """The lengths of what an expanded task is mapped over, by task and key.

    None are given if its `zip` has outgrown it, so that it fails and drops no pair in silence.
    A run of format 1 was expanded without the gaps.
    """
    known, length = _known_lengths(task), task.indexed.length
    if length and task.taken and length != task.indexed.spec.expand:
        is_known = all(source.key in known[source.task_id] for source in task.indexed.sources)
        if is_known and length_of(length, known) > len(task.taken):
            return {}
    return known


def _known_lengths(task: TaskInRun) -> dict[str, dict[str, int]]:
    known: dict[str, dict[str, int]] = {}
    for source in task.indexed.sources:
        feeder = task.run.task(task.run.dag_index.tasks[source.task_id])
        if_mapped = {}
        if feeder.taken is not None:
            if_mapped = {source.key: 0, EVERY_INSTANCE: len(feeder.taken)}
        known[source.task_id] = if_mapped | known.get(source.task_id, {}) | (feeder.lengths or {})
    return known


def may_go_by_index(task: TaskInRun) -> bool:
    """Whether a task in a mapped group may expand, to be judged index by index.

    It waits for what could still end it as a whole, so that timing does not choose between one
    instance and many. That delays no start, except under a rule that need not wait for all.
    """
    rule = task.indexed.spec.trigger_rule
    if not task.indexed.sources or rule in EAGER:
        return True
    if task.waiting or task.prerequisites or task.expanded_upstreams < task.same_index_waiting:
        return False
    return judge(rule, task.seen, False) is None  # Otherwise it is on the agenda, to end whole.


def length_in_group(task: TaskInRun, others: Iterable[TaskInRun]) -> int:
    """The length of its upstreams in its mapped group and of the others. Zero if none has one.

    Their lengths differ only after a partial clear. The shortest counts, as a task that has
    finished would never speak for the indexes beyond its own.
    """
    parents = filter(task.indexed.shares_indexes_with, task.run.dag_index.parents(task.indexed))
    above = (*others, *map(task.run.task, parents))
    return min((len(each.taken) for each in above if each.taken), default=0)
