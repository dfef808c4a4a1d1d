"""The files of versions that a worker has fetched, so that a deploy costs only those it changed."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Awaitable, Callable

from runtime.sdk.protocol import GetFiles

MOST_BYTES = 64 * 1024 * 1024


class FileCache:
    """Owns the contents that were used last, by digest. They may hold secrets, so none is saved."""

    def __init__(self) -> None:
        self._contents: OrderedDict[str, bytes] = OrderedDict()
        self._size = 0

    async def get(
        self, request: GetFiles, fetch: Callable[[GetFiles], Awaitable[dict[str, bytes]]]
    ) -> dict[str, bytes]:
        found = {key: self._contents[key] for key in request.digests if key in self._contents}
        if lacking := [key for key in request.digests if key not in found]:
            found |= await fetch(GetFiles(lacking))
        for key, data in found.items():
            self._size += len(data) - len(self._contents.pop(key, b""))
            self._contents[key] = data
        while self._size > MOST_BYTES:
            self._size -= len(self._contents.popitem(last=False)[1])
        return found
