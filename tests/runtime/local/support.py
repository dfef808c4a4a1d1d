"""Runs Python as a team would: in a project's folder, with none of this suite's settings."""

import os
import pty
import subprocess
import sys
import textwrap
from contextlib import suppress

from tests.support.environment import clean_environment


def surroundings(**more):
    return clean_environment("AIRFLOW", "PYTEST_", "PYTHONBREAKPOINT") | more


def python(folder, *words, code=0, program=sys.executable, **environment):
    """What it printed, on both streams."""
    done = subprocess.run(
        [program, *map(str, words)],
        cwd=folder,
        env=surroundings(**environment),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def pytest_in(folder, *words, **options):
    """With our plugin alone, found by its entry point. The others take seconds to import."""
    words = "-m", "pytest", "-q", "-p", "runtime", "-p", "no:cacheprovider", *words
    return python(folder, *words, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **options)


def debugged(folder, *words, answers, **environment):
    """On a terminal, types one answer at each of pdb's prompts. Gives the exit code and screen."""
    ours, theirs = pty.openpty()
    command, screen, typed = [sys.executable, *map(str, words)], "", 0
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    environment = surroundings(TERM="dumb", **environment)
    with subprocess.Popen(command, cwd=folder, env=environment, **streams) as process:
        os.close(theirs)
        try:
            with suppress(OSError):  # That is how a terminal tells that its other end is closed.
                while text := os.read(ours, 4096):
                    screen += text.decode()
                    if screen.count("(Pdb) ") > typed:
                        assert typed < len(answers), screen
                        os.write(ours, f"{answers[typed]}\n".encode())
                        typed += 1
            return process.wait(), screen
        finally:
            process.kill()
            os.close(ours)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path
