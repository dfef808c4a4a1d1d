"""The result of a run that has ended, or why it has none."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from msgspec import Raw, msgpack
from msgspec.structs import replace

from runtime.errors import RunFailed
from runtime.queries import instances
from runtime.queries.records import TaskView
from runtime.sdk import codec
from runtime.sdk.spec import DagSpec
from runtime.states import CANCELLED, FAILED, SUCCESS, UPSTREAM_FAILED
from runtime.stores.queries.reader import Reader
from runtime.stores.tables.runs import RunDetail, RunRow

if TYPE_CHECKING:
    from runtime.session.session import Session

_ENDINGS = {FAILED: "failed", CANCELLED: "was cancelled", UPSTREAM_FAILED: "could not run"}


async def encoded_result(session: Session, row: RunRow) -> bytes:
    """The DAG's declared result, or None. No class is looked up, as only tasks may have it."""
    require_success(row)
    spec = await session.spec(row.dag_id, row.version)
    if (result := spec.result) is None:
        return codec.encode(None)
    value = await session.values.get(row.id, result.task_id, -1, result.key)
    if value is None or _may_have_failures(row):
        await require_no_failure(session.db, row, spec, result.task_id)
    if value is not None or not any(t.expand for t in spec.tasks if t.task_id == result.task_id):
        return value or codec.encode(None)
    items, first = list[Raw](), 0
    while page := await session.values.page(row.id, result.task_id, result.key, first, 2000):
        items += [Raw(data) for _, data in page]
        first = page[-1][0] + 1
    return msgpack.encode(items)


def _may_have_failures(row: RunRow) -> bool:
    """A failure leaves the run with a detail that says more than where the run came from."""
    return replace(row.decode_detail(), parent=None, started_by=None, trace=None) != RunDetail()


def require_success(row: RunRow) -> None:
    if row.state != SUCCESS:
        detail = row.decode_detail()
        where = f" at task {detail.failed_task_id!r}" if detail.failed_task_id else ""
        how = "failed" if row.state == "failed" else "was cancelled"
        message = f"Run {row.run_id!r} of {row.dag_id!r} {how}{where}. {detail.error or ''}"
        raise _failure(row, message, detail.failed_task_id, detail.error, row.state)


async def require_no_failure(db: Reader, row: RunRow, spec: DagSpec, task_id: str) -> None:
    """A run can succeed without the task of its result, when a later one makes up for it."""
    if (ended := await _unsuccessful(db, row, task_id)) is None:
        return
    tasks = {task.task_id: task for task in spec.tasks}
    blocked = [ended] if ended.state == UPSTREAM_FAILED else []
    cause, seen = ended, {task_id}
    while blocked and cause.state == UPSTREAM_FAILED:
        task = tasks[blocked.pop().task_id]
        for parent in sorted({*task.upstream, *task.setups} - seen):
            seen.add(parent)
            if cause.state == UPSTREAM_FAILED and (found := await _unsuccessful(db, row, parent)):
                blocked.append(cause := found)
    how = _ENDINGS.get(cause.state, "could not run")
    error = cause.error or cause.note
    message = f"Run {row.run_id!r} of {row.dag_id!r} has no result: task {cause.task_id!r}"
    raise _failure(row, f"{message} {how}. {error or ''}", cause.task_id, error, cause.state)


def require_whole_stream(row: RunRow, task: TaskView, ended_as: str) -> None:
    """`ended_as` is the run's state if the task never began."""
    if how := _ENDINGS.get(ended_as):
        error = task.error or task.note
        message = (
            f"The stream of {task.task_id!r} in run {row.run_id!r} is cut short: the task {how}."
        )
        raise _failure(row, f"{message} {error or ''}", task.task_id, error, ended_as)


def _failure(
    row: RunRow, message: str, task_id: str | None, error: str | None, state: str
) -> RunFailed:
    ending: Literal["failed", "cancelled"] = "cancelled" if state == CANCELLED else "failed"
    return RunFailed(message.rstrip(), task_id, error, ending, dag_id=row.dag_id, run_id=row.run_id)


async def _unsuccessful(db: Reader, row: RunRow, task_id: str) -> TaskView | None:
    """One of the task's instances that neither succeeded nor was skipped."""
    for state in (FAILED, CANCELLED, UPSTREAM_FAILED):
        for instance in await instances.listing(db, row.id, [task_id], state, 1, None):
            return instance
    return None
