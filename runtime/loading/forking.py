"""What a process may hold when it is forked, and what each fork must then make its own."""

from __future__ import annotations

import os
import random
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

_MENDED_BY_FORK = frozenset({"jemalloc_bg_thd"})
"""Threads that their library does without in a fork."""

_TWISTER = 624  # The words in the state of a Mersenne Twister.

_generators: WeakSet[random.Random] = WeakSet()


class ForkableState:
    """Owns a note of how the process stood, to tell whether an import has made it unfit to fork.

    Two workers on one inherited database connection would read each other's answers, threads do
    not survive a fork, and a generator that we cannot seed anew would give all the same numbers.
    """

    def __init__(self) -> None:
        import psutil

        self._process = psutil.Process()
        self._files, self._threads = _open_files(), self._thread_count()
        self._modules = len(sys.modules)

    def holds(self) -> bool:
        if has_children() or _open_files() != self._files or self._has_new_generator():
            return False
        if self._thread_count() > self._threads:
            # Some libraries, such as OpenBLAS, end their threads for a fork and restart them later.
            if (pid := os.fork()) == 0:
                os._exit(0)
            os.waitpid(pid, 0)
        return self._thread_count() <= self._threads

    def _thread_count(self) -> int:
        names = []
        for file in Path("/proc/self/task").glob("*/comm"):
            with suppress(OSError):
                names.append(file.read_text().strip())
        return int(self._process.num_threads()) - sum(name in _MENDED_BY_FORK for name in names)

    def _has_new_generator(self) -> bool:
        if (numpy := sys.modules.get("numpy.random")) is None:
            return False
        new, self._modules = list(sys.modules.values())[self._modules :], len(sys.modules)
        kinds = getattr(numpy, "RandomState", None), getattr(numpy, "Generator", None)
        return any(
            type(value) in kinds and value is not numpy.mtrand._rand
            for module in new
            for value in getattr(module, "__dict__", {}).values()
        )


def _open_files() -> set[str]:
    """But for devices, such as /dev/urandom, which have no position to share."""
    found = set()
    for number in os.listdir("/dev/fd"):
        with suppress(OSError):
            if not stat.S_ISCHR(os.fstat(int(number)).st_mode):
                found.add(number)
    return found


def has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


@contextmanager
def noting_generators() -> Iterator[None]:
    """Those of `random` that are made meanwhile without a seed get a new one from `reseed`."""
    seed = random.Random.seed

    def seed_and_note(self: random.Random, a: Any = None, *args: Any, **kwargs: Any) -> None:
        if type(self).__hash__ is not None:
            _generators.add(self) if a is None else _generators.discard(self)
        seed(self, a, *args, **kwargs)

    random.Random.seed = seed_and_note  # type: ignore[method-assign]
    try:
        yield
    finally:
        random.Random.seed = seed  # type: ignore[method-assign]


def reseed() -> None:
    """Python does this for a fork only to the functions of `random`."""
    for generator in _generators:
        generator.seed(int.from_bytes(os.urandom(16)))
    if numpy := sys.modules.get("numpy.random"):
        words = memoryview(os.urandom(4 * _TWISTER)).cast("I")
        try:  # A third of the pages that `seed` would have a fork copy.
            numpy.set_state(("MT19937", words, _TWISTER))
        except ValueError:  # Another algorithm has been put in its place.
            numpy.seed(words[:4].tolist())
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
