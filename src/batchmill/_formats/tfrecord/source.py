"""The examples in TFRecord files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..._columns.column import Target, constant
from ..._columns.lengths import Lengths
from ..._kernels.codes import Ints
from ..._schema import Schema, fixed_length
from ..._sources.blocks import fill_from_whole
from ..._sources.source import Provenance, Purpose, StoredSource, Windows
from ..._storage.fileset import FileSet
from ..frames import RecordChunk
from .decoding import Decoder
from .encoding import encode_payloads
from .fields import Catalogue, Field
from .indexing import Indexer
from .opening import Opened
from .store import Store


class Records(StoredSource):
    """A source with an example for each record of a store."""

    def __init__(self, store: Store, fields: dict[str, Field], tokenizer: str | None = None) -> None:
        self._store = store
        self._fields = fields
        self._tokenizer = tokenizer
        self.schema = {name: field.presented for name, field in fields.items()}

    @staticmethod
    def of(opened: Opened, declared: Schema, columns: Sequence[str] | None, window: int | None = None) -> Records:
        store = Store(opened.shards, opened.indexes, window)
        fields = Catalogue(opened.indexes, store.describe, store.key).fields(opened.schema, declared, columns)
        return Records(store, fields, opened.tokenizer)

    @staticmethod
    def of_payloads(payloads: list[bytes], features: Schema) -> Records:
        """Serialised Examples in memory. `features` describes some that they may have."""
        return Records.of_chunk(encode_payloads(payloads), features)

    @staticmethod
    def of_chunk(chunk: RecordChunk, features: Schema) -> Records:
        """Likewise, in frames that fill the chunk's data."""
        indexer = Indexer("examples")
        indexer.add(chunk)
        store = Store.in_memory("examples", chunk, index := indexer.finish())
        catalogue = Catalogue([index], store.describe)
        return Records(store, {name: catalogue.field(name, features.get(name)) for name in catalogue.names})

    def __len__(self) -> int:
        return len(self._store)

    def lengths(self, name: str) -> Lengths:
        length = fixed_length(self.schema[name])
        return self._fields[name].lengths if length is None else constant(length, len(self))

    def fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        if any(target.skips is not None and target.skips.any() for target in targets.values()):
            fill_from_whole(self, examples, targets)  # A record's CRC covers all of it.
            return

        def read(part: slice) -> None:
            Decoder(self._store, examples[part]).fill(self._fields, {n: t.only(part) for n, t in targets.items()})

        self._store.read_in_portions(examples, read)

    def string_bytes(self, examples: Ints, name: str) -> Ints:
        """The index knows only the size of a whole record."""
        return self._store.sizes(examples)

    def fingerprint(self, purpose: Purpose = "state") -> str:
        return self._store.fingerprint

    def describe(self, example: int) -> str:
        return self._store.describe(example)

    def file_sets(self) -> list[FileSet]:
        return [self._store.files]

    def windows(self) -> Windows | None:
        return self._store.windows()

    def provenance(self) -> list[Provenance]:
        return [self._store.provenance(self._tokenizer)]
