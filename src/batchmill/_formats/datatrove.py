"""datatrove's and nanotron's token files.

X.ds has the tokens, X.ds.index each document's end as a uint64, X.ds.loss a byte for each token that is 1 where it is
learned, and X.ds.metadata the tokenizer's name and the bytes in a token.
"""

from __future__ import annotations

import numpy as np

from .._errors import Error
from .._storage import storage
from .._storage.paths import Listing
from .._storage.storage import File
from .._storage.threads import for_each_file
from .folders.token_files import DATATROVE_FILES, DATATROVE_SIDES
from .format import Format
from .glance import Glance
from .request import Request
from .spans.indexed import TokenFile, TokenIndex
from .spans.source import SpanSource
from .verifying import Verdict, verify_each

_MOST_METADATA_BYTES = 4096


def _recognises(glance: Glance) -> bool:
    return any(file.name.endswith(".ds") for found in glance.listing.found.values() for file in found.files)


def metadata_of(data: File) -> tuple[str | None, int | None]:
    """The tokenizer's name and the bytes in a token, as far as they are recorded."""
    if (file := storage.stat(f"{data.path}.metadata")) is None:
        return None, None
    line = file.read(0, min(file.size, _MOST_METADATA_BYTES)).decode(errors="replace").partition("\n")[0].strip()
    name, _, width = line.rpartition("|")
    if width in ("2", "4"):
        return name or None, int(width)
    return line or None, None


def _token_file(data: File) -> tuple[TokenFile, File | None, str | None]:
    """The tokens, their mask, and the tokenizer's name."""
    if (index := storage.stat(f"{data.path}.index")) is None:
        raise Error(f"{data.path}.index is missing. Without it, read_tokens() can find the documents by their end=.")
    if index.size % 8:
        raise Error(f"{index.path} is cut short: its {index.size:,} bytes are not a whole number of entries.")
    tokens = int.from_bytes(index.read(max(0, index.size - 8), index.size), "little")
    tokenizer, stated = metadata_of(data)
    loss = storage.stat(f"{data.path}.loss")
    width = stated or (4 if data.size == 4 * tokens > 0 else 2)
    if data.size != tokens * width:
        raise Error(
            f"{data.path} is cut short, or is not the data of {index.name}: it has {data.size:,} bytes, but the index "
            f"has {tokens:,} tokens."
        )
    return TokenFile(data, np.dtype(f"u{width}"), index.size // 8, index, 0, has_ends=True), loss, tokenizer


def _fault_of_mask(file: TokenFile, mask: File | None) -> str | None:
    if mask is None:
        return f"{file.data.path}.loss is missing, though other files have one" if file.tokens else None
    if mask.size != file.tokens:
        return f"{mask.path} is cut short or damaged: it has {mask.size:,} bytes, for {file.tokens:,} tokens"
    return None


def _data_files(listing: Listing) -> list[File]:
    return [file for file in listing.files() if not file.name.endswith(DATATROVE_SIDES)]


def _open(listing: Listing, request: Request) -> SpanSource:
    data = _data_files(listing)
    if not data:
        raise Error(f"{listing.paths[0]} names no .ds file.")
    opened = for_each_file("opening", data, lambda number: _token_file(data[number]), light=True)
    files = [file for file, _, _ in opened]
    masks = [mask for _, mask, _ in opened]
    faults = list(filter(None, map(_fault_of_mask, files, masks)))
    if faults and any(masks) and request.indexes == "distrust":
        raise Error(f"{faults[0]}.")
    unfit = {"loss_mask": faults[0]} if faults else {}
    index = TokenIndex(files, request)
    columns = {}
    names = ["input_ids", "loss_mask"] if any(masks) else ["input_ids"]
    for name in request.chosen_columns(names, unfit):
        if name == "input_ids":
            columns[name] = index.column(data, [file.dtype for file in files])
        else:
            mask_files = [mask or file for mask, file in zip(masks, data, strict=True)]  # An empty file may lack one.
            columns[name] = index.column(mask_files, [np.dtype(bool)] * len(data))
    tokenizer = next((name for _, _, name in opened if name), None)
    return SpanSource(data, index.firsts, columns, request, [file.index for file in files], tokenizer)


def _verify(listing: Listing, request: Request) -> Verdict:
    checked = "that the documents lie end to end and fill each file and mask"
    return verify_each(_data_files(listing), _open, request, checked)


DATATROVE = Format("datatrove", _recognises, _open, _verify, DATATROVE_FILES)
