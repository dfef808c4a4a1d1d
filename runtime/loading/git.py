"""Asks git which commit a DAG folder is at."""

from __future__ import annotations

import logging
import os
from pathlib import Path

import anyio

PATIENCE = 5.0
HEAD = "# branch.oid "
DIRTY = "-dirty"

log = logging.getLogger("runtime")


async def commit_of(origin: str) -> str | None:
    """Its id, which ends in `-dirty` if the folder's code differs. None if it is no checkout."""
    path = Path(os.path.realpath(origin))
    folder = path if os.path.isdir(path) else path.parent
    if not any(os.path.exists(each / ".git") for each in (folder, *folder.parents)):
        return None
    # A sidecar's checkout belongs to another user. We run its code, so we trust it already.
    command = ["git", "--no-optional-locks", "-c", "safe.directory=*", "status", "--porcelain=2"]
    command += ["--branch", "--no-ahead-behind", "--untracked-files=all", "--", str(path)]
    try:
        with anyio.fail_after(PATIENCE):
            done = await anyio.run_process(command, cwd=folder, check=False)
    except OSError as error:
        log.info("The commit of %s is not recorded, as git cannot be run: %r", origin, error)
        return None
    lines = os.fsdecode(done.stdout).splitlines()
    commit = next((line.removeprefix(HEAD) for line in lines if line.startswith(HEAD)), "")
    if not commit.isalnum():  # There is none yet, or git failed.
        return None
    return commit + DIRTY if any(map(_is_a_change, lines)) else commit


def _is_a_change(line: str) -> bool:
    """Of the files that git does not track, only modules count: tasks may leave any other."""
    return line.rstrip('"').endswith(".py") if line.startswith("?") else not line.startswith("#")
