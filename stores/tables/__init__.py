"""Every table. Each module of this package lists its own in `TABLES`."""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

from runtime.stores.table import Table

TABLES: tuple[Table[Any], ...] = tuple(
    table
    for module in pkgutil.iter_modules(__path__)
    for table in importlib.import_module(f"{__name__}.{module.name}").TABLES
)
