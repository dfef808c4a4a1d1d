"""Reads from a pod's status why it will not report an outcome. It does no I/O."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from runtime.executors.kubernetes.cluster import Pod
from runtime.executors.kubernetes.pods import CONTAINER

NO_IMAGE = ("InvalidImageName", "ErrImageNeverPull")
PULL_FAILED = ("ErrImagePull", "ImagePullBackOff")
STARTING = ("ContainerCreating", "PodInitializing")

# A kubelet gives one reason for every failed pull, so only the registry's words tell them apart.
_THROTTLED = re.compile(
    r"toomanyrequests|too many requests|rate (limit|exceeded)|qps exceeded|quota exceeded", re.I
)
_REFUSED = re.compile(
    r"not found|manifest unknown|no match for platform|denied|unauthorized|forbidden", re.I
)


class Trouble(NamedTuple):
    """What is wrong with a pod."""

    kind: str
    text: str  # Follows the words "The pod".

    @property
    def is_throttling(self) -> bool:
        return self.kind == "ImagePullFailed" and bool(_THROTTLED.search(self.text))


def fatal(pod: Pod) -> Trouble | None:
    """The reason that the pod's worker has ended, or will never start."""
    status = pod.get("status", {})
    for container in _containers(pod):
        waiting = container.get("state", {}).get("waiting", {})
        reason, said = waiting.get("reason"), _said(waiting)
        is_refused = reason in PULL_FAILED and _REFUSED.search(said) and not _THROTTLED.search(said)
        if reason in NO_IMAGE or is_refused:
            return _failed_pull(container)
    has_ended = status.get("phase") in ("Succeeded", "Failed")
    for container in _containers(pod):
        ended = container.get("state", {}).get("terminated")
        if ended and (container["name"] == CONTAINER or (has_ended and ended.get("exitCode"))):
            return eviction(pod) or _exit(container["name"], ended)
    if has_ended:
        return eviction(pod) or Trouble("PodFailed", f"ended with no outcome: {_said(status)}")
    return None


def rejection(pod: Pod) -> Trouble | None:
    """The node ended the pod for a reason of its own, such as OutOfcpu or a shutdown."""
    status = pod.get("status", {})
    if status.get("phase") == "Failed" and status.get("reason") not in (None, "DeadlineExceeded"):
        return Trouble("PodRejected", f"was turned away by its node: {_said(status)}")
    return None


def eviction(pod: Pod) -> Trouble | None:
    status = pod.get("status", {})
    cause = status if status.get("reason") == "Evicted" else _condition(pod, "DisruptionTarget")
    if cause is status or cause.get("status") == "True":
        return Trouble("PodEvicted", f"was evicted: {_said(cause)}")
    return None


def delay(pod: Pod, earlier: Trouble | None) -> Trouble | None:
    """What keeps the pod from starting, but may pass. `earlier` is what did until now."""
    scheduled = _condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return Trouble("PodUnschedulable", f"cannot be scheduled: {_said(scheduled)}")
    for container in _containers(pod):
        waiting = container.get("state", {}).get("waiting")
        if waiting and waiting.get("reason") in PULL_FAILED:
            # A back-off may not repeat the cause of the failure before it.
            is_same = waiting["reason"] == "ImagePullBackOff" and earlier and earlier.is_throttling
            return earlier if is_same else _failed_pull(container)
        if waiting and waiting.get("reason") not in STARTING:
            return Trouble("PodFailed", f"cannot start {container['name']!r}: {_said(waiting)}")
    return None


def _failed_pull(container: dict[str, Any]) -> Trouble:
    said = _said(container["state"]["waiting"])
    return Trouble("ImagePullFailed", f"cannot pull the image {container.get('image')!r}: {said}")


def _exit(name: str, ended: dict[str, Any]) -> Trouble:
    if ended.get("reason") == "OOMKilled":
        return Trouble("PodOutOfMemory", "ran out of memory. Raise its resources.limits.memory.")
    code = ended.get("exitCode")
    return Trouble(
        "PodFailed", f"ended with no outcome: {name!r} exited with {code}. {_said(ended)}"
    )


def _containers(pod: Pod) -> list[dict[str, Any]]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _condition(pod: Pod, kind: str) -> dict[str, Any]:
    return next((c for c in pod.get("status", {}).get("conditions", ()) if c["type"] == kind), {})


def _said(state: dict[str, Any]) -> str:
    return str(state.get("message") or state.get("reason") or "no reason was given")
