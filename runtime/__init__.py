"""A workflow orchestrator that is one asyncio event loop. DAG files import `runtime.sdk`."""

from runtime.exports import lazy_exports

# On first use, so that a DAG file does not load the engine.
__all__, __getattr__, __dir__ = lazy_exports(__name__)
