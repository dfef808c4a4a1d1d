"""One follower as the leader sees it: its line, if it has one, and the attempts that it holds."""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import msgpack

from runtime.engine.sharing import line as says
from runtime.engine.sharing.sign import Life, between_looks, look_at
from runtime.executors.remote import wire
from runtime.executors.remote.assignment import Assignment, CutShort, grant
from runtime.sdk.workloads import ExecuteTask, NotStarted, Outcome, StopReason
from runtime.stores.background import Background, cancel_and_wait

if TYPE_CHECKING:
    from collections.abc import Coroutine

    from runtime.core.model import Dispatch
    from runtime.engine.engine import Engine
    from runtime.stores.tables.workers import Holder

UNREADABLE = msgspec.DecodeError, ValueError, RecursionError
NEVER_ARRIVED = "it did not reach the follower that it was meant for"

log = logging.getLogger("runtime")


class RemoteFollower:
    """Owns the assignments of one follower for one term, and watches its life while it has any."""

    def __init__(self, engine: Engine, holder: Holder) -> None:
        self.holder = holder
        self.line: says.Line | None = None
        self.offer = says.Offer()
        self.load = defaultdict[str, set[int]](set)
        """By executor, its workloads from the choice of this follower to their end."""
        self._engine = engine
        self._assignments: dict[int, Assignment] = {}
        self._stops: dict[int, StopReason] = {}
        self._lost: set[int] = set()
        self._receipt: says.Committed | None = None
        self._tasks = Background()
        self._is_watched = False

    @property
    def is_gone(self) -> bool:
        return not (self.line or self._tasks or any(self.load.values()))

    async def close(self) -> None:
        if self.line:
            self.line.close()
        for assignment in self._assignments.values():
            assignment.end(None)
        await cancel_and_wait(self._tasks)

    def welcome(self, line: says.Line, held: set[int]) -> None:
        if self.line:
            self.line.close()
        self.line = line
        line.send(says.Welcome(self._engine.lease.mark()))
        for workload_id in self._assignments.keys() - held:
            self._assignments[workload_id].end(NotStarted(NEVER_ARRIVED))
        for workload_id in held - self._assignments.keys():
            self._acknowledge(workload_id, None)
        for workload_id, reason in self._stops.items():
            line.send(says.Stop(workload_id, reason))

    def receive(self, line: says.Line, message: says.Offer | says.Asked | says.Reported) -> None:
        """What a leader leaves unanswered at its end, the follower sends to the next."""
        if isinstance(message, says.Reported):
            self._take_report(message)
        elif isinstance(message, says.Asked):
            self._start(self._answer(line, message))
        else:
            self.offer = message
            if message.is_leaving:
                self._start(self._dismiss(line))

    async def run(self, dispatch: Dispatch, workload: ExecuteTask) -> Outcome:
        """As `Executor.execute` or `adopt`. Raises `CutShort`."""
        engine, key = self._engine, workload.id
        assignment = self._assignments[key] = Assignment(engine.dispatcher, workload, "", True)
        self.load[dispatch.executor].add(key)
        if not self._is_watched:
            self._is_watched = True
            self._start(self._watch())
        try:
            if not dispatch.adopted:
                if self.line is None:
                    return NotStarted(NEVER_ARRIVED)
                granted, mark = grant(engine.dispatcher, workload), engine.lease.mark()
                project = engine.dispatcher.channel(workload).project
                self.line.send(says.Run(dispatch.executor, granted, project, mark))
            outcome = await self._hear_out(dispatch, assignment)
            if outcome is None:
                raise CutShort(crashed=key in self._lost)
            return outcome
        finally:
            del self._assignments[key]
            self._stops.pop(key, None)
            self._lost.discard(key)

    def release(self, dispatch: Dispatch) -> None:
        """Call it once the attempt's end is on its way to the tick."""
        self.load[dispatch.executor].discard(dispatch.workload.id)
        self._acknowledge(dispatch.workload.id, None)

    async def _hear_out(self, dispatch: Dispatch, assignment: Assignment) -> Outcome | None:
        engine, key = self._engine, dispatch.workload.id
        while True:
            try:
                return await asyncio.shield(assignment.ended)
            except asyncio.CancelledError:
                # The next leader adopts it, unless the store may have forgotten where it is.
                reason = engine.dispatcher.stop_reason(dispatch.workload)
                if not (reason and (dispatch.stopped or engine.lease.has_lost_commits)):
                    raise
                self._stops[key] = reason
                if self.line:
                    self.line.send(says.Stop(key, reason))

    def _take_report(self, message: says.Reported) -> None:
        if (assignment := self._assignments.get(message.workload)) is None:
            return  # It has been told that this is over, or is about to be.
        try:
            report = msgpack.decode(message.report, type=wire.Report)
        except UNREADABLE as error:
            assignment.fail("BadOutcome", f"The task sent what cannot be stored: {error}.")
            return
        assignment.receive(report)
        if not report.is_last:
            self._acknowledge(message.workload, report.first + len(report.notices))

    def _acknowledge(self, workload_id: int, notices: int | None) -> None:
        """After the commit of all that was posted so far. With no count, the attempt is over."""
        self._engine.tick.post(self._add_to_receipt, workload_id, notices)

    def _add_to_receipt(self, workload_id: int, notices: int | None) -> None:
        if self._receipt is None:
            self._receipt = says.Committed({}, [])
            self._engine.tick.after_commit(self._send_receipt)
        if notices is None:
            self._receipt.over.append(workload_id)
        else:
            self._receipt.notices[workload_id] = notices

    def _send_receipt(self) -> None:
        receipt, self._receipt = self._receipt, None
        if receipt and self.line:
            self.line.send(receipt)

    async def _answer(self, line: says.Line, asked: says.Asked) -> None:
        assignment = self._assignments.get(asked.workload)
        try:
            ask = msgpack.decode(asked.ask, type=wire.Ask)
        except UNREADABLE as error:
            answer = wire.Answer(error=f"The request has a wrong argument: {error}.")
        else:
            answer = await assignment.answer(ask) if assignment else wire.OVER
        if self._engine.dispatcher.is_leading:
            line.send(says.Answered(asked.workload, asked.number, answer))

    async def _dismiss(self, line: says.Line) -> None:
        await self._engine.dispatcher.all_begun()
        line.send(says.Dismissed())

    async def _watch(self) -> None:
        try:
            while self._assignments:
                life = await look_at(self.holder)
                if life is not Life.BUSY and not (life is Life.IDLE and self.line):
                    self._give_up(life)
                await asyncio.sleep(between_looks(self.holder))
        finally:
            self._is_watched = False

    def _give_up(self, life: Life) -> None:
        if self.line:
            self.line.close()
        if lost := [each for each in self._assignments.values() if not each.ended.done()]:
            fate = "does not answer" if life is Life.SILENT else "is gone"
            log.warning("Process %d %s. Its %d tasks restart.", self.holder.pid, fate, len(lost))
        for assignment in lost:
            self._lost.add(assignment.workload.id)
            assignment.end(None)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.start(work, "runtime followers")
