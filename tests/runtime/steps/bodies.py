"""Makes a DAG of one durable body, and drives its run."""

from runtime.sdk import DAG, durable, result, task
from tests.support import eventually


def dag_of(body, dag_id="d", **options):
    with DAG(dag_id) as dag:
        result(task(task_id="t", **{"retry_delay": 0} | options)(body))()
    return dag


async def until_deferred(run, awaited=""):
    async def is_deferred():
        return (await run.task("t")).state == "deferred" and awaited in await run.why("t")

    await eventually(is_deferred)


async def send(rt, run, payload, name="go"):
    return await rt.signal(name, payload, dag_id=run.dag_id, run_id=run.run_id)


async def echo(params):
    if params.get("waits"):
        await durable.receive("never")
    return 10 // params["n"]
