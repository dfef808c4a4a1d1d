"""Writes `runtime/airflow/index.txt` from the text of Airflow's releases, which it never runs.

`runtime.airflow.index` describes the format.
"""

import ast
import builtins
import json
import re
from collections import defaultdict
from importlib.util import resolve_name

from runtime.airflow.providers import VERSION, package_of
from tests.surface import packages

FILE = packages.REPOSITORY / "runtime/airflow/index.txt"

_LEFT_OUT = re.compile(r"\.(example_dags|migrations|_vendor|ui|__main__|__pycache__)\b|[^\w.]")
_SERVERS = re.compile(
    r"""airflow\.(api_connexion|api_fastapi|api_internal|auth|cli|dag_processing|jobs|ti_deps|www
    |serialization|sdk\.api|sdk\.execution_time\.(supervisor|task_runner))\.""",
    re.VERBOSE,
)
"""Nobody takes from one of these modules what it has only imported for itself."""

_FOR_AUTHORS = re.compile(
    r"""airflow\.(configuration|decorators|exceptions|hooks|macros|models|operators|sensors|settings
    |utils|providers\.standard\.(hooks|operators|sensors)|sdk\.execution_time\.macros)\b""",
    re.VERBOSE,
)
"""Editors offer even other libraries' names from these modules, and DAG files take them."""

_KUBERNETES = re.compile(r"airflow\.kubernetes\.(pre_7_4_0_compatibility|airflow\..*kubernetes)\b")
"""Airflow 2's copy of a provider's modules, and a slip in its paths to the provider's own."""

_COMPAT = "airflow.providers.common.compat"
_BEHIND_COMPAT = ("airflow.sdk", "airflow.sdk.exceptions", "airflow.configuration")


class Release:
    """Owns what each module of one release defines, and what it takes from another."""

    def __init__(self, folder):
        self.modules = set()
        self.defined = {}  # By (module, name): the mark of its kind, or a class's bases.
        self.taken = {}  # By (module, name): the (module, name) that it stands for.
        self.borrowed = {}  # By (module, name): `module:attribute` in another library.
        self.factories = set()
        self._everything = []  # Pairs of a module and one whose names it has too.
        for path in sorted(folder.glob("airflow/**/*.py")):
            module = ".".join(path.relative_to(folder).with_suffix("").parts)
            if not _LEFT_OUT.search(module) and not package_of(module.removesuffix(".__init__")):
                self._read(module, path.read_text(encoding="utf-8"))
        for place, (source, name) in list(self.taken.items()):
            if source.startswith(_COMPAT):  # It only chooses among Airflow's own modules.
                del self.taken[place]
                found = ((each, name) for each in _BEHIND_COMPAT)
                if home := next((at for at in found if at in self.defined or at in self.taken), ()):
                    self._take(*place, *home)
        for module, other in self._everything:
            for owner, name in [*self.defined, *self.taken]:
                if owner == other and not name.startswith("_"):
                    self._take(module, name, other, name)

    def _take(self, module, name, source, original):
        self.modules.add(module)
        if "pre_7_4_0" not in module:
            source = _KUBERNETES.sub("airflow.providers.cncf.kubernetes", source)
        if (module, name) not in self.defined and (module, name) != (source, original):
            self.taken[module, name] = source, original

    def _read(self, file, text):
        module, package = file.removesuffix(".__init__"), file.rpartition(".")[0]
        self.modules.add(module)
        self.factories.update(re.findall(r"^\s*@(?:\w+\.)*(\w+)\(", text, re.MULTILINE))
        tree, is_lazy = ast.parse(text), "\ndef __getattr__(" in text
        for node in _statements(tree.body, is_lazy):
            if _FOR_AUTHORS.match(module):
                self.borrowed |= {(module, name): target for name, target in _borrowings(node)}
            if not isinstance(node, ast.ImportFrom):
                self.defined |= {(module, name): kind for name, kind in _definitions(node)}
                continue
            source = resolve_name("." * node.level + (node.module or ""), package)
            if source.partition(".")[0] != "airflow":
                continue
            for alias in node.names:
                if alias.name == "*":
                    self._everything.append((module, source))
                elif module == package or not _SERVERS.match(module):
                    self._take(module, alias.asname or alias.name, source, alias.name)
        if is_lazy or "add_deprecated_classes(" in text:
            self._read_redirections(module, tree)

    def _read_redirections(self, module, tree):
        """Airflow keeps moved names in tables: `{name: path}`, or `{submodule: {name: path}}`."""
        tables = {}
        for table in (node for node in ast.walk(tree) if isinstance(node, ast.Dict)):
            owner = tables.get(table, module)
            for key, value in zip(table.keys, table.values, strict=True):
                name, path = getattr(key, "value", None), getattr(value, "value", None)
                if not isinstance(name, str):
                    continue
                if isinstance(value, ast.Dict):
                    tables[value] = f"{module}.{name}"
                elif isinstance(path, str) and re.fullmatch(r"airflow(\.\w+)+", path):
                    source, _, last = path.rpartition(".")
                    if name == "*":
                        self._everything.append((owner, path))
                    elif last == name or not last.islower():
                        self._take(owner, name, source, last)
                    elif name.isidentifier():
                        self._take(owner, name, path, name)


def _statements(body, is_lazy):
    """Those at the top level. A lazy module declares its names to type checkers."""
    for node in body:
        if isinstance(node, ast.If):
            if is_lazy or "TYPE_CHECKING" not in ast.unparse(node.test):
                yield from _statements(node.body, is_lazy)
            yield from _statements(node.orelse, is_lazy)
        elif isinstance(node, ast.Try | ast.With):
            for part in (*getattr(node, "handlers", ()), node):
                yield from _statements(part.body, is_lazy)
        else:
            yield node


def _borrowings(node):
    if isinstance(node, ast.Import):
        wholes = (a for a in node.names if a.asname or "." not in a.name)
        found = [(alias.asname or alias.name, f"{alias.name}:*") for alias in wholes]
    elif isinstance(node, ast.ImportFrom) and not node.level:
        found = [(a.asname or a.name, f"{node.module}:{a.name}") for a in node.names]
    else:
        return
    for name, target in found:
        if not re.match(r"(airflow|__future__)\b", target) and name[0].isalpha():
            yield name, target.removesuffix(f":{name}")


def _definitions(node):
    match node:
        case ast.ClassDef(name=name, bases=bases):
            yield name, [ast.unparse(base).rpartition(".")[2] for base in bases]
        case ast.FunctionDef(name="__getattr__"):
            for name in re.findall(r"name == '(\w+)'", ast.unparse(node)):
                yield name, "?"
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
            yield name, "()"
        case ast.Assign(targets=[ast.Name(id=name), *_]) | ast.AnnAssign(target=ast.Name(id=name)):
            yield name, _constant(name, node.value)


def _constant(name, node):
    """A short word or number in capitals keeps its value. None is mostly set later."""
    value = node.value if isinstance(node, ast.Constant) and name.isupper() else None
    is_plain = type(value) in (str, int, float) and re.fullmatch(r"\S{1,40}", str(value))
    return "=" + json.dumps(value) if is_plain else "?"


def _by_rank(releases):
    """All definitions. A later one wins: any over a mere assignment, then the newer."""
    definitions = [item for release in releases for item in release.defined.items()]
    return sorted(definitions, key=lambda item: item[1] != "?")


def _homes(releases):
    """Where each name is at home: one place for all that any release joins by an import."""
    leaders = {}

    def leader(place):
        while place in leaders:
            place = leaders[place]
        return place

    for release in releases:
        for place, source in release.taken.items():
            if place[1] == source[1] and leader(place) != leader(source):
                leaders[leader(place)] = leader(source)
    homes = {leader(place): place for place, _ in _by_rank(releases)}
    for release in releases:
        homes |= {leader(to): to for to in release.taken.values() if package_of(".".join(to))}
    return lambda place: homes.get(leader(place))


def generate():
    releases = [Release(packages.release(version)) for version in packages.RELEASES]
    home_of = _homes(releases)
    defined = dict(_by_rank(releases))
    taken = {place: to for release in releases for place, to in release.taken.items()}
    borrowed = {place: to for release in releases for place, to in release.borrowed.items()}
    factories = set().union(*(release.factories for release in releases))
    modules = set().union(*(release.modules for release in releases))
    modules |= {name.rsplit(".", up)[0] for name in modules for up in range(name.count(".") + 1)}
    bases = defaultdict(list)
    for (_, name), kind in defined.items():
        bases[name] += kind if isinstance(kind, list) else []

    def is_exception(name, seen=()):
        if isinstance(builtin := getattr(builtins, name, None), type):
            return issubclass(builtin, BaseException)
        return name not in seen and any(is_exception(b, (*seen, name)) for b in bases.get(name, ()))

    def mark(place):
        home, name = home_of(place), place[1]
        if home == place:
            if isinstance(kind := defined[place], list):
                return "".join(f"!{base}" for base in kind if is_exception(base))
            return "@" if kind == "()" and name in factories else kind
        source, original = home or taken[place]
        if not home and f"{source}.{original}" not in modules and original == name:
            return f"<{borrowed[place]}" if place in borrowed else "?"
        return f">{source.removeprefix('airflow')}" + (f":{original}" if original != name else "")

    had = dict(zip(packages.RELEASES, ({*r.defined, *r.taken} for r in releases), strict=True))
    in_2 = set().union(*(places for version, places in had.items() if version.startswith("2.")))

    def absences(place):
        return "-" * (place not in had[VERSION]) + "+" * (place not in in_2)

    lines = {module: [module] for module in sorted(modules)}
    for module, name in sorted({*defined, *taken}):
        is_submodule = f"{module}.{name}" in modules and not home_of((module, name))
        is_hidden = name.startswith("_" if _SERVERS.match(module) else "__")
        if not is_hidden and not is_submodule:
            lines[module].append(absences((module, name)) + name + mark((module, name)))
    for module, name in sorted(borrowed.keys() - defined.keys() - taken.keys()):
        if f"{module}.{name}" not in modules:
            lines[module].append(f"{name}<{borrowed[module, name]}")
    return "".join(" ".join(words) + "\n" for words in lines.values())


if __name__ == "__main__":
    FILE.write_text(generate(), encoding="utf-8")
