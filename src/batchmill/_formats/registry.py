"""The formats that can be read. A new one is a module, and a line here."""

from __future__ import annotations

from .._errors import Error, one_of
from .._storage.paths import Listing
from .arrow.opening import ARROW
from .datatrove import DATATROVE
from .folders.archives import TAR_NAME, download_logs
from .folders.parquet_and_arrow import PARQUET_NAME
from .format import Format
from .glance import Glance
from .mds import MDS
from .megatron import MEGATRON
from .parquet import PARQUET
from .request import Request, TokenOptions
from .tfds import TFDS
from .tfrecord.format import TFRECORD
from .tokens import TOKENS
from .webdataset import WEBDATASET

# The first that recognises the files reads them.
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
WRITERS = {each.name: each.writer for each in FORMATS if each.writer}


def recognised(glance: Glance) -> Format | None:
    return next((each for each in FORMATS if each.recognises(glance)), None)


def _recognised_below(glance: Glance) -> Format | None:
    """For a folder with no data of its own. Parquet files decide there, unless they are only logs."""
    if glance.first_file is not None:
        return None
    below = glance.below()
    logs = download_logs(below.files)
    if any(PARQUET_NAME.search(file.name) and file not in logs for file in below.files):
        return PARQUET
    return recognised(below)


def _likeliest(glance: Glance) -> Format:
    """If the first file is of no known format. The errors of TFRecords say what else it may be."""
    has_tars = any(TAR_NAME.search(file.name) for file in glance.listing.in_folders())
    return WEBDATASET if has_tars else TFRECORD


def format_of(listing: Listing, request: Request, name: str | None = None) -> Format:
    """The format of that `name`, or else of the files. It refuses a request that the format cannot serve."""
    if name is None and request.tokens != TokenOptions():
        name = TOKENS.name
    if name is not None:
        by_name = {each.name: each for each in FORMATS}
        one_of("format", name, by_name)
        found = by_name[name]
    else:
        glance = Glance(listing, request)
        found = recognised(glance) or _recognised_below(glance) or _likeliest(glance)
    if request.salvage and not found.can_salvage:
        raise Error(f"{listing.paths[0]} is read as {found.name}, which has no checksums to find damage to skip by.")
    if request.tokens != TokenOptions() and found is not TOKENS:
        raise Error(f"A dtype, end or begin is for files that are only tokens, and not for {found.name}.")
    if request.window and request.stage is False:
        raise Error("window= stages a few files at a time, so it does not go with stage=False.")
    return found
