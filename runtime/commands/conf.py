"""How a process that lacks a DAG's code has a conf converted."""

from __future__ import annotations

from msgspec import Struct

from runtime.commands import Query


class Converted(Struct):
    """A conf as its run would store it, or why it is refused."""

    conf: bytes | None = None
    refusal: str | None = None
    fields: dict[str, str] = {}


class ConvertConf(Query[Converted | None]):
    """Ask the leader to convert a conf. None if it lacks the DAG's code too."""

    dag_id: str
    conf: bytes
