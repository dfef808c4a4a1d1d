"""Says why an asset has not been updated, from the tasks that should update it."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from runtime.errors import NotFound
from runtime.lineage.cause import DONE, CauseSearch
from runtime.lineage.edges import HIDDEN, Node, name_of
from runtime.lineage.graph import LineageGraph
from runtime.lineage.records import CauseStep
from runtime.queries.freshness import Holdup, last_awaited_key, unmet_assets
from runtime.queries.records import when
from runtime.sdk.assets import BY_NAME, shown_uri
from runtime.states import CANCELLED, FAILED, NONE, QUEUED, RUNNING, SKIPPED
from runtime.stores.queries.dags import find_dag
from runtime.stores.tables.dags import DagRow
from runtime.triggers.external import NO_RUN

if TYPE_CHECKING:
    from runtime.session.session import Session

MOST = 10
LONGEST_ERROR = 300

_HOW = {
    FAILED: "failed",
    CANCELLED: "was cancelled",
    SKIPPED: "was skipped",
    RUNNING: "is still running",
    QUEUED: "is queued",
    NONE: "has not begun",
}


async def holdups(session: Session, graph: LineageGraph, uri: str) -> list[Holdup]:
    """The nearest first. An asset that a producer waits for is followed to its own producers."""
    found: list[Holdup] = []
    pending, seen = deque([uri]), {uri}
    while pending and len(found) < MOST:
        asset = pending.popleft()
        tasks = await producers(graph, asset)
        if not tasks:
            found.append(Holdup(f"No deployed task has {asset} among its outlets."))
        for task in tasks[:MOST]:
            if task[0] == HIDDEN:
                found.append(Holdup(f"{asset} is updated by a DAG that you may not see."))
            elif dag := await find_dag(session.db, task[0]):
                own, awaited = await _of_producer(session, graph, dag, task)
                found += own
                pending += [each for each in awaited if each not in seen]
                seen.update(awaited)
    return list(dict.fromkeys(found))[:MOST]


async def producers(graph: LineageGraph, uri: str) -> list[Node]:
    await graph.read_steps([("", uri)], "upstream")
    steps = graph.steps["upstream"].get(("", uri), ())
    return sorted({node for node, kind in steps if kind == "outlet"})


async def _of_producer(
    session: Session, graph: LineageGraph, dag: DagRow, task: Node
) -> tuple[list[Holdup], list[str]]:
    """What holds the task up, and the assets that its DAG waits for."""
    dag_id, found = dag.dag_id, []
    if dag.paused:
        found.append(Holdup(f"{dag_id} is paused.", dag_id))
    elif dag.error:
        found.append(Holdup(f"{dag_id} cannot be scheduled. {dag.error}", dag_id))
    try:
        cause = await CauseSearch(session, graph, None).cause(task, None, None)
        first, roots = cause.steps[0], cause.roots
    except NotFound:  # The task is newer than the run.
        first, roots = CauseStep(dag_id, NO_RUN), []
    if first.state == SKIPPED or (first.state not in DONE and not roots and first.run_id):
        roots = [first]
    if first.run_id and roots:
        return found + [_of_root(root, first) for root in roots], []
    if found:
        return found, []
    if awaited := await unmet_assets(session.db, dag):
        what = ", ".join(map(shown_uri, awaited))
        if dag.partitions and (pending := await last_awaited_key(session.db, dag_id)):
            key, lacks = pending
            what = f"{lacks}, for the key {key}"
            awaited = [uri for uri in awaited if shown_uri(uri) in lacks]
        followed = [uri for uri in awaited if not uri.startswith(BY_NAME)]
        return [Holdup(f"{dag_id} waits for {what}.", dag_id)], followed
    if dag.next_run_after is not None:
        due = when(dag.next_run_after).isoformat(timespec="seconds")
        return [Holdup(f"The next run of {dag_id} is due at {due}.", dag_id)], []
    return [Holdup(f"No run of {dag_id} is scheduled, and none is under way.", dag_id)], []


def _of_root(root: CauseStep, producer: CauseStep) -> Holdup:
    name = _name(root)
    if root.state == "hidden":
        return Holdup(f"{_name(producer)} depends on a DAG that you may not see.")
    if root.run_id is None:
        date = f" for {root.logical_date.isoformat()}" if root.logical_date else ""
        what = f"has no run{date}"
    else:
        how = _HOW.get(root.state) or f"is {root.state.replace('_', ' ')}"
        what = f"{how} in run {root.run_id}"
    if root is not producer:
        name = f"{_name(producer)} depends on {name}, which"
    error = root.error and root.error.partition("\n")[0][:LONGEST_ERROR]
    text = f"{name} {what}: {error}" if error else f"{name} {what}. {root.note or ''}"
    return Holdup(text.rstrip(), root.dag_id, root.run_id, root.task_id, root.map_index)


def _name(step: CauseStep) -> str:
    return name_of((step.dag_id, step.task_id or ""))
