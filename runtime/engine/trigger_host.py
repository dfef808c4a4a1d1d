"""What the leader gives running triggers."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Collection, Sequence
from typing import TYPE_CHECKING, Any

from runtime.lineage.stored_dags import expected_dates, tasks_in
from runtime.sdk import codec
from runtime.sdk.protocol import GetConnection, GetRuns, current_channel
from runtime.sdk.support.semantics import NATIVE
from runtime.triggers.host import EVER, ConnectionData, RunStatus, Span

if TYPE_CHECKING:
    from runtime.engine.engine import Engine


class TriggerHost:
    """What a trigger may ask of the leader. It has no state of its own."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def now(self) -> float:
        return self._engine.clock.now()

    async def sleep_until(self, moment: float) -> None:
        await self._engine.clock.sleep_until(moment)

    async def sleep(self, seconds: float) -> None:
        await self._engine.clock.sleep(seconds)

    async def connection(self, conn_id: str) -> ConnectionData:
        connection = await current_channel.get().ask(GetConnection(conn_id))
        if connection is None:
            raise LookupError(
                f"There is no connection {conn_id!r}. Add it with `runtime connections add`."
            )
        return connection

    async def signal(self, name: str, dag_id: str, run_id: str) -> Any:
        return codec.decode(await self._engine.subscriptions.signal(name, dag_id, run_id))

    def changes(
        self, dag_id: str, spans: Collection[Span] = (EVER,), run_ids: Collection[str] = ()
    ) -> AsyncGenerator[object]:
        return self._engine.subscriptions.changes(dag_id, spans, run_ids)

    async def runs(
        self,
        dag_id: str,
        *,
        since: float | None = None,
        until: float | None = None,
        run_id: str | None = None,
        task_ids: Sequence[str] = (),
    ) -> list[RunStatus]:
        request = GetRuns(dag_id, since, until, run_id, tuple(task_ids))
        return await self._engine.services.task_requests.answer(request, None, NATIVE)

    async def expected_runs(self, dag_id: str, since: float, until: float) -> list[float] | None:
        catalog, dag = self._engine.catalog, self._engine.core.dags.get(dag_id)
        if dag is None:
            return None
        spec = (await catalog.newest(dag)).spec
        return await expected_dates(spec, catalog.schedule(dag), since, until)

    async def task_ids(self, dag_id: str, group_id: str | None = None) -> list[str] | None:
        dag = self._engine.core.dags.get(dag_id)
        if dag is None:
            return None
        return tasks_in((await self._engine.catalog.newest(dag)).spec, group_id)

    async def project(self, dag_id: str) -> str | None:
        dag = self._engine.core.dags.get(dag_id)
        return dag.row.project if dag else None
