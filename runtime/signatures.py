"""Reads signatures whose annotations may name what is imported only for type checkers.

From Python 3.14 on, annotations are evaluated when they are read, which would raise `NameError`.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _OPTIONS: dict[str, Any] = {"annotation_format": Format.FORWARDREF}
else:
    _OPTIONS: dict[str, Any] = {}


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function, **_OPTIONS)
