"""Several runtimes in real processes on one database, with a client that keeps them busy."""

import asyncio
import contextlib
import json
import sys
from collections import defaultdict
from pathlib import Path
from subprocess import PIPE, STDOUT

from runtime.stores.errors import StoreUnavailable
from runtime.stores.queries.reader import patiently
from tests.support import eventually
from tests.support.node import WIDTH

NEVER_EXPIRES = 600.0


class Node:
    def __init__(self, process):
        self.process = process
        self.pid = process.pid
        self.events = []
        self.log = ""
        self.reading = asyncio.create_task(self._read())

    def said(self, event):
        return [details for name, *details in self.events if name == event]

    async def _read(self):
        async for line in self.process.stdout:
            if line.startswith(b'["'):
                self.events.append(json.loads(line))
            else:
                self.log += line.decode()
                print(self.pid, line.decode(), end="")


class Cluster:
    def __init__(self, url, folder):
        self.url = url
        self.client = None
        self.nodes = []
        self.runs = []  # Every one whose trigger was acknowledged.
        self._gate = folder / "gate"

    async def start(self, lease=NEVER_EXPIRES, url=None):
        return await self.run("tests.support.node", url or self.url, self._gate, str(lease))

    async def run(self, module, *arguments):
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            *("-m", module, *arguments),
            cwd=Path(__file__).parents[2],
            stdin=PIPE,
            stdout=PIPE,
            stderr=STDOUT,
        )
        self.nodes.append(node := Node(process))
        await eventually(lambda: node.said("ready") or node.reading.done(), timeout=90)
        assert node.said("ready"), node.log
        return node

    async def aclose(self):
        for node in self.nodes:
            with contextlib.suppress(ProcessLookupError):
                node.process.kill()
            await node.process.wait()
            await node.reading
            node.process.stdin.close()

    async def leader(self):
        """The node that leads, if any does."""
        with contextlib.suppress(StoreUnavailable):
            info = await self.client.leader()
            return next((node for node in self.nodes if info and node.pid == info.pid), None)

    async def trigger(self, run_id):
        self.runs.append(await patiently(lambda: self.client.trigger("pipeline", run_id=run_id)))

    async def hold_a_run(self, node):
        """Start a run whose mapped tasks go on until `verify`, and wait until the node has them."""
        if not any(run.run_id == "held" for run in self.runs):
            await self.trigger("held")
        await eventually(
            lambda: sum(start[:2] == ["held", "work"] for start in node.said("start")) >= WIDTH
        )

    async def progress(self):
        """Wait until the load has got some more runs accepted."""
        goal = len(self.runs) + 8
        await eventually(lambda: len(self.runs) >= goal, timeout=60)

    @contextlib.asynccontextmanager
    async def under_load(self):
        """Trigger runs all through the block, then check everything."""
        going = True

        async def keep_triggering(lane):
            while going:
                await self.trigger(f"load-{lane}-{len(self.runs)}")
                await asyncio.sleep(0.03)

        async with asyncio.TaskGroup() as lanes:
            for lane in range(3):
                lanes.create_task(keep_triggering(lane))
            await self.progress()
            yield
            await self.progress()
            going = False
        await self.verify()

    async def verify(self):
        """No run is lost, each task has one outcome, and that is the one its successors saw."""
        self._gate.touch()
        outcomes = {}
        for run in self.runs:
            assert (await run.wait(timeout=60)).state == "success", run.details
            values = {(x.task_id, x.map_index): x.value for x in await run.list_xcoms()}
            parts = [values["work", index] for index in range(WIDTH)]
            assert [part for part, _ in parts] == values["split", -1]
            assert values["join", -1][0] == parts
            for task in await run.tasks():
                instance = task.task_id, task.map_index
                outcomes[run.run_id, *instance] = task.try_number, values[instance][-1]
        nonces = {nonce for _, nonce in outcomes.values()}
        await eventually(lambda: nonces <= {s[-1] for n in self.nodes for s in n.said("start")})
        starts = self.starts()
        for key, recorded in outcomes.items():
            assert max(starts[key]) == recorded, f"{key} ran again after it had finished."
            assert len(dict(starts[key])) == len(starts[key]), f"A try of {key} began twice."

    def starts(self):
        """The try number and the nonce of each start, by run id, task id and map index."""
        found = defaultdict(list)
        for node in self.nodes:
            for run_id, task_id, index, try_number, nonce in node.said("start"):
                found[run_id, task_id, index].append((try_number, nonce))
        return found
