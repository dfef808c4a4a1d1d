"""The task protocol for code that runs in the caller's process. Its log is the console."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Container
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from runtime.local.scratch import SECRETS, ScratchStore, scratch
from runtime.local.steps import LocalSteps
from runtime.local.store import Store, Work
from runtime.sdk import masking
from runtime.sdk.protocol import (
    COMMANDS,
    OF_STEPS,
    SHARED,
    Channel,
    Log,
    Notice,
    ProjectRequest,
    Push,
    Request,
    RequestFailed,
    Secret,
    StartRun,
)
from runtime.sdk.support.semantics import Semantics

if TYPE_CHECKING:
    from runtime.sdk.model.dag import BaseDAG

T = TypeVar("T")


class LocalChannel:
    """For one task that runs by itself or, with no `work`, for the code of a test.

    A DAG gets the secrets of the project that it names, whether or not it is deployed yet.
    """

    base_url = ""

    def __init__(
        self,
        asker: BaseDAG | Semantics,
        work: Work | None = None,
        store: Store | None = None,
        steps: LocalSteps | None = None,
    ) -> None:
        self.steps = steps or LocalSteps()
        self._semantics = asker if isinstance(asker, Semantics) else asker.semantics
        self._project = SHARED if isinstance(asker, Semantics) else asker.project
        self._work, self._store = work, store or scratch()
        self.xcom_limit = self._store.settings.max_xcom_size

    async def ask(self, request: Request[T]) -> T:
        return await asyncio.wrap_future(self._submit(request))

    def ask_blocking(self, request: Request[T]) -> T:
        return self._submit(request).result()

    def tell(self, notice: Notice) -> None:
        if isinstance(notice, Secret):
            masking.add_secret(notice.value)
        elif isinstance(notice, Log):
            self._print(notice.text)
        elif isinstance(notice, Push) and self._work:
            self._store.push(self._work, [notice.xcom])

    def now(self) -> float:
        return time.time()

    async def sleep_until(self, moment: float) -> None:
        await asyncio.sleep(moment - self.now())

    def _print(self, text: str) -> None:
        conf = masking.secrets_of(self._work.run.conf) if self._work else None
        sys.stdout.write(masking.mask(text, conf))
        sys.stdout.flush()

    def _submit(self, request: Request[T]) -> Future[T]:
        store = self._store
        if isinstance(request, StartRun):
            self._print(f"Run {request.run_id} of {request.dag_id} is not started by a test.\n")
            return store.submit(asyncio.sleep(0, True))  # type: ignore[arg-type]
        if type(request) in OF_STEPS:
            return store.submit(self.steps.answer(request))
        if isinstance(request, COMMANDS):
            raise RequestFailed("Runs cannot be changed from a test, or by a task that runs alone.")
        if isinstance(request, ProjectRequest):
            request.confine_to(self._project)
        if isinstance(request, SECRETS) and isinstance(store, ScratchStore):
            store = store.secrets_from or store
        run = self._work.run if self._work else None
        return store.submit(store.answer(request, run, self._semantics))


class RunChannel(LocalChannel):
    """For a task of a whole run, whose engine knows the DAGs that are `startable`."""

    def __init__(
        self,
        asker: BaseDAG | Semantics,
        work: Work | None,
        engine: Channel,
        startable: Container[str] = (),
        steps: LocalSteps | None = None,
    ) -> None:
        super().__init__(asker, work, steps=steps)
        self._engine, self._startable = engine, startable

    async def ask(self, request: Request[T]) -> T:
        if self._is_for_engine(request):
            return await self._engine.ask(request)
        return await super().ask(request)

    def ask_blocking(self, request: Request[T]) -> T:
        if self._is_for_engine(request):
            return self._engine.ask_blocking(request)
        return super().ask_blocking(request)

    def tell(self, notice: Notice) -> None:
        if isinstance(notice, Log):
            self._print(notice.text)
        self._engine.tell(notice)

    def _is_for_engine(self, request: object) -> bool:
        if isinstance(request, StartRun):
            return request.dag_id in self._startable
        return not (isinstance(request, SECRETS) or type(request) in OF_STEPS)
