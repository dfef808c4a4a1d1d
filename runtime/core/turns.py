"""Admits the tasks of runs with keys in turn, so that one key's backlog holds up no other key."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from msgspec import Struct

from runtime.core.admission import Entry, Needs, Work, blocker
from runtime.core.dag_index import DagIndex
from runtime.core.model import Instance, TaskInRun

if TYPE_CHECKING:
    from runtime.core.core import Core


class KeyLine(Struct, eq=False):
    """One key's ready tasks that have the same rank and needs, so the first hides none that fits.

    Admission sees one entry for it, which goes to the back after each start.
    """

    key: str
    rank: float
    needs: Needs
    waiting: deque[tuple[int, Instance | TaskInRun]]  # With its ticket; another means withdrawn.
    own: Needs = ()  # Of its needs, the `max_active_tis_per_dagrun` of the one run that it has.
    ticket: int = 0


class SharedTurn(Struct, eq=False):
    """One key's lines that differ only in their runs' own limits. It is their one entry."""

    name: tuple[str, float, Needs]  # The key, the rank, and what they all need.
    lines: deque[KeyLine]
    ticket: int = 0


class Turns:
    """Owns the lines of keys. To admission it is the starter of each."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self.lines: dict[tuple[str, float, Needs], KeyLine] = {}
        self.shared = SharedTurns(core, self)
        self._shared_priority: WeakKeyDictionary[DagIndex, float | None] = WeakKeyDictionary()

    def priority(self, task: TaskInRun) -> float:
        """If its DAG's author has put no task above another, they all have that of the first.

        Otherwise a key's second task would wait for the first task of every run of other keys.
        """
        dag_index = task.run.dag_index
        if dag_index not in self._shared_priority:
            tasks = dag_index.tasks.values()
            weights = {(each.spec.weight_rule, each.spec.priority_weight) for each in tasks}
            is_even = weights == {("downstream", task.indexed.spec.priority_weight)}
            self._shared_priority[dag_index] = max(t.priority for t in tasks) if is_even else None
        shared = self._shared_priority[dag_index]
        return task.indexed.priority if shared is None else shared

    def offer(self, work: Instance | TaskInRun, key: str, rank: float) -> None:
        work.ticket = ticket = self._core.admission.new_ticket()
        self._join(key, rank, ticket, work)

    def needs(self, line: KeyLine) -> Needs:
        """Also clear the front of the line of what is withdrawn, frozen, or now needs otherwise."""
        core, waiting = self._core, line.waiting
        while waiting:
            ticket, work = waiting[0]
            if work.ticket == ticket:
                rejoin = partial(self._join, line.key, line.rank, ticket, work)
                try:
                    if not (core.frozen.keys and core.frozen.put_off(work, rejoin)):
                        if core.attempts.needs(work) == line.needs:
                            return line.needs
                        rejoin()
                except Exception as error:
                    core.contain(error, work)
            waiting.popleft()
        self._close(line)
        return ()

    def start(self, line: KeyLine, needs: Needs) -> None:
        if self.start_first(line, needs):
            self._core.admission.offer(line, self, line.rank)

    def start_first(self, line: KeyLine, needs: Needs) -> bool:
        """Return whether the line goes on."""
        ticket, work = line.waiting[0]
        try:
            self._core.attempts.start(work, needs)
        except Exception as error:
            self._core.contain(error, work)
        if work.ticket != ticket:  # A mapped task stays first until its last index has started.
            line.waiting.popleft()
        if not line.waiting:
            self._close(line)
        return bool(line.waiting)

    def standing(self, entries: Iterable[Entry]) -> Iterator[Work]:
        """The work that these entries of admission stand for."""
        for work in entered(entries):
            if isinstance(work, KeyLine):
                yield from (each for its, each in work.waiting if each.ticket == its)
            else:
                yield work

    def _join(self, key: str, rank: float, ticket: int, work: Instance | TaskInRun) -> None:
        if work.ticket != ticket:
            return
        name = key, rank, self._core.attempts.needs(work)
        if (line := self.lines.get(name)) is None:
            line = self.lines[name] = KeyLine(*name, deque())
            task = work.task if isinstance(work, Instance) else work
            if task.run.limits and (own := task.run.limits.get(task.indexed.task_id)):
                line.own = tuple(need for need in line.needs if need[0] is own)
            if line.own:
                self.shared.join(line)
            else:
                self._core.admission.offer(line, self, rank)
        line.waiting.append((ticket, work))

    def _close(self, line: KeyLine) -> None:
        line.ticket = 0
        del self.lines[line.key, line.rank, line.needs]


class SharedTurns:
    """Owns the turns of lines that have a limit of their own, so that a key gets one and not one
    for each run. A line whose limit is full leaves its turn, and waits at that limit to rejoin."""

    def __init__(self, core: Core, turns: Turns) -> None:
        self._core, self._turns = core, turns
        self.by_name: dict[tuple[str, float, Needs], SharedTurn] = {}

    def join(self, line: KeyLine) -> None:
        name = line.key, line.rank, tuple(need for need in line.needs if need not in line.own)
        if (turn := self.by_name.get(name)) is None:
            turn = self.by_name[name] = SharedTurn(name, deque())
            self._core.admission.offer(turn, self, line.rank)
        line.ticket = self._core.admission.new_ticket()
        turn.lines.append(line)

    def needs(self, work: SharedTurn | KeyLine) -> Needs:
        if isinstance(work, KeyLine):
            return work.own
        while work.lines:
            line = work.lines[0]
            if self._turns.needs(line) and not blocker(line.own):
                return line.needs
            work.lines.popleft()
            if line.ticket:
                self._core.admission.offer(line, self, line.rank)
        self._close(work)
        return ()

    def start(self, work: SharedTurn | KeyLine, needs: Needs) -> None:
        if isinstance(work, KeyLine):
            return self.join(work)
        if not self._turns.start_first(work.lines[0], needs):
            work.lines.popleft()
        if work.lines:
            self._core.admission.offer(work, self, work.name[1])
        else:
            self._close(work)

    def _close(self, turn: SharedTurn) -> None:
        turn.ticket = 0
        del self.by_name[turn.name]


def entered(entries: Iterable[Entry]) -> Iterator[Work]:
    """The work and the lines of those entries of admission that are not withdrawn."""
    for _, ticket, work, _, _ in entries:
        if work.ticket == ticket:
            yield from work.lines if isinstance(work, SharedTurn) else [work]
