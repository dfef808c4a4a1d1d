"""The execution API and the worker, with tokens handed over by the test in place of a broker."""

import asyncio
import contextlib
import errno
import os
import ssl
import subprocess
import sys
import time

import httpx
import pytest
from msgspec import msgpack

from runtime import Client, Runtime
from runtime.cli.server import serving
from runtime.embedded import SoloRuntime
from runtime.executors.remote import wire
from runtime.executors.remote.address import Address
from runtime.executors.remote.client import Schedulers
from runtime.executors.remote.executor import RemoteExecutor
from runtime.executors.remote.worker import Worker
from runtime.sdk import DAG, codec, masking, task
from runtime.sdk.protocol import GetVariable, Log, Push, SetVariable
from runtime.sdk.workloads import Succeeded, XCom
from runtime.settings import Settings
from runtime.stores.lease import Lease
from tests.runtime.executors.remote.support import (
    FAR,
    held,
    only_task,
    released,
    scheduler,
    start,
    starts,
)
from tests.runtime.executors.support import is_alive, logged
from tests.runtime.loading.support import write
from tests.support import eventually, free_port, require
from tests.support.services import runtime_command

pytestmark = pytest.mark.slow

with DAG("plain") as PLAIN:
    task(lambda: None, task_id="work", executor="tested")()


class Handover(RemoteExecutor):
    def __init__(self, tokens, heartbeat_timeout=60):
        super().__init__(8, heartbeat_timeout)
        self._tokens = tokens

    async def attend(self, assignment):
        if not assignment.claimed.is_set():
            self._tokens.put_nowait(assignment.token)


class Site:
    def __init__(self, db):
        self.db, self.port, self.tokens = db, free_port(), asyncio.Queue()
        self.url = f"http://127.0.0.1:{self.port}"

    def scheduler(self, dags=PLAIN, heartbeat_timeout=60, **settings):
        options = {"class": Handover, "tokens": self.tokens, "heartbeat_timeout": heartbeat_timeout}
        return scheduler(self.db, dags, self.port, options, **settings)

    async def post(self, token, call, message):
        body = message if isinstance(message, bytes) else msgpack.encode(message)
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as client:
            headers = {"Authorization": f"Bearer {token}"}
            return await client.post(f"{self.url}/execution/{call}", content=body, headers=headers)

    async def status(self, token, call, message):
        """What a leader says, once it has taken over."""
        while (status := (await self.post(token, call, message)).status_code) == 503:
            await asyncio.sleep(0.01)
        return status

    async def claimed(self, rt):
        run, token = await rt.trigger("plain"), await self.tokens.get()
        assert await self.status(token, "claim", wire.Claim("ann/1")) == 200
        return run, token

    @contextlib.asynccontextmanager
    async def worker(self, *other_urls):
        async def serve():
            while True:
                jobs.append(asyncio.create_task(worker.run(await self.tokens.get())))

        schedulers = Schedulers([*other_urls, self.url], 60)
        async with Worker(schedulers, None, Settings(), 4) as worker:
            jobs = [asyncio.create_task(serve())]
            yield worker
            for job in jobs:
                job.cancel()
            await asyncio.wait(jobs)


@pytest.fixture
def site(sqlite_db):
    return Site(sqlite_db)


def result(value):
    return wire.Report(is_last=True, outcome=Succeeded((XCom("return_value", value),)))


async def test_a_worker_without_the_folder_fetches_each_file_of_a_runs_version_once(site, tmp_path):
    asked, dags = [], tmp_path / "dags"

    class Counting(Schedulers):
        async def call(self, name, token, message, *rest):
            asked.extend(getattr(getattr(message, "request", None), "digests", ()))
            return await super().call(name, token, message, *rest)

    text = """
        import helper
        from runtime.sdk import DAG, task
        with DAG("flow", executor="tested"):
            task(lambda: [helper.WORD, __file__], task_id="work")()
    """
    write(dags / "flow.py", text)
    write(dags / "helper.py", "WORD = 'old'")
    async with site.scheduler(dags) as rt:
        runs = {"old": await rt.trigger("flow")}
        write(dags / "helper.py", "WORD = 'new'")

        async def is_deployed():
            return (await rt.get_dag("flow")).version == 2

        await eventually(is_deployed)
        runs["new"] = await rt.trigger("flow")
        (empty := tmp_path / "empty").mkdir()
        async with Worker(Counting([site.url], 60), empty, Settings(), 1) as worker:
            for word, run in runs.items():
                assert await worker.run(await site.tokens.get())
                assert await (await run.wait(60)).xcom("work") == [word, str(empty / "flow.py")]
    assert len(asked) == len(set(asked)) == 5  # The DAG's file, and two helpers with manifests.


async def test_a_pod_needs_no_dag_folder(site, tmp_path):
    text = """
        from runtime.sdk import DAG, task
        with DAG("flow", executor="tested"):
            task(lambda: __file__, task_id="work")()
    """
    path = write(tmp_path / "dags/flow.py", text)
    async with site.scheduler(path.parent) as rt:
        run, token = await rt.trigger("flow"), await site.tokens.get()
        pod = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "runtime", "worker", "--once", f"--scheduler={site.url}"),
            tmp_path / "absent",
            env=os.environ | {wire.TOKEN_VARIABLE: token},
        )
        assert await pod.wait() == 0
        assert await (await run.wait(60)).xcom("work") == str(path)


async def test_only_the_first_claimant_is_granted_also_by_the_next_leader(db):
    site = Site(db)
    async with site.scheduler() as rt:
        run, token = await rt.trigger("plain"), await site.tokens.get()
        assert (await run.task("work")).state == "queued"
        assert await site.status(token, "report", result(codec.encode(0))) == 409
        claims = [wire.Claim(f"worker/{number}") for number in range(5)]
        statuses = await asyncio.gather(*(site.status(token, "claim", claim) for claim in claims))
        assert sorted(statuses) == [200, 409, 409, 409, 409]
        assert [await site.status(token, "claim", claim) for claim in claims] == statuses
    async with site.scheduler() as rt:
        assert [await site.status(token, "claim", claim) for claim in claims] == statuses
        assert await site.status(token, "report", result(codec.encode(1))) == 200
        run = await rt.get_run("plain", run.run_id)
        assert (run.state, await run.xcom("work")) == ("success", 1)  # Committed before the answer.
        assert await site.status(token, "claim", claims[0]) == 410
        assert len(await run.attempts("work")) == 1


async def test_a_token_is_good_for_its_own_attempt_until_that_is_over(site):
    async with site.scheduler() as rt:
        (first, token), (second, other) = await site.claimed(rt), await site.claimed(rt)
        mixed = f"{other.rpartition('.')[0]}.{token.rpartition('.')[2]}"
        for wrong in (mixed, "", "1.1.x"):
            assert await site.status(wrong or "none", "report", result(codec.encode(0))) == 401
        assert await site.status(token, "report", result(codec.encode(1))) == 200
        assert await site.status(token, "report", result(codec.encode(2))) == 410
        assert await site.status(token, "ask", wire.Ask(GetVariable("colour"))) == 410
        assert await first.xcom("work") == 1
        assert ((await second.task("work")).state, await second.xcom("work")) == ("running", None)


async def test_a_report_sent_twice_counts_once_and_a_heartbeat_commits_nothing(site):
    async with site.scheduler() as rt:
        run, token = await site.claimed(rt)
        notices = [Log("one\n"), Push(XCom("part", codec.encode(7)))]
        for report in (notices, notices, [*notices, Log("two\n")]):
            assert await site.status(token, "report", wire.Report(0, report)) == 200
        assert (await run.log("work"), await run.xcom("work", "part")) == ("one\ntwo\n", 7)
        ticks = await rt.session.db.fetch("SELECT tick FROM lease")
        for _ in range(5):
            assert await site.status(token, "report", wire.Report(3)) == 200
        assert await rt.session.db.fetch("SELECT tick FROM lease") == ticks


async def test_lines_that_are_repeated_to_the_next_leader_are_logged_once(site):
    lines = [Log("same\n"), Log("same\n")]
    async with site.scheduler() as rt:
        run, token = await site.claimed(rt)
        assert await site.status(token, "report", wire.Report(0, lines)) == 200
    async with site.scheduler() as rt:  # As if the receipt had not reached the worker.
        assert await site.status(token, "report", wire.Report(0, [*lines, Log("same\n")])) == 200
        assert await (await rt.get_run("plain", run.run_id)).log("work") == 3 * "same\n"


@pytest.mark.parametrize("value", [b"\xc1../secret", b"", codec.encode("x" * 200)])
async def test_a_worker_cannot_store_a_reference_or_exceed_the_limit(site, value):
    async with site.scheduler(max_xcom_size=100) as rt:
        run, token = await site.claimed(rt)
        assert await site.status(token, "report", b"not a report") == 400
        await site.status(token, "report", result(value))
        assert "BadOutcome" in (await only_task(run)).error
        assert await run.xcom("work") is None


async def test_a_silent_worker_is_lost_once_and_its_late_result_is_refused(site):
    async with site.scheduler(heartbeat_timeout=0.2) as rt:
        executor = rt.session.leader.dispatcher.executors["tested"]
        executor.heartbeat_timeout = 600  # Until the claim has had its answer.
        run, token = await site.claimed(rt)
        executor.heartbeat_timeout = 0.2
        assert "The worker ann was silent for 0.2 s" in (await only_task(run)).error
        assert await site.status(token, "report", result(codec.encode(1))) == 410
        assert [attempt.state for attempt in await run.attempts("work")] == ["failed"]


async def test_nothing_is_acknowledged_and_no_worker_is_lost_while_commits_hang(site, monkeypatch):
    async def commit_later(lease, batch):
        await is_back.wait()
        await commit(lease, batch)

    commit, is_back = Lease.commit, asyncio.Event()
    async with site.scheduler(heartbeat_timeout=2.4) as rt:
        run, token = await site.claimed(rt)
        monkeypatch.setattr(Lease, "commit", commit_later)
        for _ in range(14):  # Each takes a heartbeat, and twelve are the timeout.
            answer = await site.post(token, "report", wire.Report(0, [Log("once\n")]))
            assert answer.status_code == wire.HEARD
        is_back.set()
        assert await site.status(token, "report", result(codec.encode(1))) == 200
        assert ((await only_task(run)).state, await run.log("work")) == ("success", "once\n")


async def test_a_remote_workers_large_value_goes_to_object_storage_once(site, tmp_path):
    async with site.scheduler(object_storage=str(tmp_path / "objects"), object_threshold=99) as rt:
        run, token = await site.claimed(rt)
        assert await site.status(token, "report", result(codec.encode("x" * 100))) == 200
        assert await run.xcom("work") == "x" * 100
    assert len(list((tmp_path / "objects").iterdir())) == 1


async def test_work_that_nobody_claims_is_offered_again_under_a_new_token(site):
    async with site.scheduler(start_timeout=0.05) as rt:
        await rt.trigger("plain")
        old, new = await site.tokens.get(), await site.tokens.get()
        assert old != new
        assert await site.status(old, "claim", wire.Claim("late/1")) == 410


async def test_tokens_outlast_a_rotation_of_the_secret_key(site):
    old, new = "a" * 43 + "=", "b" * 42 + "c="
    async with site.scheduler(secret_key=old) as rt:
        _, token = await site.claimed(rt)
    for keys in (f"{new},{old}", new):
        async with site.scheduler(secret_key=keys):
            assert await site.status(token, "report", wire.Report()) == 200


async def test_a_worker_finds_the_leader_past_a_dead_address_and_a_follower(site, tmp_path):
    async with site.scheduler(FAR) as rt, Runtime(site.db, port=0) as follower, serving(follower):
        others = f"http://127.0.0.1:{free_port()}", follower.supervisor.services.base_url
        async with site.worker(*others):
            run = await start(rt, "senses", tmp_path)
            assert ((await only_task(run)).state, (await only_task(run)).try_number) == (
                "success",
                1,
            )
            await eventually(lambda: len(starts(tmp_path)) == 4)  # Three checks and the callback.


@pytest.mark.parametrize("anyio_backend", [("asyncio", {"use_uvloop": each}) for each in (0, 1)])
async def test_a_follower_passes_calls_on_to_a_leader_on_its_machine(site, anyio_backend):
    async with site.scheduler() as rt, Runtime(site.db, port=0) as follower, serving(follower):
        site.url = follower.supervisor.services.base_url
        run, token = await rt.trigger("plain"), await site.tokens.get()
        assert (await site.post("forged", "report", bytes(5_000_000))).status_code == 401
        assert (await site.post(token, "claim", wire.Claim("ann/1"))).status_code == 200
        large = bytes(5_000_000)
        assert (await site.post(token, "report", result(codec.encode(large)))).status_code == 200
        (ended,) = await (await run.wait()).tasks()
        assert await run.xcom(ended.task_id) == large


async def test_the_next_leader_adopts_work_and_its_secrets_stay_masked(site, tmp_path):
    command = "worker", "--once", "--scheduler", site.url
    with contextlib.ExitStack() as stack:
        async with site.scheduler(FAR) as rt:
            await rt.set_connection("shop", "http://ann:tr0ub4dor-and-3@shop")
            run = await start(rt, "leaks", tmp_path)
            token = {wire.TOKEN_VARIABLE: await site.tokens.get()}
            worker = stack.enter_context(runtime_command(*command, cwd=tmp_path, **token))
            await logged(run, "leak", "holding")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(masking, "known", masking.SecretSet())  # As in a new process.
            (tmp_path / "gate").touch()
            async with site.scheduler(FAR) as rt:
                run = await rt.get_run("leaks", run.run_id)
                ended, log = await only_task(run), await run.log("leak")
        await eventually(lambda: worker.has_exited)
    assert (ended.error, len(starts(tmp_path))) == ("ValueError: ***", 1)
    assert log.startswith("holding\nreleased\nit is ***\n")
    assert "tr0ub4dor" not in log
    assert worker.process.returncode == 0


async def test_a_worker_learns_that_a_variable_is_marked_as_secret(site):
    async with site.scheduler() as rt:
        await rt.set_variable("plain_name", "read-by-a-worker", is_secret=True)
        _, token = await site.claimed(rt)
        for request, secret in (
            (GetVariable("plain_name"), "read-by-a-worker"),
            (SetVariable("plain_name", "set-by-a-worker"), "set-by-a-worker"),
        ):
            response = await site.post(token, "ask", wire.Ask(request))
            assert msgpack.decode(response.content, type=wire.Answer).secrets == (secret,)


async def test_a_worker_stops_a_task_that_was_cancelled_while_no_one_led(site, tmp_path):
    async with site.worker():
        async with site.scheduler(FAR, heartbeat_timeout=6) as rt:
            run = await held(rt, tmp_path)
        async with Client(site.db) as client:
            await client.cancel("holds", run.run_id)
        async with site.scheduler(FAR):
            await eventually(lambda: not is_alive(starts(tmp_path)[0].pid))


async def test_a_worker_that_finds_no_leader_for_too_long_stops_its_task(site, tmp_path):
    async with site.worker() as worker:
        async with site.scheduler(FAR, heartbeat_timeout=6) as rt:
            await held(rt, tmp_path)
            worker._schedulers.lose_patience(0.3)
        await eventually(lambda: not is_alive(starts(tmp_path)[0].pid))


@pytest.mark.slow
async def test_a_worker_that_is_cut_off_stops_only_a_task_that_a_retry_could_overlap(
    site, tmp_path, monkeypatch
):
    async def post(address, *arguments):
        raise OSError(errno.EHOSTUNREACH, "No route to host")

    last, retried = tmp_path / "last", tmp_path / "retried"
    last.mkdir(), retried.mkdir()
    async with site.worker():
        async with site.scheduler(FAR, heartbeat_timeout=15) as rt:
            runs = [await held(rt, last), await held(rt, retried, "holds_twice")]
        with monkeypatch.context() as patch:
            patch.setattr(Address, "post", post)
            await eventually(lambda: not is_alive(starts(retried)[0].pid))
        async with site.scheduler(FAR) as rt:
            tries = []
            for run, folder in zip(runs, (last, retried), strict=True):
                await released(run := await rt.get_run(run.dag_id, run.run_id), folder)
                tries.append([attempt.state for attempt in await run.attempts("hold")])
    assert tries == [["success"], ["interrupted", "success"]]


@pytest.mark.slow
async def test_a_task_with_a_retry_outlasts_a_scheduler_that_is_down_for_long(
    site, tmp_path, monkeypatch
):
    async def post(address, *arguments):
        times.append(time.monotonic())
        return await send(address, *arguments)

    send, times = Address.post, []
    async with site.worker():
        async with site.scheduler(FAR, heartbeat_timeout=12) as rt:
            run = await held(rt, tmp_path, "holds_twice")
        monkeypatch.setattr(Address, "post", post)
        await eventually(lambda: times and times[-1] - times[0] > 12, 60)  # On the worker's clock.
        async with site.scheduler(FAR) as rt:
            await released(run := await rt.get_run(run.dag_id, run.run_id), tmp_path)
            assert [attempt.state for attempt in await run.attempts("hold")] == ["success"]


@pytest.mark.slow
async def test_a_worker_that_is_heard_keeps_its_task_while_commits_hang(
    site, tmp_path, monkeypatch
):
    async def commit_later(lease, batch):
        await is_back.wait()
        await commit(lease, batch)

    async def post(address, *arguments):
        statuses.append((answer := await send(address, *arguments))[0])
        return answer

    commit, send, is_back, statuses = Lease.commit, Address.post, asyncio.Event(), []
    async with site.scheduler(FAR, heartbeat_timeout=12) as rt, site.worker() as worker:
        run = await held(rt, tmp_path, "holds_twice")
        monkeypatch.setattr(Lease, "commit", commit_later)
        monkeypatch.setattr(Address, "post", post)
        for channel in worker._channels.values():
            channel.tell(Log("waits for a commit\n"))
        await eventually(lambda: statuses.count(wire.HEARD) > 8)  # A second each.
        is_back.set()
        assert (await released(run, tmp_path)).try_number == 1


async def test_a_cleared_task_starts_again_only_when_its_worker_has_stopped_it(site, tmp_path):
    async with site.scheduler(FAR, heartbeat_timeout=6) as rt, site.worker():
        run = await held(rt, tmp_path)
        await rt.clear("holds", run.run_id)
        await eventually(lambda: len(starts(tmp_path)) == 2)
        assert not is_alive(starts(tmp_path)[0].pid)
        assert (await released(run, tmp_path)).state == "success"


async def test_a_worker_speaks_tls_only_to_a_server_that_it_trusts(tmp_path, monkeypatch):
    async def answer(reader, writer):
        await reader.readuntil(b"body")
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n")
        writer.close()

    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [require("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls) as server:
        url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(ssl.SSLCertVerificationError):
            await Address(url).post("ask", "token", b"body")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with contextlib.closing(Address(url)) as address:
            assert await address.post("ask", "token", b"body") == (200, b"ok")


async def test_a_single_run_uses_local_processes_in_place_of_remote_workers(site, tmp_path):
    (tmp_path / "gate").touch()
    executors = {"tested": {"class": Handover, "tokens": site.tokens}}
    async with SoloRuntime(site.db, [FAR], executors=executors) as rt:
        assert (await only_task(await start(rt, "holds", tmp_path))).state == "success"
