"""A dataset of Basenji-format records: raw DNA and float16 targets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._columns.column import Array, Target, constant
from .._dataset import Dataset
from .._digest import digest
from .._errors import Error
from .._formats.request import Request
from .._formats.tfrecord.decoding import Decoder
from .._formats.tfrecord.fields import Catalogue
from .._formats.tfrecord.finding import unfinished
from .._formats.tfrecord.opening import open_files
from .._formats.tfrecord.store import Store
from .._kernels.codes import Bytes, Ints
from .._opening.from_arrays import from_arrays
from .._schema import Feature, element_shape, fixed_length
from .._sources.source import Provenance, Purpose, Source, StoredSource, Windows
from .._storage.fileset import FileSet
from .._storage.paths import Listing
from ._dna import N, indices_of_one_hot, on_strand
from ._fasta import Genome
from ._tables import Interval, Track, strand_pairs

_MOST_MISMATCHES = 0.1  # between stored DNA and the FASTA's, which another assembly far exceeds


class Basenji(Dataset):
    """`tracks` has the rows of targets.txt that the columns of "target" stand for."""

    tracks: list[Track]

    @property
    def strand_pairs(self) -> list[int]:
        """For each column of "target", that of the other strand. `reverse_complement` takes this."""
        if not self.tracks:
            raise Error("There is no targets.txt to say which tracks are stranded.")
        return strand_pairs(self.tracks)


class BasenjiRecords(StoredSource):
    """The source behind `Basenji`. `choose` and `locate` finish it, before it is handed out."""

    def __init__(self, paths: list[str], statistics: dict[str, Any], window: int | None) -> None:
        opened = open_files(Listing(paths), Request(window=window))
        for prefix, manifest in opened.manifests.items():
            if not manifest.complete:  # Its shards could be read, but the tables beside them may be the old ones.
                raise unfinished(prefix)
        self.store = Store(opened.shards, opened.indexes, window)
        catalogue = Catalogue(opened.indexes, self.store.describe)
        self._length = statistics["seq_length"]
        self._width = statistics["num_targets"]
        names = ["sequence", "target", *(["umap"] if "umap" in catalogue.names else [])]
        self._fields = {name: catalogue.field(name, Feature("bytes", ())) for name in names}
        # statistics.json is unreliable on the encoding and the bins, so the first record's sizes decide.
        sizes = {name: int(catalogue.field(name, Feature("uint8", raw=True)).lengths[:1].sum()) for name in names}
        bins = sizes["target"] // 2 // self._width
        is_one_hot = sizes["sequence"] > self._length
        stored = {
            "sequence": Feature("uint8", (self._length, 4) if is_one_hot else (self._length,), raw=True),
            "target": Feature("float16", (bins, self._width), raw=True),
            "umap": Feature("bool" if sizes.get("umap") == bins else "uint8", (sizes.get("umap", 0),), raw=True),
        }
        self.stored = {name: catalogue.field(name, stored[name]).feature for name in names}
        self.schema: dict[str, Feature] = {name: Feature(f.dtype, f.shape) for name, f in self.stored.items()}
        self.schema["sequence"] = Feature("uint8", (self._length,))
        self._columns: Ints | None = None
        self._intervals: list[Interval] = []
        self._coordinates: Source | None = None
        self._genome: Genome | None = None

    def choose(self, columns: list[int] | None) -> None:
        if columns is not None:
            self._columns = np.array(columns, np.int64)
            self.schema["target"] = Feature("float16", (self.stored["target"].shape[0], len(columns)))

    def locate(self, intervals: list[Interval], genome: Genome | None, length: int, stranded: bool) -> None:
        """Give each record its interval. Unless they are `stranded`, all were stored on the plus strand."""
        if not stranded:
            intervals = [interval._replace(strand="+") for interval in intervals]
        self._genome = genome
        self._intervals = list(map(genome.located, intervals)) if genome else intervals
        starts = np.array([interval.start for interval in intervals], np.int64)
        ends = np.array([interval.end for interval in intervals], np.int64)
        columns = {"chrom": [i.chrom for i in intervals], "start": starts, "end": ends}
        if stranded:
            columns["strand"] = [interval.strand for interval in intervals]
        self._coordinates = from_arrays(columns | {"sequence_start": _centred(starts, ends, length)})._source
        self.schema |= {"sequence": Feature("uint8", (length,)), **self._coordinates.schema}

    def __len__(self) -> int:
        return len(self.store)

    def describe(self, example: int) -> str:
        return self.store.describe(example)

    def file_sets(self) -> list[FileSet]:
        return [self.store.files]

    def windows(self) -> Windows | None:
        return self.store.windows()

    def provenance(self) -> list[Provenance]:
        return [self.store.provenance()]

    def lengths(self, name: str) -> Array:
        return constant(fixed_length(self.schema[name]) or 0, len(self))

    def fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        if self._coordinates is not None:
            self._coordinates.fetch(examples, None).fill({n: t for n, t in targets.items() if n not in self.stored})
        fields = {name: field for name, field in self._fields.items() if name in targets}
        if not fields:
            return

        def read(part: slice) -> None:
            for name, strings in Decoder(self.store, examples[part]).views(fields).items():
                for i, data in enumerate(strings, part.start):
                    values = data.view(self.stored[name].dtype).reshape(-1, *element_shape(self.stored[name]))
                    if name == "sequence":
                        values = self._sequence(int(examples[i]), values)
                    elif name == "target" and self._columns is not None:
                        values = values.take(self._columns, axis=1)  # straight from the bytes that were read
                    targets[name].only(slice(i, i + 1)).copy_from(values, np.zeros(1, np.int64))

        self.store.read_in_portions(examples, read)

    def _sequence(self, example: int, stored: Array) -> Bytes:
        try:
            bases = indices_of_one_hot(stored) if stored.ndim == 2 else stored
            if bases.max(initial=0) > N:
                raise Error(f"{bases.max()} is not the index of a base.")
        except Error as error:
            raise Error(f"{self.describe(example)}: feature 'sequence': {error}") from None
        if self._genome is None:
            return bases
        chrom, start, end, *_ = self._intervals[example]
        strand = self._intervals[example].strand
        length = fixed_length(self.schema["sequence"]) or 0
        own = _centred(start, end, len(bases))
        wanted = _centred(start, end, length)
        low = min(own, wanted)
        around = self._genome.bases(chrom, low, max(own + len(bases), wanted + length))
        same_span = on_strand(around[own - low :][: len(bases)], strand)
        if np.count_nonzero((same_span != bases) & (same_span != N) & (bases != N)) > _MOST_MISMATCHES * len(bases):
            raise Error(
                f"{self.describe(example)}: its DNA is not that at {chrom}:{own:,} in {self._genome.path}. "
                "Is that another assembly?"
            )
        return on_strand(around[wanted - low :][:length], strand)

    def fingerprint(self, purpose: Purpose = "state") -> str:
        if purpose != "cache":
            return self.store.fingerprint
        columns = None if self._columns is None else self._columns.tolist()
        return digest([self.store.fingerprint, columns, self._genome and self._genome.key])


def _centred(start: Any, end: Any, length: int) -> Any:
    """A BED row covers the input in Basenji2 and only the target in Borzoi, but the centre is the same."""
    return start - (length - (end - start)) // 2
