"""Claiming the places of a build's outputs, and moving finished shards into them.

Each manifest is marked incomplete before the first shard moves and written for good after the last, so a reader
sees a dataset whole or gets an error, at whatever point the build is killed.
"""

from __future__ import annotations

import json
import os
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from .._errors import Error
from .._files import storage, writing
from .._files.backends import failure, is_remote
from .._records.manifest import Manifest, manifest_path, read_manifest, write_manifest
from .._records.paths import side_path
from .._records.shard import index_beside
from .job import Job, Output

_COMMITTING = "committing.json"


@dataclass(frozen=True)
class Finished:
    """An output's shards, as they lie in the build's folder, and its manifest."""

    output: Output
    shards: list[str]
    manifest: Manifest


def builds_folder(job: Job) -> str:
    return side_path(min(output.prefix for output in job.outputs.values()), ".build")


@contextmanager
def locked(job: Job) -> Iterator[None]:
    """Wait for any other build of these outputs. Object stores have no locks."""
    import filelock

    with ExitStack() as stack:
        for prefix in sorted(output.prefix for output in job.outputs.values()):
            if not is_remote(prefix):
                try:
                    os.makedirs(posixpath.dirname(path := side_path(prefix, ".lock")), exist_ok=True)
                    stack.enter_context(filelock.FileLock(path))
                except OSError as error:
                    raise failure(posixpath.dirname(prefix), error) from error
        yield


def _manifest(prefix: str) -> Manifest | None:
    with suppress(Error):  # A damaged one is replaced like any other.
        return read_manifest(prefix)
    return None


def can_reuse(job: Job) -> bool:
    """Whether every output is there in full, made with the same settings, and may be kept."""
    if job.overwrite or not job.reuse:
        return False
    for output in job.outputs.values():
        manifest = _manifest(output.prefix)
        if not (manifest and manifest.complete and output.metadata.items() <= manifest.metadata.items()):
            return False
        if not set(output.paths) <= {file.path for file in output.existing()}:
            return False
    return True


def refuse_overwriting(job: Job) -> None:
    """What an interrupted commit left behind does not count as a dataset."""
    if job.overwrite:
        return
    interrupted = json.loads(storage.read_if_present(f"{builds_folder(job)}/{_COMMITTING}") or b"[]")
    for output in job.outputs.values():
        manifest = _manifest(output.prefix)
        unfinished = posixpath.basename(output.prefix) in interrupted or (manifest and not manifest.complete)
        if not unfinished and (existing := output.existing()):
            made = ", made with other settings or by another program" if job.reuse else ""
            raise Error(f"{existing[0].path} exists{made}. Pass overwrite=True (--overwrite) to replace it.")
    for path in job.side_files:
        if not interrupted and storage.stat(path):
            raise Error(f"{path} exists. Write elsewhere, or pass overwrite=True (--overwrite) to replace it.")


def commit(job: Job, folder: str, finished: list[Finished], files: dict[str, bytes]) -> None:
    refuse_overwriting(job)
    names = [posixpath.basename(each.output.prefix) for each in finished]
    writing.write_bytes(f"{builds_folder(job)}/{_COMMITTING}", json.dumps(names).encode())
    for each in finished:
        write_manifest(each.output.prefix, Manifest(complete=False))
    present = {file.name for file in storage.files_in(folder)}
    for each in finished:
        for old in each.output.existing():
            writing.remove(old.path)
            writing.remove(index_beside(old.path))
        if each.output.twin:
            writing.remove(manifest_path(each.output.twin.prefix))
        for name, path in zip(each.shards, each.output.paths, strict=True):
            if f"{name}.index" in present:
                writing.move(f"{folder}/{name}.index", index_beside(path))
            writing.move(f"{folder}/{name}", path)
    for path, data in files.items():
        writing.write_bytes(path, data)
    for each in finished:
        write_manifest(each.output.prefix, each.manifest)
    writing.remove(f"{builds_folder(job)}/{_COMMITTING}")
    writing.remove_folder(builds_folder(job))
