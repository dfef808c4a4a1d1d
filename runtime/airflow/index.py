"""Every module and name of Airflow 2.7 to 3.4, read from `index.txt` when `names` lacks one.

`python -m tests.surface.index` writes that file. A line is a module and then its names:

    Name            a class                     Name!Base      an exception, with its bases
    name()          a function                  NAME=1         a constant, as JSON
    name@           makes decorators            name?          any other value
    name>.module    is airflow.module's name    name>.module:other
    name<library    is another library's name   name<library:other, or :* for the module
    -name           not in Airflow 3.3.2        +name          in no Airflow 2
"""

from __future__ import annotations

import functools
import os
import re
from typing import NamedTuple


class Entry(NamedTuple):
    """A name in the module that defines it. `mark` is what follows it in the index."""

    module: str
    name: str
    mark: str

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}"


@functools.cache
def modules() -> dict[str, str]:
    with open(os.path.join(os.path.dirname(__file__), "index.txt"), encoding="utf-8") as file:
        return dict(line.rstrip().partition(" ")[::2] for line in file)


@functools.cache
def names_in(module: str) -> dict[str, str]:
    """Each with its mark."""
    return dict(re.findall(r"(\w+)(\S*)", modules().get(module, "")))


def is_absent(module: str, name: str, version: int) -> bool:
    """Whether that major version of Airflow lacks the name at this path."""
    signs = r"-?\+" if version == 2 else r"-\+?"
    return re.search(rf"(?<!\S){signs}{name}\b", modules().get(module, "")) is not None


def defined_in(module: str) -> list[str]:
    """Without the names that it takes from other modules."""
    return [name for name, mark in names_in(module).items() if not mark.startswith((">", "<"))]


def find(module: str, name: str) -> Entry | None:
    """The definition behind a name. One that is a module, or in a provider, has the mark `>`."""
    mark = names_in(module).get(name)
    if mark is None:
        return None
    if not mark.startswith(">"):
        return Entry(module, name, mark)
    source, _, original = mark[1:].partition(":")
    place = f"airflow{source}", original or name
    return find(*place) or Entry(*place, ">")
