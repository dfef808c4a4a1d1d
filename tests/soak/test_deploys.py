"""Seeded deploys in mid-run, judged by which code each task's side effect came from.

SOAK_SECONDS and SOAK_SEED choose the length and the seed. However short it is, each kind of deploy
happens once, and so does a restart.
"""

import asyncio
import contextlib
import os
import random
import re
import shutil
import time
from collections import Counter, defaultdict
from itertools import count

import pytest

from runtime.errors import Conflict
from tests.runtime.executors.remote.support import scheduler
from tests.runtime.loading.support import write
from tests.support import free_port
from tests.support.services import Redis, runtime_command

SECONDS = float(os.environ.get("SOAK_SECONDS", 0))
SEED = int(os.environ.get("SOAK_SEED", 1))
PLACES = {"loop": "awaited", "process": "plain", "tested": "plain"}  # The last is Celery.

pytestmark = pytest.mark.timeout(SECONDS + 600)

FLOW = """\
import os, pathlib
import units
from runtime.sdk import DAG, SignalSensor, task

EDITION = ({edition})
RATE = (pathlib.Path(__file__).parent / "rate.txt").read_text()

def note(run_id, task_id, inputs):
    from lib import late
    assert None not in inputs, "An input is missing."
    line = f"{{run_id}} {{task_id}} {{EDITION}} {{units.EDITION}} {{late.EDITION}} {{RATE}}\\n"
    journal = os.open({journal!r}, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(journal, line.encode())
    os.close(journal)
    return task_id

def plain(inputs, ti=None):
    return note(ti.run_id, ti.task_id, inputs)

async def awaited(inputs, ti=None):
    return note(ti.run_id, ti.task_id, inputs)

def tell(context):
    note(context["run_id"], "callback", [])

with DAG("flow", on_success_callback=tell):
    go = SignalSensor(task_id="go", name="go")
"""


class Deploys:
    """Owns the folder, which is a link to a release, and what has been deployed to it."""

    def __init__(self, folder, rng):
        self.folder, self.rng, self.link = folder, rng, folder / "dags"
        self.numbers, self.history = count(1), []
        self.graph = {f"{side}_{place}": (place, []) for side in "ab" for place in PLACES}
        self.files = {name: self.text(name) for name in ("units.py", "lib/late.py", "rate.txt")}
        self.files["flow.py"] = self.text("flow.py")
        self.swap()

    def text(self, name):
        edition = next(self.numbers)
        if name != "flow.py":
            return f"EDITION = ({edition})\n" if name.endswith(".py") else str(edition)
        lines = [FLOW.format(edition=edition, journal=str(self.folder / "journal"))]
        for task_id, (place, inputs) in self.graph.items():
            made = f"task({PLACES[place]}, task_id={task_id!r}, executor={place!r})"
            lines.append(f"    {task_id} = {made}([{', '.join(inputs)}])\n")
            lines.append(f"    {task_id} >> go\n" if task_id < "b" else f"    go >> {task_id}\n")
        return "".join(lines)

    def swap(self):
        release = self.folder / f"release{next(self.numbers)}"
        for name, text in self.files.items():
            write(release / name, text)
        (self.folder / "next").symlink_to(release)
        (self.folder / "next").replace(self.link)

    def deploy(self, changed):
        """By a swap of the link, or file by file in any order."""
        self.history.append((dict(self.files), dict(self.graph)))
        self.files |= changed
        if self.rng.random() < 0.5:
            return self.swap()
        for name in self.rng.sample(list(changed), len(changed)):
            write(self.link / name, changed[name])

    async def edit_helpers(self):
        names = self.rng.sample(list(self.files), self.rng.randint(1, len(self.files)))
        self.deploy({name: self.text(name) for name in names})

    async def add_an_input(self):
        before = self.graph
        new, target = f"b{next(self.numbers)}", self.rng.choice([n for n in before if n >= "b"])
        place, inputs = before[target]
        added = {new: (self.rng.choice(list(PLACES)), [])}
        self._deploy_graph(added | before | {target: (place, [*inputs, new])})

    async def remove_a_task(self):
        for gone in [name for name in self.graph if name[1].isdigit()][-2:]:
            left = {n: (p, [i for i in ins if i != gone]) for n, (p, ins) in self.graph.items()}
            self._deploy_graph({name: left[name] for name in left if name != gone})

    async def rename_a_task(self):
        old = self.rng.choice(list(self.graph))
        name = {old: re.sub(r"(_r\d+)?$", f"_r{next(self.numbers)}", old, count=1)}
        items = self.graph.items()
        self._deploy_graph(
            {name.get(n, n): (p, [name.get(i, i) for i in ins]) for n, (p, ins) in items}
        )

    async def roll_back(self):
        if self.history:
            files, graph = self.rng.choice(self.history[-5:])
            self.deploy(files)
            self.graph = graph

    async def write_by_halves(self):
        name = self.rng.choice(["flow.py", "units.py", "lib/late.py"])
        text = self.text(name)
        (self.link / name).write_text(text[: text.index("EDITION = (") + 11])
        await asyncio.sleep(self.rng.uniform(0.2, 1.5))
        self.deploy({name: text})

    async def empty_the_folder(self):
        for entry in list(self.link.iterdir()):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        await asyncio.sleep(self.rng.uniform(0.2, 2.5))
        self.swap()

    def _deploy_graph(self, graph):
        before, self.graph = self.graph, graph
        self.deploy({"flow.py": self.text("flow.py")})
        self.history[-1] = self.history[-1][0], before

    @property
    def kinds(self):
        graphs = [self.add_an_input, self.rename_a_task, self.remove_a_task]
        return [
            self.edit_helpers,
            *graphs,
            self.roll_back,
            self.write_by_halves,
            self.empty_the_folder,
        ]


class Load:
    """Owns the runs: each waits in the middle for a while, and some are moved meanwhile."""

    def __init__(self, rng):
        self.rng, self.waiting, self.moves = rng, [], Counter()
        self.started = []

    async def step(self, rt):
        with contextlib.suppress(Conflict):  # The DAG is retired while its file is away.
            run = await rt.trigger("flow", run_id=f"r{len(self.started)}")
            self.started.append(run.run_id)
            self.waiting.append(run.run_id)
        if self.waiting and self.rng.random() < 0.25:
            run_id = self.rng.choice(self.waiting)
            if self.rng.random() < 0.5:
                moves = [await rt.upgrade("flow", run_id)]
            else:
                moves = (await rt.clear("flow", run_id, "go", upstream=True)).moves
            self.moves[run_id] += sum(move.from_version != move.to_version for move in moves)
        if len(self.waiting) > 3:
            await self.release(rt, self.rng.choice(self.waiting))

    async def release(self, rt, run_id):
        self.waiting.remove(run_id)
        await rt.signal("go", dag_id="flow", run_id=run_id)

    async def keep_up(self, rt):
        """A slow machine gets fewer runs, and not a queue."""
        for run_id in (
            set(self.started[:-8]).difference(self.waiting).intersection(self.started[-16:])
        ):
            await (await rt.get_run("flow", run_id)).wait(120)


async def check_journal(rt, load, journal):
    stamps, tasks = defaultdict(set), defaultdict(set)
    for run_id, task_id, *stamp in map(str.split, journal.read_text().splitlines()):
        stamps[run_id].add(tuple(stamp))
        tasks[run_id].add(task_id)
    by_version = defaultdict(set)
    for run_id in load.started:
        run = await rt.get_run("flow", run_id)
        assert run.state == "success", (run_id, run.details.error)
        assert len(stamps[run_id]) <= 1 + load.moves[run_id], (run_id, stamps[run_id])
        expected = {task.task_id for task in (await run.spec()).tasks} - {"go"}
        assert tasks[run_id] >= expected
        if not load.moves[run_id]:
            [stamp], version = stamps[run_id], run.details.version
            assert f"EDITION = ({stamp[0]})" in await rt.get_source("flow", version)
            assert tasks[run_id] - {"callback"} == expected
            by_version[version].add(stamp)
    assert all(len(each) == 1 for each in by_version.values()), by_version
    return len(by_version)


@pytest.mark.slow
async def test_each_runs_side_effects_come_from_one_version(sqlite_db, tmp_path):
    rng, port = random.Random(SEED), free_port()
    deploys, load, done = Deploys(tmp_path, rng), Load(rng), 0
    with Redis(tmp_path) as broker:
        celery = {"class": "celery", "broker": broker.url, "resend_after": 2}
        where = "--broker", broker.url, "--scheduler", f"http://127.0.0.1:{port}"
        with runtime_command("worker", deploys.link, *where, "--concurrency", 2, cwd=tmp_path):
            until = time.monotonic() + SECONDS
            while not done or time.monotonic() < until:
                async with scheduler(sqlite_db, deploys.link, port, celery) as rt:
                    for deploy in rng.sample(deploys.kinds, len(deploys.kinds)):
                        await load.step(rt)
                        await asyncio.gather(
                            deploy(), load.step(rt) if SECONDS else asyncio.sleep(0)
                        )
                        await asyncio.sleep(rng.uniform(0, 0.8))
                        await load.keep_up(rt)
                        done += 1
            async with scheduler(sqlite_db, deploys.link, port, celery) as rt:
                for run_id in list(load.waiting):
                    await load.release(rt, run_id)
                for run_id in load.started:
                    await (await rt.get_run("flow", run_id)).wait(120)
                versions = await check_journal(rt, load, tmp_path / "journal")
    moved = sum(map(bool, load.moves.values()))
    runs = f"{len(load.started)} runs of {versions} versions, {moved} of them moved"
    print(f"Seed {SEED}: {done} deploys under {runs}.")
