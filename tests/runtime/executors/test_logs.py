"""Whose output goes where in the main process. Each case is a program of its own, since pytest
has a logging setup and streams of its own."""

import asyncio
import json
import re
from pathlib import Path

from tests.runtime.executors.support import start_script

PROGRAM = """
import asyncio, json, logging, pathlib, subprocess, sys, threading
from runtime import Runtime
from runtime.executors.logs import capture_prints
from runtime.sdk import DAG, task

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
        stray = threading.Thread(target=print, args=["stray"])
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
        f"INFO shop: {name} info\nWARNING shop: {name} warning\n" for name in ("loop", "thread")
    ]
    assert seen_by_host == ["loop warning", "outside warning", "thread warning"]
    assert "stray" in stdout


async def test_in_our_own_process_no_task_reaches_standard_output(tmp_path):
    stdout, stderr, seen_by_host, logs = await run_program(tmp_path, owns_process=True)
    assert stdout == "the result\n"
    assert logs == [
        "INFO shop: loop info\nWARNING shop: loop warning\nloop print ends\n",
        "INFO shop: thread info\nWARNING shop: thread warning\nthread print\n",
    ]
    assert seen_by_host == ["outside warning"]
    assert {"subprocess", "stray"} <= set(stderr.split())
