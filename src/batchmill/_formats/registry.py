"""The formats that can be read. A new one is a module, and a line here."""

from __future__ import annotations

from .._errors import Error, one_of
from .._storage.paths import Listing
from .arrow.opening import ARROW
from .datatrove import DATATROVE
from .format import Format, Request, TokenOptions
from .mds import MDS
from .megatron import MEGATRON
from .parquet import PARQUET
from .tfds import TFDS
from .tfrecord.source import TFRECORD
from .tokens import TOKENS
from .webdataset import WEBDATASET

# The first that recognises the files reads them. What none does is read as TFRecords, whose errors say what it may be.
FORMATS = [
    TFDS,
    TFRECORD,
    MEGATRON,
    DATATROVE,
    ARROW,
    MDS,
    WEBDATASET,
    PARQUET,
    TOKENS,
]


def format_of(listing: Listing, request: Request, name: str | None = None) -> Format:
    """The format of that `name`, or else of the files. It refuses a request that the format cannot serve."""
    if name is None and request.tokens != TokenOptions():
        name = TOKENS.name
    if name is not None:
        one_of("format", name, [each.name for each in FORMATS])
    found = next((f for f in FORMATS if (f.name == name if name else f.recognises(listing, request))), TFRECORD)
    if request.split is not None and not found.has_splits:
        raise Error(f"{listing.paths[0]} is read as {found.name}, which has no splits. Name the split's own files.")
    if request.salvage and not found.has_checksums:
        raise Error(f"{listing.paths[0]} is read as {found.name}, which has no checksums to find damage to skip by.")
    if request.tokens != TokenOptions() and found is not TOKENS:
        raise Error(f"A dtype, end or begin is for files that are only tokens, and not for {found.name}.")
    if request.window and request.stage is False:
        raise Error("window= stages a few files at a time, so it does not go with stage=False.")
    return found
