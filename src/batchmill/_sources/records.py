"""Datasets of TFRecord files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from .._columns.column import Array, Target, constant
from .._columns.lengths import lengths_at
from .._errors import Error, names_in, one_of
from .._files.access import Access, StorageOptions
from .._files.fileset import FileSet
from .._kernels.codes import Ints
from .._records.decoding import Decoder
from .._records.encoding import encode_payloads
from .._records.fields import Catalogue, Field
from .._records.indexing import Indexer
from .._records.opening import Opened, open_files
from .._records.paths import Paths
from .._records.store import Store
from .._schema import Feature, Schema, checked_schema, fixed_length
from .._threads import cached_property
from .dataset import Dataset


class InFiles(Dataset):
    """A dataset with an example for each record of a store."""

    _store: Store

    def __len__(self) -> int:
        return len(self._store)

    @cached_property
    def _identity(self) -> str:
        return self._store.fingerprint()

    def _fingerprint(self, thorough: bool = False) -> str:
        return self._identity

    def _files(self) -> list[FileSet]:
        if self._store.window:
            raise Error(
                "A dataset read with window= goes to Loader as it is: it cannot be selected, repeated or mixed."
            )
        return [self._store.files]

    def _windowed(self) -> Store | None:
        return self._store if self._store.window else None

    def _describe(self, example: int) -> str:
        return self._store.describe(example)


class Records(InFiles):
    def __init__(self, store: Store, fields: dict[str, Field], damage: dict[str, int]) -> None:
        self._store, self._fields, self._lost = store, fields, damage
        self._schema = {name: field.presented for name, field in fields.items()}

    @staticmethod
    def of(opened: Opened, declared: Schema, columns: Sequence[str] | None, window: int | None = None) -> Records:
        store = Store(opened.shards, opened.indexes, window)
        fields = Catalogue(opened.indexes, store.describe).fields(opened.schema, declared, columns)
        losses = [loss for _, loss in opened.losses()]
        damage = {"damaged_records": sum(x.records for x in losses), "damaged_bytes": sum(x.size for x in losses)}
        return Records(store, fields, damage)

    @staticmethod
    def of_payloads(payloads: list[bytes], features: Schema) -> Records:
        """Serialised Examples in memory. `features` describes some that they may have."""
        chunk, indexer = encode_payloads(payloads), Indexer("examples")
        indexer.add(chunk)
        store = Store.in_memory("examples", chunk, index := indexer.finish())
        catalogue = Catalogue([index], store.describe)
        return Records(store, {name: catalogue.field(name, features.get(name)) for name in catalogue.names}, {})

    def _lengths(self, name: str) -> Array:
        length = fixed_length(self._schema[name])
        return self._fields[name].lengths[:] if length is None else constant(length, len(self))

    def _lengths_of(self, name: str, feature: Feature, examples: Ints) -> Ints:
        length = fixed_length(feature)
        return lengths_at(self._fields[name].lengths, examples) if length is None else np.full(len(examples), length)

    def _fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        def read(part: slice) -> None:
            Decoder(self._store, examples[part]).fill(self._fields, {n: t.only(part) for n, t in targets.items()})

        self._store.read_in_portions(examples, read)

    def _damage(self) -> dict[str, int]:
        return self._lost


def read(
    paths: Paths,
    *,
    columns: Sequence[str] | None = None,
    features: Mapping[str, Feature] | None = None,
    on_corrupt: Literal["raise", "skip"] = "raise",
    window: int | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Open TFRecord files of `Example`s or `SequenceExample`s: plain, gzip or zlib.

    `paths` is a file, folder, glob or URL, a prefix as given to `write`, or a list of those. `columns` chooses
    features, and `features` says how to read some of them. The rest come back as they were written or, from other
    people's files, as lists of int64, float32 or bytes.

    With `on_corrupt="skip"`, damaged places are passed over and counted. With `window`, a loader stages that many
    compressed or remote files at a time, and each rank only its own. `storage_options` go to fsspec, for URLs.
    """
    one_of("on_corrupt", on_corrupt, ("raise", "skip"))
    chosen = None if columns is None else names_in("columns", columns)
    with Access(storage_options).applied():
        opened = open_files(paths, salvage=on_corrupt == "skip", stage=window is None)
    return Records.of(opened, checked_schema(features), chosen, window)
