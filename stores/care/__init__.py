"""Care of stored data: deleting old history, and backing up, copying and migrating a database."""

from runtime.stores.care.cleaning import CLEANABLE, clean, delete_dag_history
from runtime.stores.care.holds import holding_history
from runtime.stores.care.moving import backup, copy, migrate

__all__ = [
    "CLEANABLE",
    "backup",
    "clean",
    "copy",
    "delete_dag_history",
    "holding_history",
    "migrate",
]
