"""The formats that can be read. A new one is a module, and a line here."""

from __future__ import annotations

from .._storage.paths import Listing
from .format import Format
from .tfrecord.source import TFRECORD

# The first that recognises the files reads them. TFRecord files have no mark of their own, so they come last.
FORMATS = [
    TFRECORD,
]


def format_of(listing: Listing) -> Format:
    return next(each for each in FORMATS if each.recognises(listing))
