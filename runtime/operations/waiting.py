"""Operations on tasks that wait without a slot: sensors, triggers and approvals."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime.operations.about import their_dags
from runtime.operations.base import PAGE, one_more, page_of
from runtime.operations.declaring import VIEWER, operation
from runtime.queries.instances import marker, unmark
from runtime.queries.records import Page
from runtime.queries.waiting import APPROVAL_TRIGGER, WaitView
from runtime.stores.queries.overview import waiting_tasks
from runtime.stores.queries.runs import runs_by_key

if TYPE_CHECKING:
    from runtime.operations import Operations


@operation(role=VIEWER, about=their_dags)
async def list_waiting(
    self: Operations,
    dag_id: str | None = None,
    *,
    only_approvals: bool = False,
    limit: int = PAGE,
    after: str | None = None,
) -> Page[WaitView]:
    """Sensors between checks, deferred tasks and approvals. Older runs come first."""
    db, start = self.session.db, () if after is None else unmark(after, (int, str, int))
    holding = APPROVAL_TRIGGER.encode() if only_approvals else None
    tasks = await waiting_tasks(db, self._scope, dag_id, holding, start, one_more(limit))
    runs = {row.id: row for row in await runs_by_key(db, list({task.run for task in tasks}))}
    await self.session.vault.mask_readable()
    return page_of(
        tasks,
        limit,
        lambda task: WaitView.of(runs[task.run], task),
        lambda task: marker(task.run, task.task_id, task.map_index),
    )
