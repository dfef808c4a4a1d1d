"""One seed's processes, their store, and the record of all that happens to them."""

import asyncio
import contextlib
import logging
import os
import random
import secrets
import socket
import threading
import time
from dataclasses import dataclass, field
from math import inf

import pytest

from runtime import Client, Runtime
from runtime.engine.engine import Engine
from runtime.engine.inbox import Pending
from runtime.executors.watchdog import Watchdog
from runtime.stores.errors import StoreError
from tests.simulation import pipelines
from tests.simulation.machines import EPOCH, Process, ProcessClock, Time
from tests.simulation.stores import File, Link, Server

OF_TASKS = "Planned", "Interrupted", "AirflowSensorTimeout"  # Judged by how their runs end.
SETTINGS = {"lease_duration": 6, "kill_grace": 1, "shutdown_grace": 1}


@dataclass(eq=False)
class Attempt:
    """One execution of a task's body, as the body itself saw it."""

    number: int
    node: "Node"
    instance: tuple  # DAG id, run id, task id and map index.
    try_number: int
    key: str
    inputs: tuple
    takes: float
    began: float
    ended: float = inf
    outcome: str = "stopped"
    events: list = field(default_factory=list)

    def __str__(self):
        name = " ".join(map(str, self.instance)).removesuffix(" -1")
        return f"attempt {self.number} ({name}, try {self.try_number}, in {self.node})"

    def signed(self, value):
        """A result that tells whoever reads it which attempt made it."""
        return {"by": self.number, "value": value}


class Node:
    """A process that hosts a runtime, or a client, until it is stopped or killed."""

    def __init__(self, world, name, edition, skew):
        self.world = world
        self.process = Process(name, world.true, world.violate)
        self.process.skew = skew
        self.process.world, self.process.node = world, self
        self.link = Link(world, self.process)
        self.started_at = inf
        self.stopping = asyncio.Event()
        self.terms = {}  # When each of its engines first ticked.
        self.freezes = []  # From when to when.
        options = {"clock": ProcessClock(self.process), **SETTINGS}
        self.is_client = edition is None
        self.api = (
            Client(**options)
            if self.is_client
            else Runtime(
                dags=pipelines.edition(edition), previous=pipelines.before(edition), **options
            )
        )
        self.process.create_task(self._host())

    def __str__(self):
        return self.process.name

    @property
    def is_serving(self):
        return self.started_at < inf and not (self.process.is_dead or self.stopping.is_set())

    @property
    def is_leader(self):
        return self.is_serving and not self.is_client and self.api.is_leader

    def kill(self):
        if not self.process.is_dead:
            self.process.kill()
            self.world.store.forget(self)
            for attempt in self.world.attempts:
                if attempt.node is self:
                    attempt.ended = min(attempt.ended, self.world.now)
            for request in self.world.requests:
                if request.node is self and request.outcome == "pending":
                    request.outcome, request.answered = "unknown", self.world.now

    async def _host(self):
        try:
            async with self.api:
                self.started_at = self.world.now
                watch = None if self.is_client else asyncio.create_task(self._end_with_runtime())
                await self.stopping.wait()
                if watch:
                    watch.cancel()
        except StoreError as error:
            self.world.tell(f"{self} gives up: {error}")
        except Exception as error:
            if not self.process.is_dead:
                self.world.fatal(self, error)
        self.world.outside.call_soon(self.kill)

    async def _end_with_runtime(self):
        await self.api.supervisor.ended.wait()
        if failure := self.api._session.failure:
            self.world.fatal(self, failure.__cause__ or failure)
        self.stopping.set()


class World(logging.Handler):
    """Owns the time, the store and the nodes, and keeps the story and the tasks' journal."""

    def __init__(self, seed):
        super().__init__(logging.WARNING)
        self.seed = seed
        self.noise = random.Random(f"noise {seed}")
        self.true = Time()
        self.outside = Process("outside", self.true, self.violate)  # The network, and people.
        self.store = None
        self.nodes, self.attempts, self.requests = [], [], []
        self.announced = set()  # The runs whose callback has run to its end.
        self.losses = []  # Spans of time whose commits are gone.
        self.jumps = []  # Spans of time in which a clock was wrong.
        self.was_misled = False  # A term began with a clock far ahead, as if after a long stop.
        self.is_deleted = False
        self.story, self.violations = [], []

    @property
    def now(self):
        return self.true.now

    @property
    def living(self):
        return [node for node in self.nodes if not node.process.is_dead]

    def wall(self):
        return (self.true.running or self.outside).wall()

    def tell(self, text):
        self.story.append(f"{self.now:9.4f}  {text}")

    def violate(self, text):
        self.violations.append(text)
        self.tell(f"VIOLATION {text}")

    def fatal(self, node, error):
        if self.is_deleted and isinstance(error, StoreError):
            self.tell(f"{node} stops: {type(error).__name__}")
        else:
            self.violate(f"crash: {node} stopped on {error!r}")

    def emit(self, record):
        if (process := self.true.running) and not process.is_dead:
            text = record.getMessage()
            if isinstance(self.store, File):
                text = text.replace(str(self.store._root), "")
            self.tell(f"{process} logs: {text}")
            error = record.exc_info and record.exc_info[1]
            if error and not (type(error).__name__ in OF_TASKS or isinstance(error, StoreError)):
                self.story.append(self.format(record))
                self.violate(f"crash: {process} logged {error!r}")

    def start_node(self, edition):
        """A runtime with this edition of the DAGs or, with None, a client."""
        kind = "client" if edition is None else "runtime"
        name = f"{kind} {len(self.nodes)}"
        self.nodes.append(node := Node(self, name, edition, self.outside.skew))
        self.tell(f"{node} starts" + ("" if edition is None else f" with edition {edition}"))
        return node

    def begin_attempt(self, process, ti, inputs):
        if process.is_dead:
            raise asyncio.CancelledError
        instance = ti.dag_id, ti.run_id, ti.task_id, ti.map_index
        is_long = instance[::2] == ("load", "work")
        takes = self.noise.choice((2, 6, 14) if is_long else (0, 0.01, 0.3, 1.5))
        about = instance, ti.try_number, ti.idempotency_key, inputs, takes, self.now
        self.attempts.append(attempt := Attempt(len(self.attempts), process.node, *about))
        self.tell(f"{attempt} begins" + (f" with {list(inputs)}" if inputs else ""))
        return attempt

    def end_attempt(self, attempt):
        if attempt.node.process.is_dead:
            attempt.outcome = "stopped"
        else:
            attempt.ended = self.now
            self.tell(f"{attempt} has {attempt.outcome}")

    @contextlib.contextmanager
    def installed(self, on_file, doubt):
        """Give the product this world's time, chance and store in place of the machine's."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", self.wall)
            patch.setattr(time, "monotonic", self.outside.time)
            patch.setattr("runtime.clock.DOUBT", doubt)
            chance = random.Random(f"bytes {self.seed}").randbytes
            patch.setattr(os, "urandom", chance)
            patch.setattr(secrets, "token_bytes", chance)
            if not on_file:
                patch.setattr(socket, "gethostname", lambda: self.true.running.name)
            patch.setattr("runtime.client.connect", self._connect)
            patch.setattr(Watchdog, "start", lambda _: None)
            patch.setattr(threading.Thread, "start", self._refuse_thread)
            patch.setattr(Engine, "run_tick", self._watched(Engine.run_tick))
            for kind in asyncio.Event, Pending:
                patch.setattr(kind, "__hash__", _hash_by_first_use(), raising=False)
            logger = logging.getLogger("runtime")
            patch.setattr(logger, "handlers", [self])
            patch.setattr(logger, "propagate", False)
            self.store = File(self, patch) if on_file else Server(self)
            try:
                yield
            finally:
                self._end_all()
                self.store.close()

    def _connect(self, *_, **__):
        return self.store.connect(self.true.running.node)

    def _watched(self, tick):
        async def tick_and_validate(engine, **options):
            terms = self.true.running.node.terms
            if engine not in terms:
                terms[engine] = self.now
                self.was_misled |= engine.clock.now() > EPOCH + self.now + 24 * 3600
            await tick(engine, **options)
            engine.core.validate()

        return tick_and_validate

    def _refuse_thread(self):
        self.violate("thread: one was started, and would run outside the virtual time")
        raise RuntimeError("The simulation has no threads.")

    def _end_all(self):
        async def unwound():
            while not all(node.process.is_unwound for node in self.nodes):
                await asyncio.sleep(0)

        for node in self.nodes:
            node.kill()
        self.true.turns = 0
        self.true.run(self.outside.create_task(unwound()))


def _hash_by_first_use():
    """For objects that are kept in sets, whose order would otherwise follow their addresses."""
    known = {}
    return lambda self: known.setdefault(id(self), (len(known), self))[0]
