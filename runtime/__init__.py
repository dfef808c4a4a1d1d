"""A workflow orchestrator that is one asyncio event loop. DAG files import `runtime.sdk`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runtime.client import Client
    from runtime.embedded import Runtime
    from runtime.errors import (
        Changed,
        Conflict,
        InvalidInput,
        NotAllowed,
        NotFound,
        NotRunning,
        OperationError,
        RunFailed,
    )
    from runtime.operations.run import Run

__all__ = [
    "Changed",
    "Client",
    "Conflict",
    "InvalidInput",
    "NotAllowed",
    "NotFound",
    "NotRunning",
    "OperationError",
    "Run",
    "RunFailed",
    "Runtime",
]

_HOMES = {"Client": "client", "Runtime": "embedded", "Run": "operations.run"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that a DAG file does not load the engine."""
    if name not in __all__:
        raise AttributeError(f"module 'runtime' has no attribute {name!r}")
    return getattr(importlib.import_module(f"runtime.{_HOMES.get(name, 'errors')}"), name)
