# The public names. Type checkers read this file, and so does `runtime.exports`.

from .blocking.client import SyncClient as SyncClient
from .blocking.client import SyncRun as SyncRun
from .client import Client as Client
from .embedded import Runtime as Runtime
from .errors import Changed as Changed
from .errors import Conflict as Conflict
from .errors import InvalidInput as InvalidInput
from .errors import NotAllowed as NotAllowed
from .errors import NotFound as NotFound
from .errors import NotRunning as NotRunning
from .errors import OperationError as OperationError
from .errors import RunFailed as RunFailed
from .operations.run import Run as Run
from .principal import Principal as Principal
