"""What can go wrong with a store, in the same terms for both databases."""


class StoreError(Exception):
    """The database cannot be used as asked. Trying again will not help."""


class NoStore(StoreError):
    """There is no store at the URL, and none was to be made."""


class OlderStore(StoreError):
    """The store is in an older format, and was not to be migrated."""


class NoSecretKey(StoreError):
    """Something must be encrypted, and there is no key. Nothing was written."""


class StoreUnavailable(StoreError):
    """The database is away, locked or full. Trying again may help."""


class TooSlow(StoreError):
    """A query was stopped at its time limit."""


class BatchRefused(StoreError):
    """The database will never accept these rows. Nothing was written."""


class LeaseLost(StoreError):
    """Another process has become the leader. Nothing was written."""


class CommitsLost(LeaseLost):
    """The database no longer has all that this leader committed, so its memory is wrong."""


class CutOff(LeaseLost):
    """The leader cannot reach the database, and its lease is about to run out."""
