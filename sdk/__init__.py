"""What a DAG file imports. Each name is loaded on first use, so a file pays only for its own."""

from runtime.exports import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(__name__)
