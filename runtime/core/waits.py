"""Tasks that wait without a slot, for a next check or for a trigger, and their deadlines."""

from __future__ import annotations

from functools import lru_cache
from math import inf
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from runtime.core.admission import Needs
from runtime.core.listeners import (
    Address,
    Listeners,
    runnable,
    shared_name,
    shared_wait,
    signal_of,
    to_all,
)
from runtime.core.model import Dispatch, Instance
from runtime.core.placement import LOOP
from runtime.core.timers import Timer
from runtime.sdk import codec
from runtime.sdk.spec import TriggerSpec
from runtime.sdk.steps import FEW_WAITS, REPLAY
from runtime.sdk.workloads import (
    Deferred,
    Error,
    Failed,
    Fired,
    Outcome,
    Resume,
    RunTrigger,
    Succeeded,
)
from runtime.states import DEFERRED, SCHEDULED, UP_FOR_RESCHEDULE

if TYPE_CHECKING:
    from runtime.core.core import Core

LAST_CHECK = 5.0
"""How long a check that is under way may go on past its sensor's deadline."""

END_OF_RUN = ""
"""In place of a signal's name."""

PAUSE_PER_CHILD = 0.005
"""How long the end of one of many children may wait for others, so that one replay sees them."""


class _Brood(Struct):
    """The children of a body that is not replayed for each of them."""

    live: set[Address]
    size: int
    is_gathered: bool  # The body can use no result before it has them all.
    timer: Timer | None = None


class Waits:
    """Owns an instance while it is deferred or rescheduled, and the deadlines of any attempt."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self.listeners = Listeners()
        """Bodies that were put aside, by the signals and children that they wait for."""
        self.sensors = Listeners()
        """Tasks that wait for a signal, whose triggers are therefore not run."""
        self.new_sensors: list[tuple[Address, Instance]] = []
        """Those whose signals may be stored already. The core's user looks."""
        self.hears_signals = False  # Whether that user does so, and calls `hear`.
        self._broods: dict[Instance, _Brood] = {}
        # Each mention of a method makes an object, which a timer would keep while it waits.
        self._on_wake, self._on_timeout = self._go_on, self._wait_timed_out

    def reschedule(self, instance: Instance, wake_at: float, ended: Dispatch) -> None:
        detail = instance.ensure_detail()
        detail.wake_at, detail.resuming, detail.unstarted = wake_at, False, 0
        detail.deferred = detail.deferred_at = detail.entry = None  # A check begins at `execute`.
        detail.checks += 1
        if instance.state != UP_FOR_RESCHEDULE:
            instance.state, detail.dispatch = UP_FOR_RESCHEDULE, None
            self._core.changes.instances[instance.key] = instance
        self.wait(instance, ended.needs)

    def defer(self, instance: Instance, deferred: Deferred, ended: Dispatch) -> None:
        detail = instance.ensure_detail()
        deferred.xcoms = ()
        detail.deferred, detail.deferred_at = deferred, self._core.now
        detail.wake_at, detail.resuming, detail.dispatch = deferred.wake_at, False, None
        instance.state = DEFERRED
        self._core.changes.instances[instance.key] = instance
        self.wait(instance, ended.needs)

    def wait(self, instance: Instance, needs: Needs) -> None:
        """Begin the wait that the instance's detail describes. It keeps some of `needs`."""
        core, detail = self._core, instance.ensure_detail()
        wake_at = detail.wake_at
        if len(needs) > 1:
            instance.held = tuple(need for need in needs if need[0].keeps_waiting)
            core.admission.take(instance.held)
        if instance.state == DEFERRED:
            instance.task.run.slim()
        if is_listening := is_put_aside(instance):
            self._listen(instance)
        if wake_at is None:
            if not (is_listening or self._await_signal(instance)):
                core.admission.offer(instance, self, 0)
        elif instance.state == UP_FOR_RESCHEDULE:
            if wake_at <= _attempt_deadline(instance):
                instance.timer = core.timers.add(wake_at, core.attempts.offer, instance)
                return
        elif wake_at <= min(_attempt_deadline(instance), _wait_deadline(instance)):
            instance.timer = core.timers.add(wake_at, self._on_wake, instance)
            return
        # A trigger whose time ran out while nobody was watching gets one look, as a check does.
        deadline = _wait_deadline(instance)
        is_overdue = wake_at is None and (detail.deferred_at or inf) < deadline <= core.now
        instance.timer = self._bound(instance, deadline, is_overdue)

    def _listen(self, instance: Instance) -> None:
        addresses = _addresses(instance)
        if len(addresses) <= 1:
            detail = instance.ensure_detail()
            assert detail.deferred
            detail.deferred = _shared(detail.deferred.trigger)
        else:
            live = {address for address in addresses if address[0] == END_OF_RUN}
            is_gathered = "is_gathered" in _awaited(instance)
            if is_gathered or len(live) > FEW_WAITS:
                self._broods[instance] = _Brood(live, len(live), is_gathered)
        for address in addresses:
            self._core.changes.awaited.append(address)
            self.listeners.add(address, instance)

    def _await_signal(self, instance: Instance) -> bool:
        address = signal_of(instance) if self.hears_signals and instance.task.run.is_ours else None
        if address:
            self.sensors.add(address, instance)
            self.sensors.add(to_all(address), instance)
            self.new_sensors.append((address, instance))
            detail = instance.ensure_detail()
            assert detail.deferred
            detail.deferred = shared_wait(detail.deferred, address[0])
        return bool(address)

    def hear(self, instance: Instance, deferred: Deferred, event: bytes | None) -> None:
        """End that wait for a signal, unless it is over. With no event, leave it to its trigger."""
        if instance.ensure_detail().deferred is not deferred or not self.is_sensing(instance):
            return
        if event is None:
            self.stop_listening(instance)
            self._core.admission.offer(instance, self, 0)
        else:
            self._fire(instance, deferred, event)

    def is_sensing(self, instance: Instance) -> bool:
        address = signal_of(instance)
        return address is not None and instance in self.sensors.at(address)

    def stop_listening(self, instance: Instance) -> None:
        if self._broods and (brood := self._broods.pop(instance, None)):
            self._core.timers.cancel(brood.timer)
        for address in _addresses(instance) if self.listeners and is_put_aside(instance) else ():
            self.listeners.remove(address, instance)
        if self.sensors and (signal := signal_of(instance)):
            self.sensors.remove(signal, instance)
            self.sensors.remove(to_all(signal), instance)

    def wake(self, instance: Instance, address: Address, has_succeeded: bool = False) -> None:
        """What it listens for may have come. The body itself finds out."""
        if instance not in self.listeners.at(address):
            return
        core, brood = self._core, self._broods.get(instance)
        if brood is None or address[0] != END_OF_RUN:
            return self.replay(instance)
        # A replay costs as much as the body has children, so their ends share one.
        brood.live.discard(address)
        pause = brood.size * PAUSE_PER_CHILD if brood.size > FEW_WAITS else 0.0
        if brood.is_gathered and has_succeeded:
            # Such a child can still lack its result. The task's age doubles between these looks.
            pause = max(core.now - (instance.started_at or 0), pause, 1.0)
        if not pause or len(brood.live) <= (0 if brood.is_gathered else brood.size // 2):
            self.replay(instance)
        elif brood.timer is None or core.now + pause < brood.timer[0]:
            core.timers.cancel(brood.timer)
            brood.timer = core.timers.add(core.now + pause, self.replay, instance)

    def replay(self, instance: Instance) -> None:
        """Run a body that was put aside."""
        self._core.timers.cancel(instance.timer)
        self._go_on(instance)

    def bound(self, instance: Instance, *, working: bool) -> Timer | None:
        """Set a timer for the earliest deadline that applies, if there is one."""
        return self._bound(instance, _wait_deadline(instance), working)

    def _bound(self, instance: Instance, wait: float, working: bool) -> Timer | None:
        core, attempt = self._core, _attempt_deadline(instance)
        if working:
            wait = max(wait, core.now) + LAST_CHECK
        if attempt < wait:
            return core.timers.add(attempt, self._attempt_timed_out, instance)
        return core.timers.add(wait, self._on_timeout, instance) if wait < inf else None

    def needs(self, instance: Instance) -> Needs:
        run = instance.task.run
        return ((run.dag.code if run.is_ours else self._core.placer.no_scheduler_limit, 1),)

    def start(self, instance: Instance, needs: Needs) -> None:
        """Run a deferred task's trigger."""
        core, task, deferred = self._core, instance.task, instance.ensure_detail().deferred
        assert deferred
        workload = RunTrigger(
            id=next(core.dispatches.ids),
            source=core.placer.place(task).source,
            trigger=runnable(deferred.trigger, task.run.info),
            dag_id=task.run.info.dag_id,
            run=task.run.info,
            task_id=task.indexed.task_id,
            map_index=instance.index,
            try_number=instance.try_number,
        )
        instance.ticket = 0
        instance.dispatch = Dispatch(
            workload, LOOP, needs=(), owner=instance, conclude=self._trigger_ended
        )
        core.dispatches.start(instance.dispatch)

    def _trigger_ended(self, dispatch: Dispatch, outcome: Outcome, at: float) -> None:
        instance = dispatch.instance
        deferred = instance.ensure_detail().deferred
        instance.dispatch = None
        if isinstance(outcome, Fired) and deferred:
            self._fire(instance, deferred, outcome.event)
            return
        self._core.attempts.detach(instance, "user")
        if isinstance(outcome, Failed):
            self._core.attempts.fail(instance, outcome.error, at, retry=outcome.retry)
        else:
            self._core.attempts.conclude(dispatch, outcome, at)

    def _fire(self, instance: Instance, deferred: Deferred, event: bytes) -> None:
        resume = replace(deferred.resume, event=event)
        instance.ensure_detail().deferred = replace(deferred, resume=resume)  # It may be shared.
        self._core.consumption.fired(instance, deferred.trigger, event)
        self._core.timers.cancel(instance.timer)
        self._go_on(instance)

    def _go_on(self, instance: Instance) -> None:
        core, detail = self._core, instance.ensure_detail()
        if detail.deferred and not detail.deferred.resume.method:
            core.attempts.detach(instance, "user")
            core.attempts.succeed(instance, Succeeded(), core.now)
            return
        self.stop_listening(instance)
        instance.state, detail.resuming, detail.wake_at = SCHEDULED, True, None
        core.changes.instances[instance.key] = instance
        core.attempts.offer(instance)

    def _attempt_timed_out(self, instance: Instance) -> None:
        seconds = instance.task.indexed.spec.execution_timeout
        message = f"The task did not finish within its execution_timeout of {seconds:g} s."
        self._core.attempts.detach(instance, "timeout")
        self._core.attempts.fail(instance, Error("AirflowTaskTimeout", message), self._core.now)

    def _wait_timed_out(self, instance: Instance) -> None:
        attempts, now, sensor = (
            self._core.attempts,
            self._core.now,
            instance.task.indexed.spec.sensor,
        )
        attempts.detach(instance, "timeout")
        if sensor is None:
            message = "The trigger did not fire within the timeout given to defer()."
            attempts.fail(instance, Error("TaskDeferralTimeout", message), now)
            return
        deferred = instance.ensure_detail().deferred
        seconds = min(sensor.timeout, (deferred and deferred.timeout) or inf)
        message = f"The sensor's condition did not hold within its timeout of {seconds:g} s."
        if sensor.soft_fail:
            attempts.skip(instance, message, now)
        else:
            attempts.fail(instance, Error("AirflowSensorTimeout", message), now, retry=False)


def is_put_aside(instance: Instance) -> bool:
    """Whether it is in a durable wait."""
    deferred = instance.state == DEFERRED and instance.detail and instance.detail.deferred
    return bool(deferred and deferred.resume.method == REPLAY)


@lru_cache(maxsize=256)
def _shared(trigger: TriggerSpec) -> Deferred:
    """One object for the many bodies that wait alike. Each has its deadline in its own detail."""
    return Deferred(trigger, Resume(REPLAY))


def _awaited(instance: Instance) -> Any:
    deferred = instance.ensure_detail().deferred
    return _readable(deferred.trigger.kwargs) if deferred else {}


_readable = lru_cache(maxsize=8)(codec.readable)


def _addresses(instance: Instance) -> list[Address]:
    awaited, run = _awaited(instance), instance.task.run.row
    return [
        *((shared_name(name), run.dag_id, run.run_id) for name in awaited.get("signals", ())),
        *((END_OF_RUN, dag_id, run_id) for dag_id, run_id in awaited.get("children", ())),
    ]


def _attempt_deadline(instance: Instance) -> float:
    seconds = instance.task.indexed.spec.execution_timeout
    return inf if seconds is None else (instance.started_at or 0) + seconds


def _wait_deadline(instance: Instance) -> float:
    sensor, detail, deadline = instance.task.indexed.spec.sensor, instance.detail, inf
    if sensor:
        deadline = (
            (detail and detail.first_started_at) or instance.started_at or 0
        ) + sensor.timeout
    seconds = detail.deferred.timeout if detail and detail.deferred else None
    if detail and seconds is not None and instance.state == DEFERRED:
        deadline = min(deadline, (detail.deferred_at or 0) + seconds)
    return deadline
