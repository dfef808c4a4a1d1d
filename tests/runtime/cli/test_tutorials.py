"""The tutorials, command by command as they are printed."""

import contextlib
import shlex
import subprocess

import pytest

from tests.support import manual


@pytest.mark.slow
def test_embed_it(cli, command, write):
    [program] = manual.blocks("tutorial-embedding.md", "python")
    write("orders.py", program)
    [show] = manual.commands("tutorial-embedding.md")
    shown = []
    for _ in range(2):
        assert "Shipped tea for 500 cents" in command(program=["orders.py"]).out
        shown.append(cli(*shlex.split(show)[1:]).out)
    assert "success" in shown[0] and shown[0] == shown[1]


@pytest.mark.slow
def test_serve_a_folder(child, cli, command, tmp_path, write):
    [file] = manual.blocks("tutorial.md", "python")
    write("dags/sales.py", file)
    said = ""
    with contextlib.ExitStack() as running:
        for line in manual.commands("tutorial.md"):
            program, *words = shlex.split(line, comments=True)
            if program != "runtime":
                subprocess.run(line, shell=True, check=True)
            elif words == ["serve"]:
                server = running.enter_context(child(tmp_path, *words, "--port", 0))
                server.until_said("Sign in: ")
                server.until(lambda: cli("dags", "list", "--json").json)
            else:
                said += command(*words, code=int("Exits 1" in line)).out
    assert "invalid literal for int()" in said
    assert "Adding 2 amounts" in cli("tasks", "logs", "sales", "first", "total").out
