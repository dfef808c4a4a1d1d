"""Runs DAGs on the real engine, and waits for things that the virtual clock does not drive."""

import asyncio

from runtime import Runtime

PATIENCE = 30


def running(db, clock, *dags):
    return Runtime(db, dags, clock=clock, shutdown_grace=0)


async def eventually(condition):
    async with asyncio.timeout(PATIENCE):
        while True:
            result = condition()
            if await result if asyncio.iscoroutine(result) else result:
                return
            await asyncio.sleep(0.005)


async def reaches(run, task_id, state, map_index=-1):
    async def has_state():
        return (await run.task(task_id, map_index)).state == state

    await eventually(has_state)


async def states(run):
    return {task.task_id: task.state for task in await run.tasks()}


async def ended(run):
    return await states(await run.wait(PATIENCE))
