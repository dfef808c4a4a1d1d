"""Creates a pod for each attempt, follows them all with one watch, and deletes them after."""

from __future__ import annotations

import asyncio
import logging
from pathlib import Path
from typing import Any

import yaml

from runtime.errors import InvalidInput
from runtime.executors.base import ExecutorHost
from runtime.executors.kubernetes import pods, troubles
from runtime.executors.kubernetes.cluster import Cluster, ClusterError, Pod
from runtime.executors.kubernetes.troubles import Trouble
from runtime.executors.remote.address import Address
from runtime.executors.remote.assignment import Assignment
from runtime.executors.remote.executor import RemoteExecutor, checked
from runtime.sdk.workloads import Failed, NotStarted
from runtime.settings import Seconds
from runtime.stores.background import cancel_and_wait, in_background

RETRY = 1.0
LONGEST_PAUSE = 30.0  # Between a rejected pod and its replacement.
CALLS_AT_ONCE = 16
LAST_CALLS = 2.0  # Seconds that deletions under way get at a stop.

log = logging.getLogger("runtime")


class Watched:
    """An attempt's pod, as last seen."""

    def __init__(self, assignment: Assignment, name: str) -> None:
        self.assignment, self.name = assignment, name
        self.pod: Pod = {}
        self.exists = assignment.claimed.is_set()  # Or did, so that its absence means something.
        self.delay: Trouble | None = None
        self.is_rejected = False  # By its node, before it began. It is to be replaced.

    def update(self, pod: Pod | None) -> None:
        """None if the pod is missing."""
        if self.is_rejected:
            self.exists = pod is not None
            return
        self.pod, self.exists = pod or self.pod, True
        if not self.assignment.claimed.is_set() and (rejection := troubles.rejection(self.pod)):
            self.is_rejected, self.exists = True, pod is not None
            return self._wait_out(rejection)
        trouble = troubles.fatal(self.pod)
        if trouble is None and pod is None:
            trouble = troubles.eviction(self.pod) or Trouble("PodDeleted", "was deleted.")
        if trouble:
            self.end(trouble)
        else:
            self._wait_out(troubles.delay(self.pod, self.delay))

    def forget_pod(self) -> None:
        self.pod, self.is_rejected = {}, False

    def end(self, trouble: Trouble) -> None:
        is_blameless = trouble.kind in ("PodEvicted", "PodDeleted", "PodRejected")
        if is_blameless and not self.assignment.claimed.is_set():
            self.assignment.end(NotStarted(self.sentence(trouble)))
        else:
            self.assignment.fail(trouble.kind, self.sentence(trouble))

    def _wait_out(self, delay: Trouble | None) -> None:
        if delay and delay != self.delay:
            self.assignment.log(self.sentence(delay))
        self.delay = delay

    def sentence(self, trouble: Trouble) -> str:
        return f"The pod {self.name} {trouble.text}"


class KubernetesExecutor(RemoteExecutor):
    """`pod_template` is a Pod, or the path of one in YAML."""

    def __init__(
        self,
        image: str | None = None,
        pod_template: str | dict[str, Any] | None = None,
        namespace: str | None = None,
        kubeconfig: str | None = None,
        context: str | None = None,
        schedulers: list[str] | None = None,
        dags: str | None = None,
        parallelism: int = 32,
        heartbeat_timeout: float = 60.0,
        pending_timeout: float = 300.0,
        keep_failed_pods: bool = False,
    ) -> None:
        super().__init__(parallelism, heartbeat_timeout)
        template = checked("pod_template", pod_template or {}, str | dict[str, Any])
        self._template = pods.prepared(_read(template), checked("image", image, str | None))
        place = {"kubeconfig": kubeconfig, "context": context, "namespace": namespace}
        self._place = [checked(name, value, str | None) for name, value in place.items()]
        urls = checked("schedulers", schedulers or [], list[str])
        self._schedulers = [Address(url).name for url in urls]
        self._dags: str | None = checked("dags", dags, str | None)
        self._pending_timeout: float = checked("pending_timeout", pending_timeout, Seconds)
        self._keep_failed: bool = checked("keep_failed_pods", keep_failed_pods, bool)
        self._watched: dict[str, Watched] = {}
        self._deleting: dict[str, asyncio.Task[None]] = {}
        self._following: asyncio.Task[None] | None = None
        self._turn = asyncio.Semaphore(CALLS_AT_ONCE)

    async def start(self, host: ExecutorHost) -> None:
        await super().start(host)
        if not self._schedulers and host.settings.base_url:
            self._schedulers = [host.settings.base_url]
        if not self._schedulers:
            raise InvalidInput(
                f"The pods of the executor {self.name!r} need a URL at which they reach this "
                "scheduler. Set its schedulers option, or the base_url setting."
            )
        self._cluster = await asyncio.to_thread(Cluster, *self._place)
        self._owner = self.signer.digest(f"executor {self.name}")[:32]

    def recovered(self) -> None:
        self._following = asyncio.create_task(self._follow(), name="runtime pod watch")

    async def stop(self) -> None:
        if self._deleting:
            await asyncio.wait(self._deleting.values(), timeout=LAST_CALLS)
        await cancel_and_wait([*self._deleting.values(), *filter(None, [self._following])])
        await self._cluster.close()

    async def attend(self, assignment: Assignment) -> None:
        name = self._name(assignment)
        self._watched[name] = watched = Watched(assignment, name)
        if assignment.claimed.is_set():
            return
        try:
            await self._create(watched)
            if await self._see_started(watched):
                return
        except (ClusterError, InvalidInput) as error:
            refusal = assignment.failure("PodRefused", f"The pod {name} was not created. {error}")
            return assignment.end(refusal)
        is_running = watched.pod.get("status", {}).get("phase") == "Running"
        stuck = f"has not reached {', '.join(self._schedulers)}" if is_running else "is pending"
        kind, text = watched.delay or ("PodFailed", stuck)
        waited = f"Waited {self._pending_timeout:g} s (the pending_timeout option)."
        watched.end(Trouble(kind, f"{text.rstrip('.')}. {waited}"))

    def release(self, assignment: Assignment) -> None:
        watched = self._watched.pop(self._name(assignment), None)
        if watched and assignment.is_safe:
            self._discard(watched.name, watched.pod)

    async def why_stopped(self, assignment: Assignment) -> Failed:
        """The signal may have reached the pod before its cause reaches us."""
        watched = self._watched[self._name(assignment)]
        if not troubles.eviction(watched.pod):
            await asyncio.sleep(min(self.heartbeat, 1.0))
        trouble = troubles.eviction(watched.pod) or Trouble("PodDeleted", "was told to stop.")
        return assignment.failure(trouble.kind, watched.sentence(trouble))

    def _name(self, assignment: Assignment) -> str:
        workload = assignment.workload
        return pods.pod_name(workload, self.signer.digest(f"pod {workload.id}"))

    async def _see_started(self, watched: Watched) -> bool:
        """Whether the work is claimed within `pending_timeout`. Rejected pods are replaced."""
        assignment = watched.assignment
        step, waited = min(RETRY, self._pending_timeout), 0.0
        pause, replace_at = RETRY, 0.0
        while not await assignment.is_claimed_within(step):
            waited += step
            if watched.delay and watched.delay.is_throttling:  # Such a limit may last for hours.
                waited = replace_at = 0.0
                self.host.keep_waiting(assignment.workload)
            elif waited >= self._pending_timeout:
                return False
            elif watched.is_rejected and watched.exists:
                # The next has the same name, so it waits until the watch has seen this one go.
                await self._make_way(watched)
            elif watched.is_rejected and waited >= replace_at:
                pause = min(2 * pause, LONGEST_PAUSE)
                replace_at = waited + pause
                watched.forget_pod()
                await self._create(watched)
        return True

    async def _make_way(self, watched: Watched) -> None:
        try:
            async with self._turn:
                await self._cluster.delete(watched.name)
        except ClusterError as error:
            if not error.may_pass:
                raise

    async def _create(self, watched: Watched) -> None:
        assignment, workload = watched.assignment, watched.assignment.workload
        labels = {pods.OWNER: self._owner, pods.TERM: str(self.host.term)}
        args = ["--once", *(f"--scheduler={url}" for url in self._schedulers)]
        if workload.source.module is None:
            args.append(self._dags or workload.source.folder)
        metadata = {"name": watched.name, "labels": labels}
        pod = pods.build(self._template, workload, metadata, args, assignment.token)
        said = ""
        while not watched.exists:
            try:
                async with self._turn:
                    await self._cluster.create(pod)
                watched.exists = True
            except ClusterError as error:
                if not error.may_pass:
                    raise
                if not said:
                    assignment.log(said := f"Waiting to create the pod {watched.name}: {error}")
                self.host.keep_waiting(workload)
                await asyncio.sleep(RETRY)
        self.host.keep_waiting(workload)

    async def _follow(self) -> None:
        """Whatever ends a watch, a 410 too, the next list shows all that was missed."""
        selector, said = f"{pods.OWNER}={self._owner}", ""
        while True:
            try:
                version = await self._reconcile(selector)
                async for kind, pod in self._cluster.watch(selector, version):
                    self._see(pod, is_deleted=kind == "DELETED")
            except Exception as error:
                is_expired = isinstance(error, ClusterError) and error.code == 410
                if is_expired:
                    log.info("The watch of %r has expired. Listing its pods again.", self.name)
                elif said != str(error):
                    log.warning("Cannot watch the pods of %r: %s", self.name, said := str(error))
            await asyncio.sleep(RETRY)

    async def _reconcile(self, selector: str) -> str:
        await asyncio.sleep(0)  # Adopted work takes its place among the watched.
        expected = {name for name, watched in self._watched.items() if watched.exists}
        found, version = await self._cluster.list(selector)
        for pod in found:
            self._see(pod, is_deleted=False)
        for name in expected.difference(pod["metadata"]["name"] for pod in found):
            if watched := self._watched.get(name):
                watched.update(None)
        return version

    def _see(self, pod: Pod, *, is_deleted: bool) -> None:
        metadata = pod["metadata"]
        if watched := self._watched.get(metadata["name"]):
            watched.update(pod)
            if is_deleted:
                watched.update(None)
        elif not (is_deleted or "deletionTimestamp" in metadata or self.host.is_stopping):
            term = metadata["labels"].get(pods.TERM, "")
            if term.isdecimal() and int(term) <= self.host.term:  # We may have been deposed.
                self._discard(metadata["name"], pod)

    def _discard(self, name: str, pod: Pod) -> None:
        is_kept = self._keep_failed and pod.get("status", {}).get("phase") == "Failed"
        if not is_kept and name not in self._deleting:
            self._deleting[name] = in_background(self._delete(name), "runtime pod deletion")

    async def _delete(self, name: str) -> None:
        try:
            async with self._turn:
                await self._cluster.delete(name)
        except ClusterError as error:
            log.warning("The pod %s is deleted later: %s", name, error)
        finally:
            del self._deleting[name]


def _read(template: str | Pod) -> Pod:
    if not isinstance(template, str):
        return template
    try:
        with Path(template).open("rb") as stream:  # Then an error quotes no line of it.
            found: Pod = yaml.safe_load(stream)
    except (OSError, yaml.YAMLError) as error:
        raise InvalidInput(f"The pod template {template} cannot be read: {error}") from None
    return found
