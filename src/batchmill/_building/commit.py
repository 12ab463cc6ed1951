"""Putting a build's finished shards in the place of the old ones, so that no kill can lose both.

1. The shards lie finished and synced in the build's folder. The old dataset is untouched.
2. The manifest is replaced by one that says where the new shards are. This one write is the commit: from here on a
   reader gets the new dataset, taking each shard from the build's folder or from its final place.
3. The shards are moved, and old ones with other names are deleted.
4. The manifest is marked complete, and the build's folder is deleted.

No lock is needed. Of two builds that commit at once, the one that wrote the manifest last goes on, and the other
stops at its next move. Each checks that the shards in place are its own before it calls them complete.
"""

from __future__ import annotations

import json
import posixpath
from contextlib import suppress
from dataclasses import dataclass, replace

from .._errors import Error
from .._formats.manifest import Manifest, Moving, manifest_path, manifest_unless_damaged, write_manifest
from .._formats.tfrecord.shard import file_id_of, index_beside
from .._formats.written import formats_at
from .._storage import storage, writing
from .._storage.storage import File
from .._storage.threads import for_each_file
from . import places
from .job import Job
from .output import Output


@dataclass(frozen=True)
class Finished:
    """The files of an output's shards, by their names in the build's folder, and its manifest."""

    output: Output
    shards: list[str]
    manifest: Manifest


def commit(job: Job, folder: str, finished: list[Finished], side_files: dict[str, bytes]) -> None:
    present = {file.name: file for file in storage.files_in(folder)}
    commits = [_Commit(each, folder, present) for each in finished]
    places.refuse_overwriting(job)
    superseded = places.folders_in_use(job)
    note = f"{places.builds_folder(job)}/{places.UNFINISHED_NOTE}"
    if not job.overwrite:  # so that running it again is not refused, whichever outputs were complete by then
        writing.write_bytes(note, json.dumps([posixpath.basename(each.output.prefix) for each in finished]).encode())
    for each in commits:
        each.begin()
    for each in commits:
        each.move_shards()
    for path, data in side_files.items():
        writing.write_bytes(path, data, durable=True)
    for each in commits:
        each.complete()
    for old in sorted(superseded | {folder}):
        writing.remove_folder(old)
    writing.remove(note)
    writing.remove_if_empty(places.builds_folder(job))


class _Commit:
    """The steps for one output."""

    def __init__(self, finished: Finished, folder: str, present: dict[str, File]) -> None:
        self._output = finished.output
        self._manifest = finished.manifest
        self._folder = folder
        self._present = present
        if not present.keys() >= set(finished.shards):
            raise self._overtaken()
        file_ids = _file_ids([present[name] for name in finished.shards])
        names = map(posixpath.basename, self._output.paths)
        shards = dict(zip(names, zip(finished.shards, file_ids, strict=True), strict=True))
        earlier = manifest_unless_damaged(self._output.prefix)
        interrupted = earlier and earlier.moving  # If so, the files that are there may be its own.
        replaces = interrupted.replaces if interrupted else bool(self._output.existing())
        self._moving = Moving("/".join(folder.split("/")[-2:]), shards, replaces)
        # Until the old files are deleted, the manifest must name their formats, or they would be taken for the user's.
        known_without_manifest = formats_at(None)
        self._former_formats = tuple(sorted(formats_at(earlier) - known_without_manifest - {self._output.format}))
        self._manifest_file: File | None = None

    def begin(self) -> None:
        manifest = replace(self._manifest, complete=False, moving=self._moving, former_formats=self._former_formats)
        writing.sync_folder(posixpath.dirname(self._folder))
        write_manifest(self._output.prefix, manifest)
        if (twin := self._output.twin) and twin.existing():
            write_manifest(twin.prefix, manifest)

    def _remove_old_indexes(self) -> None:
        """Other tools know no manifest. They should miss an index, and not read new values by an old one."""
        file_ids = self._moving.file_ids()
        for old in self._output.existing():
            if old.name.endswith(self._output.endings[-1]) and file_id_of(old) != file_ids.get(old.name):
                self._check_turn()
                writing.remove(old.path)

    def move_shards(self) -> None:
        if len(self._output.endings) > 1:
            self._remove_old_indexes()
        for path, (name, _) in zip(self._output.paths, self._moving.shards.values(), strict=True):
            self._check_turn()
            with suppress(FileNotFoundError):  # A build of the very same shards may have moved them already.
                if f"{name}.index" in self._present:
                    writing.move(f"{self._folder}/{name}.index", index_beside(path))
                else:
                    writing.remove(index_beside(path))
            with suppress(FileNotFoundError):
                writing.move(f"{self._folder}/{name}", path)
        writing.sync_folder(posixpath.dirname(self._output.prefix))
        own = set(self._output.paths)
        for old in self._output.existing():
            if old.path not in own:
                self._check_turn()
                writing.remove(index_beside(old.path))
                writing.remove(old.path)
        writing.sync_folder(posixpath.dirname(self._output.prefix))
        if self._output.twin:
            writing.remove(manifest_path(self._output.twin.prefix))

    def complete(self) -> None:
        self._check_turn()
        if not self._is_in_place():
            raise self._overtaken()
        write_manifest(self._output.prefix, self._manifest)

    def _is_in_place(self) -> bool:
        files = self._output.existing()
        return dict(zip((file.name for file in files), _file_ids(files), strict=True)) == self._moving.file_ids()

    def _check_turn(self) -> None:
        """Stop if a build of other shards has written the manifest since this one did."""
        file = storage.stat(manifest_path(self._output.prefix))
        if file is not None and file == self._manifest_file:
            return
        latest = places.manifest_at(self._output.prefix)
        if latest and latest.moving:
            has_own_shards = latest.moving.file_ids() == self._moving.file_ids()
        else:
            has_own_shards = self._is_in_place()
        if not has_own_shards:
            raise self._overtaken()
        self._manifest_file = file

    def _overtaken(self) -> Error:
        return Error(f"Another build wrote {self._output.prefix} at the same time. Run this one again if it is wanted.")


def _file_ids(files: list[File]) -> list[str]:
    return for_each_file("committing", files, lambda number: file_id_of(files[number]), light=True)
