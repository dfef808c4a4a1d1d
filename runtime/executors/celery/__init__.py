"""The Celery executor. A message holds only a token; all else goes through the execution API."""

from runtime.executors.celery.executor import CeleryExecutor

__all__ = ["CeleryExecutor"]
