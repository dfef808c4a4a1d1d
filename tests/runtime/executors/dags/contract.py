"""The DAGs of the executor contract. Their tasks are async, which every executor can run."""

import asyncio
import logging
import sys
from datetime import timedelta

from runtime.sdk import DAG, BaseOperator, Connection, Variable, get_current_context, task
from runtime.sdk.exceptions import AirflowFailException, AirflowSkipException
from runtime.triggers.temporal import TimeDeltaTrigger

log = logging.getLogger("contract")
TESTED = {"executor": "tested", "retry_delay": 0}


with DAG("values", default_args=TESTED):

    @task
    async def numbers(ti=None):
        await ti.axcom_push("shape", {"pair": (1, b"\x00")})
        return [1, 2, 3]

    @task
    async def square(number):
        return number * number

    @task
    async def total(squares, dag_run=None):
        return sum(squares) + dag_run.conf["extra"]

    total(square.expand(number=numbers()))


with DAG("large", default_args=TESTED):

    @task
    async def make():
        return bytes(range(256)) * 16384

    @task
    async def compare(data):
        return data == bytes(range(256)) * 16384

    compare(make())


with DAG("variables", default_args=TESTED):

    @task
    async def write():
        Variable.set("colour", "teal")

    @task
    async def read():
        return [Variable.get("colour"), Variable.get("absent", default="none")]

    write() >> read()


for project in "sales", "finance":
    with DAG(f"owned_by_{project}", project=project, default_args=TESTED):

        @task
        async def look(rendered):
            return [rendered, Variable.get("target", None), (await Connection.aget("crm")).host]

        look("{{ conn.crm.host }}")


with DAG("endings", default_args={**TESTED, "retries": 1}):

    @task
    async def raises():
        raise ValueError("no such shop")

    @task
    async def exits():
        sys.exit(3)

    @task
    async def gives_up():
        raise AirflowFailException("hopeless")

    @task
    async def skips():
        raise AirflowSkipException("nothing to do")

    @task
    async def second_time(ti=None):
        assert ti.try_number == 2

    raises(), exits(), gives_up(), skips(), second_time()


with DAG("logs", default_args=TESTED):

    @task
    async def speak(name):
        for line in range(3):
            log.info("%s says %d", name, line)
            await asyncio.sleep(0.005)
        log.debug("too fine")

    @task
    async def silent():
        pass

    speak.expand(name=["ann", "bob"]), silent()


class Hang(BaseOperator):
    is_killed = False

    async def execute(self, context):
        log.info("hanging")
        while not self.is_killed:
            await asyncio.sleep(0.01)

    def on_kill(self):
        log.info("on_kill was called")
        self.is_killed = True


with DAG("hangs", default_args=TESTED):
    Hang(task_id="hang")

with DAG("times_out", default_args=TESTED):
    Hang(task_id="hang", execution_timeout=0.5)


class LastWords(Hang):
    async def execute(self, context):
        context["ti"].xcom_push("large before", "b" * 100_000)
        await super().execute(context)
        return "a result that is not wanted"

    def on_kill(self):
        ti = get_current_context()["ti"]
        ti.xcom_push("small", "job 7")
        ti.xcom_push("large", "l" * 100_000)
        super().on_kill()


with DAG("pushes_when_stopped", default_args=TESTED):
    LastWords(task_id="hang", execution_timeout=3)  # Its first push must come in time.


class Pause(BaseOperator):
    async def execute(self, context):
        trigger = TimeDeltaTrigger(timedelta(milliseconds=10))
        self.defer(trigger=trigger, method_name="resume", kwargs={"word": "back"})

    async def resume(self, context, event, word):
        return word


with DAG("defers", default_args=TESTED):
    Pause(task_id="pause")
