"""The warm process that parsers are forked from. It has one thread and never runs users' code.

Each byte on standard input brings two sockets: the parser's line, and a leash. When the parser
ends, its exit code is written to the leash; when the runtime drops the leash, the parser is killed.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import gc
import importlib
import os
import pkgutil
import resource
import selectors
import signal
import socket
import sys
from datetime import datetime
from typing import NoReturn

import runtime.sdk
from runtime.loading import parser
from runtime.loading.messages import frame
from runtime.sdk import DAG, task

# One edit is live sooner without the libraries that it may not need; a whole folder, with them.
_WARM_AFTER = 4
_LIBRARIES = ("croniter", "jinja2.sandbox", "jsonschema", "pendulum")


class _Template:
    def __init__(self) -> None:
        self._control = socket.socket(fileno=os.dup(0))
        self._wake, self._waker = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        self._leashes: dict[int, socket.socket] = {}
        self._forks = 0

    def run(self) -> None:
        parent = os.getppid()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        for own in (self._control, self._wake):
            self._selector.register(own, selectors.EVENT_READ)
        try:
            # A fork of the host may keep our input open after the runtime has died.
            while os.getppid() == parent and self._step():
                pass
        finally:
            for pid in self._leashes:
                _kill(pid)
                os.waitpid(pid, 0)

    def _step(self) -> bool:
        for key, _ in self._selector.select(timeout=1.0):
            if key.fileobj is self._control:
                data, descriptors, _, _ = socket.recv_fds(self._control, 1, 2)
                if not data:
                    return False
                self._fork(*(socket.socket(fileno=number) for number in descriptors))
            elif key.fileobj is self._wake:
                self._wake.recv(4096)
            else:
                self._selector.unregister(key.fileobj)
                _kill(key.data)
        self._reap()
        return True

    def _fork(self, line: socket.socket, leash: socket.socket) -> None:
        self._forks += 1
        if self._forks >= _WARM_AFTER and self._leashes:
            _warm()
        gc.freeze()  # Or a collection in the parser would copy all of our pages.
        pid = os.fork()
        if pid == 0:
            self._become_parser(line, leash)
        line.close()
        self._leashes[pid] = leash
        self._selector.register(leash, selectors.EVENT_READ, pid)

    def _become_parser(self, line: socket.socket, leash: socket.socket) -> NoReturn:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            self._selector.close()
            for other in (self._control, self._wake, self._waker, *self._leashes.values()):
                other.close()
            os.dup2(1, 2)
            for own in (line, leash):
                own.set_inheritable(False)
            parser.serve(line, leash.fileno())
        finally:
            os._exit(1)

    def _reap(self) -> None:
        while self._leashes and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)  # Whatever the file started and left running.
            with self._leashes.pop(pid) as leash:
                with contextlib.suppress(KeyError):
                    self._selector.unregister(leash)
                with contextlib.suppress(OSError):
                    code = os.waitstatus_to_exitcode(status)
                    leash.send(f"\nexit {code}".encode(), socket.MSG_DONTWAIT)


def _kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)  # It may not lead a group yet.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


@functools.cache
def _warm() -> None:
    ours = [module.name for module in pkgutil.walk_packages(runtime.sdk.__path__, "runtime.sdk.")]
    for name in (*ours, *_LIBRARIES):
        with contextlib.suppress(Exception):  # A file that needs it will be told what is wrong.
            importlib.import_module(name)
    with contextlib.suppress(Exception):
        _rehearse()


def _rehearse() -> None:
    """Build a DAG, so that what the libraries set up on first use is not set up in every fork."""

    def step(value: str) -> str:
        return value

    ast.parse("")
    for _ in range(10):  # Python speeds up code that it has run a few times.
        with DAG("rehearsal", schedule="0 3 * * *", start_date=datetime(2000, 1, 1)) as dag:
            task(step)(task(step)("{{ ds }}"))
        frame(dag.compile())


def main() -> NoReturn:
    template = _Template()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(SystemExit, ConnectionError):
        template.run()
    os._exit(0)
