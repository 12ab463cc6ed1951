"""Finding every damaged place in a dataset."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._errors import Error
from .._kernels.codes import Words
from .indexing import Indexer
from .manifest import Manifest, finished_manifests
from .opening import TRUNCATED
from .paths import Paths, expand, missing_shards, prefix_of, shards_of
from .shard import Shard, for_each_file
from .storage import File
from .stream import Loss, read_chunks

_MOST_UNPARSED = 1000


@dataclass(frozen=True)
class Fault:
    file: str
    record: int | None
    byte: int | None
    message: str


@dataclass(frozen=True)
class Verdict:
    files: int
    records: int
    faults: list[Fault]


def verify(paths: Paths) -> Verdict:
    """Read every byte, trusting no index and changing nothing."""
    files, faults, manifests = expand(paths), [], dict[str, Manifest]()
    for prefix in sorted({prefix_of(file.path) for file in files}):
        faults += [Fault(prefix, None, None, gap) for gap in missing_shards(shards_of(prefix))]
        try:
            manifests |= finished_manifests({prefix})
        except Error as error:
            faults.append(Fault(prefix, None, None, str(error)))
    checked = for_each_file("verifying", files, lambda i: _check(files[i], manifests.get(prefix_of(files[i].path))))
    return Verdict(len(files), sum(count for count, _ in checked), faults + [f for _, found in checked for f in found])


def losses_in(file: File, expected: int) -> tuple[Words, list[Loss]]:
    """The CRCs of a file's sound frames, and its damaged places. It was written with `expected` records, if known.

    Among Examples, a sound frame that does not parse counts as damage. Among other messages it does not.
    """
    losses: list[Loss] = []
    unparsed: list[Loss] = []
    indexer, parts, size = Indexer(file.path, unparsed), [np.zeros(0, np.uint32)], 0
    for chunk in read_chunks(file, losses):
        parts.append(chunk.crcs)
        size = chunk.byte + int(chunk.offsets[-1])
        if len(unparsed) <= _MOST_UNPARSED:
            indexer.add(chunk)
    crcs = np.concatenate(parts)
    if not losses and len(crcs) < expected:
        losses.append(Loss(len(crcs), size, 0, TRUNCATED.format(expected)))
    are_examples = 2 * len(unparsed) < len(crcs) and len(unparsed) <= _MOST_UNPARSED
    return crcs, sorted(losses + unparsed * are_examples, key=lambda loss: loss.byte)


def _check(file: File, manifest: Manifest | None) -> tuple[int, list[Fault]]:
    try:
        crcs, losses = losses_in(file, manifest.records.get(file.name, 0) if manifest else 0)
        index = Shard.of(file).index_beside()
    except Error as error:
        return 0, [Fault(file.path, None, None, str(error))]
    faults = [Fault(file.path, loss.record, loss.byte, loss.describe(file.path)) for loss in losses]
    if not faults and index is not None and not np.array_equal(index.crcs, crcs):
        faults.append(
            Fault(
                file.path, None, None, f'{file.path} has changed since it was indexed. Run "batchmill index --force".'
            )
        )
    return len(crcs), faults
