"""The one set of operations behind `Runtime`, `Client`, the command line, the API and the pages."""

from runtime.operations.backfills import BackfillOperations
from runtime.operations.configuration import ConfigurationOperations
from runtime.operations.dags import DagOperations
from runtime.operations.events import EventOperations
from runtime.operations.runs import RunOperations


class Operations(
    DagOperations,
    RunOperations,
    BackfillOperations,
    EventOperations,
    ConfigurationOperations,
):
    """Reads go to the store. Changes go to the leader, and return once they are committed."""
