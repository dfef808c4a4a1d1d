"""Keeps account of the workloads that executors have, from start to outcome."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING

from runtime.core.model import Dispatch, Instance, InstanceKey
from runtime.sdk.workloads import ExecuteTask, NotStarted, Outcome, StopReason

if TYPE_CHECKING:
    from runtime.core.core import Core


class Dispatches:
    def __init__(self, core: Core, term: int) -> None:
        self._core = core
        self.active: dict[int, Dispatch] = {}
        self.ids = count(term << 36)  # No two leaders share an id.
        self.lingering: dict[InstanceKey, Instance | None] = {}
        """Instances whose stopped attempt has not ended yet, with the one that waits for that."""

    def start(self, dispatch: Dispatch) -> None:
        self._core.admission.take(dispatch.needs)
        self.active[dispatch.workload.id] = dispatch
        self._core.changes.starts.append(dispatch)

    def expect_start(self, dispatch: Dispatch) -> None:
        """Bound the time that an executor may sit on the work."""
        moment = self._core.now + self._core.settings.start_timeout
        dispatch.timer = self._core.timers.add(moment, self._never_began, dispatch)

    def stop(self, dispatch: Dispatch, reason: StopReason) -> None:
        """Give up on a workload. Whatever it reports later changes nothing."""
        if dispatch.stopped or dispatch.workload.id not in self.active:
            return
        dispatch.stopped = reason
        self._core.timers.cancel(dispatch.timer)
        self._core.changes.stops.append(dispatch)
        if isinstance(dispatch.workload, ExecuteTask):
            self.lingering[dispatch.owner.key] = None

    def ended(self, dispatch: Dispatch, outcome: Outcome | None, at: float) -> None:
        """The executor is done with the workload. It has no outcome only if it was stopped."""
        if self.active.pop(dispatch.workload.id, None) is None:
            return
        core = self._core
        core.admission.release(dispatch.needs)
        if dispatch.stopped or outcome is None:
            if isinstance(dispatch.workload, ExecuteTask):
                successor = self.lingering.pop(dispatch.owner.key, None)
                if successor:
                    core.attempts.offer(successor)
            return
        if dispatch.timer:
            moment, _, expire, argument = dispatch.timer
            core.timers.cancel(dispatch.timer)
            if at > moment and expire and dispatch.began:  # It kept the loop past its time.
                expire(argument)
                return
        dispatch.conclude(dispatch.owner, outcome, at)

    def _never_began(self, dispatch: Dispatch) -> None:
        seconds = self._core.settings.start_timeout
        self.stop(dispatch, "timeout")
        reason = f"it had not begun after {seconds:g} s (the start_timeout setting)"
        dispatch.conclude(dispatch.owner, NotStarted(reason), self._core.now)
        self.ended(dispatch, None, self._core.now)  # An executor that is silent keeps no slot.
