"""Processes in virtual time: each has an event loop and a clock, and all share one thread."""

import asyncio
import contextvars
from collections import deque
from heapq import heappop, heappush
from itertools import count

from runtime.clock import Clock

EPOCH = 1_893_456_000.0  # 2030-01-01, which the true time counts from.
TURN = 0.00005  # The time that a turn of the loops takes, so that even busy waiting ends.
MOST_TURNS = 300_000


class Livelock(Exception):
    """The loops keep turning, and time all but stands still."""


class Call:
    """What `call_soon` and `call_at` return."""

    __slots__ = ("args", "callback", "context", "process")

    def __init__(self, process, callback, args, context):
        self.process, self.callback, self.args = process, callback, args
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.callback = self.args = None


class Time:
    """Owns the true time, and the order in which the processes' callbacks run."""

    def __init__(self):
        self.now = 0.0
        self.running = None  # The process whose callback is running.
        self.ready = deque()
        self.timers = []
        self.serial = count()
        self.turns = 0

    def run(self, task):
        """Run all processes until the task is done."""
        ready, timers = self.ready, self.timers
        try:
            while not task.done():
                self.turns += 1
                if self.turns > MOST_TURNS:
                    raise Livelock
                self.now = self.now + TURN if ready else max(self.now, timers[0][0])
                while timers and timers[0][0] <= self.now:
                    ready.append(heappop(timers)[2])
                for _ in range(len(ready)):
                    self._call(ready.popleft())
        finally:
            self.running = None
            asyncio._set_running_loop(None)
        return task.result()

    def _call(self, call):
        process = call.process
        if call.callback is None:
            return
        if process.frozen is not None:
            process.frozen.append(call)
            return
        if process is not self.running:
            self.running = process
            asyncio._set_running_loop(process)
        try:
            call.context.run(call.callback, *call.args)
        except Exception as error:
            process.call_exception_handler({"message": "A callback failed", "exception": error})


class Ordered:
    """Sets of these are walked in one order in each replay, wherever they lie in memory."""

    _serial = None

    def __hash__(self):
        if self._serial is None:
            self._serial = next(self.get_loop().true.serial)
        return self._serial


class OrderedFuture(Ordered, asyncio.Future):
    pass


class OrderedTask(Ordered, asyncio.Task):
    pass


class ProcessClock(Clock):
    """The product's clock, on the time of one process."""

    def __init__(self, process):
        self.wall, self.steady = process.wall, process.time
        super().__init__()


class Process(asyncio.AbstractEventLoop):
    """The event loop and the wall clock of one process, which can be frozen or killed."""

    def __init__(self, name, true, on_error):
        self.name, self.true = name, true
        self.skew = 0.0  # How far its wall clock is ahead.
        self.frozen = None  # While it is frozen, the calls that have come due.
        self.is_dead = False
        self._on_error = on_error
        self._tasks = {}

    def __repr__(self):
        return self.name

    def wall(self):
        return EPOCH + self.true.now + self.skew

    def freeze(self):
        self.frozen = self.frozen or []

    def thaw(self):
        calls, self.frozen = self.frozen, None
        self.true.ready.extend(calls or ())

    def kill(self):
        """Its tasks are unwound only to free them: what is dead touches no store or journal."""
        self.is_dead = True
        self.thaw()
        self._unwind()

    @property
    def is_unwound(self):
        return not self._tasks

    def _unwind(self):
        for task in list(self._tasks):
            task.cancel()
        if self._tasks:
            self.call_soon(self._unwind)

    def time(self):
        return self.true.now

    def call_soon(self, callback, *args, context=None):
        call = Call(self, callback, args, context)
        self.true.ready.append(call)
        return call

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *args, context=None):
        call = Call(self, callback, args, context)
        if not self.is_dead:
            heappush(self.true.timers, (when, next(self.true.serial), call))
        return call

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.true.now + delay, callback, *args, context=context)

    def create_future(self):
        return OrderedFuture(loop=self)

    def create_task(self, work, **options):
        task = OrderedTask(work, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def run_in_executor(self, executor, function, *args):
        async def run():
            return function(*args)

        return self.create_task(run())

    def call_exception_handler(self, context):
        if not self.is_dead:
            self._on_error(f"{self}: {context['message']}: {context.get('exception')!r}")

    def get_task_factory(self):
        return None

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False
