"""Ways to call the command: in this process, as a child, and as a server that keeps running."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from runtime.cli import main
from tests.support.environment import clean_environment, foreign_variables

PATIENCE = 60


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Child:
    """`runtime` as a process of its own, with its output in files."""

    def __init__(self, folder, *words, env=None, program=("-m", "runtime")):
        name = os.urandom(4).hex()
        self._out, self._err = folder / f".{name}.out", folder / f".{name}.err"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, *program, *map(str, words)],
                cwd=folder,
                env=clean_environment() | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def said(self):
        return self._out.read_text() + self._err.read_text()

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.said
            time.sleep(0.02)
        return value

    def until_said(self, text):
        self.until(lambda: text in self.said)

    @property
    def address(self):
        self.until_said("Sign in: ")
        return self.said.partition("Sign in: ")[2].partition("/#")[0]

    def signal(self, number=signal.SIGTERM):
        self.process.send_signal(number)

    def result(self):
        code = self.process.wait(PATIENCE)
        return Result(code, self._out.read_text(), self._err.read_text())


@pytest.fixture(autouse=True)
def empty_surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in foreign_variables():
        monkeypatch.delenv(name)


@pytest.fixture
def cli(capsys):
    """For commands that load no DAG file, and so leave the process as it was."""

    def call(*words, code=0):
        result = Result(main([*map(str, words)]), *capsys.readouterr())
        assert result.code == code, result
        return result

    return call


@pytest.fixture(scope="session")
def child():
    return Child


@pytest.fixture
def command(tmp_path):
    def call(*words, code=0, **options):
        with Child(tmp_path, *words, **options) as running:
            result = running.result()
        assert result.code == code, result
        return result

    return call


@pytest.fixture
def write():
    def write(name, text):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    return write
