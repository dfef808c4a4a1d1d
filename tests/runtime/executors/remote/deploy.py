"""A task with steps waits through a deploy, on workers that were given none of its files."""

from tests.runtime.executors.remote.support import start
from tests.runtime.steps.bodies import send, until_deferred
from tests.support import eventually

BILLING = """
from pathlib import Path
from runtime.sdk import DAG, durable, result, step, task
import billing_rates

@step
async def charge(folder):
    with Path(folder, "charges").open("a") as charges:
        print(billing_rates.PRICE, file=charges)
    return billing_rates.PRICE

with DAG("billing"):
    @result
    @task(task_id="t", executor="tested")
    async def bill(params):
        folder = params["folder"]
        return [await charge(folder), await durable.receive("go"), await charge(folder)]

    bill()
"""


async def check_that_steps_keep_their_version(rt, dags, folder):
    async def deployed(version):
        return any(
            (each.dag_id, each.version) == ("billing", version)
            for each in (await rt.list_dags()).items
        )

    (dags / "billing_rates.py").write_text("PRICE = 12")
    (dags / "billing.py").write_text(BILLING)
    await eventually(lambda: deployed(1), 90)
    await until_deferred(old := await start(rt, "billing", folder))
    (dags / "rates.new").write_text("PRICE = 1200")
    (dags / "rates.new").replace(dags / "billing_rates.py")
    await eventually(lambda: deployed(2), 90)
    await send(rt, old, "old")
    assert await old.result(90) == [12, "old", 12]
    await send(rt, new := await start(rt, "billing", folder), "new")
    assert await new.result(90) == [1200, "new", 1200]
    assert (folder / "charges").read_text().split() == ["12", "12", "1200", "1200"]
