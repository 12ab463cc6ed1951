"""Finding every damaged place in a dataset."""

from __future__ import annotations

import numpy as np

from ..._errors import Error
from ..._kernels.codes import Words
from ..._storage.paths import Listing, prefix_of
from ..._storage.threads import for_each_file
from ..manifest import Manifest, read_manifest
from ..request import Request
from ..verifying import Fault, Verdict, gaps_among
from .finding import unfinished, with_promise
from .index import Index
from .indexing import Indexer
from .shard import Shard, ShardIndexing
from .stream import Loss, RecordFile, read_chunks

_MOST_UNPARSED = 1000


def verify(listing: Listing, request: Request) -> Verdict:
    """Read every byte, trusting no index and changing nothing."""
    files = listing.files()
    faults = gaps_among(files)
    manifests: dict[str, Manifest | None] = {}
    for prefix in sorted({prefix_of(file.path) for file in files}):
        try:
            manifest = read_manifest(prefix)
            if manifest and not manifest.complete:
                raise unfinished(prefix)
            manifests[prefix] = manifest
        except Error as error:
            faults.append(Fault(prefix, None, None, str(error)))
    promised = [with_promise(file, prefix_of(file.path), manifests.get(prefix_of(file.path))) for file in files]
    return verdict_of(for_each_file("verifying", files, lambda number: check_records(promised[number])), faults)


def verdict_of(checked: list[tuple[int, list[Fault]]], other_faults: list[Fault]) -> Verdict:
    """From what `check_records` says of each file."""
    faults = other_faults + [fault for _, found in checked for fault in found]
    return Verdict(len(checked), sum(count for count, _ in checked), faults, "every record's checksums")


def losses_in(file: RecordFile) -> tuple[Words, list[Loss]]:
    """The CRCs of a file's sound frames, and its damaged places.

    Among Examples, a sound frame that does not parse counts as damage. Among other messages it does not.
    """
    losses: list[Loss] = []
    unparsed: list[Loss] = []
    indexer = Indexer(file.path, unparsed)
    parts = [np.zeros(0, np.uint32)]
    for chunk in read_chunks(file, losses):
        parts.append(chunk.crcs)
        if len(unparsed) <= _MOST_UNPARSED:
            indexer.add(chunk)
    crcs = np.concatenate(parts)
    if 2 * len(unparsed) < len(crcs) and len(unparsed) <= _MOST_UNPARSED:
        losses += unparsed
    return crcs, sorted(losses, key=lambda loss: loss.byte)


def check_records(file: RecordFile) -> tuple[int, list[Fault]]:
    """The number of a file's sound records, and its faults."""
    try:
        crcs, losses = losses_in(file)
        faults = [Fault(file.path, loss.record, loss.byte, loss.describe(file.path)) for loss in losses]
        only_crcs = Index(np.zeros(0, np.int64), crcs, {})
        of_index = None if faults else ShardIndexing(Shard.of(file)).fault_beside(only_crcs)
    except Error as error:
        return 0, [Fault(file.path, None, None, str(error))]
    if of_index is not None:
        faults.append(Fault(file.path, None, None, of_index))
    return len(crcs), faults
