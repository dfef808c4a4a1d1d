"""The program of the warm processes that parsers and workers are forked from.

The root has only our own code. Each server below it has imported some installed libraries for one
folder. None has a second thread, and none runs a folder's code.
"""

from __future__ import annotations

import importlib
import logging
import os
import sys
import traceback
from contextlib import suppress
from typing import Any, NoReturn, cast

from runtime import airflow
from runtime.airflow.cfg import file_in, home_of
from runtime.loading import forking, modules
from runtime.loading.digests import stamp_of
from runtime.loading.messages import LIBRARY_ORDERS, Preload, Preloaded
from runtime.loading.reads import Reads
from runtime.loading.scope import importing
from runtime.processes.child_socket import ChildSocket
from runtime.processes.fork_server import ForkServer, adopt_orphans
from runtime.sdk.protocol import Channel, RequestFailed

ORDERS = LIBRARY_ORDERS

_AIRFLOWS = ("dag", "decorators", "standard", "plugins", "policies", "priorities", "context")


def main(fd: int) -> NoReturn:
    # A library that finds no handler may set up logging, which in Airflow is done before it comes.
    logging.basicConfig(handlers=[placeholder := logging.NullHandler()])
    connection = ChildSocket(fd, ORDERS, has_listener=False)
    try:
        while True:
            adopt_orphans()
            order, output = ForkServer(connection).serve()
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.close(output)
            if order.program != __name__:
                break
            connection.send(_preload(connection.next_order()))
        logging.root.removeHandler(placeholder)
        forking.reseed()
        sys.modules[order.program].serve(connection, order.kill_grace)
    except BaseException:
        traceback.print_exc()
    os._exit(1)  # A normal exit would wait for threads, and run a DAG file's `atexit` hooks.


class _NoChannel:
    """Notes that a library asked for something, whose answer it must not keep for every file."""

    was_asked = False

    def __getattr__(self, name: str) -> Any:
        self.was_asked = True
        raise RequestFailed("A library that is shared cannot ask the runtime.")


def _preload(order: Preload) -> Preloaded:
    from runtime.sdk.decorators.dags import collect

    source, channel, reads = order.source, _NoChannel(), Reads.for_folder(order.source.root)
    for program in order.programs:
        importlib.import_module(program).warm_up()
    reads.start()
    with importing(source, cast(Channel, channel)), collect() as made, forking.noting_generators():
        for name in _AIRFLOWS if source.airflow else ():
            importlib.import_module(f"runtime.airflow.{name}")
        state = forking.ForkableState()
        for position, name in enumerate(order.names):
            if name in sys.modules:
                continue
            package, _, last = name.rpartition(".")
            try:  # As `from package import last` does, for which an attribute is as good.
                __import__(package or last, fromlist=[last] if package else [])
            except BaseException:
                return Preloaded(unshareable=position)
            read = (path for path in reads.so_far() if "/site-packages/" not in path)
            is_folders = any(map(modules.is_in_folder, read))
            if made or channel.was_asked or is_folders or not state.holds():
                return Preloaded(unshareable=position)
        with suppress(Exception):  # A task that needs it will say what is wrong.
            airflow.warm_providers()
    digests = reads.finish()
    watched = [*digests, *([file_in(home_of(source.root))] if source.airflow else ())]
    return Preloaded(reads=digests, stamps={path: stamp_of(path) for path in watched})
