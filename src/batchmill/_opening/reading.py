"""`read`: a dataset of files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from .._dataset import Dataset
from .._errors import names_in, one_of, whole_number
from .._formats.format import Request
from .._formats.table import format_of
from .._schema import Feature, checked_schema
from .._storage.access import Access, StorageOptions
from .._storage.paths import Listing, Paths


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
    request = Request(
        columns=None if columns is None else names_in("columns", columns),
        features=checked_schema(features),
        salvage=on_corrupt == "skip",
        window=None if window is None else whole_number("window", window),
    )
    with Access(storage_options).applied():
        listing = Listing(paths)
        return Dataset._over(format_of(listing).open(listing, request))
