"""The script that calls a task's function in another Python, where this package may be missing.

It is run by path, with a folder that holds the call and takes the result. It must stay within the
standard library, and within the syntax of old Pythons.
"""

from __future__ import annotations
import __future__

import asyncio
import importlib
import inspect
import json
import sys
import traceback
from pathlib import Path
from typing import Any


def call(folder: Path) -> None:
    request = json.loads((folder / "request.json").read_text(encoding="utf-8"))
    if request["path"]:
        sys.path.insert(0, request["path"])
    serializer = importlib.import_module(request["serializer"])
    if request["needs_pendulum"]:
        importlib.import_module("pendulum")
    try:
        args, kwargs = serializer.loads((folder / "arguments").read_bytes())
    except ModuleNotFoundError as error:
        if error.name not in ("pendulum", "zoneinfo"):
            raise
        args, kwargs = serializer.loads((folder / "plain_arguments").read_bytes())
    names: dict[str, Any] = {"__name__": "task", "virtualenv_string_args": request["string_args"]}
    flags = __future__.annotations.compiler_flag
    exec(compile(request["source"], request["file"], "exec", flags), names)
    result = names[request["name"]](*args, **kwargs)
    if inspect.iscoroutine(result):
        result = asyncio.run(result)
    (folder / "result").write_bytes(serializer.dumps(result, 4))


if __name__ == "__main__":
    try:
        call(Path(sys.argv[1]))
    except Exception:
        traceback.print_exc()
        sys.exit(1)
