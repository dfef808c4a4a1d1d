"""What a task can wait for. Each name is imported on first use."""

from runtime.exports import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(__name__)
