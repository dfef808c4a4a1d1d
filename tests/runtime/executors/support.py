"""Small helpers for the executors' tests."""

import asyncio
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

PATIENCE = 60
POOLED_DAGS = Path(__file__).parent / "dags" / "pooled.py"


async def finished(rt, dag_id, **arguments):
    run = await rt.trigger(dag_id, **arguments)
    await run.wait(timeout=PATIENCE)
    return run


async def states(run):
    return {task.task_id: task.state for task in await run.tasks()}


async def logged(run, task_id, text, **which):
    """Wait until the task's log holds the text, and return the log."""
    async with asyncio.timeout(PATIENCE):
        while text not in (log := await run.log(task_id, **which)):
            await asyncio.sleep(0.02)
    return log


def is_alive(pid):
    """A zombie is dead: who reaps an orphan, and when, is not up to us."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def pids_in(log):
    """The numbers on the line that starts with "pid"."""
    return [int(number) for number in re.findall(r"\d+", re.search("(?m)^pid.*", log)[0])]


async def start_script(folder, text, **arguments):
    (folder / "script.py").write_text(textwrap.dedent(text))
    return await asyncio.create_subprocess_exec(
        sys.executable, "script.py", cwd=folder, stdout=asyncio.subprocess.PIPE, **arguments
    )
