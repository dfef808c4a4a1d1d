"""runtime: embedded in this process with default settings."""

import asyncio
import sys

sys.dont_write_bytecode = True
import common

from runtime import Runtime

# The same text serves every way of running: only the import and the kind of function differ.
DAGS = """
import time
from {sdk} import DAG, task

@task
{define} first(dag_run=None):
    return dag_run.conf["x"] + 1

@task
{define} increment(x):
    return x + 1

@task
{define} items():
    return list(range({width}))

@task
{define} double(x):
    return 2 * x

@task
{define} total(xs):
    return sum(xs)

@task
{define} clock():
    return time.time()

@task
{define} waits(dag_run=None):
    return list(range(dag_run.conf["count"]))

@task.sensor(poke_interval=86400)
{define} never(x):
    return False

LIMITS = dict(max_active_runs=10**6, max_active_tasks=10**6) if "{sdk}" == "airflow.sdk" else dict()

with DAG("chain", **LIMITS) as chain:
    x = first()
    for i in range({length} - 2):
        x = increment.override(task_id=f"t{{i}}")(x)
    increment.override(task_id="last")(x)

with DAG("fanout", **LIMITS) as fanout:
    total.override(task_id="last")(double.expand(x=items()))

with DAG("probe") as probe:
    clock.override(task_id="last")()

with DAG("waiters") as waiters:
    never.expand(x=waits())
"""

STEPS = """
from runtime.sdk import step

@step
{define} add_one(x):
    return x + 1

@task
{define} count(dag_run=None):
    x = dag_run.conf["x"]
    for _ in range(dag_run.conf["n"]):
        x = {wait}add_one(x)
    return x

with DAG("steps", **LIMITS) as steps:
    count.override(task_id="last")()
"""

KINDS = {
    "loop": ("runtime.sdk", "async def"),
    "thread": ("runtime.sdk", "def"),
    "process": ("runtime.sdk", "def"),
    "airflow": ("airflow.sdk", "def"),
}


class Ours(common.Peer):
    name, distribution = "runtime", "dag-runtime"
    stores = ("sqlite", "postgres")
    sizes = {"chain": 1000, "fanout": 10000, "runs": 2000, "latency": 50, "waiters": 10000}
    sizes |= common.STEP_SIZES
    options = {
        "tasks": {
            "choices": list(KINDS),
            "default": "loop",
            "help": "async, in threads, in reused processes, or an Airflow file (a process each)",
        },
        "via": {"choices": ["leader", "follower"], "default": "leader"},
    }

    async def start(self, postgres_url):
        args = self.args
        sdk, define = KINDS[args.tasks]
        length = max(args.size, 2) if args.workload == "chain" else 3
        text = DAGS.format(sdk=sdk, define=define, length=length, width=args.size)
        if args.workload in common.STEP_SIZES:
            text += STEPS.format(define=define, wait="await " if args.tasks == "loop" else "")
        if args.tasks in ("loop", "thread"):
            made = {"__name__": "pipelines"}
            exec(text, made)
            dags = [value for value in made.values() if isinstance(value, made["DAG"])]
        else:
            dags = [self.lab.dir / "dags" / "pipelines.py"]
            dags[0].parent.mkdir()
            dags[0].write_text(text)
        url = postgres_url or f"sqlite:///{self.lab.dir}/state.db"
        self.caller = self.runtime = Runtime(url, dags)
        await self.runtime.start()
        await self.runtime.loaded()
        if args.via == "follower":
            self.caller = Runtime(url)
            await self.caller.start()

    async def run(self, dag_id, **conf):
        run = await self.caller.trigger(dag_id, conf=conf)
        await run.result()
        return await run.xcom("last")

    async def chain(self, n):
        return await self.run("chain", x=0)

    async def fanout(self, n):
        return await self.run("fanout")

    async def runs(self, count):
        return await asyncio.gather(*(self.run("chain", x=i) for i in range(count)))

    async def steps(self, x, n):
        return await self.run("steps", x=x, n=n)

    async def probe(self):
        return await self.run("probe")

    async def park(self, count):
        run = await self.caller.trigger("waiters", conf={"count": count})

        async def is_parked():
            return (await run.task("never", count - 1)).state == "up_for_reschedule"

        await self.lab.until(is_parked)


if __name__ == "__main__":
    common.main(Ours)
