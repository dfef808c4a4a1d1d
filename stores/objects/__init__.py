"""Object storage: large XComs and logs are kept there, and the database holds references."""

from runtime.stores.objects.backends import XComBackend
from runtime.stores.objects.store import Objects

__all__ = ["Objects", "XComBackend"]
