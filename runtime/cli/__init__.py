"""The `runtime` command: finds the subcommand, runs it, and turns refusals into exit codes."""

from __future__ import annotations

import inspect
import os
import signal
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from runtime.cli import output
from runtime.cli.commands import application
from runtime.errors import OperationError
from runtime.stores.errors import StoreError

REFUSED = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 if all went well, 1 if a run did not succeed, and 2 if something was refused."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        code = _refusing_politely(words)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return code


def _refusing_politely(words: list[str]) -> int:
    try:
        return _dispatch(words)
    except CycloptsError as error:
        command = " ".join(["runtime", *(error.command_chain or ())])
        message = f"{str(error).strip()}\nSee `{command} --help`."
    except (OperationError, StoreError) as error:
        message = str(error)
    output.note(f"Error: {message}")
    if "--json" in words:
        output.print_json({"error": message})
    return REFUSED


def _dispatch(words: list[str]) -> int:
    _require_text(words)
    if words[:1] == ["airflow"]:  # Its words are Airflow's, and it parses them itself.
        from runtime.cli.airflow import airflow

        return airflow(*words[1:])
    app = application(words[0] if words else None)
    command, bound, _ = app.parse_args(words, print_error=False, exit_on_error=False)
    result = command(*bound.args, **bound.kwargs)
    if inspect.iscoroutine(result):
        import asyncio

        result = asyncio.run(result)
    return int(result or 0)


def _require_text(words: list[str]) -> None:
    for position, word in enumerate(words, 1):
        try:
            word.encode()
        except UnicodeError:
            raise OperationError(f"Argument {position} is not UTF-8 text. Convert it.") from None
