"""Tasks that are held, as no code that is here can run them. They spend no try and no slot."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime.core.admission import Limit, Needs
from runtime.core.model import LiveRun, TaskInRun

if TYPE_CHECKING:
    from runtime.core.core import Core

LOOK_AGAIN = 60.0
"""How long a task is held after a worker's import came out differently. The next one may not."""


class Holds:
    """Owns each run's holds: a limit with no room for each held task, and the stored reasons.

    The reasons are stored only so that any process can show them. Each leader finds them anew.
    """

    def __init__(self, core: Core) -> None:
        self._core = core

    def needs(self, task: TaskInRun, reason: str | None) -> Needs:
        """What a task that is ready waits at if it is held, now for `reason` or from before."""
        run, task_id = task.run, task.indexed.task_id
        limit = run.holds.get(task_id) if run.holds else None
        if limit is None and reason:
            run.holds = run.holds or {}
            limit = run.holds[task_id] = Limit(f"code for the task {task_id!r}", 0)
            detail = run.ensure_detail()
            detail.held = detail.held or {}
            detail.held[task_id] = reason
            self._core.changes.runs[run.key] = run
        return ((limit, 1),) if limit else ()

    def hold_for_a_while(self, task: TaskInRun, reason: str) -> None:
        if not self.needs(task, None):
            self.needs(task, reason)
            self._core.timers.add(self._core.now + LOOK_AGAIN, self._look_again, task.run)

    def lift(self, run: LiveRun) -> None:
        """Let the run's held tasks ask for their code again."""
        for limit in run.holds.values() if run.holds else ():
            self._core.admission.dissolve(limit)
        run.holds = None
        if run.detail and run.detail.held:
            run.detail.held = None
            self._core.changes.runs[run.key] = run

    def _look_again(self, run: LiveRun) -> None:
        if self._core.runs.live.get(run.key) is run:
            self.lift(run)
