"""What a process has whether or not it leads, and lends to its engine while it does."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runtime.clock import Clock
from runtime.engine.blocking_requests import BlockingRequestLoop
from runtime.engine.secret_recorder import SecretRecorder
from runtime.engine.task_requests import TaskRequests
from runtime.executors.hosting import Hosting
from runtime.loading.code_cache import DagCodeCache
from runtime.sdk import masking
from runtime.sdk.support.calling import current_resources
from runtime.session.commit import Commit, Observer

if TYPE_CHECKING:
    from runtime.core.changes import Changes
    from runtime.engine.engine import Engine
    from runtime.engine.sharing.follower import Follower
    from runtime.loading.warm_tree import WarmTree
    from runtime.session.session import Session

log = logging.getLogger("runtime")


class ProcessServices:
    """Owns what outlives a term: loaded code, the answering of requests, and the observers."""

    def __init__(
        self, session: Session, observers: list[Observer], hosting: Hosting | None = None
    ) -> None:
        self.session, self.hosting = session, hosting or Hosting()
        self.settings, self.clock, self.db = session.settings, session.clock, session.db
        self.base_url = (self.settings.base_url or "").rstrip("/")
        self.xcom_cache = session.values
        self.code_cache = DagCodeCache(self.settings.import_timeout)
        self.task_requests = TaskRequests(self.db, session.values, session)
        self.blocking_requests = BlockingRequestLoop(session, self.task_requests)
        self.context = contextvars.copy_context()  # What attempts start from.
        self.context.run(current_resources.set, self.hosting.resources)
        self.hurry = asyncio.Event()  # Set to end the grace period of a stop.
        self.grace_ends: float | None = None  # On the loop's clock, once a stop has begun.
        self.vacancy = asyncio.Event()  # Set when the lease is worth a look at once.
        self.can_share = type(self.clock) is Clock  # No other process has a clock of a test's.
        self.follower: Follower | None = None
        self.follow: Callable[[], Follower | None] = lambda: None
        """Makes the `follower` at its first use, if this process can have one."""
        self.program: dict[str, str] = {}
        self.arguments: Callable[[], dict[str, str]] = dict
        """With `program`, what a follower must have in common with its leader. See `Offer`."""
        self.engine: Engine | None = None  # Set while this process leads.
        self._warned = ""
        self.observers = observers
        self.secrets = SecretRecorder(session.db, session.vault)
        masking.add_environment({**os.environ, "RUNTIME_DB": self.settings.db})
        masking.add_secret((self.settings.secret_key or "").split(","))

    @cached_property
    def warm_tree(self) -> WarmTree:
        from runtime.executors.pool import WORKER
        from runtime.loading.parsers import PARSER
        from runtime.loading.warm_tree import WarmTree

        return WarmTree([PARSER.module, WORKER], self.settings.import_timeout)

    def grace_left(self) -> float:
        """For how many more seconds a stop lets tasks run."""
        if self.hurry.is_set() or self.grace_ends is None:
            return 0.0
        return max(self.grace_ends - self.session.loop.time(), 0.0)

    def warn_once(self, message: str) -> None:
        """Log a warning, unless it is the same as the last."""
        if message != self._warned:
            self._warned = message
            log.warning(message)

    def committed(self, changes: Changes, *, at: float, seconds: float) -> None:
        """Tell the cache, the observers and those who wait for runs."""
        try:
            self.xcom_cache.note(changes)
        except Exception:
            log.exception("The cache of XComs failed, and is emptied.")
            self.xcom_cache.clear()
        if self.observers:
            self._tell_observers(
                Commit(
                    at=at,
                    seconds=seconds,
                    dag_ids=changes.dags,
                    runs=changes.runs.values(),
                    instances=changes.instances,
                    other_rows=changes.rows,
                )
            )
        for run in changes.runs.values():
            if run.row.ended_at is not None:
                self.session.run_waiters.announce(replace(run.row))

    def _tell_observers(self, commit: Commit) -> None:
        for observer in tuple(self.observers):
            try:
                observer(commit)
            except Exception:
                log.exception("An observer failed.")
