"""Gathers the files of a version once its import has succeeded, reading each only once."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec import msgpack

from runtime.commands.versions import digest
from runtime.loading import archives
from runtime.loading.digests import LARGEST_READ, MISSING, content_of
from runtime.loading.messages import Parsed
from runtime.loading.stored_files import CONFIG, links_to, relative_to, spellings
from runtime.sdk.workloads import Manifest, Source
from runtime.stores.dialect import storable_text
from runtime.syntax import parse_python


class Captured(NamedTuple):
    """The files that one version of a DAG file needs, as they were read."""

    manifest: str  # Its digest, or empty if the DAG file is all there is.
    contents: dict[str, bytes]  # By digest, the manifest's too.
    is_whole: bool  # No file changed between the import and now.
    broken: Exception | None = None  # Why a helper that only a task imports cannot be run.


class Capturer:
    """Owns the last contents of each file, which the versions that have it share. It blocks."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, bool], tuple[str, str, bytes]] = {}
        self._sound: dict[str, str] = {}  # The digest at which each helper last parsed.

    def keep_only(self, paths: Collection[str]) -> None:
        self._known = {key: kept for key, kept in self._known.copy().items() if key[0] in paths}
        self._sound = {file: key for file, key in self._sound.copy().items() if file in paths}

    def capture(
        self, source: Source, parsed: Parsed, helpers: Collection[str], seen: Mapping[str, str]
    ) -> Captured:
        """`helpers` are the modules that its text imports, and `seen` the digests at the import."""
        manifest, contents, changed = Manifest(), dict[str, bytes](), list[str]()
        path, root = source.path, source.root
        links = [] if archives.archive_of(path) else links_to(path, root)
        folders = spellings(root, links)

        def take(file: str, into: dict[str, str], name: str, *, is_module: bool = False) -> None:
            now, key, data = self._read(file, seen.get(file, MISSING), is_module)
            if now != seen.get(file) and file in parsed.reads:
                changed.append(file)
            if key:
                into[name], contents[key] = key, data

        own, archive = relative_to(folders, path), archives.archive_of(path)
        if archive:
            _take_archive(archive, root, manifest, contents)
            manifest.modules.pop(own or "", None)
            changed += [archive] * (content_of(archive) != seen.get(archive))
        for file in sorted({*helpers, *parsed.modules, *parsed.opened}):
            place = relative_to(folders, file)
            if place in (None, own) or "site-packages" in file[len(root) :].split(os.sep):
                continue
            if archive and file.startswith(archive):
                continue
            assert place
            if place.startswith(CONFIG) and not (source.airflow and file.endswith(".py")):
                continue  # Of that folder, only the code of Airflow's policies is the version's.
            if parsed.reads.get(file) == MISSING and not os.path.exists(file):
                manifest.absent.append(place)
                continue
            if os.path.isdir(file):
                manifest.listings[place] = _listing(file)
                continue
            if file.endswith(".py"):
                take(file, manifest.modules, place, is_module=True)
                key = manifest.modules.get(place) if file not in parsed.modules else None
                if key and (error := self._check(file, key, contents[key])):
                    return Captured("", {}, is_whole=True, broken=error)
            if file in parsed.opened:
                take(file, manifest.read, place)
        for dag_id, named in parsed.templates.items():
            for name, file in named.items():
                take(file, manifest.templates.setdefault(dag_id, {}), name)
        if manifest == Manifest():
            return Captured("", {}, not changed)
        manifest.links = links
        encoded = msgpack.encode(manifest, order="deterministic")
        return Captured(digest(encoded), contents | {digest(encoded): encoded}, not changed)

    def _check(self, file: str, key: str, text: bytes) -> Exception | None:
        """A run would keep a half-written helper, and fail, long after the file was whole."""
        if self._sound.get(file) != key:
            try:
                parse_python(text.decode(), file)
            except (SyntaxError, ValueError) as error:
                return error
            self._sound[file] = key
        return None

    def _read(self, file: str, expected: str, is_module: bool) -> tuple[str, str, bytes]:
        """The file's digest, and the digest and bytes to store. A module is stored as UTF-8."""
        known = self._known.get((file, is_module))
        if known and known[0] == expected:
            return known
        try:
            is_small = os.path.isfile(file) and os.path.getsize(file) <= LARGEST_READ
            if not (is_small or archives.archive_of(file)):
                return content_of(file), "", b""
            data = archives.read(file)
            kept = importlib.util.decode_source(data).encode() if is_module else data
        except (OSError, SyntaxError, ValueError):
            return content_of(file), "", b""
        known = self._known[file, is_module] = digest(data), digest(kept), kept
        return known


def _take_archive(archive: str, root: str, manifest: Manifest, contents: dict[str, bytes]) -> None:
    """All of it is the version's, as no live folder has the rest."""
    unpacked = archives.unpack(archive, root)
    manifest.listings |= unpacked.listings
    for files, into in ((unpacked.modules, manifest.modules), (unpacked.others, manifest.read)):
        for place, data in files.items():
            into[place] = key = digest(data)
            contents[key] = data


def _listing(folder: str) -> list[str]:
    """Without hidden names and caches, which come and go with no deploy."""
    try:
        with os.scandir(folder) as entries:
            names = [entry.name + "/" * entry.is_dir() for entry in entries]
    except OSError:
        return []
    hidden = ".", "__pycache__"
    return sorted(n for n in names if not n.startswith(hidden) and storable_text(n) == n)
