"""What the manual promises of an instance, worked out from the states of the others.

It shares no code with the core and keeps no counters. `states` maps task id and index to a state.
"""

from tests.runtime.core.random_dags import scopes, sources

OK, SKIPPED, FAILED, BLOCKED = "success", "skipped", "failed", "upstream_failed"
BAD = {FAILED, BLOCKED}
ENDED = BAD | {OK, SKIPPED, "cancelled"}
EAGER = {"one_success", "one_failed", "one_done"}


def objections(rule, seen, setups):
    """The states in which a rule may end a task unrun. If there are two, timing chooses."""
    bad, skip, ok = bool(seen & BAD), SKIPPED in seen, OK in seen
    blocks, skips = {
        "all_success": (bad, skip),
        "all_done": (False, False),
        "all_failed": (False, ok or skip),
        "all_skipped": (False, ok or bad),
        "none_failed": (bad, False),
        "none_skipped": (False, skip),
        "none_failed_min_one_success": (bad, seen == {SKIPPED}),
        "all_done_min_one_success": (bad and not ok and not skip, skip),
        "one_success": (bad and not ok, seen == {SKIPPED}),
        "one_failed": (False, bool(seen) and not bad),
        "one_done": (False, bool(seen) and not ok and FAILED not in seen),
        "all_done_setup_success": (bool(setups & BAD) and OK not in setups, setups == {SKIPPED}),
    }[rule]
    return {state for state, holds in [(BLOCKED, blocks), (SKIPPED, skips)] if holds}


class Reference:
    def __init__(self, spec):
        self.tasks = {task.task_id: task for task in spec.tasks}
        self.scopes = scopes(spec.tasks)

    def relevant(self, states, key, names):
        """The instances of those tasks that one instance depends on."""
        group, index = self.tasks[key[0]].mapped_group, key[1]
        return [
            (name, at)
            for name, at in states
            if name in names
            if not group
            or self.tasks[name].mapped_group != group
            or -1 in (at, index)
            or at == index
        ]

    def seen(self, states, key, names):
        return {states[each] for each in self.relevant(states, key, names)}

    def setups_of(self, name):
        if self.tasks[name].is_teardown:
            return []
        return [setup for setup, (_, work) in self.scopes.items() if name in work]

    def allowed(self, states, key, own_end, turned_down):
        """The states that an instance may be in once its run has ended.

        `turned_down` maps each branch instance that succeeded to the tasks that it did not choose.
        """
        task = self.tasks[key[0]]
        direct_setups = [name for name in task.upstream if self.tasks[name].is_setup]
        found = objections(
            task.trigger_rule,
            self.seen(states, key, task.upstream),
            self.seen(states, key, direct_setups),
        )
        found |= objections("all_success", self.seen(states, key, self.setups_of(key[0])), set())
        branches = self.relevant(states, key, task.upstream)
        is_turned_down = any(key[0] in turned_down.get(branch, ()) for branch in branches)
        if is_turned_down:
            found.add(SKIPPED)
        if not (task.expand and key[1] == -1):
            return found or {own_end}
        inputs = self.seen(states, key, sources(task.expand))
        if inputs & BAD and task.upstream == tuple(sources(task.expand)) and not task.setups:
            return {BLOCKED}  # Whatever its rule makes of a failure.
        return found | objections("all_success", inputs, set())

    def run_state(self, states):
        deciding = [t for t in self.tasks.values() if not t.is_teardown or t.on_failure_fail_dagrun]
        above_work = {name for t in deciding if not t.is_teardown for name in t.upstream}
        leaves = {t.task_id for t in deciding} - above_work
        has_failed = any(state in BAD for (name, _), state in states.items() if name in leaves)
        return FAILED if has_failed else OK
