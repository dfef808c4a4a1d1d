"""The difference between two stored versions of a DAG."""

from __future__ import annotations

import difflib
import os

from anyio import to_thread
from msgspec import Struct, msgpack

from runtime.queries.records import VersionView
from runtime.sdk.masking import mask
from runtime.sdk.workloads import Manifest
from runtime.stores.queries.dags import source_of, spec_of
from runtime.stores.tables.dags import VersionRow
from runtime.stores.vault import Vault

LARGEST = 1 << 20
FOR_ADMINS = "Only an admin of all projects may see it."


class FileDifference(Struct):
    """A file that was added, removed or changed. Without a unified `diff`, `note` says why."""

    path: str
    change: str
    diff: str | None = None
    note: str | None = None


class Difference(Struct):
    """From one version to another. `added`, `removed` and `changed` are task ids."""

    old: VersionView
    new: VersionView
    added: list[str]
    removed: list[str]
    changed: list[str]
    files: list[FileDifference]


async def difference(
    vault: Vault, old: VersionRow, new: VersionRow, *, in_full: bool, is_shared: bool = False
) -> Difference:
    """The text of helpers, templates and read files is there only `in_full`. It may be secret.

    So is that of the DAG's own file, if it `is_shared` with a hidden DAG.
    """
    before, after = ({task.task_id: task for task in spec_of(row).tasks} for row in (old, new))
    had, has = await _files(vault, old), await _files(vault, new)
    public = {""} if is_shared else {"", old.text_digest, new.text_digest}
    pairs = {path: (had.get(path, ""), has.get(path, "")) for path in sorted(had | has)}
    pairs = {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}
    shown = {path for path, pair in pairs.items() if in_full or public.issuperset(pair)}
    contents = await vault.read_files(list({each for path in shown for each in pairs[path]}))
    contents[""] = b""
    files = []
    for path, (first, second) in pairs.items():
        file = FileDifference(
            path, "changed" if first and second else "removed" if first else "added"
        )
        if path in shown:
            await to_thread.run_sync(_compare, file, contents.get(first), contents.get(second))
        else:
            file.note = FOR_ADMINS
        files.append(file)
    return Difference(
        old=VersionView.of(old),
        new=VersionView.of(new),
        added=[task_id for task_id in after if task_id not in before],
        removed=[task_id for task_id in before if task_id not in after],
        changed=[task_id for task_id, task in after.items() if before.get(task_id, task) != task],
        files=files,
    )


async def _files(vault: Vault, version: VersionRow) -> dict[str, str]:
    """Digests, by path in the folder."""
    source, files = source_of(version), dict[str, str]()
    if source.manifest and (found := await vault.read_files([source.manifest])):
        manifest = msgpack.decode(found[source.manifest], type=Manifest)
        files = manifest.templates.get(version.dag_id, {}) | manifest.read | manifest.modules
    if version.text_digest:
        files[os.path.relpath(source.path, source.folder or ".")] = version.text_digest
    return files


def _compare(file: FileDifference, old: bytes | None, new: bytes | None) -> None:
    if old is None or new is None:
        file.note = "It is not stored, or its secret key is not here."
    elif max(len(old), len(new)) > LARGEST or b"\0" in old + new:
        file.note = "It is too large, or is not text."
    else:
        first, second = (mask(data.decode(errors="replace")).splitlines() for data in (old, new))
        file.diff = "\n".join(list(difflib.unified_diff(first, second, lineterm=""))[2:])
