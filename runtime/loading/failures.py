"""Describes a failed import by the line of the user's code that caused it."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Sequence

from runtime.commands.load_report import LoadError
from runtime.sdk.exceptions import DagDefinitionError

OWN_LINES = "__lines__"
"""In a module of a folder: its entry for `linecache`, which has only one for each path."""


class LoadFailed(Exception):
    """This process could not get a DAG's code; the message says why."""


class DagMissing(LoadFailed):
    """The file was imported, and this time it did not make the DAG."""


def describe_failure(error: BaseException, path: str, root: str) -> LoadError:
    frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    message = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        frames.append((error.filename, error.lineno))
        message = f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, DagDefinitionError):
        message = error.message
        frames += [(error.file, error.line)] if error.file and error.line else []
    elif isinstance(error, ImportError):
        from runtime.airflow.needs import how_to_get

        if remedy := how_to_get(error.name or ""):
            message += f". {remedy}"
    elif isinstance(error, SystemExit):
        message = (
            f"The file called sys.exit({error.code!r}) while it was imported. "
            'Move that under `if __name__ == "__main__":`.'
        )
    return locate(message, frames, path, root)


def locate(message: str, frames: Sequence[tuple[str, int]], path: str, root: str) -> LoadError:
    """Blame the file's innermost frame, and name a helper module if the fault lies deeper."""
    ours = [(file, line) for file, line in frames if file == path or is_inside(file, root)]
    if ours and ours[-1][0] != path:
        message += f" (in {ours[-1][0]}, line {ours[-1][1]})"
    lines = [line for file, line in ours if file == path]
    printable = message.encode(errors="backslashreplace").decode()
    return LoadError(path, printable, lines[-1] if lines else None)


def is_inside(path: str, folder: str) -> bool:
    """Whether the path is the folder's own, which an environment kept inside it is not."""
    if not (folder and path.startswith(folder) and path.startswith(os.path.join(folder, ""))):
        return False
    return "site-packages" not in path[len(folder) :].split(os.sep)


def is_called_by_folder(is_between: Callable[[str], bool]) -> bool:
    """Whether a folder's module is next on the stack, after those with such names."""
    frame = sys._getframe(1)
    while OWN_LINES not in frame.f_globals:
        if not (frame.f_back and is_between(str(frame.f_globals.get("__name__")))):
            return False
        frame = frame.f_back
    return True
