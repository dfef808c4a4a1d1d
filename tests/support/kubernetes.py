"""A real Kubernetes API server on loopback, and a stand-in kubelet that runs pods as processes."""

import asyncio
import contextlib
import json
import os
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import yaml

from tests.support import eventually, free_port, require
from tests.support.services import Program

ROOT = Path(__file__).parents[2]
MANIFESTS = ROOT / "deploy" / "kubernetes"
PODS = "/api/v1/namespaces/runtime-tasks/pods"
USERS = "admin,admin,1,system:masters\nscheduler,system:serviceaccount:runtime:scheduler,2\n"


def manifests():
    return [d for f in sorted(MANIFESTS.iterdir()) for d in yaml.safe_load_all(f.read_bytes())]


class ApiServer(Program):
    """It forgets old versions within seconds, so that a watch can really expire."""

    def __init__(self, folder):
        self.folder, port = folder, free_port()
        self.url = f"https://127.0.0.1:{port}"
        self.certificate = folder / "certs" / "apiserver.crt"
        client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.etcd = Program(
            require("etcd", ROOT / ".tools" / "bin"),
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        key = folder / "account.key"
        subprocess.run([require("openssl"), "genrsa", "-out", key, "2048"], check=True)
        (folder / "users.csv").write_text(USERS)
        super().__init__(
            require("kube-apiserver", ROOT / ".tools" / "bin"),
            f"--etcd-servers={client}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={folder}/certs",
            f"--token-auth-file={folder}/users.csv",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--service-account-issuer={self.url}",
            "--disable-admission-plugins=ServiceAccount",
            "--watch-cache=false",
            "--etcd-compaction-interval=1s",
        )

    def access(self, user="admin"):
        """Arguments for an httpx client."""
        return {
            "base_url": self.url,
            "verify": ssl.create_default_context(cafile=self.certificate),
            "headers": {"Authorization": f"Bearer {user}"},
            "trust_env": False,
            "timeout": 30,
        }

    def is_ready(self):
        with contextlib.suppress(OSError, httpx.HTTPError), httpx.Client(**self.access()) as client:
            return client.get("/readyz").is_success

    def kubeconfig(self):
        """With the rights that our manifests give the scheduler, and no more."""
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "scheduler"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (path := self.folder / "kubeconfig").write_text(json.dumps(config))
        return str(path)

    def apply(self, document):
        version, namespace = document["apiVersion"], document["metadata"].get("namespace")
        path = f"/apis/{version}" if "/" in version else f"/api/{version}"
        path += f"/namespaces/{namespace}" if namespace else ""
        with httpx.Client(**self.access()) as client:
            url = f"{path}/{document['kind'].lower()}s?fieldValidation=Strict"
            return client.post(url, json=document)


def failed_pull(reason, message):
    state = {"waiting": {"reason": reason, "message": message}}
    return {"containerStatuses": [{"name": "base", "image": "missing", "state": state}]}


def _uid(pod):
    return pod["metadata"]["uid"]


class Kubelet:
    """The image "missing" cannot be pulled, and no node matches any `nodeSelector`."""

    def __init__(self, server):
        self.client = httpx.AsyncClient(**server.access())
        self.seen = {}  # Every pod so far, by name.
        self.programs = {}
        self.setbacks = []  # Each is a status that the next pod gets in place of a start.
        self._folder = server.folder
        self._causes = {}
        self._running = set()

    async def __aenter__(self):
        self._task = asyncio.create_task(self._serve())
        return self

    async def __aexit__(self, *_):
        self._task.cancel()
        for program in self.programs.values():
            program.__exit__()
        with contextlib.suppress(asyncio.CancelledError):
            await self._task
        await self.client.aclose()

    async def pods(self):
        listed = (await self.client.get(PODS)).raise_for_status().json()["items"]
        return {pod["metadata"]["name"]: pod for pod in listed}

    def of(self, run):
        """The names of a run's pods so far."""
        ids = {n: pod["metadata"]["annotations"]["runtime/run-id"] for n, pod in self.seen.items()}
        return [name for name, run_id in ids.items() if run_id == run.run_id]

    async def run_out_of_memory(self, name):
        self._causes[name] = "OOMKilled"
        self.programs[name].kill()
        await eventually(lambda: name not in self._running)

    async def evict(self, name):
        message = "The node was low on resource: memory."
        condition = {"type": "DisruptionTarget", "status": "True", "message": message}
        await self.report(name, conditions=[condition])
        self.programs[name].process.terminate()

    async def _serve(self):
        while True:
            pods = await self.pods()
            for name, pod in pods.items():
                if name not in self.seen or _uid(self.seen[name]) != _uid(pod):
                    self.seen[name] = pod
                    if self.setbacks:
                        await self.report(name, **self.setbacks.pop(0))
                    else:
                        await self.start(name)
            for name in list(self._running):
                process = self.programs[name].process
                if process.poll() is not None:
                    await self._ended(name, process.returncode)
                elif name not in pods and self._causes.setdefault(name, "") != "Deleted":
                    self._causes[name] = "Deleted"
                    process.send_signal(signal.SIGTERM)
            await asyncio.sleep(0.1)

    async def start(self, name):
        spec = self.seen[name]["spec"]
        main = spec["containers"][0]
        if "nodeSelector" in spec:
            why = {"reason": "Unschedulable", "message": "0/3 nodes are available."}
            await self.report(name, conditions=[{"type": "PodScheduled", "status": "False", **why}])
        elif main["image"] == "missing":
            await self.report(name, **failed_pull("ErrImagePull", "missing:latest: not found"))
        else:
            variables = {each["name"]: each["value"].replace("$$", "$") for each in main["env"]}
            variables["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
            program = Program(*main["command"], *main["args"], env=variables, cwd=self._folder)
            self.programs[name] = program.__enter__()
            self._running.add(name)
            await self._state(name, "Running", running={})

    async def _ended(self, name, code):
        reason = self._causes.get(name, "Error" if code else "Completed")
        ended = {"exitCode": 128 - code if code < 0 else code, "reason": reason}
        await self._state(name, "Failed" if code else "Succeeded", terminated=ended)
        self._running.discard(name)

    async def _state(self, name, phase, **state):
        image = self.seen[name]["spec"]["containers"][0]["image"]
        container = {"name": "base", "image": image, "state": state}
        await self.report(name, phase=phase, containerStatuses=[container])

    async def report(self, name, **status):
        headers = {"Content-Type": "application/merge-patch+json"}
        path = f"{PODS}/{name}/status"
        response = await self.client.patch(path, json={"status": status}, headers=headers)
        assert response.status_code in (200, 404), response.text
