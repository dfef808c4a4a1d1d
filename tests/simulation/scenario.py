"""What a seed does to a world: faults and people's requests at random, and then calm."""

import asyncio
import gc
import random
import traceback
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf

from runtime.clock import DOUBT
from runtime.errors import NotRunning, OperationError, RunFailed
from runtime.stores.errors import StoreError
from tests.simulation import promises
from tests.simulation.machines import EPOCH
from tests.simulation.pipelines import BEAT, DIGEST, QUIET, SALES, key_of
from tests.simulation.world import World

STORM = 12.0  # Faults and requests begin within this many seconds.
RECOVERY = 90.0  # How long all work may take to end once the last fault is over.
YEAR = 365 * 24 * 3600.0

DEBOUNCED = {"key": "ann", "debounce": QUIET}

ANYWHERE = "kill", "freeze", "deploy", "clock_jump"
ON_A_SERVER = *ANYWHERE, "cut", "slow", "lost_reply", "restart_server", "failover"
ON_A_FILE = *ANYWHERE, "delete_database"
REQUESTS = (
    *["trigger"] * 3,
    "emit",
    "emit",
    "signal",
    "clear",
    "mark",
    "cancel",
    "pause",
    "backfill",
)


@dataclass(eq=False)
class Request:
    """One call of an operation, as its caller saw it. Its name is its actor in the audit trail."""

    name: str
    kind: str
    run: tuple | None  # DAG id and run id.
    node: object
    asked: float
    answered: float = inf
    outcome: str = "pending"  # Then acknowledged, refused or unknown.
    answer: object = None

    def __str__(self):
        return " ".join([self.name, f"({self.kind}", *(self.run or ())]) + f" in {self.node})"


class Scenario:
    """Owns the seed's choices. A seed has only some kinds of fault, so that each gets room."""

    def __init__(self, seed):
        self.world = World(seed)
        self.random = random.Random(seed)
        self.on_file = self.random.random() < 0.15
        kinds = ON_A_FILE if self.on_file else ON_A_SERVER
        self.kinds = self.random.sample(kinds, self.random.randint(1, 3))
        self.size = self.random.choice((1, 2, 2, 2, 3))
        # A short doubt makes a jump of seconds count as a clock that was really set.
        self.doubt = self.random.choice((DOUBT, 2.0))
        self.edition = 0
        self.runs = {}  # The size of each run that was asked for.
        self.faults = Counter()
        self._busy = set()  # What a fault is being done to.

    def play(self):
        world = self.world
        with world.installed(self.on_file, self.doubt):
            main = world.outside.create_task(self._main())
            try:
                world.true.run(main)
            except Exception as error:
                world.story.append(traceback.format_exc())
                world.violate(f"crash: the simulation ended on {error!r}")
                world.outside.kill()
        return self

    async def _main(self):
        world, chance = self.world, self.random
        self._restock()
        if chance.random() < 0.3:
            world.start_node(None)
        await asyncio.sleep(0.5)
        self.trigger("load")
        faults = [chance.choice(self.kinds) for _ in range(chance.randint(1, 4))]
        requests = [chance.choice(REQUESTS) for _ in range(chance.randint(3, 9))]
        for kind in requests:
            world.outside.call_later(chance.uniform(0, STORM), getattr(self, kind))
        for kind in chance.choice(((), (), ("schedule",) * 3, ("burst",) * 6)):
            world.outside.call_later(chance.uniform(0, STORM / 2), getattr(self, kind))
        doing = [self._fault(kind, chance.uniform(0, STORM)) for kind in faults]
        await asyncio.gather(asyncio.sleep(STORM + 0.1), *doing)
        world.tell("All is calm")
        await self._recover()
        if not world.violations:
            promises.check(world, self.runs)

    async def _fault(self, kind, delay):
        await asyncio.sleep(delay)
        leaders = [node for node in self.world.living if node.is_leader]
        nodes = leaders if leaders and self.random.random() < 0.75 else self.world.living
        if not nodes or self.world.is_deleted:
            return
        node = self.random.choice(nodes)
        target = {"restart_server": "failover", "clock_jump": "clock_jump", "failover": "failover"}
        held = target.get(kind) or (node, "cut" if kind == "lost_reply" else kind)
        if held not in self._busy:
            self._busy.add(held)
            self.faults[kind] += 1
            await getattr(self, kind)(node)
            self._busy.remove(held)

    def _restock(self):
        """Start runtimes in place of those that have ended, as a service manager would."""
        running = [n for n in self.world.living if not n.is_client and not n.stopping.is_set()]
        for _ in range(0 if self.world.is_deleted else self.size - len(running)):
            self.world.start_node(self.edition)

    async def _recover(self):
        """Lift what holds work back, and wait until nothing is left to do."""
        world, calm = self.world, self.world.now
        needs_beat = bool(world.jumps or world.losses)
        # A process that started on a wrong time doubts the right one at first.
        release, deadline = None, calm + RECOVERY + (self.doubt if world.jumps else 0)
        while world.now < deadline:
            if world.violations:
                return
            self._restock()
            if release is None or release.outcome in ("refused", "unknown"):
                is_quiet = not promises.unanswered(world)  # So that no pause comes after it.
                release = self._ask("release", None, self._release) if is_quiet else None
            await asyncio.sleep(1)
            if release and release.outcome == "acknowledged":
                left = promises.unfinished(world, release.answered, needs_beat)
                if not left:
                    return
        for text in promises.unanswered(world) or promises.unfinished(world, calm, needs_beat):
            world.violate(f"stuck: {text}")

    async def _release(self, api):
        await api.signal("paid")
        for dag_id in sorted({r.run[0] for r in self.world.requests if r.kind == "pause"}):
            await api.unpause(dag_id)
        for run in await api.list_runs("bursts", state="queued") if self.world.jumps else ():
            await api.cancel("bursts", run.run_id)  # Its start is a date, read from a wrong clock.

    # Faults

    async def _lasting(self, text, *spans):
        span = self.random.choice(spans) * self.random.uniform(0.7, 1.3)
        self.world.tell(f"FAULT {text}, for {span:.2f} s")
        await asyncio.sleep(span)

    async def kill(self, node):
        node.kill()
        await self._lasting(f"{node} is killed", 0, 1, 4)
        self._restock()

    async def freeze(self, node):
        node.process.freeze()
        began = self.world.now
        await self._lasting(f"{node} is frozen", 1, 4, 9)
        node.freezes.append((began, self.world.now))
        node.process.thaw()

    async def deploy(self, _):
        self.edition += 1
        for node in [node for node in self.world.living if not node.is_client]:
            node.process.call_soon(node.stopping.set)
            await self._lasting(f"{node} is stopped for a deploy", 0.01, 0.5, 2)
            self._restock()

    async def cut(self, node):
        node.link.is_cut = True
        await self._lasting(f"{node} is cut off", 1, 4, 11)
        node.link.heal()

    async def slow(self, node):
        node.link.slowness = self.random.choice((0.05, 0.2, 0.8))
        await self._lasting(f"{node} has a link that is {node.link.slowness} s slower", 2, 6)
        node.link.slowness = 0.0

    async def lost_reply(self, node):
        """The next commit arrives, and its reply does not. The link may go down with it."""
        lost, is_cut = asyncio.Event(), self.random.random() < 0.6

        def lose():
            self.world.tell(f"FAULT {node} loses the reply to a commit")
            node.link.is_cut = is_cut
            lost.set()

        node.link.lose_reply = lose
        getattr(self, self.random.choice(REQUESTS))(node=node)
        await asyncio.wait([waiting := asyncio.create_task(lost.wait())], timeout=1)
        waiting.cancel()
        node.link.lose_reply = None
        if node.link.is_cut:
            await self.cut(node)

    async def restart_server(self, _, replica=None):
        self.world.store.stop()
        await self._lasting("the server is down", 0.05, 1, 7)
        self.world.store.start(replica)

    async def failover(self, node):
        began, replica = self.world.now, self.world.store.raw.serialize()
        await self._lasting("the replica falls behind", 0.02, 0.5, 2)
        self.world.losses.append((began, self.world.now))
        await self.restart_server(node, replica)

    async def clock_jump(self, node):
        world = self.world
        everywhere = [world.outside, *(each.process for each in world.living)]
        is_everywhere = self.on_file or self.random.random() < 0.4
        skew, began = self.random.choice((YEAR, YEAR, 3600, 20, -20, -3600)), world.now
        for process in everywhere if is_everywhere else [node.process]:
            process.skew = skew
        whose = "every machine" if is_everywhere else node
        await self._lasting(f"the clock of {whose} is off by {skew:+} s", 0.5, 4)
        for process in [world.outside, *(each.process for each in world.nodes)]:
            process.skew = 0.0
        world.jumps.append((began, world.now))

    async def delete_database(self, _):
        world = self.world
        world.store.delete()
        world.is_deleted = True
        world.losses.append((0.0, world.now))
        world.outside.call_later(self.random.uniform(0, 2), self.trigger)
        await self._lasting("the database is deleted, and nobody notices", 4)
        for node in world.living:
            node.kill()
        world.store.delete()
        world.is_deleted = False
        self._restock()

    # Requests

    def _ask(self, kind, run, call, node=None):
        world = self.world
        serving = [each for each in world.nodes if each.is_serving]
        node = node or (serving and self.random.choice(serving))
        if node not in serving:
            return None
        request = Request(f"request {len(world.requests)}", kind, run, node, world.now)
        world.requests.append(request)
        world.tell(f"{request} is made")
        node.process.create_task(self._await_answer(request, call))
        return request

    async def _await_answer(self, request, call):
        outcome, why = "unknown", ""
        try:
            request.answer = await call(request.node.api.acting_as(request.name))
            outcome = "acknowledged"
        except (StoreError, NotRunning) as error:
            why = f": {type(error).__name__}"
        except (OperationError, RunFailed) as error:
            outcome, why = "refused", f": {error}"
        except Exception as error:
            if not request.node.process.is_dead:
                self.world.violate(f"crash: {request} raised {error!r}")
        if not request.node.process.is_dead:
            request.outcome, request.answered = outcome, self.world.now
            self.world.tell(f"{request} is {outcome}{why}")

    def _some_run(self):
        run = self.random.choice([*self.runs, ("load", "unheard-of")][-5:])
        tasks = ("split", "double", "total") if run[0] == "orders" else ("work", "report")
        return run, tasks

    def trigger(self, dag_id=None, node=None):
        run = dag_id or self.random.choice(("orders", "orders", "load")), f"r{len(self.runs)}"
        if self.runs and self.random.random() < 0.15:
            run = self.random.choice(list(self.runs))
        conf = {"n": self.runs.setdefault(run, self.random.randint(1, 3))}

        options = {"conf": conf, "key": key_of(run[1])}
        if int(run[1][1:]) % 5 == 4:
            options["run_after"] = datetime.fromtimestamp(EPOCH + self.world.now + 3, UTC)

        async def start(api):
            started = await api.trigger(run[0], run_id=run[1], **options)
            self._ask("result", run, lambda _: started.result(), self.world.true.running.node)

        self._ask("trigger", run, start, node)

    def burst(self):
        conf = {"from": f"request {len(self.world.requests)}"}
        self._ask("burst", None, lambda api: api.trigger("bursts", conf=conf, **DEBOUNCED))

    def schedule(self):
        name, cron = self.random.choice(("ann", "bob")), f"* * * * * */{DIGEST}"
        if self.random.random() < 0.25:
            self._ask("unschedule", (name,), lambda api: api.delete_schedule(name))
        else:
            self._ask("schedule", (name,), lambda api: api.set_schedule(name, "digests", cron))

    def emit(self, node=None):
        extra = {"from": f"request {len(self.world.requests)}"}
        self._ask("emit", None, lambda api: api.emit_asset_event(SALES.uri, extra), node)

    def signal(self, node=None):
        run, _ = self._some_run()
        self._ask("signal", run, lambda api: api.signal("paid", dag_id=run[0], run_id=run[1]), node)

    def clear(self, node=None):
        run, tasks = self._some_run()
        task_id = self.random.choice(tasks)
        self._ask("clear", run, lambda api: api.clear(*run, task_id, downstream=True), node)

    def mark(self, node=None):
        """Only a last task is marked successful, as it then has no result for others to use."""
        run, tasks = self._some_run()
        task_id = self.random.choice(tasks)
        state = self.random.choice(("success", "failed")) if task_id == tasks[-1] else "failed"
        self._ask("mark", run, lambda api: api.mark(*run, task_id, state), node)

    def cancel(self, node=None):
        run, _ = self._some_run()
        self._ask("cancel", run, lambda api: api.cancel(*run), node)

    def pause(self, node=None):
        dag_id = self.random.choice(("ticks", "beats", "invoices"))
        self._ask("pause", (dag_id,), lambda api: api.pause(dag_id), node)

    def backfill(self, node=None):
        since = EPOCH - self.random.randint(0, 3) * BEAT
        span = (datetime.fromtimestamp(moment, UTC) for moment in (since, since + 2 * BEAT))
        redo = self.random.choice(("none", "all"))
        self._ask("backfill", ("beats",), lambda api: api.backfill("beats", *span, redo=redo), node)


def simulate(seed):
    """Play a seed. Garbage is collected only afterwards, so that no finalizer steers the story."""
    gc.disable()
    try:
        return Scenario(seed).play()
    finally:
        gc.enable()


def account(world):
    """A seed's story, and then the promises that it broke."""
    replay = f"Replay seed {world.seed} with: python -m tests.simulation --first {world.seed}"
    return "\n".join([*world.story, "", *world.violations, replay])
