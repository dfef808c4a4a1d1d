"""The files of a version in memory, found by the paths that they have in the live folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import PurePath
from types import CodeType

from msgspec import msgpack

from runtime import airflow
from runtime.loading import archives, written
from runtime.loading.failures import LoadFailed
from runtime.sdk.protocol import Channel, GetFiles, RequestFailed
from runtime.sdk.workloads import Manifest, Source

Ask = Callable[[GetFiles], Mapping[str, bytes]]

CONFIG = "../config"


def spellings(root: str, links: Iterable[str] = ()) -> dict[str, str]:
    """The ways to write the DAG folder, `plugins` and `config`, each with its name in a manifest.

    Files often resolve `__file__`, and a folder that is deployed by a link then has another path.
    So has what lies behind one of the `links` inside it, which come first.
    """
    plugins, real = airflow.plugins_folder(root), os.path.realpath(root)
    beside = plugins, os.path.realpath(plugins), airflow.plugins_folder(real)
    found = {os.path.realpath(f"{root}/{link}"): link for link in sorted(links, reverse=True)}
    found |= dict.fromkeys((root, real), ".")
    found |= {folder: "../plugins" for folder in beside if folder not in found}
    found.setdefault(airflow.config_folder(root), CONFIG)
    return found


def links_to(path: str, root: str) -> list[str]:
    """The links to folders that lead to a file, as git-sync and a ConfigMap's volume swap them."""
    ways, real = [path], os.path.realpath(root)
    with suppress(OSError):
        ways.append(os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path))))
    inside = {str(folder) for way in ways for folder in PurePath(way).parents}
    links = (each for each in inside if each.startswith(f"{root}/") and os.path.islink(each))
    targets = {link: os.path.relpath(os.path.realpath(link), real) for link in links}
    # What lies in plain view in the folder, or holds it, has a name of its own.
    hidden = (link for link, to in targets.items() if to.startswith(".") and to.strip("./"))
    return sorted(os.path.relpath(link, root) for link in hidden)


def relative_to(folders: Mapping[str, str], path: str) -> str | None:
    """The name that a manifest has for an absolute path. `folders` are the `spellings`."""
    for folder, name in folders.items():
        if not path.startswith(folder):
            continue
        if path == folder:
            return name
        if path.startswith(inside := os.path.join(folder, "")):
            return f"{name}/{path[len(inside) :]}".removeprefix("./")
    return None


def compile_module(text: str, path: str) -> CodeType:
    return compile(text, path, "exec", dont_inherit=True)


class StoredFiles:
    """Owns the contents of one version, or of several that agree, by their relative paths."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.modules: dict[str, bytes] = {}
        self.read: dict[str, bytes] = {}
        self.listings: dict[str, list[str]] = {}
        self.absent: set[str] = set()
        self.links: set[str] = set()
        self.templates: dict[str, dict[str, bytes]] = {}
        self.compiled: dict[str, CodeType] = {}  # By absolute path.
        self.folders = {"."}
        self.names = {os.path.basename(root)}  # Of its files and folders, also without `.py`.
        self._spellings = spellings(root)

    @property
    def needs_overlay(self) -> bool:
        return bool(self.read or self.listings or self.absent)

    def place(self, path: str) -> str | None:
        """The relative path, if it may be that of a stored file or folder."""
        return self.places([path])[0]

    def places(self, paths: Iterable[str]) -> list[str | None]:
        """As `place` for each, with one look at the links."""
        found, now = [], None
        for path in map(os.path.abspath, paths):
            place = relative_to(self._spellings, path)
            # A link may have been swapped since.
            may_have_moved = not place or (self.links and not self._has_contents(place))
            if may_have_moved and os.path.basename(path) in self.names:
                now = now or spellings(self.root, self.links.copy())
                place = relative_to(now, path) or place
            found.append(place)
        return found

    def is_absent(self, place: str | None) -> bool:
        """Whether the version did not have it, and no task has made it since."""
        return bool(place and place in self.absent and not written.is_noted(self.root, place))

    def module_at(self, path: str) -> bytes | None:
        return self.modules.get(self.place(path) or "")

    def compile_ahead(self) -> None:
        """For a process whose forks each run the modules."""
        for place, text in self.modules.items():
            path = os.path.normpath(os.path.join(self.root, place))
            with suppress(SyntaxError, ValueError):  # Whoever imports it is told.
                self.compiled[path] = compile_module(text.decode(), path)

    def has_file(self, path: str) -> bool:
        return self.module_at(path) is not None or os.path.isfile(path)

    def is_namespace(self, path: str) -> bool:
        """Whether helpers were imported from the folder while it had no `__init__.py`."""
        inside = f"{self.place(path)}/"
        return len(self.modules) > 1 and any(p.startswith(inside) for p in self.modules.copy())

    def agrees_with(self, other: StoredFiles) -> bool:
        return (
            all(other.modules.get(place, text) == text for place, text in self.modules.items())
            and all(other.read.get(place, data) == data for place, data in self.read.items())
            and all(
                other.listings.get(place, seen) == seen for place, seen in self.listings.items()
            )
            and not any(map(other._has_contents, self.absent))
            and not any(map(self._has_contents, other.absent.copy()))
        )

    def _has_contents(self, place: str) -> bool:
        return place in self.modules or place in self.read or place in self.folders

    def add(
        self,
        modules: Mapping[str, bytes],
        read: Mapping[str, bytes],
        listings: Mapping[str, list[str]],
        absent: Collection[str] = (),
        links: Collection[str] = (),
    ) -> None:
        self.absent.update(absent)
        self.names.update(part.removesuffix(".py") for place in absent for part in place.split("/"))
        self.names.update(map(os.path.basename, absent))
        if links:
            self.links.update(links)
            self._spellings = spellings(self.root, self.links.copy()) | self._spellings
        self.modules.update(modules)
        self.read.update(read)
        self.listings.update(listings)
        self.folders.update(listings)
        for place in (*modules, *read, *listings):
            parts = place.split("/")
            self.names.update(parts, [parts[-1].removesuffix(".py")])
            self.folders.update("/".join(parts[:end]) for end in range(1, len(parts)))


def fetch(source: Source, ask: Ask) -> StoredFiles:
    """What the source has stored. Without a digest that is nothing. Raises `LoadFailed`."""
    files = StoredFiles(source.folder)
    if not source.text_digest:
        return files
    contents = _contents(source, ask, _first_digests(source))
    manifest = _manifest_among(contents, source)
    if lacking := manifest.digests() - contents.keys():
        contents |= _contents(source, ask, lacking)
    if manifest.code_digests().union([source.text_digest, source.manifest]) - {"", *contents}:
        raise LoadFailed(
            f"This version of {source.path} is no longer stored whole, or was encrypted under a "
            "secret key that is gone. Restore the key, or move the run to the newest version."
        )

    def filled(digests: Mapping[str, str]) -> dict[str, bytes]:
        return {name: contents[digest] for name, digest in digests.items() if digest in contents}

    own = {os.path.relpath(source.path, source.folder): source.text_digest}
    read = filled(manifest.read)
    if len(read) < len(manifest.read) and (archive := archives.archive_of(source.path)):
        with suppress(OSError):
            read = archives.unpack(archive, source.folder).others | read
    # Where read files are not stored they come from the live folder, which must then be listed.
    listings = manifest.listings if read.keys() >= manifest.read.keys() else {}
    files.add(filled(manifest.modules | own), read, listings, manifest.absent, manifest.links)
    files.templates = {dag_id: filled(named) for dag_id, named in manifest.templates.items()}
    return files


async def contents_for(source: Source, channel: Channel) -> dict[str, bytes]:
    """All that `fetch` will ask for, to be sent to a process along with its order."""
    contents = await channel.ask(GetFiles(sorted(_first_digests(source))))
    if lacking := _manifest_among(contents, source).digests() - contents.keys():
        return contents | await channel.ask(GetFiles(sorted(lacking)))
    return contents


def _first_digests(source: Source) -> set[str]:
    return {source.text_digest, source.manifest} - {""}


def _manifest_among(contents: Mapping[str, bytes], source: Source) -> Manifest:
    data = contents.get(source.manifest)
    return Manifest() if data is None else msgpack.decode(data, type=Manifest)


def _contents(source: Source, ask: Ask, digests: set[str]) -> dict[str, bytes]:
    try:
        return dict(ask(GetFiles(sorted(digests))))
    except RequestFailed as error:
        raise LoadFailed(f"The code of {source.path} could not be fetched: {error}") from None
