"""Declares and parses Airflow's commands. It uses argparse, so the same spellings work."""

from __future__ import annotations

import inspect
from argparse import SUPPRESS, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Argument = tuple[tuple[str, ...], dict[str, Any]]

INSTEAD = {
    **dict.fromkeys(
        ("scheduler", "webserver", "api-server", "triggerer", "dag-processor", "standalone"),
        "`runtime serve` is all of Airflow's services.",
    ),
    "celery": "Use `runtime worker`.",
    "users": "Use `runtime tokens`.",
    "assets": "Use `runtime assets`.",
    "partitions": "A run keeps its key. To run it again, use `dags clear --partition-key`.",
    "rotate-fernet-key": "Use `runtime db rotate-key`.",
    "dags reserialize": "`runtime serve` stores each file as it changes.",
    "dags report": "Use `runtime check`.",
    "tasks failed-deps": "Use `runtime tasks why`.",
}


class Command(NamedTuple):
    """One of Airflow's commands. An async function is given a `Line` before the arguments."""

    name: str
    arguments: Sequence[Argument]
    function: Callable[..., Any]


def command(name: str, *arguments: Argument) -> Callable[[Callable[..., Any]], Command]:
    return lambda function: Command(name, arguments, function)


def argument(names: str, **options: Any) -> Argument:
    return tuple(names.split()), options


def flag(names: str, **options: Any) -> Argument:
    return argument(names, action="store_true", **options)


DAG_ID = argument("dag_id")
OUTPUT = argument("-o --output", choices=("table", "json", "yaml", "plain"), default="table")
YES = flag("-y --yes", help="Do not ask first.")
START, END = argument("-s --start-date"), argument("-e --end-date")
SUBDIR = argument("-S --subdir", help="The DAG's file or folder. A stored DAG needs none.")
BUNDLE = argument("-B --bundle-name", choices=["dags-folder"], action="append")
CONF = argument("-c --conf", metavar="JSON")


def parse(
    commands: Sequence[Command], words: Sequence[str], description: str
) -> tuple[Command, Namespace]:
    root = ArgumentParser(
        "runtime airflow", description=description, formatter_class=RawDescriptionHelpFormatter
    )
    root.add_argument("--db", metavar="URL", help="By default RUNTIME_DB, or runtime.toml's db.")
    _require_known(root, commands, words)
    groups = {"": root.add_subparsers(required=True, metavar="GROUP")}
    for each in commands:
        group, _, name = each.name.rpartition(" ")
        if group not in groups:
            names = ", ".join(_in_group(commands, group))
            parent = groups[""].add_parser(group, help=names)
            groups[group] = parent.add_subparsers(required=True, metavar="COMMAND")
        summary = inspect.getdoc(each.function)
        parser = groups[group].add_parser(name, help=summary, description=summary)
        parser.set_defaults(command=each)
        parser.add_argument("-v", "--verbose", action="store_true", help=SUPPRESS)
        parser.add_argument("--db", default=SUPPRESS, help=SUPPRESS)
        for names_of_one, options in each.arguments:
            parser.add_argument(*names_of_one, **options)
    given, rest = root.parse_known_args(words)
    if rest:
        named = next((word.partition("=")[0] for word in rest if word[:1] == "-"), rest[0])
        name = f"airflow {given.command.name}"
        root.exit(2, f"`{name}` does not support {named}. See `runtime {name} --help`.\n")
    return given.command, given


def _in_group(commands: Sequence[Command], group: str) -> list[str]:
    return [each.name.split()[1] for each in commands if each.name.startswith(f"{group} ")]


def _require_known(root: ArgumentParser, commands: Sequence[Command], words: Sequence[str]) -> None:
    if not words or words[0].startswith("-"):
        return
    known = _in_group(commands, words[0])
    name = " ".join(words[:2]) if known else words[0]
    if name in (each.name for each in commands) or (known and (name + " -").split()[1][0] == "-"):
        return
    others = known or dict.fromkeys(each.name.split()[0] for each in commands)
    remedy = INSTEAD.get(name, f"These are: {', '.join(others)}.")
    root.exit(2, f"`airflow {name}` is not supported. {remedy}\n")
