"""Plain functions that do what only a process of their own makes safe."""

import asyncio
import ctypes
import logging
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from runtime.sdk import DAG, BaseOperator, Variable, mask_secret, task
from runtime.sdk.protocol import current_channel

IMPORTED_BY = os.getpid()


def alone(function=None, **arguments):
    """Make a DAG, named for the function, whose one task is called "it"."""
    if function is None:
        return lambda function: alone(function, **arguments)
    with DAG(function.__name__):
        task(function, task_id="it", **arguments)()


@alone
def describes_itself():
    return {
        "pid": os.getpid(),
        "parent": os.getppid(),
        "group": os.getpgrp(),
        "imported_by": IMPORTED_BY,
        "directory": os.getcwd(),
        "environment": dict(os.environ),
        "descriptors": len(os.listdir("/dev/fd")),
        "now": current_channel.get().now(),
    }


@alone
def makes_a_mess():
    os.environ["LEFT_BEHIND"] = "yes"
    del os.environ["PATH"]
    os.chdir("/")
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    sys.stdout = None
    return os.getpid()


@alone
def speaks():
    print("1 print é")
    logging.getLogger("shop").info("2 logging")
    subprocess.run(["echo", "3 subprocess"], check=True)
    ctypes.CDLL(None).puts(b"4 C")
    os.write(2, b"5 \xff\n")
    logging.warning("6 root")
    print("7 unfinished", end="")


@alone
def leaks():
    mask_secret("correct-horse")
    print("the password is correct-", end="")
    time.sleep(0.02)
    print("horse")


def note_failure(context):
    Path(context["dag_run"].conf["file"]).write_text(context["ti"].task_id)


@alone(on_failure_callback=note_failure)
def waits():
    print(f"pid {os.getpid()} of {os.getppid()}\nlast words", end="")
    time.sleep(120)


@alone
def dies(dag_run=None):
    match dag_run.conf["how"]:
        case "exit":
            os._exit(7)
        case "segfault":
            ctypes.string_at(0)
        case "exec":
            os.execvp("sleep", ["sleep", "120"])


@alone
def fails_unprintably():
    raise ValueError("half a pair: \ud800")


@alone(execution_timeout=60)
def will_not_stop():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "120"])
    print("pids", os.getpid(), child.pid)
    re.match("(a+)+b", "a" * 80)  # Holds the GIL for ever.


@alone
def leaves_children(dag_run=None):
    detached = subprocess.Popen(["sleep", "120"], start_new_session=True)
    orphan = subprocess.check_output("sleep 120 >/dev/null & echo $!", shell=True)
    print("pids", os.getpid(), os.getppid(), detached.pid, int(orphan))
    if file := dag_run.conf.get("then_wait"):
        pids = [os.getpid(), os.getppid(), detached.pid, int(orphan)]
        Path(file).write_text(" ".join(map(str, pids)))
        time.sleep(120)


@alone
def asks_from_everywhere():
    for number in range(8):
        Variable.set(f"key{number}", str(number))

    async def gathered():
        return [Variable.get("key1"), await asyncio.to_thread(Variable.get, "key2")]

    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda n: Variable.get(f"key{n % 8}"), range(64)))
    return answers, asyncio.run(gathered())


@alone
def forks():
    child = multiprocessing.get_context("fork").Process(target=Variable.get, args=["key"])
    child.start()
    child.join()
    return child.exitcode


@alone
def returns_bytes(dag_run=None):
    return bytes(dag_run.conf["size"])


@alone
def tidies_up(dag_run=None):
    try:
        print("ready", flush=True)
        subprocess.run(["sleep", "120"]) if dag_run.conf["child"] else None
        time.sleep(120)
    finally:
        print("tidied after", sys.exc_info()[0].__name__)


@alone(execution_timeout=60)
def tidies_up_in_time():
    try:
        print("ready", flush=True)
        time.sleep(120)
    finally:
        print("tidied after", sys.exc_info()[0].__name__)


@alone
def handles_sigterm():
    told = []
    signal.signal(signal.SIGTERM, lambda *_: told.append(True))
    print("ready", flush=True)
    while not told:
        time.sleep(0.01)
    print("wrote a checkpoint")


class Polite(BaseOperator):
    def execute(self, context):
        script = "trap 'sleep 0.05; echo child got TERM; exit' TERM; echo ready; sleep 120 & wait"
        with subprocess.Popen(["sleep", "120"]):
            subprocess.run(["sh", "-c", script], check=False)

    def on_kill(self):
        print("on_kill sees", Variable.get("absent", default="variables"))


with DAG("polite"):
    Polite(task_id="it")


with DAG("meeting"):

    @task
    def meet(name, dag_run=None):
        room = Path(dag_run.conf["room"])
        (room / name).touch()
        while len(list(room.iterdir())) < 6:
            time.sleep(0.01)
        print(name)
        return os.getpid()

    meet.expand(name=list("abcdef"))
