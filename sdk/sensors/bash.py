"""`BashSensor`: waits for a shell command to succeed."""

from __future__ import annotations

from typing import Any

from runtime.sdk.exceptions import AirflowFailException
from runtime.sdk.model.context import Context
from runtime.sdk.model.sensor import BaseSensorOperator
from runtime.sdk.operators.bash import RunsBash


class BashSensor(RunsBash, BaseSensorOperator):
    """Any exit code but 0 means "not yet". With `retry_exit_code`, all others fail the task."""

    def __init__(self, *, retry_exit_code: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.retry_exit_code = retry_exit_code

    def poke(self, context: Context) -> bool:
        ended = self.run_command(context)
        if ended.code and self.retry_exit_code not in (None, ended.code):
            raise AirflowFailException(
                f"The command {ended.describe()}; only {self.retry_exit_code} means 'not yet'."
            )
        return ended.code == 0
