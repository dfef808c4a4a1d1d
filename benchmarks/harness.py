"""What the benchmarks of runtime alone share: a store, readings, and a process for each case."""

import argparse
import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "peers"))
import common


def new_parser(usage, store="sqlite"):
    """A parser for a script's docstring, which takes `--store`."""
    parser = argparse.ArgumentParser(description=usage.splitlines()[0])
    parser.add_argument("--store", choices=["sqlite", "postgres"], default=store)
    return parser


@contextlib.asynccontextmanager
async def database(store):
    """The URL of an empty store, with the working directory beside it."""
    lab = common.Lab()
    try:
        yield await lab.postgres() if store == "postgres" else f"sqlite:///{lab.dir}/state.db"
    finally:
        lab.close()


@contextlib.asynccontextmanager
async def serving(url, dags):
    """`runtime serve` on a file with this text. Gives a client, the port and an admin's token."""
    from runtime import Client

    Path("dags").mkdir()
    Path("dags/all.py").write_text(dags)
    port, quiet = common.free_port(), subprocess.DEVNULL
    command = [sys.executable, "-m", "runtime", "serve", "--db", url, "--port", str(port)]
    async with Client(url) as client:
        token = await client.create_token("benchmark", "admin")
        server = await asyncio.create_subprocess_exec(*command, stdout=quiet, stderr=quiet)
        try:
            while not await client.list_dags():
                assert server.returncode is None
                await asyncio.sleep(0.2)
            yield client, port, token
        finally:
            server.terminate()
            await server.wait()


def memory_mb(field="VmRSS"):
    """This process's resident memory; with "VmHWM", its peak."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1e3


async def timed(awaitable):
    began = time.perf_counter()
    await awaitable
    return time.perf_counter() - began


async def until(check, every=0.01):
    while not (await value if asyncio.iscoroutine(value := check()) else value):
        await asyncio.sleep(every)


def report(figures):
    print(json.dumps({name: float(f"{value:.4g}") for name, value in figures.items()}), flush=True)


def in_own_process(script, *arguments):
    """The figures of one case, measured where no earlier case has left anything behind."""
    command = [sys.executable, os.fspath(script), "--child", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])
