"""Waits for a file."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import Any, ClassVar

from runtime.sdk.connection import Connection
from runtime.sdk.exceptions import AirflowNotFoundException
from runtime.sdk.model.context import Context
from runtime.sdk.sensors.base import DeferrableSensor
from runtime.triggers.file import FileTrigger

_OPTIONAL_CONNECTION = "fs_default"


class FileSensor(DeferrableSensor):
    """Waits until a path or glob matches a file, or a folder that holds one.

    A relative path is under the `path` in the connection's extra, or else the working directory.
    """

    template_fields: Collection[str] = ("filepath", "fs_conn_id")
    template_fields_renderers: ClassVar[dict[str, str]] = {"filepath": "path"}

    def __init__(
        self,
        *,
        filepath: str | os.PathLike[str],
        fs_conn_id: str = _OPTIONAL_CONNECTION,
        recursive: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filepath = os.fspath(filepath) if isinstance(filepath, os.PathLike) else filepath
        self.fs_conn_id = fs_conn_id
        self.recursive = recursive

    async def check(self, context: Context) -> bool:
        return await (await self.trigger(context)).check() is not None

    async def trigger(self, context: Context) -> FileTrigger:
        path = os.path.join(await self._base_folder(), self.filepath)
        return FileTrigger(path, self.recursive, self.poke_interval)

    async def _base_folder(self) -> str:
        is_optional = self.fs_conn_id == _OPTIONAL_CONNECTION
        if is_optional and os.path.isabs(self.filepath):
            return ""
        try:
            return str((await Connection.aget(self.fs_conn_id)).extra_dejson.get("path", ""))
        except AirflowNotFoundException:
            if is_optional:
                return ""
            raise
