"""The places that a build writes to: whether they are free, and the folders that it works in."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .._errors import Error
from .._formats.manifest import Manifest, manifest_unless_damaged, read_manifest
from .._machine import taking_turns
from .._storage import storage, writing
from .._storage.backends import is_remote
from .._storage.paths import side_path
from .job import Job

UNFINISHED_NOTE = "committing.json"  # In a build's folder, it says that the outputs there are its own doing.


def builds_folder(job: Job) -> str:
    return side_path(min(output.prefix for output in job.outputs.values()), ".build")


@contextmanager
def after_other_builds(job: Job) -> Iterator[None]:
    """Wait for any other build of these outputs, where locks work. Where they do not, `commit` keeps them apart."""
    with ExitStack() as stack:
        for prefix in sorted(output.prefix for output in job.outputs.values()):
            if not is_remote(prefix):
                stack.enter_context(taking_turns(Path(side_path(prefix, ".lock"))))
        yield


def manifest_at(prefix: str) -> Manifest | None:
    with suppress(Error):  # A damaged one is replaced like any other.
        return read_manifest(prefix)
    return None


def folders_in_use(job: Job) -> set[str]:
    """The folders of builds whose commit has begun. They hold shards of the current dataset."""
    prefixes = [each.prefix for output in job.outputs.values() for each in (output, output.twin) if each]
    manifests = {prefix: manifest_unless_damaged(prefix) for prefix in prefixes}
    return {m.moving.folder_beside(prefix) for prefix, m in manifests.items() if m and m.moving}


def remove_other_builds(job: Job, own_folder: str) -> None:
    builds = builds_folder(job)
    others = {f"{builds}/{name}" for name in storage.folders_in(builds)} - {own_folder}
    if not others:
        return
    for folder in others - folders_in_use(job):
        writing.remove_folder(folder)


def can_reuse(job: Job) -> bool:
    """Whether every output is there in full, made with the same settings, and may be kept."""
    if job.overwrite or not job.reuse:
        return False
    for output in job.outputs.values():
        manifest = manifest_at(output.prefix)
        if not (manifest and manifest.complete and output.metadata.items() <= manifest.metadata.items()):
            return False
        if not set(output.paths) <= {file.path for file in output.existing()}:
            return False
    return True


def refuse_overwriting(job: Job) -> None:
    """What an interrupted commit left behind does not count as a dataset, unless it had replaced one."""
    if job.overwrite:
        return
    interrupted = json.loads(storage.read_if_present(f"{builds_folder(job)}/{UNFINISHED_NOTE}") or b"[]")
    for output in job.outputs.values():
        manifest = manifest_at(output.prefix)
        is_unfinished = manifest and not manifest.complete and not (manifest.moving and manifest.moving.replaces)
        is_free = posixpath.basename(output.prefix) in interrupted or is_unfinished
        if not is_free and (existing := output.existing()):
            made = ", made with other settings or by another program" if job.reuse else ""
            raise Error(f"{existing[0].path} exists{made}. Pass overwrite=True (--overwrite) to replace it.")
    for path in job.side_files:
        if not interrupted and storage.stat(path):
            raise Error(f"{path} exists. Write elsewhere, or pass overwrite=True (--overwrite) to replace it.")
