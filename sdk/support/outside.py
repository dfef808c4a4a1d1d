"""What DAG code finds when a test or a script calls it, and no task is running."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from typing import Any

test_channel: Callable[[], Any] | None = None
"""Gives a `Channel` to a throwaway store. Set only in a test or a script, never in a deployment,
where an empty store would put a default in the place of a stored value."""


def channel() -> Any:
    return test_channel() if test_channel else None


def local(name: str) -> Any:
    """A part of `runtime.local`, as `module:name`.

    It is the one way up from the SDK, since a method such as `dag.test()` needs the whole engine.
    """
    return pkgutil.resolve_name(f"runtime.local.{name}")
