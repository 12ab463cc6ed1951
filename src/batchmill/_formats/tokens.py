"""Files that are only tokens: nanoGPT's, llm.c's, dolma's and OLMo's, and real .npy files."""

from __future__ import annotations

import csv
import io
import struct
from dataclasses import dataclass, replace
from tokenize import TokenError
from typing import Any

import numpy as np

from .._columns.column import Array, compact, offsets_of
from .._errors import Error, warn
from .._kernels.codes import Ints
from .._schema import Feature
from .._storage import cache, storage
from .._storage.backends import has_query
from .._storage.fileset import FileSet
from .._storage.paths import Listing
from .._storage.staging import PlainFile, key_of_file
from .._storage.storage import File
from .._storage.text import lines_of
from .._storage.threads import for_each_file
from .._threads import check_stop
from .datatrove import metadata_of
from .folders.calls import as_before
from .folders.token_files import BARE_TOKENS, masks_in_order
from .format import Format
from .glance import Glance
from .request import Request, TokenOptions
from .side_files import making_sense_of
from .spans.column import SpanColumn
from .spans.index import FileIndex, Spans
from .spans.joining import joined_column
from .spans.scanning import files_as_indexed, indexes_of, opened_for_scan, read_exactly, sample_digest
from .spans.source import SpanSource
from .verifying import Verdict, verify_each

_NUMPY_MAGIC = b"\x93NUMPY"
_AUTOMODEL_MAGIC = struct.pack("<i", 278895051)  # NeMo Automodel has llm.c's header
# Each with the widths that it allows.
_LLMC_MAGICS = {struct.pack("<i", 20240520): (2, 4), struct.pack("<i", 20240801): (4,), _AUTOMODEL_MAGIC: (2, 4)}
_LLMC_HEADER_BYTES = 1024
_HEAD_BYTES = 1 << 14  # more than NumPy allows a header
_SCANNED_BYTES = 8 << 20
_HEADED = " after a header"


@dataclass(frozen=True)
class _Layout:
    """The tokens run from byte `start` to the file's end. `edges` are those of the documents, if they are stated."""

    dtype: np.dtype[Any] | None = None
    start: int = 0
    edges: Ints | None = None


def _listing_of_documents(file: File) -> File | None:
    is_bare = file.path.endswith(".npy") and not has_query(file.path)
    return storage.stat(file.path.removesuffix(".npy") + ".csv.gz") if is_bare else None


def _recognises(glance: Glance) -> bool:
    has_arrays = any(file.name.endswith(".npy") for file in glance.files)
    return has_arrays or glance.first_bytes.startswith((_NUMPY_MAGIC, *_LLMC_MAGICS))


def _numpy_layout(file: File, head: bytes, kinds: str = "iu") -> _Layout:
    stream = io.BytesIO(head)
    with making_sense_of(file.path):
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        try:
            shape, is_transposed, dtype = read(stream)
        except (SyntaxError, TokenError) as error:
            raise ValueError("its header cannot be parsed") from error
    if dtype.kind not in kinds or not dtype.isnative or is_transposed or len(shape) not in (1, 2) or min(shape) < 0:
        raise Error(f"{file.path} holds {dtype} of shape {shape}, and not tokens or rows of them. See from_arrays().")
    tokens = shape[0] * (shape[1] if len(shape) == 2 else 1)
    if (size := stream.tell() + tokens * dtype.itemsize) != file.size:
        raise Error(f"{file.path} is cut short or damaged: it has {file.size:,} bytes, but its header says {size:,}.")
    return _Layout(dtype, stream.tell(), np.arange(0, tokens + 1, shape[1]) if len(shape) == 2 and tokens else None)


def _llmc_layout(file: File, head: bytes) -> _Layout:
    tokens = int.from_bytes(head[8:12], "little")
    for width in _LLMC_MAGICS[head[:4]]:
        if file.size == _LLMC_HEADER_BYTES + tokens * width:
            return _Layout(np.dtype(f"u{width}"), _LLMC_HEADER_BYTES)
    raise Error(
        f"{file.path} is cut short or damaged: it has {file.size:,} bytes, but its header has {tokens:,} tokens."
    )


def _dolma_layout(file: File, documents: File, dtype: str | None) -> _Layout:
    edges = [0]
    with making_sense_of(documents.path):
        try:
            for row in filter(None, csv.reader(lines_of(documents, newline=""))):
                if int(row[0]) != edges[-1] or not edges[-1] <= int(row[1]) < 1 << 62:
                    raise Error(f"{documents.path}: row {len(edges):,}: the documents do not lie end to end.")
                edges.append(int(row[1]))
        except csv.Error as error:
            raise ValueError(error) from error
    for width in (2, 4, np.dtype(dtype or "u2").itemsize):  # Other widths are likelier to mean a file that was cut.
        if file.size == edges[-1] * width:
            return _Layout(np.dtype(f"u{width}") if edges[-1] else None, 0, np.array(edges))
    raise Error(
        f"{file.path} is cut short or unfinished: it has {file.size:,} bytes, but {documents.name} lists "
        f"{edges[-1]:,} tokens."
    )


def _layout(file: File, documents: File | None, options: TokenOptions) -> tuple[_Layout, np.dtype[Any]]:
    dtype = options.dtype
    head = file.read(0, min(file.size, _HEAD_BYTES)) if options.has_header else b""
    if head.startswith(_NUMPY_MAGIC):
        layout = _numpy_layout(file, head)
    elif head[:4] in _LLMC_MAGICS:
        layout = _llmc_layout(file, head)
    elif documents:
        layout = _dolma_layout(file, documents, dtype)
    else:
        width = metadata_of(file)[1] if file.path.endswith(".ds") else None
        layout = _Layout(np.dtype(f"u{width}") if width else None)
    if dtype is None and layout.dtype is None and file.size:
        raise Error(f'{file.path} does not say how wide its tokens are. Pass it, as in read_tokens(dtype="uint16").')
    wanted = np.dtype(dtype or layout.dtype or np.uint8)
    if layout.dtype is not None and (
        wanted.itemsize != layout.dtype.itemsize or (head.startswith(_NUMPY_MAGIC) and wanted != layout.dtype)
    ):
        raise Error(f"{file.path} holds {layout.dtype}, by its header or side file, and not {wanted}.")
    if (file.size - layout.start) % wanted.itemsize:
        raise Error(f"{file.path} is cut short, or does not hold {wanted}: it has {file.size:,} bytes.")
    if not layout.start and wanted.itemsize == 2 and len(head) >= 256:
        low, high = np.frombuffer(head, np.uint16, len(head) // 4 * 2).reshape(-1, 2).max(axis=0)
        if high < 4 < 256 <= low:
            warn(f"{file.path}: every second token is nearly 0, as when uint32 is read as {wanted}.")
    return layout, wanted


def _found_edges(
    stream: io.BufferedReader, file: File, start: int, dtype: np.dtype[Any], options: TokenOptions
) -> Ints:
    """Documents close with `end`, or open with `begin`. Given both, they part only where one follows the other."""
    for name, token in (("end", options.end), ("begin", options.begin)):
        if token is not None and (dtype.kind == "b" or not np.iinfo(dtype).min <= token <= np.iinfo(dtype).max):
            raise Error(f"{file.path} holds {dtype}, so no token of it can be {name}={token}.")
    count = (file.size - start) // dtype.itemsize
    step = _SCANNED_BYTES // dtype.itemsize
    edges: list[Array] = [np.zeros(1, np.int64)]
    for first in range(0, count - 1, step):
        check_stop()
        size = (min(count, first + step + 1) - first) * dtype.itemsize
        tokens = np.frombuffer(read_exactly(stream, start + first * dtype.itemsize, size, file.size, file.path), dtype)
        parts = tokens[1:] == options.begin if options.end is None else tokens[:-1] == options.end
        if options.end is not None and options.begin is not None:
            parts &= tokens[1:] == options.begin
        edges.append(np.flatnonzero(parts) + first + 1)
    return np.concatenate([*edges, np.full(min(1, count), count)])


def _data_files(listing: Listing) -> list[File]:
    return [file for file in listing.files() if not file.name.endswith(".csv.gz")]


def _open(listing: Listing, request: Request) -> SpanSource:
    files = _data_files(listing)
    stage = request.stages(files)
    options = request.tokens
    allowance = cache.Allowance()
    plains = [PlainFile.of(file, stage) for file in files]
    documents = list(map(_listing_of_documents, files))

    def scan(number: int) -> FileIndex:
        file = files[number]
        layout, dtype = _layout(file, documents[number], options)
        count = (file.size - layout.start) // dtype.itemsize
        edges = layout.edges
        if options.end is not None or options.begin is not None:
            with opened_for_scan(plains[number], request, allowance) as (stream, _):
                edges = _found_edges(stream, file, layout.start, dtype, options)
        elif edges is None:
            edges = np.array([0, count] if count else [0])
        spans = Spans.of_numbers(Feature(dtype), layout.start + edges[:-1] * dtype.itemsize, np.diff(edges))
        return FileIndex(len(edges) - 1, file.size, {"input_ids": spans})

    topics = _topics(files, documents, options)
    indexes = indexes_of(plains, topics, scan, request)
    columns = {"input_ids": joined_column("input_ids", files_as_indexed(plains, indexes), indexes, " ".join(topics))}
    dtype = columns["input_ids"].feature.dtype
    if options.masks is not None:
        masks = masks_in_order(files, options.masks)
        columns["loss_mask"] = _mask_column(masks, files, indexes, " ".join(topics), request)
    columns = {name: columns[name] for name in request.chosen_columns(columns, {})}
    variant = ""
    if any(topic.endswith(_HEADED) for topic in topics):
        variant = _HEADED
        advice = as_before(listing.paths[0], files, replace(options, masks=None, has_header=False))
        request = replace(request, corrections=(*request.corrections, advice))
    firsts = offsets_of([index.count for index in indexes])
    return SpanSource(files, firsts, columns, request, variant=variant, token_dtype=dtype)


def _topics(files: list[File], documents: list[File | None], options: TokenOptions) -> list[str]:
    """All that each file's index depends on. Release 0.2.0 took Automodel's header for tokens, under a plain topic."""

    def topic(number: int) -> str:
        file = files[number]
        listed = documents[number]
        plain = f"tokens {(options.dtype, options.end, options.begin)} {sample_digest(listed) if listed else ''}"
        if not options.has_header:
            return f"{plain} with no header"
        return plain + _HEADED if file.read(0, min(file.size, 4)) == _AUTOMODEL_MAGIC else plain

    return for_each_file("opening", files, topic, light=True)


def _mask_column(
    masks: list[File], files: list[File], indexes: list[FileIndex], topic: str, request: Request
) -> SpanColumn:
    def index_of(number: int) -> FileIndex:
        tokens = indexes[number].columns["input_ids"]
        edges = offsets_of(tokens.lengths.astype(np.int64))
        start, dtype = _mask_layout(masks[number], files[number], int(edges[-1]))
        spans = replace(tokens, feature=Feature(dtype), starts=compact(start + edges[:-1] * dtype.itemsize))
        return FileIndex(indexes[number].count, masks[number].size, {"loss_mask": spans})

    stage = request.stages(masks)
    own = for_each_file("opening", masks, index_of, light=True)
    of_tokens = f"{topic} {[key_of_file(file) for file in files]} {[index.checksum for index in indexes]}"
    return joined_column("loss_mask", FileSet([PlainFile.of(mask, stage) for mask in masks]), own, of_tokens)


def _mask_layout(mask: File, tokens: File, count: int) -> tuple[int, np.dtype[Any]]:
    """Where its values start, and their dtype. With no header, that follows from the number of the tokens."""
    head = mask.read(0, min(mask.size, _HEAD_BYTES))
    layout = _numpy_layout(mask, head, "biuf") if head.startswith(_NUMPY_MAGIC) else _Layout()
    dtypes = [layout.dtype] if layout.dtype else [np.dtype(name) for name in ("bool", "u2", "u4", "u8")]
    dtype = next((each for each in dtypes if mask.size - layout.start == count * each.itemsize), None)
    if dtype is None:
        raise Error(
            f"{mask.path} is cut short, or is not the mask of {tokens.name}: it has {mask.size - layout.start:,} "
            f"bytes, for {count:,} tokens."
        )
    first = head[layout.start :]
    if not layout.dtype and np.frombuffer(first, f"u{dtype.itemsize}", len(first) // dtype.itemsize).max(initial=0) > 1:
        raise Error(f"{mask.path} is no mask: it has values other than 0 and 1.")
    return layout.start, dtype


def _verify(listing: Listing, request: Request) -> Verdict:
    checked = "each file's size, against its dtype and any header or list of documents"
    return verify_each(_data_files(listing), _open, request, checked)


TOKENS = Format("tokens", _recognises, _open, _verify, BARE_TOKENS)
