"""For type checkers: the modules for which `topics.py` stands in."""

from runtime.operations import approvals as approvals
from runtime.operations import assets as assets
from runtime.operations import backfills as backfills
from runtime.operations import configuration as configuration
from runtime.operations import dags as dags
from runtime.operations import edits as edits
from runtime.operations import events as events
from runtime.operations import history as history
from runtime.operations import lineage as lineage
from runtime.operations import log_search as log_search
from runtime.operations import notes as notes
from runtime.operations import partitions as partitions
from runtime.operations import pools as pools
from runtime.operations import repairs as repairs
from runtime.operations import runs as runs
from runtime.operations import schedules as schedules
from runtime.operations import search as search
from runtime.operations import secrets as secrets
from runtime.operations import summaries as summaries
from runtime.operations import tokens as tokens
from runtime.operations import upkeep as upkeep
from runtime.operations import versions as versions
from runtime.operations import waiting as waiting
