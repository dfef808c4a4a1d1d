"""A history whose answers are known, made by the real scheduler on the virtual clock.

`etl` runs at 20:00 UTC on 1 to 10 March 2030. In seconds from a run's start:

    extract  0 to 10
    hog      0 to 25, in the pool's one slot
    load     after extract; waits 15 for the pool; takes 60, and 120 from the deploy on 9 March
    check    after load; takes 5. On even days its first try fails, and it is retried 30 later.
             On 6 March both tries fail, and so does the run.
"""

from runtime import Runtime
from runtime.sdk import DAG, durable, task
from runtime.testing import VirtualClock

DAYS = range(1, 11)
DEPLOYED_ON = 9
LAST_DAY = "2030-03-10"
PATTERN = "OSError: Order … is missing from …"


def etl(is_slower=False):
    with DAG("etl", project="sales", tags=["slower"] if is_slower else []) as dag:

        @task
        async def extract():
            await durable.sleep(10)

        @task(pool="warehouse")
        async def hog():
            await durable.sleep(25)

        @task(pool="warehouse")
        async def load():
            await durable.sleep(120 if is_slower else 60)

        @task(retries=1, retry_delay=30)
        async def check(ti=None, run_id=None):
            day = int(run_id.removeprefix("day"))
            await durable.sleep(5)
            if ti.try_number == 1 and day % 2 == 0:
                raise OSError(f"Order {day * 1001} is missing from /data/{run_id}/orders")
            if ti.try_number == 1:
                return
            await durable.sleep(5)  # The first sleep is on record, and takes no time again.
            if day == 6:
                raise TimeoutError("The warehouse is away")

        hog()
        extract() >> load() >> check()
    return dag


async def make_history(db, **settings):
    """Returns the clock, which stands at the end of the last day's run."""
    clock = VirtualClock("2030-03-01T00:00:00Z")
    for is_slower in (False, True):
        async with Runtime(db, [etl(is_slower)], clock=clock, **settings) as rt:
            await rt.loaded()
            await rt.set_pool("warehouse", 1, include_deferred=True)
            for day in (day for day in DAYS if (day >= DEPLOYED_ON) == is_slower):
                await clock.advance_to(f"2030-03-{day:02}T20:00:00Z")
                await rt.trigger("etl", run_id=f"day{day}")
                await clock.advance(600)
    return clock
