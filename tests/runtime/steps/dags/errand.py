"""A body with loops, gather, timeouts, signals and children. Each step notes that it runs."""

import asyncio
import os

from runtime.sdk import DAG, durable, get_current_context, result, step, task


@step
async def work(name):
    context, nonce = get_current_context(), os.urandom(6).hex()
    with open(context["params"]["journal"], "a") as journal:
        words = context["run_id"], name, context["ti"].try_number, durable.idempotency_key(), nonce
        journal.write(f"ran {' '.join(map(str, words))}\n")
    await asyncio.sleep(int(nonce, 16) % 5 / 1000)
    if name == "doomed":
        raise KeyError(nonce)
    return name, nonce


async def branch(name):
    return [(await work(f"{name}{n}"))[0] for n in range(2)]


async def errand():
    heard = []
    async with durable.timeout(3600):
        for n in range(2):
            heard.append(await durable.receive("go"))
            await durable.emit((await work(f"loop{n}"))[0])
    *branches, child = await asyncio.gather(branch("a"), branch("b"), durable.call("double"))
    try:
        await work("doomed")
    except KeyError:
        heard.append("caught")
    try:
        async with durable.timeout(0.02):
            await durable.receive("never", timeout=3600)
    except TimeoutError:
        heard.append("late")
    waits = [asyncio.create_task(c) for c in (durable.receive("never"), durable.sleep(0.02))]
    done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    waits[0].cancel()
    return [heard, branches, child, done == {waits[1]}, await durable.receive("go")]


with DAG("errand") as parent:
    result(task(executor=os.environ.get("ERRAND_EXECUTOR"))(errand))()

with DAG("double") as child:

    @result
    @task
    async def twice():
        return 42

    twice()
