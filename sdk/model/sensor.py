"""`BaseSensorOperator`: a task that checks a condition until it holds or time runs out."""

from __future__ import annotations

from datetime import timedelta
from types import EllipsisType
from typing import Any

from runtime.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTimeout,
    ArgumentError,
)
from runtime.sdk.model.context import Context, runtime_of
from runtime.sdk.model.operator import BaseOperator, as_span
from runtime.sdk.spec import SensorSpec
from runtime.sdk.support.awaiting import drive, is_async_callable, is_pending, run_to_end
from runtime.sdk.support.checks import suggest
from runtime.sdk.support.dates import to_seconds
from runtime.sdk.workloads import ExecuteTask

_FINAL = (AirflowSensorTimeout, AirflowTaskTimeout, AirflowFailException)
_MODES = ("poke", "reschedule")


class PokeReturnValue:
    """A check's answer together with the XCom to push if it is true."""

    def __init__(self, is_done: bool, xcom_value: Any = None) -> None:
        self.is_done = is_done
        self.xcom_value = xcom_value

    def __bool__(self) -> bool:
        return bool(self.is_done)


class BaseSensorOperator(BaseOperator):
    """Subclass it and write `poke`, as `def` or `async def`.

    `timeout` counts from the start of the first try, through reschedules, deferrals and retries.
    """

    def __init__(
        self,
        *,
        poke_interval: timedelta | float = 60,
        timeout: timedelta | float | EllipsisType = ...,
        mode: str | None = None,
        soft_fail: bool = False,
        silent_fail: bool = False,
        never_fail: bool = False,
        exponential_backoff: bool = False,
        max_wait: timedelta | float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if mode is not None and mode not in _MODES:
            remedy = suggest(mode, _MODES, " Use 'poke' or 'reschedule'.")
            raise ArgumentError(f"{mode!r} is not a sensor's mode.{remedy}")
        if soft_fail and never_fail:
            raise ArgumentError("never_fail includes soft_fail. Give only one of them.")
        self.poke_interval = as_span("poke_interval", poke_interval).total_seconds()
        self.timeout = as_span("timeout", self._or_default(timeout)).total_seconds()
        self.mode = mode or self.dag_semantics.sensor_mode
        self.soft_fail = soft_fail
        self.silent_fail = silent_fail
        self.never_fail = never_fail
        self.exponential_backoff = exponential_backoff
        self.max_wait = None if max_wait is None else as_span("max_wait", max_wait)

    @property
    def reschedule(self) -> bool:
        return self.mode == "reschedule"

    @property
    def pokes_async(self) -> bool:
        return is_async_callable(self.poke)

    @property
    def is_async(self) -> bool:
        # A plain `execute` of a subclass expects ours to block, so it must be off the loop.
        if type(self).execute is BaseSensorOperator.execute:
            return self.pokes_async
        return is_async_callable(self.execute)

    def sensor_spec(self) -> SensorSpec:
        # A mapped sensor is asked with its arguments as written, and None for mapped ones.
        timeout = to_seconds(
            timedelta.max if self.timeout is None else self._or_default(self.timeout)
        )
        holds_slot = (self.mode or self.dag_semantics.sensor_mode) == "poke"
        return SensorSpec(timeout, bool(self.soft_fail or self.never_fail), holds_slot)

    def _or_default(self, timeout: timedelta | float | EllipsisType) -> timedelta | float:
        return self.dag_semantics.sensor_timeout if timeout is ... else timeout

    def poke(self, context: Context) -> Any:
        """Check once. Return something true, or a `PokeReturnValue`."""
        raise NotImplementedError(f"{self.task_type} must define poke(self, context).")

    def execute(self, context: Context) -> Any:
        """Blocks or, if the sensor is async, returns something to await."""
        if self.is_async:
            return self._wait(context, is_async=True)
        return drive(self._wait(context, is_async=False))

    async def _wait(self, context: Context, is_async: bool) -> Any:
        runtime = runtime_of(self, context)
        workload, channel = runtime.workload, runtime.channel
        assert isinstance(workload, ExecuteTask)
        deadline, checks = workload.first_started_at + self.timeout, workload.checks
        reschedule = runtime.holds_pushes = self.mode == "reschedule"
        while True:
            try:
                answer = self.poke(context)
                if is_pending(answer):
                    answer = await answer if is_async else run_to_end(answer)
            except (Exception, AirflowTaskTimeout) as error:
                answer = self._forgive(error)
            if answer:
                return answer.xcom_value if isinstance(answer, PokeReturnValue) else None
            now = channel.now()
            if now >= deadline:
                raise self._timed_out()
            wake_at = min(now + self._interval(checks), deadline)
            if reschedule:
                raise AirflowRescheduleException(wake_at)
            if is_async:
                await channel.sleep_until(wake_at)
            else:
                runtime.sleep_until_blocking(wake_at)
            checks += 1

    def _forgive(self, error: BaseException) -> bool:
        """Take an error in a check as a false answer, or raise what it means."""
        if isinstance(error, AirflowSkipException | AirflowRescheduleException):
            raise error
        is_final = isinstance(error, _FINAL)
        if self.silent_fail and not is_final:
            self.log.error("The check failed, and will be made again.", exc_info=error)
            return False
        if self.never_fail or (self.soft_fail and is_final):
            raise AirflowSkipException(f"The sensor gave up: {error}") from error
        raise error

    def _timed_out(self) -> AirflowException:
        kind = AirflowSkipException if self.soft_fail or self.never_fail else AirflowSensorTimeout
        return kind(f"The sensor's condition did not hold within {self.timeout:g} s.")

    def _interval(self, checks: int) -> float:
        if not self.exponential_backoff:
            return self.poke_interval
        interval = self.poke_interval * 2.0 ** min(checks, 64)
        return min(interval, self.max_wait.total_seconds()) if self.max_wait else interval

    def resume_execution(
        self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context
    ) -> Any:
        async def resume() -> Any:
            try:
                result = BaseOperator.resume_execution(self, next_method, next_kwargs, context)
                if is_pending(result):
                    return await result if self.is_async else run_to_end(result)
                return result
            except (AirflowSkipException, AirflowRescheduleException):
                raise
            except AirflowException as error:
                if self.soft_fail or self.never_fail:
                    raise AirflowSkipException(f"The sensor gave up: {error}") from error
                raise

        return resume() if self.is_async else drive(resume())
