"""SQL is written in one place, so that a change to a table or a filter has one place to go."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SQL = re.compile(r"\b(SELECT|INSERT INTO|DELETE FROM|UPDATE \w+ SET|WHERE|ORDER BY|LIMIT) |= \?")


def sql_in(path):
    return [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and SQL.search(node.value)
    ]


def test_no_sql_is_written_outside_the_queries_and_the_stores():
    home = ROOT / "runtime/queries"
    assert sql_in(home / "listings.py")
    others = [path for path in (ROOT / "runtime").rglob("*.py") if home not in path.parents]
    assert not [place for path in others for place in sql_in(path)]
