"""`BaseNotifier`: a callback that is an object, with template fields of its own."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from typing import Any

from runtime.sdk.model.context import Context
from runtime.sdk.templating import render


class BaseNotifier:
    """Subclass it, write `notify` as `def` or `async def`, and pass an instance as a callback."""

    template_fields: Sequence[str] = ()
    template_ext: Sequence[str] = ()

    def __init__(self, context: Any = None) -> None:
        self.context = dict(context or {})
        """Further names for its templates."""

    @property
    def log(self) -> logging.Logger:
        return logging.getLogger(f"runtime.task.{type(self).__name__}")

    def notify(self, context: Context) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define notify(self, context).")

    def own_names(self) -> dict[str, Any]:
        """What its templates and `notify` get beside the context."""
        return dict(vars(self).get("context", {}))

    def __call__(self, context: Context) -> Any:
        names, fresh = context.copy(), copy.copy(self)
        names.update(self.own_names())
        for field in self.template_fields:
            text = getattr(self, field)
            setattr(
                fresh, field, render(text, names, dag=names["dag"], template_ext=self.template_ext)
            )
        return fresh.notify(names)
