"""The derived classes. Type checkers read `derived.pyi`, which `make docs` writes."""

from runtime.blocking.deriving import derive
from runtime.operations import Operations
from runtime.operations.run import Run

BlockingOperations = derive(Operations, "BlockingOperations")
BlockingRun = derive(Run, "BlockingRun")
