"""Finds the line of the author's code that is building a DAG, for error messages."""

from __future__ import annotations

import sys
from types import FrameType

Location = tuple[str, int]


def author_frame() -> FrameType:
    """The innermost frame that is neither ours nor an operator's constructor."""
    frame = sys._getframe(1)
    while frame.f_back is not None and (
        frame.f_code.co_name == "__init__"
        or frame.f_globals.get("__name__", "").startswith("runtime.")
    ):
        frame = frame.f_back
    return frame


def locate() -> Location:
    frame = author_frame()
    return frame.f_code.co_filename, frame.f_lineno
