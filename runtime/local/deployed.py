"""A deployment's store, seen from a laptop: it is read, and nothing is ever written to it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec.structs import replace

from runtime.local.store import Store, Work
from runtime.sdk import protocol
from runtime.sdk.protocol import (
    GetState,
    GetXCom,
    Request,
    RequestFailed,
    SetState,
    SetVariable,
    StateOwner,
)
from runtime.sdk.support.semantics import Semantics
from runtime.sdk.workloads import RunInfo, XCom
from runtime.settings import Settings

T = TypeVar("T")

READS = (
    protocol.CountXComs,
    protocol.GetAssetEvents,
    protocol.GetConnection,
    protocol.GetFiles,
    protocol.GetFreeTries,
    protocol.GetItem,
    protocol.GetMapLength,
    protocol.GetPreviousRun,
    protocol.GetRuns,
    protocol.GetState,
    protocol.GetTaskIds,
    protocol.GetVariable,
    protocol.GetXCom,
    protocol.GetXComs,
    protocol.ListXComs,
    protocol.ReadNote,
    protocol.ReadTables,
)
"""The requests that change nothing. One that is not listed never reaches the store."""


class DeployedStore(Store):
    """Keeps in memory the variables, XComs and state that a task sets, for that task to read."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, is_ours=False)
        self.replayed: tuple[str, int] | None = None
        """The task and index whose stored XComs are hidden, as a new try would find them gone."""
        self._pushed: dict[str, bytes] = {}
        self._states: dict[StateOwner, dict[str | None, bytes | None]] = {}
        """The key None says that the store was cleared."""

    async def answer(self, request: Request[T], run: RunInfo | None, semantics: Semantics) -> T:
        answer: Any = None
        if isinstance(request, SetVariable):
            self.requests.secrets.unsaved[request.key] = request.value
        elif isinstance(request, SetState):
            kept = self._states.get(request.owner, {}) if request.key else {}
            self._states[request.owner] = kept | {request.key: request.value}
        elif isinstance(request, GetState) and self._is_changed(request):
            answer = self._states[request.owner].get(request.key)
        elif run and isinstance(request, GetXCom) and self._is_own(request):
            answer = self._pushed.get(request.key)
            if answer is None and request.include_prior_dates:
                answer = await self.requests.answer(request, _just_before(run), semantics)
        elif isinstance(request, READS):
            answer = await self.requests.answer(request, run, semantics)
        else:
            raise RequestFailed(f"{type(request).__name__} would write to {self.db.name}.")
        result: T = answer
        return result

    def push(self, work: Work, xcoms: Iterable[XCom]) -> None:
        self._pushed |= {xcom.key: xcom.value for xcom in xcoms}

    def _is_changed(self, ask: GetState) -> bool:
        return not self._states.get(ask.owner, {}).keys().isdisjoint((ask.key, None))

    def _is_own(self, ask: GetXCom) -> bool:
        return not (ask.dag_id or ask.run_id) and (ask.task_id, ask.map_index) == self.replayed


def _just_before(run: RunInfo) -> RunInfo:
    """A run with no values, for which only earlier runs are prior."""
    date = run.run_after if run.logical_date is None else run.logical_date
    return replace(run, key=0, logical_date=date - 1e-6)
