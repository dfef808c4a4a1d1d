"""The files that variables, connections and pools are imported from and exported to."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from cyclopts import Parameter

from runtime.cli import output
from runtime.cli.reading import STDIN, parse_json, read_text, unique_keys
from runtime.client import Client
from runtime.errors import Conflict, InvalidInput
from runtime.stores.table import Table
from runtime.stores.tables.secrets import SecretRow

T = TypeVar("T")

Source = Annotated[str, Parameter(help="A JSON, YAML or .env file; - for stdin.")]
Target = Annotated[str, Parameter(help="A JSON file, which only you can read; by default stdout.")]
Format = Annotated[
    Literal["json", "yaml", "env"] | None,
    Parameter(name="--format", help="The file's format; by default its name tells, or JSON."),
]
Existing = Annotated[
    Literal["refuse", "skip", "overwrite"],
    Parameter(help="What to do about names that are stored with another value."),
]
Overwrite = Annotated[bool, Parameter(help="Replace what is there.")]

_FORMATS = {"yaml": "yaml", "yml": "yaml", "env": "env"}
_ASSIGNMENT = re.compile(r"(?:export\s+)?([^=]*[^=\s])\s*=\s*(.*)")


async def note_other_owners(client: Client, table: Table[SecretRow], project: str | None) -> None:
    """An export that was meant as a backup must not pass for a whole one."""
    if project is None and (owners := list(filter(None, await client.session.vault.owners(table)))):
        names = ", ".join(owners)
        output.note(f"These are the shared ones. Export each project's with --project: {names}.")


def read_entries(name: str, form: str | None, kind: str | None = None) -> dict[str, Any]:
    """Names with their values. In a .env file, `AIRFLOW_{kind}_NAME` stands for `name`."""
    text, form = read_text(name), form or _format_of(name)
    if not text.strip():
        raise InvalidInput(f"{name} is empty. Export it again.")
    if form == "env":
        return unique_keys(name, _assignments(name, text, kind))
    entries = _parse_yaml(name, text) if form == "yaml" else parse_json(name, text)
    if not isinstance(entries, dict):
        raise InvalidInput(f'{name} must hold names with values, such as {{"name": "value"}}.')
    return entries


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def to_store(given: Mapping[str, T], stored: Mapping[str, T], existing: str) -> list[T]:
    """Those of the given that are to be written."""
    clashes = {name for name, each in given.items() if stored.get(name, each) != each}
    names = output.shortened(", ".join(sorted(clashes)), 300)
    if clashes and existing == "refuse":
        raise Conflict(
            f"Nothing was imported, as these are stored with other values: {names}. "
            "Pass --existing overwrite or --existing skip."
        )
    if clashes and existing == "skip":
        output.note(f"Left as they were: {names}.")
    return [each for name, each in given.items() if existing != "skip" or name not in clashes]


def write_entries(name: str, entries: Mapping[str, Any], noun: str, overwrite: bool) -> None:
    if name == STDIN:
        return output.print_json(entries)
    if _format_of(name) != "json":
        raise InvalidInput(f"Exports are JSON, so {name} would be misread. End it in .json.")
    write_privately(name, output.to_json(entries, indent=2) + "\n", overwrite)
    output.say(f"Exported {output.counted(len(entries), noun)} to {name}.")


def write_privately(name: str, text: str, overwrite: bool) -> None:
    try:
        if overwrite and os.path.isfile(name):
            os.chmod(name, 0o600)
        with open(name, "w" if overwrite else "x", encoding="utf-8", opener=_privately) as file:
            file.write(text)
    except FileExistsError:
        raise Conflict(f"{name} exists. Choose another name, or pass --overwrite.") from None
    except OSError as error:
        raise InvalidInput(f"{name} cannot be written: {error.strerror}.") from None


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _format_of(name: str) -> str:
    return _FORMATS.get(Path(name).name.lower().rpartition(".")[2], "json")


def _assignments(name: str, text: str, kind: str | None) -> Iterable[tuple[str, str]]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        if not (found := _ASSIGNMENT.fullmatch(line)):
            raise InvalidInput(f"Line {number} of {name} is not NAME=VALUE. Mend or remove it.")
        key, value = found.groups()
        if prefixed := kind and re.fullmatch(f"(?:AIRFLOW|RUNTIME)_{kind}_(.+)", key):
            key = prefixed[1].lower()
        yield key, _unquoted(value, f"Line {number} of {name}")


def _unquoted(value: str, place: str) -> str:
    """Shells, Airflow and dotenv disagree on comments and escapes, so those are not guessed at."""
    if quoted := re.fullmatch(r"""(?:'([^']*)'|"([^"\\]*)")(?:\s+#.*)?""", value):
        return quoted[1] or quoted[2] or ""
    if value.startswith(("'", '"')) or (re.search(r"^#\s|\s#", value) and value[0] not in "{["):
        raise InvalidInput(
            f"{place} can be read in more than one way. Put the value in single quotes, on one "
            "line and with no escapes, or use a JSON file."
        )
    return value


def _parse_yaml(name: str, text: str) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        """Keeps scalars as they were written, and refuses a key that has two values."""

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            unique_keys(name, [(str(key.value), value.value) for key, value in node.value])
            mapping = super().construct_mapping(node, deep)
            return {as_text(key): value for key, value in mapping.items()}

    for tag in ("int", "float", "bool", "timestamp", "value"):
        Loader.add_constructor(f"tag:yaml.org,2002:{tag}", lambda _, node: _as_written(node.value))
    try:
        return json.loads(json.dumps(yaml.load(text, Loader)))
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may be secret.
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidInput(f"{name} is not valid YAML{line}: {error.problem}.") from None
    except InvalidInput:
        raise
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"{name} does not hold plain data: {error}.") from None


def _as_written(text: str) -> Any:
    """YAML would turn a password 0123 into 83, a version 1.10 into 1.1, and NO into false."""
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return value if json.dumps(value) == text else text
