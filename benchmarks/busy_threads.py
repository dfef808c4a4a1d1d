"""What do CPU-bound thread tasks cost the host's loop, and the leader's lease?

usage: busy_threads.py [--threads 8] [--seconds 10] [--db URL]
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import threading
import time

from runtime import Runtime
from runtime.sdk import DAG, task

done = threading.Event()


def build_dags(threads):
    with DAG("burn") as burn:

        @task
        def spin(n):
            rounds = 0
            while not done.is_set():
                sum(range(1000))
                rounds += 1
            return rounds

        spin.expand(n=list(range(threads)))
    with DAG("quick") as quick:

        @task
        async def noop():
            pass

        noop()
    return [burn, quick]


async def echo(reader, writer):
    while line := await reader.readline():
        writer.write(line)
    writer.close()


async def timed(work, until):
    samples = []
    while time.monotonic() < until:
        began = time.monotonic()
        await work()
        samples.append(1e3 * (time.monotonic() - began))
        await asyncio.sleep(0.02)
    return {"median_ms": round(statistics.median(samples), 1), "worst_ms": round(max(samples), 1)}


async def main(args, url):
    server = await asyncio.start_server(echo, "127.0.0.1", 0)
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    async with server, Runtime(url, build_dags(args.threads)) as rt:

        async def request():
            writer.write(b"ping\n")
            await reader.readline()

        async def quick_run():
            await (await rt.trigger("quick")).wait()

        term, cpu = (await rt.leader()).term, time.process_time()
        run = await rt.trigger("burn")
        until = time.monotonic() + args.seconds
        host, runs = await asyncio.gather(timed(request, until), timed(quick_run, until))
        leader = await rt.leader()
        done.set()
        await run.wait()
        rate = sum(await run.xcom("spin")) / (time.process_time() - cpu)
        writer.close()
    kept = leader is not None and leader.term == term
    figures = {"host": host, "no-op run": runs, "kept_lease": kept, "rounds_a_cpu_s": round(rate)}
    print(json.dumps(figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--db")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(arguments, arguments.db or f"sqlite:///{folder}/state.db"))
