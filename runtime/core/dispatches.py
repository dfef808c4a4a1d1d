"""Keeps account of the workloads that executors have, from start to outcome."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING

from msgspec import Struct

from runtime.core.model import Dispatch, Instance, InstanceKey
from runtime.sdk.workloads import ExecuteTask, Failed, NotStarted, Outcome, StopReason, XCom

if TYPE_CHECKING:
    from runtime.core.core import Core


class Hold(Struct):
    """Keeps an instance's next attempt back until its stopped attempt and its callbacks end."""

    reasons: int = 0
    successor: Instance | None = None
    is_cleared: bool = False  # Then what the stopped attempt still pushes belongs to no try.


class Dispatches:
    """Owns the workloads that executors have, and the holds that keep two attempts apart."""

    def __init__(self, core: Core, term: int) -> None:
        self._core = core
        self.active: dict[int, Dispatch] = {}
        self.ids = count(term << 36)  # No two leaders share an id.
        self.holds: dict[InstanceKey, Hold] = {}

    def hold(self, key: InstanceKey) -> None:
        self.holds.setdefault(key, Hold()).reasons += 1

    def lift(self, key: InstanceKey) -> None:
        hold = self.holds[key]
        hold.reasons -= 1
        if not hold.reasons:
            del self.holds[key]
            if hold.successor:
                self._core.attempts.offer(hold.successor)

    def start(self, dispatch: Dispatch) -> None:
        self._core.admission.take(dispatch.needs)
        self.active[dispatch.workload.id] = dispatch
        self._core.changes.starts.append(dispatch)

    def expect_start(self, dispatch: Dispatch) -> None:
        """Bound the time that an executor may sit on the work."""
        moment = self._core.now + self._core.settings.start_timeout
        dispatch.timer = self._core.timers.add(moment, self._never_began, dispatch)

    def stop(self, dispatch: Dispatch, reason: StopReason) -> None:
        """Give up on a workload. Its outcome will not count, but XComs that it pushes do."""
        if dispatch.stopped or dispatch.workload.id not in self.active:
            return
        dispatch.stopped = reason
        self._core.timers.cancel(dispatch.timer)
        self._core.changes.stops.append(dispatch)
        if isinstance(dispatch.workload, ExecuteTask):
            self.hold(dispatch.instance.key)

    def push_late(self, dispatch: Dispatch, xcoms: tuple[XCom, ...]) -> None:
        """Keep what a stopped task pushes as it ends. Its next try is held until then."""
        if not isinstance(dispatch.workload, ExecuteTask):
            return
        core, key, dag = self._core, dispatch.instance.key, dispatch.instance.task.run.dag
        if not self.holds[key].is_cleared and core.dags.get(dag.row.dag_id) is dag:
            for xcom in xcoms:
                core.changes.xcoms.setdefault(key, {})[xcom.key] = xcom.value

    def forget_late_pushes(self, key: InstanceKey) -> None:
        if hold := self.holds.get(key):
            hold.is_cleared = True

    def ended(self, dispatch: Dispatch, outcome: Outcome | None, at: float) -> None:
        """The executor is done with the workload. It has no outcome only if it was stopped."""
        if self.active.pop(dispatch.workload.id, None) is None:
            return
        core = self._core
        core.admission.release(dispatch.needs)
        if dispatch.stopped or outcome is None:
            if dispatch.stopped and isinstance(dispatch.workload, ExecuteTask):
                if isinstance(outcome, Failed):
                    self.push_late(dispatch, outcome.xcoms)
                self.lift(dispatch.instance.key)
            return
        if dispatch.timer:
            moment, _, expire, argument = dispatch.timer
            core.timers.cancel(dispatch.timer)
            if at > moment and expire and dispatch.began:  # It kept the loop past its time.
                expire(argument)
                return
        dispatch.conclude(dispatch, outcome, at)

    def _never_began(self, dispatch: Dispatch) -> None:
        seconds = self._core.settings.start_timeout
        self.stop(dispatch, "timeout")
        reason = f"it had not begun after {seconds:g} s (the start_timeout setting)"
        dispatch.conclude(dispatch, NotStarted(reason), self._core.now)
        self.ended(dispatch, None, self._core.now)  # An executor that is silent keeps no slot.
