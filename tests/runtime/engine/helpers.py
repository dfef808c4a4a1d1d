import asyncio

from runtime.sdk import task
from tests.support import eventually


async def states(run):
    """The state of each task, or the list of them if it is mapped."""
    found = {}
    for each in await run.tasks():
        if each.map_index < 0:
            found[each.task_id] = each.state
        else:
            found.setdefault(each.task_id, []).append(each.state)
    return found


async def history(run, task_id, map_index=-1):
    return [attempt.state for attempt in await run.attempts(task_id, map_index)]


async def reaches(run, task_id, state, map_index=-1):
    async def is_there():
        return (await run.task(task_id, map_index)).state == state

    await eventually(is_there)


class Gate:
    """Holds task bodies until the test opens it, and counts how many are inside."""

    def __init__(self):
        self.opened = asyncio.Event()
        self.entered = []
        self.inside = self.most = 0

    async def __call__(self, name=None):
        self.entered.append(name)
        self.inside += 1
        self.most = max(self.most, self.inside)
        try:
            await self.opened.wait()
        finally:
            self.inside -= 1

    def task(self, task_id, **options):
        """A task that only passes through the gate."""

        async def hold(run_id=None):
            await self((run_id, task_id))

        return task(hold, task_id=task_id, **options)()

    async def holds(self, count):
        await eventually(lambda: self.inside == count)

    def open(self):
        self.opened.set()
