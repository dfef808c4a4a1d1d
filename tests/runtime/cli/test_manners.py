"""What holds for every command: help, settings, refusals and what reaches the terminal."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from runtime.cli import output
from runtime.cli.commands import SECTIONS, application

COMMANDS = [name for section in SECTIONS.values() for name, *_ in section]
GUIDE = Path(__file__).parents[3] / "docs/cli.md"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_parse(cli, name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    examples = re.findall(r"^ +runtime (.*)", cli(name, "--help").out, re.MULTILINE)
    assert examples
    for example in examples:
        words = shlex.split(re.split(r" [<>|]|  ", example)[0])
        application().parse_args(words, print_error=False, exit_on_error=False)


def test_the_guide_names_every_command():
    assert [name for name in COMMANDS if f"`{name}" not in GUIDE.read_text()] == []


def test_help_and_listings_do_not_load_the_engine(cli, command):
    cli("db", "migrate")
    script = "import sys; from runtime.cli import main; main(); print(*sys.modules)"
    for words in (["--help"], ["runs", "list"]):
        modules = command(*words, program=["-c", script]).out.split()
        assert not {"runtime.engine", "runtime.web", "uvloop", "jinja2"} & set(modules)


@pytest.mark.parametrize("name", ["dags", "runs", "variables", "pools", "signals", "backfill"])
def test_a_mistyped_database_is_not_created(cli, tmp_path, name):
    assert "no runtime database" in cli(name, "list", "--db", "sqlite:///a/b.db", code=2).err
    assert list(tmp_path.iterdir()) == []


def test_a_flag_beats_the_environment_which_beats_the_file(cli, monkeypatch):
    Path("runtime.toml").write_text('db = "sqlite:///file.db"\n', "utf-8-sig", newline="\r\n")
    assert "file.db" in cli("dags", "list", code=2).err
    monkeypatch.setenv("RUNTIME_DB", "sqlite:///environment.db")
    assert "environment.db" in cli("dags", "list", code=2).err
    assert "flag.db" in cli("dags", "list", "--db", "sqlite:///flag.db", code=2).err
    Path("runtime.toml").write_text("prot = 1\n")
    assert "Did you mean 'port'?" in cli("dags", "list", code=2).err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("dgas", "dags"),
        ("runs list --limt 3", "--limit"),
        ("runs list --limit 0", "--limit is 0"),
        ("runs list --since yesterday", "is not a date"),
        ("runs list --after page2", "not a page marker"),
        ("runs list --backfill 99999999999999999999", "--backfill"),
        ("backfill show 99999999999999999999", "BACKFILL"),
        ("runs show", "runtime runs show --help"),
        ("runs clear orders", "Say which runs"),
        ("dags list --db state.db", "sqlite:///relative.db"),
        ("check --now soon", "is not a date"),
        ("variables set key \udcff", "not UTF-8"),
    ],
)
def test_a_mistake_gets_a_message(cli, words, cause):
    cli("db", "migrate")
    result = cli(*words.split(), code=2)
    assert cause in result.err
    assert result.out == ""


def test_a_closed_pipe_is_quiet(cli):
    cli("variables", "set", "region", "north")
    reading, writing = os.pipe()
    os.close(reading)
    words = [sys.executable, "-m", "runtime", "variables", "list"]
    done = subprocess.run(words, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_tables_stay_aligned_and_hold_no_control_sequence(capsys):
    output.print_table(["name", "note"], [["日本", "a\nb"], ["\x9b2J", "\u202etxt"], ["e", None]])
    assert capsys.readouterr().out.splitlines() == [
        "NAME    NOTE",
        "日本    a\\nb",
        "\\x9b2J  \\u202etxt",
        "e       -",
    ]


def test_bash_completes_commands(cli):
    script = cli("completion", "bash").out
    function = re.search(r"complete .*-F (\S+)", script)[1]
    ask = f'COMP_WORDS=(runtime dags tri); COMP_CWORD=2; {function}; echo "${{COMPREPLY[@]}}"'
    done = subprocess.run(["bash"], input=f"{script}\n{ask}", capture_output=True, text=True)
    assert done.stdout.split() == ["trigger"]
