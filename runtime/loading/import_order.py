"""Reads from a module's text what it imports, and what it does first that a library may notice."""

from __future__ import annotations

import ast
import re

DOUBT = "?"
"""Among a file's imports: code has run that may have changed the environment or the path."""

STOP = "!"
"""Among a file's imports: code has run that may have changed a library, which nothing shows."""

CALL = "()"
"""Among a file's imports, before the dotted name of the function that brings it to a `STOP`."""

_SEEN_CALLS = frozenset({"os", "sys", "logging", "log", "logger", "print", "load_dotenv"})
_SILENCING = re.compile(r"warnings\.\w+\((action=)?'ignore'")
_ELSEWHERE = re.compile(r"virtualenv|external_python|docker|kubernetes|pyspark")
_SETS_ENVIRONMENT = re.compile(r"environ\.(setdefault|update|pop)|putenv|dotenv")
_FEWER_IMPORTS = None, "auto_enabling_integrations", "default_integrations"  # None is `**`.
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef
_CONTAINERS = ast.Dict, ast.List, ast.Set, ast.DictComp, ast.ListComp, ast.SetComp


def top_imports(tree: ast.Module) -> list[str]:
    """What the module imports whenever it is run, in order, with `DOUBT` and `STOP` in between."""
    found, made = [], _Made()
    for statement in tree.body:
        if isinstance(statement, ast.If) and _is_only_for_scripts(statement):
            continue
        found += names_in(statement.body[0] if isinstance(statement, ast.Try) else statement)
        if (mark := _mark_of(statement, made)) == STOP:
            called = _called_by(statement, tree)
            return [*found, *((DOUBT, CALL + called) if called else ()), STOP]
        if mark and found[-1:] != [mark]:
            found.append(mark)
        made.note(statement)
    return found


def first_calls(tree: ast.Module) -> dict[str, str]:
    """By a function's name, the imported one that it surely calls before it changes anything."""
    found = {}
    for function in tree.body:
        if isinstance(function, ast.FunctionDef) and not function.decorator_list:
            for statement in function.body:
                if called := _called_by(statement, tree):
                    found[function.name] = called
                is_plain = isinstance(
                    statement, ast.Assign | ast.Expr | ast.Import | ast.ImportFrom
                )
                if not is_plain or _mark_of(statement, _Made()) == STOP:
                    break
    return found


def _called_by(statement: ast.stmt, tree: ast.Module) -> str | None:
    """The dotted name of an imported function, if the statement is a call of it."""
    if not (isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call)):
        return None
    if any(keyword.arg in _FEWER_IMPORTS for keyword in call.keywords):
        return None
    first, dot, rest = ast.unparse(call.func).partition(".")
    for each in tree.body:
        if isinstance(each, ast.Import | ast.ImportFrom):
            for alias, name in zip(each.names, names_in(each), strict=True):
                if first == (alias.asname or alias.name):
                    return name + dot + rest
    return None


def task_imports(tree: ast.Module) -> list[str]:
    """What the module's functions import whenever they are called, in this interpreter."""
    return [
        name
        for node in ast.walk(tree)
        if isinstance(node, _FUNCTIONS)
        if not any(_ELSEWHERE.search(ast.unparse(each)) for each in node.decorator_list)
        for statement in node.body
        for name in names_in(statement)
    ]


def sets_environment(text: str) -> bool:
    return _SETS_ENVIRONMENT.search(text) is not None


def names_in(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        prefix = "." * statement.level + (f"{statement.module}." if statement.module else "")
        return [prefix + alias.name for alias in statement.names]
    return []


def _is_only_for_scripts(statement: ast.If) -> bool:
    return not statement.orelse and ast.unparse(statement.test) == "__name__ == '__main__'"


class _Made:
    """Owns the names of what a module has made itself, and so may change unseen by any library."""

    def __init__(self) -> None:
        self._classes: set[str] = set()
        self._objects: set[str] = set()

    def note(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.ClassDef):
            self._classes.add(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            names = {target.id for target in targets if isinstance(target, ast.Name)}
            self._classes -= names
            self._objects -= names
            if self._is_new(statement.value):
                self._objects |= names

    def _is_new(self, value: ast.expr | None) -> bool:
        """A function may return a library's own settings, and our methods may do anything."""
        if not isinstance(value, ast.Call):
            return isinstance(value, _CONTAINERS)
        maker = ast.unparse(value.func)
        return maker.rpartition(".")[2][:1].isupper() and maker not in self._classes

    def has_target_of(self, change: str) -> bool:
        first = re.split(r"\W", change.removeprefix("setattr("))[0]
        is_store = change.startswith("setattr(") or "(" not in change
        return first in self._objects or (is_store and first in self._classes)


def _mark_of(statement: ast.stmt, made: _Made) -> str:
    mark, pending = "", list[ast.AST]([statement])
    for node in pending:
        is_store = (
            isinstance(node, ast.Attribute | ast.Subscript) and type(node.ctx) is not ast.Load
        )
        if is_store or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
            change = ast.unparse(node)
            if not (_is_seen(change) or _SILENCING.match(change) or made.has_target_of(change)):
                return STOP
        may_see_imports = isinstance(node, ast.Attribute) and node.attr == "modules"
        if is_store or may_see_imports or isinstance(node, ast.Call):
            mark = DOUBT
        pending += (
            node.decorator_list if isinstance(node, _FUNCTIONS) else ast.iter_child_nodes(node)
        )
    return mark


def _is_seen(change: str) -> bool:
    """Whether a look at the process after the import would show all that matters of it."""
    return re.split(r"\W", change)[0] in _SEEN_CALLS and not change.startswith("sys.modules")
