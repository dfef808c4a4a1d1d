"""The one set of operations behind `Runtime`, `Client`, the command line, the API and the pages."""

from runtime.operations.backfills import BackfillOperations
from runtime.operations.lineage import LineageOperations
from runtime.operations.overview import OverviewOperations
from runtime.operations.tokens import TokenOperations


class Operations(OverviewOperations, BackfillOperations, LineageOperations, TokenOperations):
    """Reads go to the store. Changes go to the leader, and return once they are committed."""
