"""Airflow 2's descriptions of data, for `inlets` and `outlets`. Only an asset is followed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class File:
    """A file, by its address."""

    url: str
    type_hint: str | None = None


@dataclass(kw_only=True)
class User:
    """The owner of a table."""

    email: str
    first_name: str | None = None
    last_name: str | None = None


@dataclass(kw_only=True)
class Tag:
    """A label on a table or a column."""

    tag_name: str


@dataclass(kw_only=True)
class Column:
    """One column of a table."""

    name: str
    data_type: str
    description: str | None = None
    tags: list[Tag] = field(default_factory=list)


@dataclass(kw_only=True)
class Table:
    """A table in a database."""

    database: str
    cluster: str
    name: str
    description: str | None = None
    tags: list[Tag] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    owners: list[User] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    type_hint: str | None = None
