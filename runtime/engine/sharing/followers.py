"""The leader's side: takes in the followers on its machine, and chooses what they get."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from typing import TYPE_CHECKING, Any

from runtime.engine.sharing import line as says
from runtime.engine.sharing.remote_follower import RemoteFollower
from runtime.engine.sharing.strain import Strain
from runtime.executors.loop import LoopExecutor
from runtime.executors.remote import local_socket
from runtime.executors.thread import ThreadExecutor
from runtime.loading.program import first_difference
from runtime.sdk.workloads import ExecuteTask, Outcome, Workload
from runtime.stores.background import wait_at_most
from runtime.stores.tables.workers import Holder, Lent

if TYPE_CHECKING:
    from runtime.core.model import Dispatch
    from runtime.engine.engine import Engine
    from runtime.executors.base import Executor

TURNS_TO_REPORT = 4  # Of the loop, from bytes on a line to an event of the tick.
TAKEOVER_PATIENCE = 3.0

log = logging.getLogger("runtime")


def is_shared(executor: Executor) -> bool:
    """Whether its tasks compete for one process's core. A subclass may keep state of its own."""
    return type(executor) in (LoopExecutor, ThreadExecutor)


class Followers:
    """Owns the term's socket, and what is known of each follower.

    A follower is named in the task's row before it gets the task, so any later leader finds it.
    """

    def __init__(self, engine: Engine) -> None:
        self.helpers: list[RemoteFollower] = []  # Those that take tasks. Hot paths look at it.
        self._engine = engine
        self._by_name: dict[str, RemoteFollower] = {}
        self._lines: dict[says.Line, RemoteFollower] = {}
        self._server: asyncio.Server | None = None
        self._strain = Strain()
        self._lends = self._hears_attempts = True

    async def listen(self) -> None:
        """Only once all that was recovered has been adopted, as a follower drops the rest."""
        engine = self._engine
        if not engine.services.can_share:
            return
        await engine.dispatcher.all_begun()
        name = local_socket.name_of_term(says.PURPOSE, engine.services.db.name, engine.lease.term)
        with contextlib.suppress(OSError):  # Then each process works only while it leads.
            self._server = await asyncio.get_running_loop().create_unix_server(
                lambda: says.Line(says.FROM_FOLLOWER, self._receive, self._forget),
                sock=local_socket.listen(name),
            )

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for line in list(self._lines):
            line.close()
        for follower in list(self._by_name.values()):
            await follower.close()

    def named(self, holder: Holder) -> RemoteFollower:
        if holder.name not in self._by_name:
            self._by_name[holder.name] = RemoteFollower(self._engine, holder)
        return self._by_name[holder.name]

    def heir(self) -> RemoteFollower | None:
        """A follower that can lead next: one that has its DAGs, and then the latest to come."""
        able = [f for f in reversed(self._lines.values()) if f.offer.can_lead]
        staying = (f for f in able if not (f.offer.is_leaving or self._is_own(f.holder)))
        return min(staying, key=lambda follower: follower.offer.is_loading, default=None)

    def can_go_on(self, holder: Holder) -> bool:
        """Whether any leader is to be expected while that process still runs its tasks."""
        offer = self.named(holder).offer
        ends_with_us = self._is_own(holder) or (offer.is_leaving and not offer.can_lead)
        return not ends_with_us or self.heir() is not None

    def stop_lending(self) -> None:
        """Before the last commit. What attempts say from now on, they say again to the heir.

        All that was heard gets its receipt, or the heir would be sent it too, and log it twice.
        """
        self._lends, self.helpers = False, []
        if self.heir():
            self._hears_attempts, tick = False, self._engine.tick
            for line, follower in self._lines.items():
                if self._is_own(follower.holder):
                    tick.post(tick.after_commit, line.close)

    async def bequeath(self) -> None:
        """Hold the lease until the heir has it: a standby elsewhere could not adopt our tasks."""
        if (heir := self.heir()) and (line := heir.line):
            line.send(says.TakeOver())
            await wait_at_most(TAKEOVER_PATIENCE, line.closed)

    async def run(self, dispatch: Dispatch, workload: Workload) -> Outcome:
        assert dispatch.holder
        assert isinstance(workload, ExecuteTask)
        return await self.named(dispatch.holder).run(dispatch, workload)

    def release(self, dispatch: Dispatch) -> None:
        if dispatch.holder:
            self.named(dispatch.holder).release(dispatch)

    async def catch_up(self) -> None:
        """Let in what followers have sent. If it missed the tick, they would idle for a batch."""
        if any(any(follower.load.values()) for follower in self.helpers):
            for _ in range(TURNS_TO_REPORT):
                await asyncio.sleep(0)

    def share_if_busy(self) -> None:
        """Before a commit, which then names the holders at no further cost."""
        starts = self._engine.core.changes.starts
        if self.helpers and starts and self._strain.is_busy():
            for dispatch in starts:  # The first, so that they leave before any runs here.
                self._share(dispatch)

    def begin_batch(self) -> None:
        self._strain.begin_batch()

    async def share_if_late(self, dispatch: Dispatch) -> None:
        """At the first step of work that was left to this process."""
        if self._strain.is_late() and self._choose(dispatch):
            tick = self._engine.tick
            tick.post(self._share, dispatch)
            await tick.settled()
            if dispatch.holder is None:
                await asyncio.sleep(0)  # The others leave first.
        if dispatch.holder is None:
            self._strain.count_task()

    def hand(self, dispatch: Dispatch, holder: Holder) -> None:
        """Have the next commit say which process has the attempt."""
        instance, dispatch.holder = dispatch.instance, holder
        instance.ensure_detail().dispatch = Lent(dispatch.workload.id, holder)
        self._engine.core.changes.instances[instance.key] = instance

    def _share(self, dispatch: Dispatch) -> None:
        if follower := self._choose(dispatch):
            follower.load[dispatch.executor].add(dispatch.workload.id)
            self.hand(dispatch, follower.holder)

    def _choose(self, dispatch: Dispatch) -> RemoteFollower | None:
        """The follower with the fewest such tasks, if moving this one evens them out."""
        workload, name = dispatch.workload, dispatch.executor
        if type(workload) is not ExecuteTask or dispatch.holder or dispatch.stopped:
            return None
        if dispatch.instance.task.indexed.spec.sensor or workload.executor_config:
            return None
        dag_id = workload.run.dag_id
        arguments = self._engine.services.arguments().get(dag_id)
        able = (
            follower
            for follower in self.helpers
            if len(follower.load[name]) < follower.offer.slots.get(name, 0)
            and follower.offer.has_code(workload.source, dag_id)
            and follower.offer.arguments.get(dag_id) == arguments
        )
        best = min(able, key=lambda follower: len(follower.load[name]), default=None)
        if best is None or not is_shared(self._engine.dispatcher.executors[name]):
            return None
        away = sum(len(follower.load[name]) for follower in self._by_name.values())
        here = self._engine.core.placer.executors[name].tasks.used - away
        return best if here > len(best.load[name]) + 1 else None

    def _receive(self, line: says.Line, message: Any) -> None:
        if follower := self._lines.get(line):
            is_first = not follower.offer.program
            if self._hears_attempts or isinstance(message, says.Offer):
                follower.receive(line, message)
            if isinstance(message, says.Offer):
                if is_first and message.slots:
                    self._tell_of_other_code(follower)
                self._count_helpers()
        elif isinstance(message, says.Hello) and self._lends and self._engine.dispatcher.is_leading:
            self._greet(line, message)
        else:
            line.close()

    def _tell_of_other_code(self, follower: RemoteFollower) -> None:
        services, offer, pid = self._engine.services, follower.offer, follower.holder.pid
        if where := first_difference(services.program, offer.program):
            log.info("Process %d gets no tasks, since it has other code in %s.", pid, where)
        elif dag_id := first_difference(services.arguments(), offer.arguments):
            log.info("Process %d gets no tasks of %r, which has other values there.", pid, dag_id)

    def _is_own(self, holder: Holder) -> bool:
        own = self._engine.services.follower
        return own is not None and own.holder == holder

    def _greet(self, line: says.Line, hello: says.Hello) -> None:
        if hello.release != says.release():
            self._engine.services.warn_once(
                f"Process {hello.holder.pid} has release {hello.release} of runtime, and this one "
                f"{says.release()}. They share no tasks."
            )
            line.close()
            return
        self._by_name = {name: each for name, each in self._by_name.items() if not each.is_gone}
        follower = self.named(hello.holder)
        self._lines[line] = follower
        follower.welcome(line, set(hello.attempts))

    def _forget(self, line: says.Line) -> None:
        if (follower := self._lines.pop(line, None)) and follower.line is line:
            follower.line, follower.offer = None, says.Offer()
            self._count_helpers()

    def _count_helpers(self) -> None:
        """Another runtime in this very process has no core of its own to add."""
        services = self._engine.services
        self.helpers = [
            follower
            for follower in self._lines.values()
            if self._lends and follower.offer.slots
            if follower.holder.pid != services.session.pid
            if follower.offer.hosting == services.hosting.names
            if not first_difference(services.program, follower.offer.program)
        ]
