"""Random specs that combine rules, branches, mapping, mapped groups, setups and teardowns."""

from msgspec.structs import replace

from runtime.sdk.spec import DagSpec, FixedLength, TaskSpec, XComLength

RULES = ["all_success"] * 4 + ["all_done"] * 3 + ["none_failed"] * 2
RULES += ["none_failed_min_one_success", "none_skipped", "all_done_min_one_success"]
RULES += ["one_success", "one_failed", "one_done", "all_failed", "all_skipped"]


class Builder:
    def __init__(self, rng):
        self.rng = rng
        self.tasks = {}
        self.group = self.length = None

    def block(self, entry, depth):
        """Add a few tasks, scopes or groups below `entry`, and return the names of their tasks."""
        first = len(self.tasks)
        for _ in range(self.rng.randint(1, 3) if depth else self.rng.randint(2, 4)):
            inside = list(self.tasks)[first:]
            above = inside[-1:] if inside and self.rng.random() < 0.7 else entry
            kind = self.rng.random() if depth < 3 and len(self.tasks) < 10 else 1
            if kind < 0.3:
                self.scope(above, depth + 1)
            elif kind < 0.55 and not self.group:
                self.mapped_group(above, depth + 1)
            else:
                self.task(above)
        return list(self.tasks)[first:]

    def scope(self, entry, depth):
        setup = self.task(entry, is_setup=True)
        work = self.block([setup], depth)
        if self.rng.random() < 0.9:
            inner = {name for each in work for name in self.tasks[each].upstream}
            self.task(
                [setup, *(name for name in work if name not in inner)],
                is_teardown=True,
                trigger_rule="all_done_setup_success",
                on_failure_fail_dagrun=self.rng.random() < 0.3,
            )

    def mapped_group(self, entry, depth):
        self.group, self.length = f"g{len(self.tasks)}", self.some_length()
        self.block(entry + sources(self.length), depth)
        self.group = self.length = None

    def some_length(self):
        plain = [t for t in self.tasks.values() if not (t.expand or t.is_setup or t.is_teardown)]
        if plain and self.rng.random() < 0.7:
            return XComLength(self.rng.choice(plain).task_id)
        return FixedLength(self.rng.randint(1, 3))

    def task(self, entry, **options):
        rng, name, expand = self.rng, f"t{len(self.tasks)}", self.length
        upstream = set(entry)
        if not options.get("is_teardown"):
            earlier = [t.task_id for t in self.tasks.values() if not (t.is_setup or t.is_teardown)]
            upstream.update(rng.sample(earlier, min(len(earlier), rng.choice([0, 0, 0, 1, 2]))))
        if not self.group and rng.random() < 0.2:
            expand = FixedLength(2) if options.get("is_teardown") else self.some_length()
            upstream.update(sources(expand))
        follows_setup = any(self.tasks[each].is_setup for each in upstream)
        options.setdefault("trigger_rule", "all_success" if follows_setup else rng.choice(RULES))
        self.tasks[name] = TaskSpec(
            name,
            "op",
            upstream=tuple(sorted(upstream)),
            expand=expand,
            mapped_group=self.group,
            is_async=True,
            retries=rng.choice([0, 0, 1]),
            retry_delay=2,
            **options,
        )
        return name


def sources(length):
    return [length.task_id] if isinstance(length, XComLength) else []


def scopes(tasks):
    """For each setup, its teardown or None, and the tasks that lie between the two."""
    above = {}
    for task in tasks:
        above[task.task_id] = set(task.upstream).union(*(above[name] for name in task.upstream))
    found = {}
    for setup in (task.task_id for task in tasks if task.is_setup):
        end = next((t.task_id for t in tasks if t.is_teardown and setup in t.upstream), None)
        below = {name for name in above if setup in above[name]}
        found[setup] = end, below & above[end] if end else below
    return found


def random_dag(rng):
    builder = Builder(rng)
    builder.block([], 0)
    tasks = list(builder.tasks.values())
    for setup, (_, work) in scopes(tasks).items():
        for place, task in enumerate(tasks):
            if task.task_id in work and not task.is_teardown and setup not in task.upstream:
                tasks[place] = replace(task, setups=(*task.setups, setup))
    return DagSpec("d", tuple(tasks), max_active_tasks=rng.choice([None, None, 1, 3]))
