"""The core with a dictionary for a store and the test for an executor."""

from msgspec import msgpack

from runtime.core.core import Core
from runtime.core.dag_index import DagIndex
from runtime.core.model import LiveDag
from runtime.core.placement import ExecutorLimits
from runtime.core.restore import Rebuild
from runtime.sdk.spec import DagSpec
from runtime.sdk.workloads import Source
from runtime.settings import Settings
from runtime.stores.tables.dags import DagRow
from runtime.stores.tables.runs import EXPANSION, RUN, TASK, Edit, RunRow

SOURCE = Source("", module="test")


class Simulation:
    def __init__(self, spec, slots):
        self.spec = msgpack.decode(msgpack.encode(spec), type=DagSpec)
        self.slots = slots
        self.tables = {}
        self.term = 0
        self.now = 1000.0
        self.restart()

    def restart(self):
        """Lose all that is not committed, and recover."""
        self.term += 1
        self.running = []
        slots = ExecutorLimits(
            "loop", self.slots, self.slots, immediate=True, durable=False, callbacks=True
        )
        self.core = core = Core(Settings(), {"loop": slots}, self.term)
        core.now = self.now
        self.dag = core.dags["d"] = LiveDag(DagRow("d", 1, "", "", "", "", "", None, None, 0.0))
        dag_index = self.dag_index = DagIndex(self.spec, 1, SOURCE)
        for row in self.rows(RUN):
            if row.ended_at is None:
                self.rebuild(core.runs.add(self.dag, row, dag_index)).finish()
        core.install(self.dag, dag_index, SOURCE)

    def rebuild(self, run):
        tasks = [row for row in self.rows(TASK) if row.run == run.key]
        return Rebuild(self.core, run, tasks, [e for e in self.rows(EXPANSION) if e.run == run.key])

    def edit(self, cleared, marked=()):
        """Clear instances of the only run, and mark others successful, as the engine would."""
        (row,) = self.rows(RUN)
        run = self.core.runs.live.get(row.id)
        if run is None:
            row.state, row.ended_at = "queued", None
            run = self.core.runs.add(self.dag, row, self.dag_index)
        rebuild = self.rebuild(run)
        for target in marked:
            rebuild.mark(rebuild.instance(*target), "success", "test")
        for target in cleared:
            rebuild.clear(rebuild.instance(*target))
        rebuild.hold_back()
        rebuild.forget_map_lengths(())
        rebuild.reopen(Edit())
        rebuild.finish()
        self.core.validate()

    def trigger(self, key):
        row = RunRow(key, "d", str(key), 1, "manual", "queued", b"", 0, 0)
        self.core.changes.runs[key] = self.core.runs.add(self.dag, row, self.dag.dag_index)

    def tick(self):
        self.core.now = self.now = self.now + 1
        self.core.validate()
        self.core.advance()
        self.core.validate()
        changes = self.core.take_changes()
        batch = changes.seal()
        for (table, columns), keys in batch.deletes.items():
            places = [table.columns.index(column) for column in columns]
            stored = self.tables.get(table, {})
            for key in [k for k, row in stored.items() if tuple(row[p] for p in places) in keys]:
                del stored[key]
        for table, rows in batch.puts.items():
            places = [table.columns.index(column) for column in table.key]
            keyed = {tuple(row[place] for place in places): row for row in rows}
            assert len(keyed) == len(rows), "a batch puts one key twice"
            self.tables.setdefault(table, {}).update(keyed)
        self.running += changes.starts
        return changes.starts

    def end(self, dispatch, outcome):
        self.running.remove(dispatch)
        self.core.dispatches.ended(dispatch, outcome, self.now)
        self.core.validate()

    def rows(self, table):
        return [table.row(*values) for values in self.tables.get(table, {}).values()]
