"""The promises of docs/guarantees.md, judged by what tasks and callers saw and what was kept.

A violation begins with one word for its kind. Each exception is one that the guarantees name.
"""

from collections import Counter, defaultdict
from itertools import combinations, pairwise

from runtime.sdk import codec
from tests.simulation.machines import EPOCH
from tests.simulation.pipelines import BEAT, DIGEST, QUIET, TICK, key_of
from tests.simulation.world import SETTINGS

EDITS = "clear", "mark", "cancel", "backfill"


def check(world, sizes):
    """`sizes` has the `n` in the conf of each run that was triggered."""
    for promise in (
        attempts_never_overlap,
        nothing_finished_repeats,
        requests_apply_once,
        cancelled_runs_stay_still,
        each_tick_has_one_run,
        stored_schedules_run_once_a_tick,
        a_burst_becomes_one_run,
        asset_events_are_consumed_once,
        lambda world: values_are_right(world, sizes),
    ):
        for violation in promise(world):
            world.violate(violation)


def unanswered(world):
    """A wait for a result may rightly last as long as its run, and is left to `unfinished`."""
    waiting = [r for r in world.requests if r.outcome == "pending" and r.kind != "result"]
    return [f"{request} has no answer" for request in waiting]


def unfinished(world, since, needs_beat):
    """What has yet to end or happen, leaving out the scheduled runs that are made from `since`."""
    read, start = world.store.read, EPOCH + since
    is_new = "run_id LIKE 'scheduled%' AND run_after BETWEEN ? AND ?", start, world.wall()
    live = f"SELECT dag_id, run_id FROM dag_run WHERE ended_at IS NULL AND NOT ({is_new[0]})"
    left = [f"run {run} has not ended" for run in read(live, *is_new[1:])]
    left += [f"{r} has no answer" for r in world.requests if r.outcome == "pending"]
    if read("SELECT 1 FROM asset_use WHERE run IS NULL"):
        left.append("an asset event is not consumed")
    succeeded = read("SELECT run_id FROM dag_run WHERE dag_id = 'load' AND state = 'success'")
    left += [f"run {run} had no callback" for (run,) in succeeded if run not in world.announced]
    last_tick = EPOCH + since // TICK * TICK
    if not read("SELECT 1 FROM dag_run WHERE dag_id = 'ticks' AND run_after >= ?", last_tick):
        left.append("the schedule of ticks has not caught up")
    beat = "SELECT 1 FROM dag_run WHERE dag_id = 'beats' AND run_after BETWEEN ? AND ?"
    if needs_beat and not read(beat, start - BEAT, world.wall()):
        left.append("the schedule of beats has stopped")
    digest = "SELECT 1 FROM dag_run WHERE run_id LIKE ? AND logical_date BETWEEN ? AND ?"
    for (name,) in read("SELECT id FROM schedule"):
        if not read(digest, f"scheduled%{name}", start, world.wall()):
            left.append(f"the schedule {name} has stopped")
    return left


def may_be_lost(world, since, until):
    """Whether a commit that was made at some moment of this span may have been lost with others."""
    return any(since <= end and start <= until for start, end in world.losses)


def edits_of(world, run):
    """The requests that may have changed a run. A backfill may change any run of its DAG."""
    requests = (r for r in world.requests if r.kind in EDITS and r.outcome != "refused")
    return [request for request in requests if request.run in (run, run[:1])]


def by_instance(world):
    attempts = defaultdict(list)
    for attempt in world.attempts:
        attempts[attempt.instance].append(attempt)
    return attempts


def attempts_never_overlap(world):
    one_at_a_time = [attempt for attempt in world.attempts if attempt.instance[0] == "invoices"]
    by_key = defaultdict(list)
    for attempt in world.attempts:
        dag_id, run_id, task_id, _ = attempt.instance
        if (dag_id, task_id) == ("load", "work") and key_of(run_id):
            by_key[key_of(run_id)].append(attempt)
    for attempts in [*by_instance(world).values(), one_at_a_time, *by_key.values()]:
        for first, second in combinations(attempts, 2):
            if second.began < first.ended and not _could_not_know(world, first, second):
                yield f"overlap: {second} began before {first} had ended"


def _could_not_know(world, first, second):
    """The cases under "A body runs at least once"."""
    old, new = first.node, second.node
    if old is new:
        return False
    if any(start <= second.began and first.ended <= end + 0.5 for start, end in old.freezes):
        return True
    if any(first.began <= end <= second.began for _, end in world.losses):
        return True
    contacts = [at for at in old.link.contacts if at < second.began]
    if not contacts:
        return False
    # It takes a few exchanges, perhaps on a slow link, for a standby to become known.
    known_by = contacts[-1] - SETTINGS["lease_duration"] / 2
    led_from = max(at for at in old.terms.values() if at <= first.began)
    led_before = any(at < led_from for at in new.terms.values())
    was_away = not any(led_from < at < known_by for at in new.link.contacts)
    return new.started_at > known_by or (led_before and was_away)


def nothing_finished_repeats(world):
    """An attempt is finished once a later task or a caller has its result."""
    seen = [(value, attempt.began) for attempt in world.attempts for value in attempt.inputs]
    seen += [(r.answer, r.answered) for r in world.requests if r.kind == "result"]
    attempts = by_instance(world)
    for value, at in seen:
        done = value and world.attempts[value["by"]]
        if done and not may_be_lost(world, done.ended, at):
            for again in attempts[done.instance]:
                # A replica may lose a whole takeover, and the frozen leader's attempt then counts.
                # The other began before that one had finished, so it is judged as an overlap.
                is_undone = again.began < done.ended and may_be_lost(
                    world, again.began, again.began
                )
                if again.number > done.number and again.key == done.key and not is_undone:
                    yield f"repeat: {again} ran although {done} had finished"
    for instance, each in attempts.items():
        keys, edits = {attempt.key for attempt in each}, edits_of(world, instance[:2])
        if len(keys) > 1 + len(edits) + len(world.losses):
            yield f"twice: {instance} has {len(keys)} idempotency keys after {len(edits)} edits"


def requests_apply_once(world):
    read = world.store.read
    applied = Counter(actor for (actor,) in read("SELECT actor FROM audit"))
    runs = set(read("SELECT dag_id, run_id FROM dag_run"))
    for request in world.requests:
        times = applied[request.name]
        if request.kind == "release":
            continue
        if times > 1:
            yield f"twice: {request} was applied {times} times"
        if request.outcome == "refused" and times:
            yield f"refused: {request} was applied all the same"
        is_kept = {
            "trigger": request.run in runs,
            "result": True,
            "cancel": True,  # It leaves no trace in a run that has ended.
            "clear": times or not request.answer,
            "mark": times or not request.answer,
        }.get(request.kind, times)
        is_owed = not may_be_lost(world, request.asked, request.answered)
        if request.kind == "trigger":  # A repeated one is answered from the first one's commit.
            first = next(r for r in world.requests if r.kind == "trigger" and r.run == request.run)
            is_owed = is_owed and not (
                first is not request and any(request.asked <= end for _, end in world.losses)
            )
        if request.outcome == "acknowledged" and is_owed and not is_kept:
            yield f"lost: {request} was acknowledged, and is not in the store"


def cancelled_runs_stay_still(world):
    for request in world.requests:
        is_cancel = request.kind == "cancel" and request.outcome == "acknowledged"
        if not is_cancel or any(end >= request.asked for _, end in world.losses):
            continue
        edits = edits_of(world, request.run)
        if all(edit.kind == "cancel" for edit in edits):
            for attempt in world.attempts:
                is_late = attempt.began > request.answered and not attempt.node.freezes
                if is_late and attempt.instance[:2] == request.run:
                    yield f"lost: {attempt} began after {request} was acknowledged"


def each_tick_has_one_run(world):
    query = "SELECT logical_date FROM dag_run WHERE dag_id = ? AND logical_date < ? ORDER BY 1"
    for dag_id in "ticks", "beats":
        dates = [date - EPOCH for (date,) in world.store.read(query, dag_id, world.wall())]
        if any(earlier == later for earlier, later in pairwise(dates)):
            yield f"tick: {dag_id} has two runs for one date: {dates}"
        if dag_id == "ticks" and dates != [TICK * number for number in range(len(dates))]:
            yield f"tick: {dag_id} catches up, and has runs for only {dates}"


def stored_schedules_run_once_a_tick(world):
    read = world.store.read
    runs = read("SELECT run_id, logical_date, created_at FROM dag_run WHERE dag_id = 'digests'")
    ticks = Counter((run_id.rpartition("__")[2], date) for run_id, date, _ in runs)
    yield from (f"tick: {tick} has {count} runs" for tick, count in ticks.items() if count > 1)
    changes = read(
        "SELECT detail, at, action FROM audit WHERE action LIKE '% schedule' ORDER BY id"
    )
    for run_id, date, made in runs:
        if date % DIGEST or not date <= made < date + DIGEST:
            yield f"tick: {run_id} was made at {made}, and is not for the latest tick"
        before = [what for name, at, what in changes if run_id.endswith(name) and at < made]
        if before[-1:] != ["set schedule"] and not world.jumps:
            yield f"tick: {run_id} was made though its schedule was not set"


def a_burst_becomes_one_run(world):
    """By the audit trail, which has each trigger with the run that it made or joined."""
    read = world.store.read
    trail = "SELECT run_id, at, actor FROM audit WHERE dag_id = 'bursts' AND action = 'trigger'"
    triggers = read(f"{trail} ORDER BY id")
    for (first, earlier, _), (second, later, _) in () if world.jumps else pairwise(triggers):
        if (first == second) != (later < earlier + QUIET):
            yield f"burst: triggers {later - earlier} s apart went to {first} and {second}"
    last = {run_id: (at, actor) for run_id, at, actor in triggers}
    for run_id, conf, began in read(
        "SELECT run_id, conf, started_at FROM dag_run WHERE dag_id = 'bursts'"
    ):
        at, actor = last[run_id]
        if codec.decode(conf) != {"from": actor}:
            yield f"burst: {run_id} has {codec.decode(conf)}, and {actor} came last"
        if not world.jumps and began < at + QUIET:
            yield f"burst: {run_id} began {began - at} s after {actor}"


def asset_events_are_consumed_once(world):
    read = world.store.read
    extras = (codec.decode(extra) for (extra,) in read("SELECT extra FROM asset_event"))
    events = Counter(extra.get("from") for extra in extras)
    kept = {run_id for (run_id,) in read("SELECT run_id FROM dag_run WHERE dag_id = 'invoices'")}
    consumers = defaultdict(set)
    for attempt in world.attempts:
        if attempt.instance[1] in kept or not world.losses:
            for event in attempt.events:
                consumers[event].add(attempt.instance[1])
    for event, count in events.items():
        if count > 1:
            yield f"twice: {event} gave {count} asset events"
        elif len(consumers[event]) != 1 and not _has_crashed_out(world, "invoices"):
            yield f"asset: the event of {event} was consumed by {sorted(consumers[event])}"
    for (value,) in read("SELECT value FROM xcom WHERE task_id = 'total'"):
        if f"attempt {codec.decode(value)['by']}" not in events:
            yield f"asset: attempt {codec.decode(value)['by']} succeeded, and has no event"


def values_are_right(world, sizes):
    def right(run):
        return sizes[run] * (sizes[run] + 1) if run[0] == "orders" else 1

    for attempt in world.attempts:
        run, (task_id, index) = attempt.instance[:2], attempt.instance[2:]
        expected = {
            "double": [index + 1],
            "total": [2 * number for number in range(1, sizes.get(run, 0) + 1)],
            "report": [1],
        }.get(task_id, [])
        if [value and value["value"] for value in attempt.inputs] != expected:
            yield f"value: {attempt} was given {attempt.inputs}"
    for request in world.requests:
        if request.kind == "result" and request.outcome == "acknowledged":
            is_marked = any(edit.kind == "mark" for edit in edits_of(world, request.run))
            value = request.answer and request.answer["value"]
            if value != right(request.run) and not (value is None and is_marked):
                yield f"value: {request} gave {request.answer}"
    yield from _untouched_runs_succeed(world)


def _untouched_runs_succeed(world):
    """And what their tasks last worked from is what the store has."""
    read, attempts = world.store.read, by_instance(world)
    ended = "SELECT id, dag_id, run_id, state FROM dag_run WHERE ended_at IS NOT NULL"
    for key, dag_id, run_id, state in read(ended):
        if edits_of(world, (dag_id, run_id)) or _has_crashed_out(world, dag_id):
            continue
        if state == "failed" and dag_id == "orders" and world.was_misled:
            continue  # Its sensor has timed out.
        if state == "cancelled" and dag_id == "bursts" and world.jumps:
            continue
        if state != "success":
            yield f"value: run {dag_id} {run_id} ended as {state}"
            continue
        stored = (
            "SELECT value FROM xcom WHERE run = ? AND key = 'return_value' AND task_id != 'paid'"
        )
        values = [codec.decode(value) for (value,) in read(stored, key)]
        makers = {(value[0] if isinstance(value, list) else value)["by"] for value in values}
        ran = [each for name, each in attempts.items() if name[:2] == (dag_id, run_id)]
        if len(makers) != len(ran) and dag_id != "invoices":
            yield f"lost: run {dag_id} {run_id} succeeded, and lacks a task's result"
        for attempt in (world.attempts[number] for number in sorted(makers)):
            if any(value and value["by"] not in makers for value in attempt.inputs):
                yield f"value: {attempt} worked from a result that the store does not have"


def _has_crashed_out(world, dag_id):
    """Whether a task was given up, because the runtime died under it too often."""
    query = (
        "SELECT detail FROM task_instance WHERE state = 'failed' "
        "AND run IN (SELECT id FROM dag_run WHERE dag_id = ?)"
    )
    return any(
        b"what brings it down" in (each or b"") for (each,) in world.store.read(query, dag_id)
    )
