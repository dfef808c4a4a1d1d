"""Tells on standard error what the tasks of `runtime run` do, as each change is committed."""

from __future__ import annotations

import contextlib
import sys
import time
from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from runtime.cli import output
from runtime.cli.tables import label
from runtime.states import FAILED, FINISHED, NONE, QUEUED, SCHEDULED, UP_FOR_RETRY
from runtime.stores.tables.runs import LOG, LogRow

if TYPE_CHECKING:
    from runtime.core.model import Instance
    from runtime.session.commit import Commit

TALLY_INTERVAL = 1.0


class Progress:
    """A mapped task is told as a tally, and only its failures one by one."""

    def __init__(self) -> None:
        self._began = self._tallied_at = self.changed_at = time.monotonic()
        self._states: dict[tuple[int, str, int], str] = {}
        self._tallies = defaultdict[tuple[int, str], Counter[str]](Counter)
        self._lines: list[str] = []

    def observe(self, commit: Commit) -> None:
        for row in commit.rows(LOG):
            self._log(row)
        mapped = {key[:2]: each for key, each in commit.instances.items() if key[2] >= 0}
        for instance in commit.instances.values():
            self._change(instance)
        is_due = time.monotonic() - self._tallied_at > TALLY_INTERVAL
        for key, instance in mapped.items():
            if (is_due or not instance.task.open) and self._tallies[key]:
                self._tallied_at = time.monotonic()
                self._tell(key[1], output.tally(self._tallies[key]))
        self._flush()

    def remark(self, text: str) -> None:
        self._tell("", output.plain(text))
        self._flush()

    def _change(self, instance: Instance) -> None:
        key, state = instance.key, instance.state
        if state in (NONE, SCHEDULED, QUEUED) or self._states.get(key) == state:
            return
        self._states[key], self.changed_at = state, time.monotonic()
        if instance.index >= 0 and state in FINISHED:
            self._tallies[key[:2]][state] += 1
        if state in (FAILED, UP_FOR_RETRY) and instance.detail and instance.detail.error:
            error = output.cell(str(instance.detail.error), 300)
            self._tell(label(*key[1:]), f"{output.coloured(state, sys.stderr)}  {error}")
        elif instance.index < 0:
            self._tell(key[1], output.coloured(state, sys.stderr))

    def _log(self, row: LogRow) -> None:
        for line in output.plain(row.text.decode()).splitlines():
            self._tell(label(row.task_id or "callback", row.map_index), f"| {line}")

    def _tell(self, name: str, text: str) -> None:
        lead = f"{output.cell(name)}  " if name else ""
        self._lines.append(f"{time.monotonic() - self._began:7.2f}s  {lead}{text}\n")

    def _flush(self) -> None:
        lines, self._lines = self._lines, []
        if lines:
            with contextlib.suppress(OSError):  # A reader that has gone must not stop the run.
                output.write(sys.stderr, "".join(lines))
