"""The Celery executor, on a real Redis with workers started by `runtime worker`."""

import contextlib
import json
import signal
from collections import Counter
from unittest.mock import ANY

import httpx
import pytest
import redis

from runtime import Client
from runtime.cli import main
from runtime.executors.celery.broker import TASK
from runtime.web.exposition import exposition
from runtime.web.metrics import CommitMetrics
from tests.runtime.executors.contract import ExecutorContract
from tests.runtime.executors.remote.deploy import check_that_steps_keep_their_version
from tests.runtime.executors.remote.support import (
    FAR,
    copy_dags,
    held,
    only_task,
    released,
    scheduler,
    start,
    starts,
)
from tests.runtime.executors.support import is_alive, logged
from tests.support import KEY, eventually, free_port
from tests.support.services import Redis, runtime_command

pytestmark = pytest.mark.slow


class Site:
    """The workers have the DAGs under another path than the scheduler."""

    def __init__(self, folder, broker):
        self.folder, self.broker, self.port = folder, broker, free_port()
        self.dags, self.far_dags = copy_dags(folder / "here"), copy_dags(folder / "there")
        self.options = {"class": "celery", "broker": broker.url, "heartbeat_timeout": 12}

    def scheduler(self, settings=None, **options):
        db, options = f"sqlite:///{self.folder}/state.db", self.options | options
        return scheduler(db, self.dags, self.port, options, **settings or {})

    def worker(self, *arguments):
        where = "--broker", self.broker.url, "--scheduler", f"http://127.0.0.1:{self.port}"
        return runtime_command("worker", self.far_dags, *where, *arguments, cwd=self.folder)

    async def health(self):
        async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
            return (await http.get(f"http://127.0.0.1:{self.port}/health")).json()

    async def broker_is(self, up, **default_queue):
        """Wait until /health says so, and return its status."""

        async def status():
            report = await self.health()
            wanted = {"up": up, "queues": {"default": default_queue}}
            return report["executors"]["tested"]["broker"] == wanted and report["status"]

        return await eventually(status, 60, 0.05)

    def waiting(self, queue="default"):
        with redis.Redis("127.0.0.1", self.broker.port) as client:
            return client.lrange(queue, 0, -1)


@pytest.fixture
def site(tmp_path):
    with Redis(tmp_path) as broker:
        yield Site(tmp_path, broker)


@pytest.mark.xdist_group("celery")
class TestCelery(ExecutorContract):
    @pytest.fixture(scope="class")
    @classmethod
    def site(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("celery")
        with Redis(folder) as broker, (site := Site(folder, broker)).worker("--concurrency", 4):
            yield site

    @pytest.fixture(scope="class")
    @classmethod
    async def rt(cls, site):
        async with site.scheduler() as rt:
            yield rt

    async def test_a_second_delivery_never_runs_the_body(self, rt, site, tmp_path):
        run = await held(rt, tmp_path)
        executor = rt.session.leader.dispatcher.executors["tested"]
        (token,) = (each.token for each in executor.assignments.values() if not each.must_stop)

        async def deliver_again():
            with executor.create_app() as app:
                for argument in (token, "not a token", None):
                    app.send_task(TASK, [argument])
            (other := tmp_path / str(free_port())).mkdir()  # Its message is behind those.
            assert (await released(await start(rt, "holds", other), other)).state == "success"

        await deliver_again()
        assert (await released(run, tmp_path)).state == "success"
        await deliver_again()
        assert (len(starts(tmp_path)), len(await run.attempts("hold"))) == (1, 1)
        assert await run.xcom("hold") == str(site.far_dags / FAR.name)

    async def test_steps_keep_their_version(self, rt, site, tmp_path):
        await check_that_steps_keep_their_version(rt, site.dags, tmp_path)

    async def test_a_task_waits_for_a_worker_of_its_queue(self, rt, site, tmp_path):
        run = await start(rt, "elsewhere", tmp_path)
        message = json.loads((await eventually(lambda: site.waiting("gpu")))[0])
        assert (await run.task("hold")).state == "queued"
        assert len(message["body"]) < 300  # A token, and nothing of the task or the database.
        with site.worker("--queues", "other, gpu", "--prefetch", 2):
            assert (await released(run, tmp_path)).state == "success"


async def test_one_signal_lets_tasks_finish_and_a_second_stops_them(site, tmp_path):
    (other := tmp_path / "other").mkdir()
    async with site.scheduler() as rt:
        with site.worker() as worker:
            finishing, endless = await held(rt, tmp_path), await held(rt, other)
            worker.process.terminate()
            await eventually(lambda: "Stopping when" in worker.output)
            assert (await released(finishing, tmp_path)).state == "success"
            assert not worker.has_exited
            worker.process.terminate()
            assert "was told to stop" in (await only_task(endless)).error
            await eventually(lambda: worker.has_exited)
            assert worker.process.returncode == 0
            assert not is_alive(starts(other)[0].pid)


async def test_a_broker_that_is_frozen_and_then_emptied_loses_nothing(site, tmp_path, monkeypatch):
    monkeypatch.setattr("runtime.executors.celery.executor.BROKER_TIMEOUT", 0.2)
    site.broker.process.send_signal(signal.SIGSTOP)
    async with site.scheduler(resend_after=0.2) as rt:
        run = await start(rt, "holds", tmp_path)
        await site.broker_is(False, backlog=1, workers=0)
        site.broker.process.send_signal(signal.SIGCONT)
        await eventually(site.waiting)
        site.broker.kill()
        site.broker.start()
        with site.worker():
            task = await released(run, tmp_path)
    assert (task.state, task.try_number, len(starts(tmp_path))) == ("success", 1, 1)


async def test_health_and_metrics_show_the_broker_its_workers_and_the_backlog(site, tmp_path):
    async def metrics():
        return (await exposition(rt, CommitMetrics.of(rt))).decode()

    async with site.scheduler() as rt:
        assert await site.broker_is(True, backlog=0, workers=0) == "ok"
        site.broker.kill()
        assert await site.broker_is(False, backlog=0, workers=0) == "degraded"
        run = await start(rt, "holds", tmp_path)
        assert await site.broker_is(False, backlog=1, workers=0) == "degraded"
        assert 'runtime_broker_up{executor="tested"} 0' in await metrics()
        assert 'runtime_queue_backlog{executor="tested",queue="default"} 1' in await metrics()
        site.broker.start()
        assert await site.broker_is(True, backlog=1, workers=0) == "degraded"
        with site.worker() as worker:
            assert await site.broker_is(True, backlog=0, workers=1) == "ok"
            assert 'runtime_queue_workers{executor="tested",queue="default"} 1' in await metrics()
            await logged(run, "hold", "holding")  # Until then, a stop may hand it back.
            worker.process.terminate()
            await site.broker_is(True, backlog=0, workers=0)
            assert (await released(run, tmp_path)).state == "success"


async def test_a_worker_outlives_a_failover_of_redis(site, tmp_path):
    """The old primary unblocks its clients with an error, and then refuses their commands."""
    client = redis.Redis("127.0.0.1", site.broker.port)
    with client, Redis(tmp_path) as successor, site.worker() as worker:
        async with site.scheduler() as rt:
            await eventually(lambda: client.info()["blocked_clients"], 60)
            client.replicaof("127.0.0.1", successor.port)
            run = await start(rt, "holds", tmp_path)
            await eventually(lambda: "ReadOnlyError" in worker.output or worker.has_exited)
            await site.broker_is(False, backlog=1, workers=ANY)
            client.replicaof("no", "one")
            assert not worker.has_exited
            task = await released(run, tmp_path)
    assert (task.state, task.try_number) == ("success", 1)


async def test_a_backlog_behind_busy_workers_outlasts_the_start_timeout(site, tmp_path):
    with site.worker("--concurrency", 1) as worker:
        await eventually(lambda: "Taking up to 1" in worker.output)
        async with site.scheduler({"start_timeout": 2}) as rt:
            first, second = await held(rt, tmp_path), await start(rt, "holds", tmp_path)
            await eventually(lambda: len(site.waiting()) >= 4)
            assert len({json.loads(message)["body"] for message in site.waiting()}) == 1
            assert (await released(first, tmp_path)).state == "success"
            assert (await only_task(second)).state == "success"


async def test_a_thousand_tasks_survive_the_loss_of_a_worker_the_broker_and_the_leader(
    site, tmp_path, postgres_db
):
    options = site.options | {"heartbeat_timeout": 8, "resend_after": 2, "parallelism": 32}
    environment = {"RUNTIME_DB": postgres_db, "RUNTIME_EXECUTORS": json.dumps({"tested": options})}
    environment["RUNTIME_SECRET_KEY"] = KEY
    standby_port = free_port()

    def serve(port):
        return runtime_command("serve", site.dags, "--port", port, cwd=tmp_path, **environment)

    async def reach(number):
        await eventually(lambda: any(s.map_index == number for s in starts(tmp_path)), 120, 0.1)

    with contextlib.ExitStack() as stack:
        leader = stack.enter_context(serve(site.port))
        await eventually(lambda: "Scheduling" in leader.output)
        stack.enter_context(serve(standby_port))
        standby = "--scheduler", f"http://127.0.0.1:{standby_port}", "--concurrency", 4
        doomed = stack.enter_context(site.worker(*standby))
        async with Client(postgres_db) as client:
            deployed = "SELECT 1 FROM dag WHERE dag_id = 'thousand'"
            await eventually(lambda: client.session.db.fetch(deployed))
            run = await start(client, "thousand", tmp_path)
            await reach(125)
            stack.enter_context(site.worker(*standby))
            doomed.kill()
            stack.enter_context(site.worker(*standby))
            (tmp_path / "gate-0").touch()
            await reach(375)
            site.broker.kill()
            (tmp_path / "gate-1").touch()
            site.broker.start()
            await reach(625)
            leader.kill()
            (tmp_path / "gate-2").touch()
            (tmp_path / "gate-3").touch()
            assert (await run.wait(timeout=120)).state == "success"
            assert await run.xcom("total") == sum(number * number for number in range(1000))
            lost, *_ = await run.attempts("square", 125)
    assert "WorkerLost" in lost.error
    begun = Counter((each.map_index, each.try_number) for each in starts(tmp_path))
    assert set(begun.values()) == {1}
    assert {key for key in begun if key[0] >= 375} == {(index, 1) for index in range(375, 1000)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no executor 'celery'"),
        (["--broker", "localhost"], "must begin with redis://"),
        (["--broker", "redis://127.0.0.1:1", "--queues", "a,,b"], "--queues takes names"),
        (["--scheduler", "scheduler:8080"], "must look like http://host:8080"),
        (["--concurrency", "0"], "concurrency"),
        (["--once"], "needs RUNTIME_ATTEMPT_TOKEN"),
        (["--once", "--queues", "a"], "uses no broker"),
        (["nowhere"], "no DAG file or folder"),
    ],
)
def test_a_worker_refuses_wrong_arguments(arguments, message, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert main(["worker", *arguments]) == 2
    assert message in capfd.readouterr().err
