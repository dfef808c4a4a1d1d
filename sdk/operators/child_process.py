"""Runs a program for a task: its output goes to the log, and it never outlives the task."""

from __future__ import annotations

import codecs
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

from runtime.sdk.exceptions import AirflowException, AirflowSkipException
from runtime.sdk.masking import mask
from runtime.sdk.protocol import Log, current_channel

GRACE = 2.0  # Seconds from SIGTERM to SIGKILL.

TASK_VARIABLE = "_RUNTIME_TASK"  # Tells another Python how to reach the task that started it.

# Leads the program's process group, and kills it if its input closes without a line: when the
# task is stopped, but also when this process dies with no chance to clean up.
_KEEPER = ("/bin/sh", "-c", "trap '' TERM; read line || kill -s KILL 0")

_is_in_worker = False

RAW_ENVIRONMENT: dict[bytes, bytes] = vars(os.environ)["_data"]
"""What `os.environ` holds. That decodes every item to compare it, which takes ten times as long."""


def share_process_group() -> None:
    """For a worker whose whole process group is ended with it: programs then stay in that group."""
    global _is_in_worker
    _is_in_worker = True


def is_in_worker() -> bool:
    return _is_in_worker


def inherited_environment() -> dict[str, str]:
    """This process's environment without the runtime's own settings, which hold its secrets."""
    return {name: value for name, value in os.environ.items() if not name.startswith("RUNTIME_")}


def exit_codes(codes: int | Container[int] | None) -> Container[int]:
    return () if codes is None else (codes,) if isinstance(codes, int) else codes


class Ended(NamedTuple):
    """How a program ended: its exit code, and the last line that it printed."""

    code: int
    last_line: str

    def describe(self) -> str:
        if self.code < 0:
            return f"was killed by signal {-self.code} ({signal.strsignal(-self.code)})"
        return f"exited with code {self.code}"

    def check(self, what: str, skip_on: int | Container[int] | None = None) -> None:
        """Raise what the exit code means for the task."""
        if self.code in exit_codes(skip_on):
            raise AirflowSkipException(f"{what} {self.describe()}.")
        if self.code:
            said = f" Its last line was: {self.last_line[-500:]}" if self.last_line else ""
            raise AirflowException(f"{what} {self.describe()}.{said}")


class RunsPrograms:
    """Gives an operator `run_program`, and an `on_kill` that ends the program and its children."""

    _killed_at: float | None = None
    _program: int | None = None  # A pid or, if negative, a process group.

    def run_program(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, Any],
        cwd: str | os.PathLike[str] | None = None,
        encoding: str = "utf-8",
    ) -> Ended:
        """Block until it has ended and its output is closed."""
        output = _Output(encoding)
        with _process_group() as group:
            process = subprocess.Popen(
                arguments,
                env={name: str(value) for name, value in environment.items()},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=group,
            )
            self._program = -group if group else process.pid
            try:
                assert process.stdout is not None
                with process.stdout:
                    self._follow(process, process.stdout, output)
            finally:
                self._program = None
                process.kill()
                process.wait()
                output.close()
            if self._killed_at is not None:
                raise AirflowException("The program was ended because its task was stopped.")
        return Ended(process.returncode, output.last_line)

    @property
    def is_running_program(self) -> bool:
        return self._program is not None

    def on_kill(self) -> None:
        self._killed_at = self._killed_at or time.monotonic()
        if target := self._program:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, signal.SIGTERM)

    def _follow(self, process: subprocess.Popen[bytes], pipe: IO[bytes], output: _Output) -> None:
        if self._killed_at is not None:  # It came before there was anything to signal.
            self.on_kill()
        with selectors.PollSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            while self._may_go_on():
                if selector.select(0.1):
                    if not (data := os.read(pipe.fileno(), 65536)):
                        break
                    output.add(data)
        while process.returncode is None and self._may_go_on():
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)

    def _may_go_on(self) -> bool:
        return self._killed_at is None or time.monotonic() < self._killed_at + GRACE


@contextmanager
def _process_group() -> Iterator[int | None]:
    """A group that is killed unless the block ends normally; None to stay in the worker's."""
    if _is_in_worker:
        yield None
        return
    with subprocess.Popen(
        _KEEPER,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},
        process_group=0,
        bufsize=0,
    ) as keeper:
        try:
            yield keeper.pid
        except BaseException:
            # Closing its input is not enough if a fork of this process holds the pipe too.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(keeper.pid, signal.SIGKILL)
            raise
        keeper.communicate(b"\n")


class _Output:
    """Passes output on in whole lines, so that masking never sees half a secret."""

    def __init__(self, encoding: str) -> None:
        self._decode = codecs.getincrementaldecoder(encoding)("replace").decode
        self._channel = current_channel.get(None)
        self._limit = self._channel.xcom_limit if self._channel else sys.maxsize
        self._partial: list[str] = []
        self._partial_size = 0
        self.last_line = ""

    def add(self, data: bytes) -> None:
        lines, newline, rest = self._decode(data).rpartition("\n")
        if newline:
            self._emit(lines)
        # A line that is already too long for an XCom would only fill the memory.
        if rest and self._partial_size <= self._limit:
            self._partial.append(rest)
            self._partial_size += len(rest)

    def close(self) -> None:
        if (rest := self._decode(b"", True)) or self._partial:
            self._emit(rest)

    def _emit(self, ending: str) -> None:
        text = "".join([*self._partial, ending])
        self._partial, self._partial_size = [], 0
        self.last_line = text.rpartition("\n")[2].rstrip()
        if self._channel:
            self._channel.tell(Log(mask(text) + "\n"))
        else:
            print(mask(text))
