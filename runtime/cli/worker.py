"""`runtime worker`: runs tasks for a scheduler elsewhere, from a Celery queue or in a pod."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from cyclopts import Parameter
from cyclopts.validators import Number

from runtime.cli import hosting
from runtime.cli.options import load_settings
from runtime.errors import InvalidInput, NotFound, suggestion
from runtime.executors.registry import create_executor
from runtime.executors.remote.client import Schedulers
from runtime.executors.remote.wire import TOKEN_VARIABLE
from runtime.executors.remote.worker import Worker
from runtime.settings import Settings

if TYPE_CHECKING:
    from runtime.executors.celery import CeleryExecutor

DEFAULT_FOLDER = Path("dags")
CONCURRENCY = 8

Count = Annotated[int | None, Parameter(validator=Number(gte=1, lte=1024))]

log = logging.getLogger("runtime")


def worker(
    dags: Path | None = None,
    /,
    *,
    scheduler: Annotated[list[str] | None, Parameter(metavar="URL")] = None,
    executor: Annotated[str | None, Parameter(metavar="NAME")] = None,
    broker: Annotated[str | None, Parameter(metavar="URL")] = None,
    queues: Annotated[str | None, Parameter(metavar="A,B")] = None,
    concurrency: Count = None,
    prefetch: Count = None,
    patience: Annotated[float, Parameter(validator=Number(gt=0))] = 3600.0,
    once: bool = False,
) -> int:
    """Run tasks for a scheduler on another machine. It needs no access to the database.

    Ctrl-C or SIGTERM lets running tasks finish, then exits. A second one stops them.

    For example:
      runtime worker --broker redis://queue:6379 --scheduler http://scheduler:8080
      runtime worker pipelines/ --queues default,gpu --concurrency 4

    Parameters
    ----------
    dags
        This machine's copy of the DAG folder, for files that are no part of a version; by default
        ./dags, or else the scheduler's own path. Code is fetched from the scheduler.
    scheduler
        Where `runtime serve` listens. Repeat it for standbys. By default the base_url setting.
    executor
        Whose broker and queue to use: a name in the settings, or TEAM/NAME. By default celery.
    broker
        The broker, in place of the executor's.
    queues
        The queues to take from; by default the executor's.
    concurrency
        How many tasks run at once; by default 8.
    prefetch
        How many messages are reserved for each of those; by default 1.
    patience
        Seconds without a scheduler after which a running task is stopped.
    once
        Run the one attempt that RUNTIME_ATTEMPT_TOKEN names, as a pod does.
    """
    settings = load_settings()
    if dags is None:
        dags = DEFAULT_FOLDER if DEFAULT_FOLDER.is_dir() else None
    elif once and not dags.exists():
        dags = None  # A pod is told of a folder that its image need not have.
    elif not dags.exists():
        raise NotFound(f"There is no DAG file or folder at {dags.absolute()}.")
    urls = scheduler or [settings.base_url or f"http://127.0.0.1:{settings.port}"]
    slots = 1 if once else concurrency or CONCURRENCY
    runner = Worker(Schedulers(urls, patience), dags, settings, slots)
    if once:
        if executor or broker or queues or concurrency or prefetch:
            raise InvalidInput("--once uses no broker. Give it only --scheduler and --patience.")
        if TOKEN_VARIABLE not in os.environ:
            raise InvalidInput(f"--once needs {TOKEN_VARIABLE}, which the scheduler gives a pod.")
        return hosting.host(_run_once(runner, os.environ[TOKEN_VARIABLE]), is_service=True)
    celery = _celery(settings, executor or "celery", broker)
    names = [name.strip() for name in (celery.queue if queues is None else queues).split(",")]
    if not all(names):
        raise InvalidInput("--queues takes names with commas between them, such as default,gpu.")
    return hosting.host(_consume(celery, runner, names, slots, prefetch or 1), is_service=True)


def _celery(settings: Settings, name: str, broker: str | None) -> CeleryExecutor:
    known = dict(settings.executors)
    for team, own in settings.teams.items():
        known |= {f"{team}/{short}": options for short, options in own.executors.items()}
    if name not in known and (name != "celery" or not broker):
        remedy = suggestion(name, known, "Give --broker, or --executor with another name.")
        raise InvalidInput(f"The settings have no executor {name!r}. {remedy}")
    options = known.get(name, {}) | ({"broker": broker} if broker else {})
    found = create_executor(name.rpartition("/")[2], options, settings)
    if not hasattr(found, "create_app"):
        raise InvalidInput(f"The executor {name!r} is not a Celery executor, and has no workers.")
    return cast("CeleryExecutor", found)


async def _run_once(runner: Worker, token: str) -> int:
    async with runner:
        hosting.on_stop_signals(runner.interrupt)
        return 0 if await runner.run(token) else 1


async def _consume(
    celery: CeleryExecutor, runner: Worker, queues: list[str], concurrency: int, prefetch: int
) -> int:
    from runtime.executors.celery.consumer import Consumer

    consumer, is_draining = Consumer(celery, runner, queues, concurrency, prefetch), False

    def on_signal() -> None:
        nonlocal is_draining
        if is_draining:
            runner.interrupt()
        else:
            log.info("Stopping when running tasks have finished. Signal again to stop them now.")
            consumer.drain()
        is_draining = True

    async with runner:
        hosting.on_stop_signals(on_signal)
        return 0 if await consumer.run() else 1
