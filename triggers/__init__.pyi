# The public names. Type checkers read this file, and so does `runtime.exports`.

from .base import BaseEventTrigger as BaseEventTrigger
from .base import BaseTrigger as BaseTrigger
from .base import TaskFailedEvent as TaskFailedEvent
from .base import TaskSkippedEvent as TaskSkippedEvent
from .base import TaskSuccessEvent as TaskSuccessEvent
from .base import TriggerEvent as TriggerEvent
from .bash import BashTrigger as BashTrigger
from .file import FileDeleteTrigger as FileDeleteTrigger
from .file import FileTrigger as FileTrigger
from .host import current_host as current_host
from .http import HttpTrigger as HttpTrigger
from .polling import PollingTrigger as PollingTrigger
from .python import PythonTrigger as PythonTrigger
from .signal import SignalTrigger as SignalTrigger
from .sql import PostgresNotifyTrigger as PostgresNotifyTrigger
from .sql import SqlTrigger as SqlTrigger
from .temporal import DateTimeTrigger as DateTimeTrigger
from .temporal import TimeDeltaTrigger as TimeDeltaTrigger
