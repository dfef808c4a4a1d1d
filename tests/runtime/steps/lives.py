"""Runs errands, one process for each, and kills each at another point. The next finishes it.

The points lie before the first commit, after it, before the second, and so on. A process is forked
with all its imports, and costs one start and one errand.

Run as `python -m tests.runtime.steps.lives URL JOURNAL SEED STRIDE SETTINGS_JSON`.
"""

import asyncio
import contextlib
import importlib
import json
import os
import random
import re
import signal
import sys
import traceback
from itertools import count
from pathlib import Path

import pytest

from runtime import Runtime
from runtime.cli.server import serving
from runtime.sdk import codec
from runtime.stores.database import connect
from tests.runtime.steps.dags import errand
from tests.support.faults import Faults


def note(journal, *words):
    with open(journal, "a") as file:
        print(*words, file=file)


async def note_committed(url, journal):
    db = await connect(url)
    ended = "SELECT value, error FROM step WHERE name = 'work' AND position > 0"
    nonces = [
        re.findall("[0-9a-f]{12}", error)[0] if error else codec.decode(value)[1]
        for value, error in await db.fetch(ended)
    ]
    note(journal, "committed", *nonces)
    await db.close()


async def finish(rt, run_id, journal, rng):
    run = await rt.trigger("errand", run_id=run_id, conf={"journal": journal})
    sent = [s.payload for s in await rt.list_signals("go", limit=1000) if s.run_id == run_id]
    for number in range(sent[0] + 1 if sent else 0, 3):
        await asyncio.sleep(rng.random() / 50)  # Some come before their wait, and some after.
        await rt.signal("go", number, dag_id="errand", run_id=run_id)
    note(journal, "result", run_id, json.dumps(await run.result(120), separators=",:"))


async def live(url, journal, settings, rng, unfinished, fatal):
    faults, commits = Faults(pytest.MonkeyPatch()), count()
    await note_committed(url, journal)
    dags = [errand.parent, errand.child]  # Objects need no parser to start.
    async with Runtime(url, dags, **settings) as rt, contextlib.AsyncExitStack() as stack:
        if "port" in settings:
            await stack.enter_async_context(serving(rt))
        await rt.loaded()
        if unfinished:
            await finish(rt, unfinished, journal, rng)

        def kill(_):
            if next(commits) == fatal // 2:
                Path(f"{journal}.modules").write_text(" ".join(sys.modules))
                os.kill(os.getpid(), signal.SIGKILL)

        setattr(faults, "after" if fatal % 2 else "before", kill)
        await finish(rt, f"r{fatal}", journal, rng)
        faults.clear()


def main(url, journal, seed, stride, settings):
    unfinished = None
    for fatal in count(int(seed) % int(stride), int(stride)):
        if not (pid := os.fork()):
            rng = random.Random(f"{seed} {fatal}")
            try:
                asyncio.run(live(url, journal, json.loads(settings), rng, unfinished, fatal))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if (code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) != -signal.SIGKILL:
            return code
        unfinished = f"r{fatal}"
        for name in Path(f"{journal}.modules").read_text().split():
            with contextlib.suppress(ImportError):  # Later lives need not import these again.
                importlib.import_module(name)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
