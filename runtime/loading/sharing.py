"""Chooses which libraries a new warm process imports, so that the most work is spared."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

_PACKAGE = 200_000  # Added for each, since even a small one imports others.
_COMPILED = 20  # Machine code is so many times quicker to import.
_MODEL = 60_000  # Pydantic builds a validator for each, which outweighs the text of many a client.


def most_shared(
    names: Sequence[str],
    others: Sequence[tuple[frozenset[str], int]],
    weigh: Callable[[Iterable[str]], int],
    least: int,
) -> list[str]:
    """Some of the names, in order, or none if sharing them would spare no more than `least`.

    `others` has each set of names that files want, with the number of those files.
    """
    # A group of files is a number with a bit for each of `others`.
    wanted_by = {
        name: sum(1 << bit for bit, (each, _) in enumerate(others) if name in each)
        for name in names
    }

    def common_to(group: int) -> list[str]:
        return [name for name in names if wanted_by[name] & group == group]

    def saving(group: int) -> int:
        files = sum(count for bit, (_, count) in enumerate(others) if group >> bit & 1)
        return (files - 1) * weigh(common_to(group))

    savings = {group: saving(group) for group in set(wanted_by.values())}
    groups, best = sorted(group for group in savings if savings[group] > least), None
    # What a wider group shares comes first, or each narrower one would import it again.
    while groups:
        best = max(groups, key=savings.__getitem__)
        groups = [group for group in groups if group != best and group & best == best]
    return [] if best is None else common_to(best)


def weight_of(file: str, *, is_library: bool) -> int:
    """A guess at the work of importing a module, in bytes of source. A library counts whole."""
    with suppress(OSError):
        stat = os.stat(file)
        if is_library and file.endswith("/__init__.py"):
            return _PACKAGE + _bytes_below(os.path.dirname(file), stat.st_mtime_ns)
        return _PACKAGE * is_library + stat.st_size + 1
    return 1


@functools.lru_cache(1024)
def _bytes_below(package: str, modified: int) -> int:
    total = 0
    for folder, below, names in os.walk(package):
        is_code = "__init__.py" in names
        below[:] = [name for name in below if is_code and name not in ("tests", "__pycache__")]
        for name in names:
            if name.endswith(".so"):
                total += os.path.getsize(f"{folder}/{name}") // _COMPILED
            elif name.endswith(".py"):
                text = Path(folder, name).read_bytes()
                models = text.count(b"BaseModel)") + text.count(b"@validate_call")
                total += len(text) + _MODEL * models
    return total
