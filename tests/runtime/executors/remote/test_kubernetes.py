"""The Kubernetes executor on a real API server, with the rights and template of our manifests."""

import asyncio
import contextlib
import json
import logging
import tomllib

import httpx
import pytest
import yaml

from runtime import Client
from runtime.errors import InvalidInput
from runtime.executors.kubernetes import pods, troubles
from runtime.executors.kubernetes.cluster import Cluster, ClusterError
from runtime.executors.registry import create_executor
from runtime.settings import Settings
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
from tests.runtime.executors.support import logged
from tests.support import eventually, free_port
from tests.support.kubernetes import PODS, ApiServer, Kubelet, failed_pull, manifests

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kubernetes")]

(FILES,) = (each["data"] for each in manifests() if each["kind"] == "ConfigMap")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = ApiServer(tmp_path_factory.mktemp("cluster"))
    with server.etcd, server:
        server.answers = [server.apply(document) for document in manifests()]
        yield server


def scheduler_on(server, folder, port, dags=FAR, /, **options):
    (folder / "pod.yaml").write_text(FILES["pod.yaml"])
    deployed = Settings.load(tomllib.loads(FILES["runtime.toml"])).executors["default"]
    here = {
        "kubeconfig": server.kubeconfig(),
        "pod_template": str(folder / "pod.yaml"),
        "schedulers": [f"http://127.0.0.1:{port}"],
        "heartbeat_timeout": 24,
    }
    return scheduler(f"sqlite:///{folder}/state.db", dags, port, deployed | here | options)


async def are_gone(kubelet, run):
    return not set(kubelet.of(run)).intersection(await kubelet.pods())


def test_the_server_accepts_our_manifests_and_they_grant_only_pods(server):
    assert [(a.status_code, a.headers.get("warning")) for a in server.answers] == [(201, None)] * 8
    with httpx.Client(**server.access("scheduler")) as client:
        assert client.get(PODS).status_code == 200
        for path in ("runtime/pods", "runtime/secrets", "runtime-tasks/secrets"):
            assert client.get(f"/api/v1/namespaces/{path}").status_code == 403


class TestKubernetes(ExecutorContract):
    @pytest.fixture(scope="class")
    @classmethod
    async def kubelet(cls, server):
        async with Kubelet(server) as kubelet:
            yield kubelet

    @pytest.fixture(scope="class")
    @classmethod
    async def rt(cls, server, kubelet, tmp_path_factory):
        folder = tmp_path_factory.mktemp("kubernetes")
        async with scheduler_on(server, folder, free_port(), copy_dags(folder / "dags")) as rt:
            yield rt

    async def test_any_id_makes_a_valid_pod_with_its_overrides(self, rt, kubelet):
        run = await rt.trigger("_Odd..Name_" + "x" * 100, run_id="É 2026-01-01T00:00:00+00:00 ✓")
        assert (await only_task(run)).state == "success"
        assert await run.xcom("_Surroundings_") == ["$$5 $(HOME)", []]
        (pod,) = (kubelet.seen[name] for name in kubelet.of(run))
        (main,) = pod["spec"]["containers"]
        assert (main["image"], main["resources"]["limits"]) == ("other", {"memory": "2Gi"})
        assert main["resources"]["requests"]["cpu"] == "250m"
        assert pod["spec"]["automountServiceAccountToken"] is False
        token = main["env"].pop()["value"]
        assert token.rpartition(".")[2] not in json.dumps(pod)
        assert "state.db" not in json.dumps(pod)
        await eventually(lambda: are_gone(kubelet, run))

    @pytest.mark.parametrize(
        ("dag_id", "cause"),
        [
            ("no_image", "cannot pull the image 'missing'"),
            ("misspelt", 'unknown field "spec.nodeSelektor"'),
            ("unknown_option", "unknown field `imag`"),
        ],
    )
    async def test_a_pod_that_cannot_start_says_why(self, rt, kubelet, tmp_path, dag_id, cause):
        run = await start(rt, dag_id, tmp_path)
        assert cause in (await only_task(run)).error
        assert cause in await run.log("hold")
        await eventually(lambda: are_gone(kubelet, run))

    async def test_an_evicted_pod_says_so(self, rt, kubelet, tmp_path):
        run = await held(rt, tmp_path)
        await kubelet.evict(*kubelet.of(run))
        assert "was evicted: The node was low on resource" in (await only_task(run)).error


@pytest.fixture
async def kubelet(server):
    async with Kubelet(server) as kubelet:
        await kubelet.client.delete(PODS)
        yield kubelet


async def test_an_unschedulable_pod_fails_when_its_time_is_up(server, kubelet, tmp_path):
    async with scheduler_on(server, tmp_path, free_port(), pending_timeout=4) as rt:
        run = await start(rt, "no_node", tmp_path)
        assert "cannot be scheduled: 0/3 nodes are available" in (await only_task(run)).error
        await eventually(lambda: are_gone(kubelet, run))


async def test_steps_keep_their_version(server, kubelet, tmp_path):
    (dags := tmp_path / "dags").mkdir()
    (empty := tmp_path / "in the image").mkdir()
    async with scheduler_on(server, tmp_path, free_port(), dags, dags=str(empty)) as rt:
        await check_that_steps_keep_their_version(rt, dags, tmp_path)


async def test_pods_that_nodes_turn_away_cost_no_try(server, kubelet, tmp_path, monkeypatch):
    watch = Cluster.watch

    async def lagging_watch(*arguments):
        async with contextlib.aclosing(watch(*arguments)) as events:
            async for kind, pod in events:
                await asyncio.sleep(0.2 if kind == "DELETED" else 0)
                yield kind, pod

    monkeypatch.setattr(Cluster, "watch", lagging_watch)
    monkeypatch.setattr("runtime.executors.kubernetes.executor.RETRY", 0.02)
    reasons = "OutOfcpu", "NodeAffinity", "UnexpectedAdmissionError", "Evicted", "Terminated"
    kubelet.setbacks += [{"phase": "Failed", "reason": reason} for reason in reasons]
    async with scheduler_on(server, tmp_path, free_port()) as rt:
        task = await released(run := await start(rt, "holds", tmp_path), tmp_path)
        assert (task.state, task.try_number, kubelet.setbacks) == ("success", 1, [])
        assert "was turned away by its node: OutOfcpu" in await run.log("hold")
        assert len(kubelet.of(run)) == 1


async def test_a_rate_limit_on_pulls_is_waited_out_past_every_timeout(server, kubelet, tmp_path):
    kubelet.setbacks.append(failed_pull("ErrImagePull", "429 Too Many Requests: toomanyrequests"))
    async with scheduler_on(server, tmp_path, free_port(), pending_timeout=60) as rt:
        executor = rt.session.leader.dispatcher.executors["tested"]
        run = await start(rt, "holds", tmp_path)
        await logged(run, "hold", "Too Many Requests")
        (name,) = kubelet.of(run)
        await kubelet.report(name, **failed_pull("ImagePullBackOff", "Back-off pulling image"))
        executor._pending_timeout = 0.1  # Only for now: a pod takes longer than that to start.
        await asyncio.sleep(2.2)
        executor._pending_timeout = 60
        await kubelet.start(name)
        task = await released(run, tmp_path)
    assert (task.state, task.try_number, kubelet.of(run)) == ("success", 1, [name])


async def test_a_restart_adopts_pods_misses_none_and_deletes_the_unwanted(
    server, kubelet, tmp_path
):
    port, folders = free_port(), [tmp_path / name for name in "abc"]
    async with scheduler_on(server, tmp_path, port) as rt:
        for folder in folders:
            folder.mkdir()
        kept, deleted, cancelled = await asyncio.gather(*(held(rt, folder) for folder in folders))
    await kubelet.client.delete(f"{PODS}/{kubelet.of(deleted)[0]}")
    kubelet.programs[kubelet.of(deleted)[0]].kill()
    async with Client(f"sqlite:///{tmp_path}/state.db") as client:
        await client.cancel("holds", cancelled.run_id)
    async with scheduler_on(server, tmp_path, port) as rt:
        assert "was deleted" in (await only_task(await rt.get_run("holds", deleted.run_id))).error
        await eventually(lambda: are_gone(kubelet, cancelled))
        task = await released(await rt.get_run("holds", kept.run_id), folders[0])
        assert (task.state, task.try_number) == ("success", 1)
        assert (len(starts(folders[0])), len(kubelet.of(kept))) == (1, 1)


async def test_a_pod_that_ends_while_the_watch_has_expired_is_noticed(
    server, kubelet, tmp_path, monkeypatch, caplog
):
    watch, gap_is_over, watches = Cluster.watch, asyncio.Event(), []

    async def late_watch(*arguments):
        watches.append(arguments)
        await gap_is_over.wait()
        async for event in watch(*arguments):
            yield event

    async def has_expired():
        marker = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": "gap-"}}
        await kubelet.client.post("/api/v1/namespaces", json=marker)  # Only writes age a version.
        try:
            async with contextlib.aclosing(watch(*watches[0])) as events:
                await anext(events)
        except ClusterError as error:
            return error.code == 410

    monkeypatch.setattr(Cluster, "watch", late_watch)
    caplog.set_level(logging.INFO, "runtime")
    options = {"heartbeat_timeout": 600, "keep_failed_pods": True}
    async with scheduler_on(server, tmp_path, free_port(), **options) as rt:
        await eventually(lambda: watches)
        run = await held(rt, tmp_path)
        await kubelet.run_out_of_memory(*kubelet.of(run))
        await eventually(has_expired, interval=0.3)
        assert (await run.task("hold")).state == "running"
        gap_is_over.set()
        assert "ran out of memory" in (await only_task(run)).error
        await eventually(lambda: len(watches) > 1)
    assert "has expired" in caplog.text
    assert int(watches[1][-1]) > int(watches[0][-1])
    assert not await are_gone(kubelet, run)


def test_lists_of_named_things_are_merged_and_others_replaced():
    base = yaml.safe_load("""
        env: [{name: A, valueFrom: {}}, {name: B, value: b}]
        volumeMounts: [{name: v, mountPath: /a}]
        command: [x, y]""")
    over = yaml.safe_load("""
        env: [{name: A, value: a}]
        volumeMounts: [{name: v, mountPath: /b}]
        command: [z]""")
    assert pods.merged(base, over) == {
        "env": over["env"] + base["env"][1:],
        "volumeMounts": base["volumeMounts"] + over["volumeMounts"],
        "command": ["z"],
    }


def test_a_dead_worker_is_seen_beside_a_live_sidecar_and_a_dead_sidecar_is_not_fatal():
    def pod(dead):
        state = {"terminated": {"exitCode": 127}}
        return {
            "status": {"phase": "Running", "containerStatuses": [{"name": dead, "state": state}]}
        }

    assert "exited with 127" in troubles.fatal(pod("base")).text
    assert troubles.fatal(pod("proxy")) is None
    assert troubles.fatal({"status": {"phase": "Failed", "reason": "Evicted"}}).kind == "PodEvicted"


@pytest.mark.parametrize(
    ("message", "is_fatal"),
    [
        ("failed to resolve reference: a:1: not found", True),
        ("pull access denied, repository does not exist", True),
        ("pull QPS exceeded", False),
        ("denied: toomanyrequests: Rate exceeded", False),
        ("unexpected status: 503 Service Unavailable", False),
        ("dial tcp: i/o timeout", False),
    ],
)
def test_only_a_pull_that_the_registry_refuses_fails_at_once(message, is_fatal):
    pod = {"status": failed_pull("ErrImagePull", message)}
    assert (troubles.fatal(pod) is not None) == is_fatal


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs an image"),
        ({"pod_template": "/no/such.yaml"}, "cannot be read"),
        ({"pod_template": {"spec": {"containers": "x"}}}, "must be a Pod"),
        ({"image": "a", "schedulers": "http://a"}, "'schedulers' has a wrong value"),
        ({"image": "a", "pending_timeout": 0}, "'pending_timeout' has a wrong value"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(InvalidInput, match=message):
        create_executor("kubernetes", options, Settings())
