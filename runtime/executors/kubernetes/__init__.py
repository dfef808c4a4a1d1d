"""The Kubernetes executor: a pod for each attempt, which talks to the execution API."""

from runtime.executors.kubernetes.executor import KubernetesExecutor

__all__ = ["KubernetesExecutor"]
