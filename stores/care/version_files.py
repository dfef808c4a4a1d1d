"""Finds the stored helpers, templates and read files that no version has any more."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from msgspec import msgpack

from runtime.sdk.workloads import Manifest, Source
from runtime.stores.database import Database
from runtime.stores.queries.reader import fetch_in
from runtime.stores.table import Values


async def unused_files(db: Database, going: Collection[Values]) -> dict[float, list[Values]]:
    """Their keys, by when they were stored. `going` are the keys of versions that do not count."""
    # Read first: a file is committed with its version, which the next reading then sees.
    files = await db.fetch("SELECT digest, stored_at FROM dag_file")
    versions = await db.fetch("SELECT dag_id, version, source FROM dag_version") if files else []
    used = {
        msgpack.decode(row[2], type=Source).manifest for row in versions if row[:2] not in going
    }
    manifests = "SELECT token FROM dag_file WHERE digest IN ..."
    for (data,) in await fetch_in(db, manifests, list(used)):
        used |= msgpack.decode(data, type=Manifest).digests()
    unused = defaultdict(list)
    for digest, stored_at in files:
        if digest not in used:
            unused[stored_at].append((digest,))
    return unused
