"""Waits for a Python function to return something true."""

from runtime.sdk.operators.python import FunctionSensor


class PythonSensor(FunctionSensor):
    """Each check calls `python_callable`, which may be `def` or `async def`."""
