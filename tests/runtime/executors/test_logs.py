"""Whose output goes where in the main process. Each case is a program of its own, since pytest
has a logging setup and streams of its own."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from tests.runtime.executors.support import start_script

PROGRAM = """
import asyncio, json, logging, os, pathlib, subprocess, sys, threading
from runtime import Runtime
from runtime.executors.logs import capture_prints
from runtime.sdk import DAG, mask_secret, task

log = logging.getLogger("shop")
logging.getLogger("quiet").setLevel(logging.ERROR)

def speak(name):
    log.debug("%s debug", name)
    log.info("%s info", name)
    log.warning("%s warning", name)
    logging.getLogger("quiet").warning("%s quiet", name)
    print(name, "print", end="")

with DAG("speaks") as dag:
    @task
    async def on_loop():
        speak("loop")
        await asyncio.sleep(0.02)
        print(" ends", file=sys.stderr)

    @task
    def in_thread():
        speak("thread")
        subprocess.run(["echo", "subprocess"])
        os.system("echo system")
        mask_secret("correct-horse")
        stray = threading.Thread(target=print, args=["stray", "correct-horse"])
        stray.start()
        stray.join()

    on_loop(), in_thread()

async def main():
    if {owns_process}:
        capture_prints()
    async with Runtime("sqlite:///state.db", dags=[dag]) as rt:
        logging.basicConfig(format="host saw %(message)s")
        run = await rt.trigger("speaks")
        await run.wait()
        log.info("outside info")
        log.warning("outside warning")
        logs = [await run.log(name) for name in ("on_loop", "in_thread")]
    pathlib.Path("logs.json").write_text(json.dumps(logs))
    print("the result")

asyncio.run(main())
"""


async def run_program(folder: Path, owns_process):
    text = PROGRAM.format(owns_process=owns_process)
    program = await start_script(folder, text, stderr=asyncio.subprocess.PIPE)
    stdout, stderr = (data.decode() for data in await program.communicate())
    assert program.returncode == 0, stderr
    logs = json.loads((folder / "logs.json").read_text())
    seen_by_host = sorted(re.findall("host saw (.*)", stderr))
    return stdout, stderr, seen_by_host, [re.sub(r"(?m)^\S+Z ", "", log) for log in logs]


async def test_embedding_copies_records_and_leaves_the_hosts_output_alone(tmp_path):
    stdout, _, seen_by_host, logs = await run_program(tmp_path, owns_process=False)
    assert logs == [
        "INFO shop: loop info\nWARNING shop: loop warning\n",
        "INFO shop: thread info\nWARNING shop: thread warning\n",
    ]
    assert seen_by_host == ["loop warning", "outside warning", "thread warning"]
    assert {"stray", "subprocess"} <= set(re.findall("stray|subprocess", stdout))


async def test_in_our_own_process_no_task_reaches_standard_output(tmp_path):
    stdout, stderr, seen_by_host, logs = await run_program(tmp_path, owns_process=True)
    assert stdout == "the result\n"
    assert logs == [
        "INFO shop: loop info\nWARNING shop: loop warning\nloop print ends\n",
        "INFO shop: thread info\nWARNING shop: thread warning\nsubprocess\nthread print\n",
    ]
    assert seen_by_host == ["outside warning"]
    assert {"system", "stray", "***"} <= set(stderr.split()) and "horse" not in stderr


PRINTS_SECRETS = """
import asyncio, contextlib, io, sys
from runtime import Runtime
from runtime.sdk import DAG, mask_secret, task

def speak(dag_run):
    mask_secret("correct-horse")
    print("whole", "correct-horse", dag_run.conf["api_token"])
    sys.stderr.writelines(["in parts correct", "-horse\\n"])
    print("unfinished correct-horse;", end="")

with DAG("speaks") as dag:
    @task
    async def on_loop(dag_run=None):
        speak(dag_run)
        with contextlib.redirect_stdout(io.StringIO()) as captured:
            print("correct-horse", end="")
        assert captured.getvalue() == "correct-horse"

    on_loop() >> task(speak)()

async def main():
    before = sys.stdout, dict(vars(sys.stdout))
    async with Runtime("sqlite:///state.db", dags=[dag]) as rt:
        await (await rt.trigger("speaks", conf={"api_token": "battery-staple"})).result()
        print("the host's own correct-horse")
    assert (sys.stdout, vars(sys.stdout)) == before

asyncio.run(main())
"""


async def test_what_an_embedded_task_prints_reaches_the_host_masked(tmp_path):
    program = await start_script(tmp_path, PRINTS_SECRETS, stderr=asyncio.subprocess.PIPE)
    stdout, stderr = (data.decode() for data in await program.communicate())
    assert program.returncode == 0, stderr
    assert stdout == 2 * "whole *** ***\nunfinished ***;" + "the host's own correct-horse\n"
    assert stderr.count("in parts ***\n") == 2


REDIRECTS = """
import asyncio, io, json
from contextlib import redirect_stdout
from runtime.sdk import DAG, task
from runtime.testing import sandbox

is_capturing, has_spoken, seen = asyncio.Event(), asyncio.Event(), {}
at_start, later = io.StringIO(), io.StringIO()

def speak(dag_run):
    print(dag_run.conf["api_token"])

with DAG("asks") as asks:
    @task
    async def ask(dag_run=None):
        print("Go on? ", end="", flush=True)
        seen["prompt"] = at_start.getvalue()
        for character in f"[{dag_run.conf['api_token']}] battery":
            print(character, end="", flush=True)

    ask()

with DAG("speaks") as speaks:
    @task
    async def on_loop(dag_run=None):
        speak(dag_run)

    on_loop() >> task(speak)()

with DAG("captures") as captures:
    @task
    async def capture(dag_run=None):
        with redirect_stdout(io.StringIO()) as captured:
            is_capturing.set()
            await has_spoken.wait()
            speak(dag_run)
        seen["captured"] = captured.getvalue()

    capture()

async def main():
    async with sandbox(asks, speaks, captures) as rt:
        async def run(dag_id):
            await (await rt.trigger(dag_id, conf={"api_token": "battery-staple"})).result()

        await run("asks")
        with redirect_stdout(later):
            await run("speaks")
        assert not vars(later)
        capturing = asyncio.create_task(run("captures"))
        await is_capturing.wait()
        await run("speaks")
        has_spoken.set()
        await capturing

with redirect_stdout(at_start):
    asyncio.run(main())
print(json.dumps(seen | {"at start": at_start.getvalue(), "later": later.getvalue()}))
"""


async def test_prints_are_masked_through_flushes_and_redirects_and_a_prompt_shows(tmp_path):
    program = await start_script(tmp_path, REDIRECTS, stderr=asyncio.subprocess.PIPE)
    stdout, stderr = await program.communicate()
    assert program.returncode == 0, stderr
    assert json.loads(stdout) == {
        "prompt": "Go on? ",
        "at start": "Go on? [***] battery",
        "later": "***\n***\n",
        "captured": "***\n***\nbattery-staple\n",  # Only the task's own text is its value.
    }


TELLS_SECRETS = """
import asyncio, logging
from runtime import Runtime
from runtime.sdk import DAG, mask_secret, task

class Everything(logging.Handler):
    def emit(self, record):
        print(self.format(record), vars(record))

log = logging.getLogger("shop")
logging.getLogger().addHandler(Everything())

def speak(dag_run):
    mask_secret("correct-horse")
    for secret in ("correct-horse", dag_run.conf["api_token"]):
        log.warning("argument %s", secret)
        log.warning("%(shown)s", {"shown": 1, "unshown": secret})
        log.warning("extra", extra={"sent": {"with": secret}})
        log.warning("misformatted %d", secret)
        try:
            raise ValueError(f"refused {secret}")
        except ValueError:
            log.exception("traceback")
    log.warning("harmless %s", 7)

with DAG("speaks") as dag:
    @task
    async def on_loop(dag_run=None):
        speak(dag_run)

    on_loop(), task(speak)()

async def main():
    async with Runtime("sqlite:///state.db", dags=[dag]) as rt:
        run = await rt.trigger("speaks", conf={"api_token": "battery-staple"})
        await run.result()
        print(await run.log("on_loop"), await run.log("speak"))

asyncio.run(main())
"""


async def test_the_hosts_handlers_see_no_secret_of_a_task(tmp_path):
    program = await start_script(tmp_path, TELLS_SECRETS, stderr=asyncio.subprocess.STDOUT)
    output = (await program.communicate())[0].decode()
    assert program.returncode == 0, output
    assert not re.search("correct-horse|battery-staple", output)
    assert output.count("\nValueError: refused ***") == 8  # Two tasks and secrets, host and log.
    assert output.count("'msg': 'harmless %s', 'args': (7,)") == 2


STARTS_PROGRAMS = """
import asyncio, json, logging, pathlib, subprocess, uvloop
from runtime import Runtime
from runtime.executors.logs import capture_prints
from runtime.sdk import DAG, mask_secret, task

def blocking(name):
    mask_secret("correct-horse")
    # The sleep keeps the pipe open, as another thread's fork may.
    subprocess.run(f"echo {name} correct-horse; printf unfinished >&2; sleep 2 &", shell=True)
    logging.getLogger("shop").info("between")
    assert subprocess.check_output("echo kept; echo {} >&2".format(name), shell=True) == b"kept\\n"
    subprocess.run(["echo", "dropped"], stdout=subprocess.DEVNULL)
    subprocess.run(["seq", "50000"])  # More than a pipe holds.

async def awaiting(name):
    await (await asyncio.create_subprocess_exec("echo", name)).wait()
    shell = await asyncio.create_subprocess_shell("echo kept; echo shell >&2", stdout=-1)
    assert await shell.communicate() == (b"kept\\n", None)

with DAG("starts") as dag:
    @task
    async def on_loop():
        blocking("loop")
        await awaiting("loop")

    @task
    def in_thread():
        blocking("thread")
        RUN(awaiting("thread"))

    @task
    async def fails():
        subprocess.run("echo the reason >&2; exit 3", shell=True, check=True)

    on_loop(), in_thread(), fails()

async def main():
    capture_prints()
    logging.getLogger("runtime.failures").disabled = True
    async with Runtime("sqlite:///state.db", dags=[dag], blocked_loop_warning=600) as rt:
        run = await rt.trigger("starts")
        subprocess.run(["echo", "host"])
        await (await asyncio.create_subprocess_exec("echo", "async host")).wait()
        await run.wait()
        logs = [await run.log(name) for name in ("on_loop", "in_thread", "fails")]
    pathlib.Path("logs.json").write_text(json.dumps(logs))

RUN(main())
"""


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
async def test_in_our_own_process_a_tasks_programs_write_to_its_log(tmp_path, loop):
    text = STARTS_PROGRAMS.replace("RUN", f"{loop}.run")
    program = await start_script(tmp_path, text, stderr=asyncio.subprocess.STDOUT)
    assert (await program.communicate())[0].decode() == "host\nasync host\n"
    logs = json.loads((tmp_path / "logs.json").read_text())
    assert logs.pop().startswith("the reason\nTraceback")
    numbers = [str(number + 1) for number in range(50000)]
    for name, log in zip(("loop", "thread"), logs, strict=True):
        lines = re.sub(r"(?m)^\S+Z ", "", log).splitlines()
        assert lines[:3] == [f"{name} ***", "unfinished", "INFO shop: between"]
        assert lines[3:] == [name, *numbers, name, "shell"]
