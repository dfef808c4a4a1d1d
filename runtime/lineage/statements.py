"""The part of reading SQL that needs sqlglot."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

# A DAG names its connection but not its kind, so the first of these that parses the text is used.
DIALECTS = ("postgres", "sqlite", "mysql", "snowflake", "bigquery", "tsql")

_WRITERS = (exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Create, exp.Drop, exp.Alter)
_UNDERSTOOD = (*_WRITERS, exp.TruncateTable, exp.Copy, exp.Query, exp.Values)
_HARMLESS = (exp.Transaction, exp.Commit, exp.Rollback, exp.Set, exp.Pragma, exp.Analyze)


class Unreadable(Exception):
    """Says why."""


def tables_of(text: str) -> tuple[set[str], set[str]]:
    """The names read and the names written, without temporary tables."""
    reads, writes, temporary = set[str](), set[str](), set[str]()
    for statement in _parse(text):
        written = {id(table): table for node in statement.walk() for table in _targets(node)}
        aliased = {t.alias.lower(): t for t in statement.find_all(exp.Table) if t.alias}
        for table in statement.find_all(exp.Table):
            if id(table) in written:
                target = aliased.get(table.name.lower(), table) if not table.db else table
                is_edit = isinstance(statement, exp.Update | exp.Delete)
                writes.add(_name(target if is_edit else table))
            elif isinstance(table.this, exp.Identifier | exp.Dot) and not _is_cte(table):
                is_named_only = table.find_ancestor(exp.Reference, exp.Lock)
                reads.update(() if is_named_only else {_name(table)} - temporary)
        into = statement.args.get("into")
        if statement.find(exp.TemporaryProperty) or (into and into.args.get("temporary")):
            temporary.update(map(_name, written.values()))
    return reads, writes - temporary


def _parse(text: str) -> list[exp.Expr]:
    problem, thread = "It is not SQL of a dialect that can be read.", threading.get_ident()

    def is_the_hosts(_: logging.LogRecord) -> bool:
        """sqlglot quotes what it cannot parse in a warning. We report that, without the text."""
        return threading.get_ident() != thread

    log = logging.getLogger("sqlglot")
    log.addFilter(is_the_hosts)
    try:
        for dialect in DIALECTS:
            try:
                parsed = [s for s in sqlglot.parse(text, read=dialect) if s is not None]
            except (SqlglotError, RecursionError):
                continue
            statements = [s for s in parsed if not isinstance(s, (*_HARMLESS, exp.Semicolon))]
            opaque = [s for s in statements if not isinstance(s, _UNDERSTOOD)]
            if not opaque:
                return [s for s in statements if _is_about_tables(s)]
            if isinstance(opaque[0], exp.Command):
                problem = f"A {opaque[0].name.upper():.20} statement does not show its tables."
    finally:
        log.removeFilter(is_the_hosts)
    raise Unreadable(problem)


def _is_about_tables(statement: exp.Expr) -> bool:
    if isinstance(statement, exp.Create | exp.Drop | exp.Alter):
        return str(statement.args.get("kind")).upper() in ("TABLE", "VIEW")
    return True


def _targets(node: exp.Expr) -> Iterator[exp.Table]:
    found: list[object] = []
    if isinstance(node, exp.TruncateTable):
        found = node.expressions
    elif isinstance(node, exp.Copy):
        found = [node.this] if node.args.get("kind") else []  # COPY ... FROM
    elif isinstance(node, (*_WRITERS, exp.Into)):
        found = node.args.get("tables") or [node.this]
    elif isinstance(node, exp.AlterRename):
        found = [node.this]
    for each in found:
        table = each.this if isinstance(each, exp.Schema) else each
        if isinstance(table, exp.Table):
            yield table


def _is_cte(table: exp.Table) -> bool:
    """Whether a WITH clause around it defines its name. A query does not see its own name."""
    name, node = table.name.lower(), table.parent
    own = set[int]()
    while node is not None and not table.db:
        own.add(id(node))
        clause = node.args.get("with_")
        is_recursive = clause and clause.args.get("recursive")
        for cte in clause.expressions if clause else ():
            if id(cte) in own and not is_recursive:
                break
            if cte.alias.lower() == name:
                return True
        node = node.parent
    return False


def _name(table: exp.Table) -> str:
    """Letter case counts only between quotes."""
    return ".".join(p.name if p.args.get("quoted") else p.name.lower() for p in table.parts)
