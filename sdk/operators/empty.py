"""`EmptyOperator`: a point in the graph that does no work."""

from __future__ import annotations

from runtime.sdk.model.context import Context
from runtime.sdk.model.operator import BaseOperator


class EmptyOperator(BaseOperator):
    """Succeeds without being sent to an executor, unless it has callbacks, hooks or outlets."""

    @property
    def is_async(self) -> bool:
        # Doing nothing cannot block the loop, but a subclass or a plain hook can.
        hooks = self.pre_execute_hook or self.post_execute_hook or self.on_execute_callback
        return (type(self) is EmptyOperator and not hooks) or super().is_async

    def execute(self, context: Context) -> None:
        pass
