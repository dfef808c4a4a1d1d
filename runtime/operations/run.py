"""The handle on one run: wait for it, and read its tasks, values and logs."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic, Self, cast

from msgspec import msgpack

from runtime.commands import Explain
from runtime.errors import NotFound, suggestion, unknown_run
from runtime.operations import steps
from runtime.operations.about import a_dag
from runtime.operations.base import (
    LARGEST_SHOWN,
    LONGEST_PAGE,
    PAGE,
    TOO_LARGE,
    one_more,
    page_of,
    require_choice,
)
from runtime.operations.declaring import OPERATOR, VIEWER, operation
from runtime.queries import instances, listings, logs
from runtime.queries.hidden import without_hidden_parents
from runtime.queries.records import AttemptView, LogChunk, Page, RunView, TaskView, XComView, when
from runtime.queries.results import require_no_failure, require_success
from runtime.sdk import codec
from runtime.sdk.masking import SecretSet, mask, mask_value, secrets_of
from runtime.sdk.spec import RETURN_KEY, DagSpec, TaskSpec
from runtime.sdk.support.dates import to_seconds
from runtime.sdk.support.typed import Result
from runtime.session.conf import decode_conf
from runtime.states import TASK_STATES, RunState
from runtime.stores.queries.reader import row_with
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.tables.objects import MARK
from runtime.stores.tables.runs import RENDERED, RunRow

if TYPE_CHECKING:
    from runtime.operations import Operations

FOLLOW_INTERVAL = 0.1


class Run(Generic[Result]):
    """Its attributes are as they were when it was made, last waited for, or refreshed."""

    __slots__ = ("_operations", "_row")

    list_steps = steps.list_steps
    list_children = steps.list_children
    list_questions = steps.list_questions
    answer = steps.answer
    stream = steps.stream
    stream_events = steps.stream_events

    def __init__(self, operations: Operations, row: RunRow) -> None:
        self._operations = operations
        self._row = row

    @classmethod
    async def _shown(cls, operations: Operations, row: RunRow) -> Self:
        """For a run that another DAG's task may have started."""
        run = cls(operations, row)
        await run._take(row)
        return run

    async def _take(self, row: RunRow) -> None:
        if not (scope := self._operations._scope).is_everything:
            [row] = await without_hidden_parents(self._operations.session.db, scope, [row])
        self._row = row

    def __repr__(self) -> str:
        return f"<Run {self.dag_id} {self.run_id} {self.state}>"

    @property
    def dag_id(self) -> str:
        return self._row.dag_id

    @property
    def run_id(self) -> str:
        return self._row.run_id

    @property
    def state(self) -> RunState:
        return cast("RunState", self._row.state)

    @property
    def conf(self) -> dict[str, Any]:
        return decode_conf(self._row.conf)

    @property
    def logical_date(self) -> datetime | None:
        return when(self._row.logical_date)

    @property
    def key(self) -> str | None:
        return self._row.user_key

    @property
    def details(self) -> RunView:
        return RunView.of(self._row)

    @operation(role=VIEWER, about=a_dag)
    async def refresh(self) -> Self:
        rows = await runs_by_key(self._operations.session.db, [self._row.id])
        if not rows:
            raise unknown_run(self.dag_id, self.run_id)
        await self._take(rows[0])
        return self

    @operation(role=VIEWER, about=a_dag)
    async def wait(self, timeout: timedelta | float | None = None) -> Self:
        """Wait for any final state. A timeout raises `TimeoutError` and leaves the run alone."""
        timeout = None if timeout is None else to_seconds(timeout)
        ending = self._operations.session.run_waiters.wait(self._row.id)
        if timeout is None:
            await self._take(await ending)
            return self
        try:
            async with asyncio.timeout(timeout):
                await self._take(await ending)
        except TimeoutError:
            if (await self.refresh())._row.ended_at is None:
                message = (
                    f"Run {self.run_id!r} of {self.dag_id!r} is {self.state} after {timeout} s."
                )
                raise TimeoutError(message) from None
        return self

    @operation(role=VIEWER, about=a_dag)
    async def result(self, timeout: timedelta | float | None = None) -> Result:
        """Wait, then give the DAG's declared result, or None.

        Raises `RunFailed` if the run or the result's task did not succeed. A run can succeed
        without that task, when a later one makes up for its failure.
        """
        await self.wait(timeout)
        require_success(self._row)
        if (result := (await self._spec_of(self._row)).result) is None:
            return cast("Result", None)
        value: Result = await self.xcom(result.task_id, result.key)
        ended_at = self._row.ended_at
        if not value and (await self.refresh())._row.ended_at != ended_at:
            return await self.result(timeout)  # Its end was cleared, or lost by the database.
        if not value or self._row.detail is not None:  # A failure leaves the run with a detail.
            db, spec = self._operations.session.db, await self._spec_of(self._row)
            await require_no_failure(db, self._row, spec, result.task_id)
        return value

    @operation(role=OPERATOR, about=a_dag)
    async def cancel(self) -> None:
        await self._operations.cancel(self.dag_id, self.run_id)
        await self.refresh()

    @operation(role=VIEWER, about=a_dag)
    async def spec(self) -> DagSpec:
        """The version of the DAG that this run has."""
        # It takes the newest as it starts, and a clear or an upgrade may move it later.
        rows = await runs_by_key(self._operations.session.db, [self._row.id])
        return await self._spec_of(rows[0] if rows else self._row)

    async def _spec_of(self, row: RunRow) -> DagSpec:
        return await self._operations.session.spec(self.dag_id, row.version)

    @operation(role=VIEWER, about=a_dag)
    async def xcom(self, task_id: str, key: str = RETURN_KEY, map_index: int | None = None) -> Any:
        """A task's value, or None. For a mapped task with no index given, the list of them."""
        values, run = self._operations.session.values, self._row.id
        value = await values.get(run, task_id, -1 if map_index is None else map_index, key)
        if value is not None:
            return codec.decode(value)
        if (await self._task(task_id)).expand is None or map_index is not None:
            return None
        found: list[Any] = []
        first = 0
        while page := await values.page(run, task_id, key, first, 2000):
            found += [codec.decode(data) for _, data in page]
            first = page[-1][0] + 1
        return found

    @operation(role=VIEWER, about=a_dag)
    async def list_xcoms(
        self,
        task_id: str | None = None,
        map_index: int | None = None,
        *,
        masked: bool = True,
        whole: bool = False,
        limit: int = PAGE,
        after: str | None = None,
    ) -> Page[XComView]:
        """Values in a form that is safe to show: no class is looked up.

        Values over 1 MiB or in object storage are given only with `whole`.
        """
        session = self._operations.session
        rows = await listings.xcoms(
            session.db,
            one_more(limit),
            after,
            largest=None if whole else LARGEST_SHOWN,
            run=self._row.id,
            task_id=task_id,
            map_index=map_index,
        )
        page = page_of(
            rows, limit, lambda row: XComView(*row), lambda row: instances.marker(*row[:3])
        )
        secrets = await self._learn_secrets() if masked else None
        for xcom in page:
            if whole or (xcom.value is not None and xcom.value[:1] != MARK):
                value = codec.readable(await session.values.resolve(xcom.value))
                xcom.value = mask_value(value, xcom.key, secrets) if masked else value
            else:
                xcom.value = TOO_LARGE
            xcom.key = mask(xcom.key, secrets) if masked else xcom.key
        return page

    @operation(role=VIEWER, about=a_dag)
    async def tasks(self) -> list[TaskView]:
        """Every task instance, each after its upstreams."""
        page = await self.list_tasks(limit=LONGEST_PAGE)
        found = page.items
        while page.next:
            page = await self.list_tasks(limit=LONGEST_PAGE, after=page.next)
            found += page.items
        order = {task.task_id: place for place, task in enumerate((await self.spec()).tasks)}
        return sorted(found, key=lambda task: order[task.task_id])

    @operation(role=VIEWER, about=a_dag)
    async def list_tasks(
        self,
        task_id: str | None = None,
        *,
        state: str | None = None,
        limit: int = PAGE,
        after: str | None = None,
    ) -> Page[TaskView]:
        """Task instances by task id and map index, with those that have not started."""
        require_choice("task state", state, TASK_STATES)
        tasks = [await self._task(task_id)] if task_id is not None else (await self.spec()).tasks
        db, ids = self._operations.session.db, sorted(task.task_id for task in tasks)
        found = await instances.listing(db, self._row.id, ids, state, one_more(limit), after)
        return page_of(
            found, limit, lambda t: t, lambda t: instances.marker(t.task_id, t.map_index)
        )

    @operation(role=VIEWER, about=a_dag)
    async def task(self, task_id: str, map_index: int = -1) -> TaskView:
        await self._task(task_id)
        return await instances.one(self._operations.session.db, self._row.id, task_id, map_index)

    @operation(role=VIEWER, about=a_dag)
    async def attempts(self, task_id: str, map_index: int = -1) -> list[AttemptView]:
        """Every attempt of a task instance, oldest first, also from before a clear."""
        await self._task(task_id)
        return await instances.attempts(
            self._operations.session.db, self._row.id, task_id, map_index
        )

    @operation(role=VIEWER, about=a_dag)
    async def rendered(self, task_id: str, map_index: int = -1) -> dict[str, str]:
        """The task's templated fields as its latest attempt saw them."""
        await self._task(task_id)
        db = self._operations.session.db
        row = await row_with(db, RENDERED, run=self._row.id, task_id=task_id, map_index=map_index)
        fields = msgpack.decode(row.fields, type=dict[str, str]) if row else {}
        await self._learn_secrets()
        return {name: mask(text) for name, text in fields.items()}

    @operation(role=VIEWER, about=a_dag)
    async def links(self, task_id: str, map_index: int = -1) -> dict[str, str]:
        """The web addresses that the task has left for its page, by name."""
        await self._task(task_id)
        found = await instances.links(self._operations.session.db, self._row.id, task_id, map_index)
        await self._learn_secrets()
        return {mask(name): mask(address) for name, address in found.items()}

    @operation(role=VIEWER, about=a_dag)
    async def log(
        self, task_id: str | None, map_index: int = -1, try_number: int | None = None
    ) -> str:
        """An attempt's log so far; by default the latest. With no task, the DAG's callbacks'."""
        _, number = await self._try(task_id, map_index, try_number)
        key, parts, position = (self._row.id, task_id or "", map_index), [], 0
        while (chunk := await self._read_log(key, number, position, is_closed=False)).text:
            parts.append(chunk.text)
            position = chunk.position
        return "".join(parts)

    @operation(role=VIEWER, about=a_dag)
    async def read_log(
        self,
        task_id: str | None,
        map_index: int = -1,
        try_number: int | None = None,
        after: int = 0,
    ) -> LogChunk:
        """The next part of an attempt's log; by default of the latest attempt.

        Pass `position` as `after` until `is_complete`, which waits for clean-up and callbacks.
        """
        latest, number = await self._try(task_id, map_index, try_number)
        key = self._row.id, task_id or "", map_index
        is_closed = await logs.is_closed(self._operations.session, key, latest, number)
        return await self._read_log(key, number, after, is_closed=is_closed)

    @operation(role=VIEWER, about=a_dag)
    async def follow_log(
        self, task_id: str, map_index: int = -1, try_number: int | None = None
    ) -> AsyncIterator[str]:
        """An attempt's log as it is written, until its clean-up and callbacks have ended."""
        position = 0
        while True:
            chunk = await self.read_log(task_id, map_index, try_number, position)
            position, try_number = chunk.position, chunk.try_number
            if chunk.text:
                yield chunk.text
            if chunk.is_complete:
                return
            if not chunk.text:
                await asyncio.sleep(FOLLOW_INTERVAL)

    @operation(role=VIEWER, about=a_dag)
    async def why(self, task_id: str | None = None, map_index: int | None = None) -> str:
        """Say what the run, or one of its tasks, is waiting for."""
        if task_id is not None:
            await self._task(task_id)
        answer = await self._operations.session.submit(Explain(self._row.id, task_id, map_index))
        return answer or f"It waits for nothing: the run's state is {(await self.refresh()).state}."

    async def _try(
        self, task_id: str | None, map_index: int, number: int | None
    ) -> tuple[TaskView | None, int]:
        """The instance as it stands, and the number of the try that is meant."""
        latest = await self.task(task_id, map_index) if task_id is not None else None
        if number is None:
            number = max(latest.try_number, 1) if latest else 0
        return latest, number

    async def _read_log(
        self, key: logs.Key, number: int, after: int, *, is_closed: bool
    ) -> LogChunk:
        chunk = await logs.read(self._operations.session, key, number, after, is_closed=is_closed)
        if chunk.text:
            chunk.text = mask(chunk.text, await self._learn_secrets())
        return chunk

    async def _learn_secrets(self) -> SecretSet | None:
        """Call it after reading what is to be shown. Returns the conf's own secrets."""
        vault = self._operations.session.vault
        await vault.mask_readable()
        await vault.mask_run(self._row.id)
        return secrets_of(self._row.conf)

    async def _task(self, task_id: str) -> TaskSpec:
        tasks = (await self.spec()).tasks
        for task in tasks:
            if task.task_id == task_id:
                return task
        remedy = suggestion(task_id, (t.task_id for t in tasks), "See `runtime tasks list`.")
        raise NotFound(f"DAG {self.dag_id!r} has no task {task_id!r} in this run. {remedy}")
