"""Waits for a shell command to succeed."""

from __future__ import annotations

import asyncio
import os
import signal
from collections.abc import Mapping
from contextlib import suppress

from runtime.triggers.base import TriggerEvent
from runtime.triggers.polling import PollingTrigger


class BashTrigger(PollingTrigger):
    """Fires with True when the command exits with 0. `env` is added to its environment.

    With `retry_exit_code`, only that status means "not yet" and any other is a failure.
    """

    shareable = True

    def __init__(
        self,
        bash_command: str,
        env: Mapping[str, str] | None = None,
        retry_exit_code: int | None = None,
        poke_interval: float = 60.0,
    ) -> None:
        super().__init__(poke_interval)
        self.bash_command = bash_command
        self.env = dict(env or {})
        self.retry_exit_code = retry_exit_code

    async def check(self) -> TriggerEvent | None:
        status = await self._run_command()
        if status == 0:
            return TriggerEvent(True)
        if self.retry_exit_code in (None, status):
            return None
        raise RuntimeError(
            f"The command exited with {status}; only {self.retry_exit_code} means 'not yet'."
        )

    async def _run_command(self) -> int:
        # This is the scheduler's process, whose own settings include the database's password.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("RUNTIME_")}
        process = await asyncio.create_subprocess_exec(
            *("bash", "-c", self.bash_command),
            env=inherited | self.env,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            output, _ = await process.communicate()
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            raise
        if output:
            self.log.info("%s", output.decode(errors="replace").rstrip())
        return await process.wait()
