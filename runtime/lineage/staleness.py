"""Finds the stale runs, from the outdated rows of what they consumed, and orders them.

It goes by task, as a cascading clear does: the task that consumed something is stale with all
below it, and so is whatever consumed one of those.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from math import inf
from typing import Literal, NamedTuple

from msgspec import Struct, convert, field
from msgspec.structs import replace

from runtime.commands import Selection
from runtime.commands.repairs import PlannedRun
from runtime.core.assets import holds, uris
from runtime.lineage.ordering import cycles, post_order
from runtime.lineage.waits import date_of
from runtime.principal import EVERY_DAG, Scope
from runtime.sdk.assets import shown_uri
from runtime.sdk.operators.external import ExternalDependency
from runtime.sdk.spec import DagSpec
from runtime.sdk.support.uris import normal_uri
from runtime.states import FINISHED, NONE, SUCCESS, UNSUCCESSFUL
from runtime.stores.queries import consumed as stored
from runtime.stores.queries.dags import dags_by_id, find_version, spec_of
from runtime.stores.queries.partitions import incomplete_keys, inputs_of
from runtime.stores.queries.reader import Reader, rows_among
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.tables.consumed import CALL, CONSUMED, DELETED, OWED, WAIT, ConsumedRow
from runtime.stores.tables.dags import DagRow
from runtime.stores.tables.runs import RunRow
from runtime.triggers.external import ABSENT, Need


class Obstacle(NamedTuple):
    """Why a stale run cannot be repaired now."""

    kind: Literal["retired", "forbidden", "cleaned", "failed", "above", "added"]
    input: ConsumedRow | None = None
    state: str = ""  # Of an input that failed, or the name of one that was added.


class Stale(Struct, eq=False):
    """A stale run. Other runs are named by their keys."""

    row: RunRow
    spec: DagSpec
    newest: DagSpec  # What a repair moves it to.
    causes: list[ConsumedRow] = []  # Its inputs that are outdated, or stale themselves.
    tasks: set[str] = field(default_factory=set)
    after: dict[int, ConsumedRow] = {}  # The stale runs that it consumed, each with one such input.
    awaits: dict[ConsumedKey, int] = {}  # Its inputs that are being done again, with their runs.
    obstacle: Obstacle | None = None
    cycle: int | None = None
    removed: Collection[str] = ()  # The tasks that only its own version has.

    def selections(self) -> list[Selection]:
        """What to clear. A task that triggered a run waits for it again, and starts no other."""
        name, firsts = (self.row.dag_id, self.row.run_id), {row.task_id for row in self.causes}
        if "" in firsts:
            return [Selection(*name)]
        lower = _below(self.spec, firsts)
        wanted = {
            (row.task_id, row.map_index): row.up_run_id
            if _is_of_child(row) and not _is_of_call(row)
            else None
            for row in self.causes
            if row.task_id not in lower
        }
        return [
            Selection(
                *name,
                task_ids=(task_id,),
                map_index=None if index < 0 else index,
                downstream=True,
                rejoins=child,
            )
            for (task_id, index), child in wanted.items()
        ] + [Selection(*name, task_ids=(task,), downstream=True) for task in firsts & lower]

    def calls(self) -> dict[tuple[str, int], set[str]]:
        """By each instance that is stale only through `durable.call`, the children at fault."""
        firsts, found = {row.task_id for row in self.causes}, defaultdict(set)
        whole = _below(self.spec, firsts) | {r.task_id for r in self.causes if not _is_of_call(r)}
        for row in self.causes:
            if row.task_id not in whole and "" not in whole:
                found[row.task_id, row.map_index].add(row.up_run_id)
        return found


ConsumedKey = tuple[str, str, str]


def key_of(row: ConsumedRow) -> ConsumedKey:
    """Equal for the rows of one input, whichever tasks consumed it."""
    return row.up_dag, row.up_task, row.item


async def survey(
    db: Reader,
    outdated: list[ConsumedRow],
    admits: Callable[[RunRow], bool] = lambda run: True,
    may_clear: Scope = EVERY_DAG,
) -> tuple[list[Stale], dict[str, DagRow]]:
    """The runs that these rows make stale, each after those it consumed, and the DAGs involved.

    Staleness spreads only to the runs that `admits` takes.
    """
    found = await _Spread(db, admits).from_rows(outdated)
    if not found:
        return [], {}
    own = await dags_by_id(db, list({stale.row.dag_id for stale in found.values()}))
    dags = {dag.dag_id: dag for dag in own}
    await _read_newest(db, found.values(), dags)
    await _judge_inputs(db, found)
    await _judge_added_assets(db, found.values())
    _add_makers(found)
    _add_declared_waits(found)
    names = {name for stale in found.values() for name in _dag_ids(stale)}
    dags |= {dag.dag_id: dag for dag in await dags_by_id(db, list(names - dags.keys()))}
    for stale in found.values():
        dag = dags.get(stale.row.dag_id)
        if dag is None or dag.retired:
            stale.obstacle = Obstacle("retired")
        elif not may_clear.has(dag.project, dag.grants):
            stale.obstacle = Obstacle("forbidden")
    _hand_down_obstacles(found)
    return _in_order(found), dags


async def built_on_stale(db: Reader, run: int | None = None) -> dict[int, list[ConsumedRow]]:
    """By each stale run, the rows of others that are stale only as long as it is there.

    If only one `run` matters, it starts from what that was built on.
    """
    if run is None:
        outdated = await stored.outdated(db)
    else:
        outdated = await stored.outdated_of(db, await stored.above(db, run))
    found = await _Spread(db, lambda _: True).from_rows(outdated)
    keys = {(stale.row.dag_id, stale.row.run_id): key for key, stale in found.items()}
    rows = defaultdict(list)
    for stale in found.values():
        for row in stale.causes:
            if row.outdated is None:
                rows[keys[row.up_dag, row.up_run_id]].append(row)
    return dict(rows)


def as_plan(runs: Iterable[Stale]) -> list[PlannedRun]:
    return [PlannedRun(s.row.id, s.row.dag_id, list(s.after), s.cycle) for s in runs]


def _dag_ids(stale: Stale) -> set[str]:
    rows = [*stale.causes, *stale.after.values(), stale.obstacle and stale.obstacle.input]
    return {stale.row.dag_id, *(row.up_dag for row in rows if row)}


class _Spread:
    """Owns one walk from outdated rows down to all that consumed what they make stale."""

    def __init__(self, db: Reader, admits: Callable[[RunRow], bool]) -> None:
        self._db, self._admits = db, admits
        self._runs: dict[int, Stale | None] = {}  # None for one that does not count.
        self._specs: dict[tuple[str, int], DagSpec] = {}
        self._of_key: dict[tuple[object, ...], set[int]] = defaultdict(set)  # By `_work_of`.

    async def from_rows(self, rows: list[ConsumedRow]) -> dict[int, Stale]:
        taken = set[tuple[object, ...]]()
        while rows:
            await self._read(list({row.run for row in rows} - self._runs.keys()))
            firsts: dict[Stale, set[str]] = defaultdict(set)
            for row in rows:
                key = row.run, row.task_id, row.map_index, row.how, *key_of(row)
                stale = self._runs[row.run]
                if stale and key not in taken and _counts(row, stale):
                    taken.add(key)
                    stale.causes.append(row)
                    firsts[stale].add(row.task_id)
            grown = {(s.row.dag_id, s.row.run_id): s for s in firsts if _grow(s, firsts[s])}
            below = await stored.of_runs(self._db, [stale.row.id for stale in grown.values()])
            rows = [row for row in below if _takes_from(row, grown[row.up_dag, row.up_run_id])]
            for stale in grown.values():
                rows += await self._through_earlier_runs(stale)
        return {key: stale for key, stale in self._runs.items() if stale and stale.tasks}

    async def _through_earlier_runs(self, stale: Stale) -> list[ConsumedRow]:
        """Its repair writes its key, so what has that key from an earlier run is stale too."""
        earlier = [key for key in self._of_key.get(_work_of(stale.row), ()) if key < stale.row.id]
        rows = await stored.of_runs(self._db, earlier)
        return [
            replace(row, up_run_id=stale.row.run_id)
            for row in rows
            if row.uri and _takes_from(row, stale)
        ]

    async def _read(self, keys: list[int]) -> None:
        db = self._db
        self._runs |= dict.fromkeys(keys)
        runs = [run for run in await runs_by_key(db, keys) if self._admits(run)]
        unread = {(run.dag_id, run.version): run.id for run in runs}
        wanted = [key for version, key in unread.items() if version not in self._specs]
        for version in await stored.versions_of(db, wanted):
            self._specs[version.dag_id, version.version] = spec_of(version)
        newest: dict[tuple[object, ...], int] = defaultdict(int)
        for column in ("logical_date", "partition_key"):
            having = [run.id for run in runs if getattr(run, column) is not None]
            for run in await stored.sharing(db, column, having):
                if run.partition_key is not None:
                    self._of_key[_work_of(run)].add(run.id)
                if run.state not in UNSUCCESSFUL:
                    newest[_work_of(run)] = max(run.id, newest[_work_of(run)])
        for run in runs:
            spec = self._specs.get((run.dag_id, run.version))
            if spec and newest[_work_of(run)] <= run.id:
                self._runs[run.id] = Stale(run, spec, spec)


def _work_of(run: RunRow) -> tuple[object, ...]:
    """A newer run for which this is equal has done the same work, and takes the older's place."""
    return run.dag_id, run.logical_date, run.partition_key, run.conf, run.user_key


def _counts(row: ConsumedRow, stale: Stale) -> bool:
    return row.how != OWED or stale.row.ended_at is not None  # Or its repair is still under way.


def _grow(stale: Stale, firsts: set[str]) -> bool:
    """Add these tasks, if its version still has them, and all below. Return whether any is new."""
    spec, before = stale.spec, len(stale.tasks)
    stale.tasks.update(t.task_id for t in spec.tasks if "" in firsts or t.task_id in firsts)
    stale.tasks |= _below(spec, firsts)
    if teardowns := [task for task in spec.tasks if task.is_teardown]:
        # A clear also does again the setups that these tasks need, and that were undone.
        undone = {t.task_id for t in spec.tasks if t.is_setup}
        undone &= {name for task in teardowns for name in task.upstream}
        for task in reversed(spec.tasks):
            if task.task_id in stale.tasks and not task.is_teardown:
                stale.tasks |= undone.intersection((*task.upstream, *task.setups))
    return len(stale.tasks) > before


def _below(spec: DagSpec, firsts: Collection[str]) -> set[str]:
    found = set[str]()
    for task in spec.tasks:
        if any(name in firsts or name in found for name in task.upstream):
            found.add(task.task_id)
    return found


def _ids(spec: DagSpec) -> set[str]:
    return {task.task_id for task in spec.tasks}


def _takes_from(row: ConsumedRow, source: Stale) -> bool:
    return not row.up_task or row.up_task in source.tasks


def _is_of_child(row: ConsumedRow) -> bool:
    return row.up_date is None and row.uri is None


def _is_of_call(row: ConsumedRow) -> bool:
    """By its item, since a row that is owed no longer says how it was consumed."""
    return _is_of_child(row) and row.item != row.up_run_id


async def _read_newest(db: Reader, found: Iterable[Stale], dags: dict[str, DagRow]) -> None:
    specs: dict[str, DagSpec | None] = {}
    for stale in found:
        if (dag := dags.get(stale.row.dag_id)) and dag.version != stale.row.version:
            if dag.dag_id not in specs:
                version = await find_version(db, dag.dag_id, dag.version)
                specs[dag.dag_id] = spec_of(version) if version else None
            stale.newest = specs[dag.dag_id] or stale.spec
            stale.removed = _ids(stale.spec) - _ids(stale.newest)


async def _judge_added_assets(db: Reader, found: Iterable[Stale]) -> None:
    """A key is not made again without an input that a deploy has added to its schedule."""
    by_dag = defaultdict[str, dict[str, Stale]](dict)
    for stale in found:
        old, new, key = stale.spec.schedule, stale.newest.schedule, stale.row.partition_key
        if key is not None and new.partitions and new.assets != old.assets:
            by_dag[stale.row.dag_id][key] = stale
    for dag_id, by_key in by_dag.items():
        keys, needs = list(by_key), next(iter(by_key.values())).newest.schedule.assets
        inputs, incomplete = (
            await inputs_of(db, dag_id, keys),
            await incomplete_keys(db, dag_id, keys),
        )
        # An event from before the deploy has come to no key of this DAG, but its data is there.
        there = {uri: await stored.last_updates(db, normal_uri(uri), keys) for uri in uris(needs)}
        for key, stale in by_key.items():
            have = {*uris(stale.spec.schedule.assets), *(uri for uri in there if key in there[uri])}
            have.update(row.uri for row in inputs[key] if key not in incomplete)
            if needs and not holds(needs, have):
                stale.obstacle = Obstacle("added", state=shown_uri(min(there.keys() - have)))


async def _judge_inputs(db: Reader, found: dict[int, Stale]) -> None:
    """See how all inputs stand that a repair would wait for again, outdated or not."""
    dated: dict[tuple[str, float | None], RunRow] = {}
    named: dict[tuple[str, str], RunRow] = {}
    for run in sorted(await stored.sources(db, list(found)), key=lambda run: run.id):
        dated[run.dag_id, run.logical_date] = named[run.dag_id, run.run_id] = run
    inputs = []
    for row in await rows_among(db, CONSUMED, "run", list(found)):
        stale = found[row.run]
        if row.up_run_id and (not row.task_id or row.task_id in stale.tasks):
            consumed = named.get((row.up_dag, row.up_run_id))
            source = consumed if row.up_date is None else dated.get((row.up_dag, row.up_date))
            if row.task_id not in stale.removed:
                inputs.append((stale, row, source))
            if consumed and (above := found.get(consumed.id)) and _takes_from(row, above):
                stale.after[consumed.id] = row
    states = await stored.task_states(db, list({s.id for _, r, s in inputs if s and r.up_task}))
    for stale, row, source in inputs:
        if _is_of_child(row) and row not in stale.causes:
            continue  # The task will trigger a new one.
        if source is None or row.outdated == DELETED:
            if row.outdated == DELETED or (row.how in (WAIT, CALL, OWED) and row.uri is None):
                stale.obstacle = Obstacle("cleaned", row)
            continue
        rowless = {NONE if source.ended_at is None else ABSENT}
        now = states.get((source.id, row.up_task), rowless) if row.up_task else {source.state}
        refused = now.difference(row.accepts.split()) if row.accepts else ()
        if now - FINISHED - {ABSENT}:
            stale.awaits[key_of(row)] = source.id
        elif refused and not (source.id in found and _takes_from(row, found[source.id])):
            stale.obstacle = Obstacle("failed", row, min(refused))


def _add_makers(found: dict[int, Stale]) -> None:
    """The run that will write a partition again may not be the one whose event was consumed."""
    named = {(stale.row.dag_id, stale.row.run_id): stale for stale in found.values()}
    for stale in found.values():
        for row in stale.causes:
            maker = named.get((row.up_dag, row.up_run_id))
            if row.uri and maker and _takes_from(row, maker):
                stale.after.setdefault(maker.row.id, row)


def _add_declared_waits(found: dict[int, Stale]) -> None:
    """A repair may come to waits that a run did not reach, or that its version did not have."""
    dated = defaultdict(list)
    for stale in found.values():
        if stale.row.logical_date is not None:
            dated[stale.row.dag_id].append((stale.row.logical_date, stale.row.id))
    for runs in dated.values():
        runs.sort()
    for stale in (s for s in found.values() if s.row.state != SUCCESS or s.newest is not s.spec):
        for task_id, need in _declared_needs(stale):
            (since, until), runs = need.span or (inf, inf), dated[need.dag_id]
            for _, key in runs[bisect_left(runs, (since,)) : bisect_left(runs, (until, inf))]:
                source = need.dag_id, "".join(need.task_ids), "", found[key].row.run_id
                row = ConsumedRow(stale.row.id, task_id, -1, WAIT, *source)
                if _takes_from(row, found[key]):
                    stale.after.setdefault(key, row)


def _declared_needs(stale: Stale) -> Iterator[tuple[str, Need]]:
    kept = _ids(stale.spec) - stale.tasks - _below(stale.newest, stale.tasks)
    for task in stale.newest.tasks:
        for link in task.links if task.task_id not in kept else ():
            if link.kind in ("sensor", "dependent"):
                dependency = convert(link.detail, ExternalDependency)
                if dependency.need and not dependency.match.is_computed:
                    yield task.task_id, dependency.at(date_of(stale.row))


def _hand_down_obstacles(found: dict[int, Stale]) -> None:
    below = defaultdict(list)
    for stale in found.values():
        for key, row in stale.after.items():
            below[key].append((stale, row))
    pending = [key for key, stale in found.items() if stale.obstacle]
    while pending:
        for stale, row in below[pending.pop()]:
            if not stale.obstacle:
                stale.obstacle = Obstacle("above", row)
                pending.append(stale.row.id)


def _in_order(found: dict[int, Stale]) -> list[Stale]:
    """Earlier dates first, where that is free. The runs of a cycle are next to one another."""
    for members in cycles({key: stale.after for key, stale in found.items()}):
        first = min(members)
        for key in members:
            found[key].cycle = first
    groups, above = defaultdict[int, list[Stale]](list), defaultdict[int, list[int]](list)
    for stale in sorted(found.values(), key=lambda stale: (date_of(stale.row), stale.row.id)):
        group = stale.cycle or stale.row.id
        groups[group].append(stale)
        above[group] += sorted(found[key].cycle or key for key in stale.after)
    return [stale for group in post_order(groups, above, set()) for stale in groups[group]]
