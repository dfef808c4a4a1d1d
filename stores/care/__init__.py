"""Care of stored data: deleting old history, and backing up, copying and migrating a database."""

from runtime.stores.care.cleaning import CLEANABLE as CLEANABLE
from runtime.stores.care.cleaning import clean as clean
from runtime.stores.care.cleaning import delete_dag_history as delete_dag_history
from runtime.stores.care.cleaning import delete_run_history as delete_run_history
from runtime.stores.care.holds import holding_history as holding_history
from runtime.stores.care.moving import backup as backup
from runtime.stores.care.moving import copy as copy
from runtime.stores.care.moving import migrate as migrate
