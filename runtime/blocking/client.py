"""The blocking client, and its handle on a run."""

from __future__ import annotations

import copy
import weakref
from typing import TYPE_CHECKING, Any, Self

from runtime.blocking.derived import BlockingOperations, BlockingRun
from runtime.blocking.loop_thread import LoopThread
from runtime.client import Client
from runtime.operations.run import Run
from runtime.sdk.support.typed import Result

if TYPE_CHECKING:
    from runtime.principal import Principal
    from runtime.settings import Settings


class SyncClient(BlockingOperations):
    """The operations of `Client`, blocking, from any thread. Keyword arguments are settings.

    It connects at its first use in each process, so it may be made before a server forks.
    """

    def __init__(
        self,
        db: str | None = None,
        *,
        settings: Settings | None = None,
        create: bool = True,
        **overrides: Any,
    ) -> None:
        self._wrapped = Client(db, settings=settings, create=create, **overrides)
        self._thread = LoopThread(self._wrapped)
        self._first: SyncClient | None = None
        weakref.finalize(self, self._thread.close)

    def __enter__(self) -> Self:
        self._thread.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close its connections, as an exit does. A later call opens them again."""
        self._thread.close()

    def acting_as(self, actor: str | Principal) -> Self:
        """The same operations, audited under another name or held to a principal's roles."""
        other = copy.copy(self)
        other._wrapped, other._first = self._wrapped.acting_as(actor), self._first or self
        return other

    def _given(self, value: Any) -> Any:
        return SyncRun(self, value) if isinstance(value, Run) else value


class SyncRun(BlockingRun[Result]):
    """A `Run` whose methods block. It keeps its client open."""

    def __init__(self, client: SyncClient, run: Run[Result]) -> None:
        self._client, self._thread, self._wrapped = client, client._thread, run

    def __repr__(self) -> str:
        return repr(self._wrapped)

    def _given(self, value: Any) -> Any:
        return self if value is self._wrapped else self._client._given(value)
