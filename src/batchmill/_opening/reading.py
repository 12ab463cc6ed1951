"""`read` and `read_tokens`: datasets of files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from .._dataset import Dataset
from .._errors import Error, names_in, one_of, whole_number
from .._formats.format import Request, TokenOptions
from .._formats.registry import format_of
from .._schema import Feature, array_dtype, checked_schema
from .._storage.access import Access, StorageOptions
from .._storage.paths import Listing, Paths


def read(
    paths: Paths,
    *,
    columns: Sequence[str] | None = None,
    features: Mapping[str, Feature] | None = None,
    on_corrupt: Literal["raise", "skip"] = "raise",
    window: int | None = None,
    format: str | None = None,
    split: str | None = None,
    stage: bool | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Open stored examples where they are.

    Args:
        paths: A file, folder, glob, brace pattern, prefix or URL, or a list of those.
        columns: The features to read. By default, all.
        features: How to read some of them: as another dtype or shape, or as numbers that are stored as bytes.
        on_corrupt: With "skip", damaged places in TFRecord files are passed over and counted.
        window: Have a loader stage that many compressed or remote files at a time, and each rank only its own.
        format: "tfrecord", "megatron", "datatrove", "arrow", "parquet", "webdataset", "mds", "tfds" or "tokens". By
            default it is recognised from the bytes and the side files.
        split: One of the splits of a Hugging Face or TFDS folder.
        stage: Whether remote files are copied into the cache, or read by range. By default they are copied if they fit.
        storage_options: For fsspec, if the paths are URLs.

    >>> _ = bm.write("data/train", [{"ids": [1, 2, 3], "label": 0}, {"ids": [4], "label": 1}])
    >>> data = bm.read("data/train", columns=["ids"])
    >>> len(data), data[0]
    (2, {'ids': array([1, 2, 3])})
    """
    one_of("on_corrupt", on_corrupt, ("raise", "skip"))
    request = Request(
        columns=None if columns is None else names_in("columns", columns),
        features=checked_schema(features),
        salvage=on_corrupt == "skip",
        window=_checked_window(window),
        split=split,
        stage=_checked_stage(stage),
    )
    return open_dataset(paths, request, format, storage_options)


def read_tokens(
    paths: Paths,
    *,
    dtype: Any = None,
    end: int | None = None,
    begin: int | None = None,
    window: int | None = None,
    stage: bool | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Open files that are only tokens, as the feature "input_ids": nanoGPT's, llm.c's, dolma's, OLMo's, or .npy files.

    Without `end` or `begin`, the documents are those in dolma's CSV, or the rows of a 2-D array, or else whole files.
    No document crosses a file's end, and the tokens before the first `begin` or after the last `end` are one too.

    Args:
        paths: A file, folder, glob, brace pattern or URL, or a list of those.
        dtype: Of the tokens. It is needed unless a header or a side file states it.
        end: The token that closes a document.
        begin: The token that opens one. Given both, documents part only where `begin` follows `end`.
        window: As for `read`.
        stage: As for `read`.
        storage_options: As for `read`.

    >>> np.array([7, 8, 50256, 9, 50256], np.uint16).tofile("train.bin")
    >>> bm.read_tokens("train.bin", dtype="uint16", end=50256).lengths("input_ids")
    array([3, 2])
    """
    request = Request(
        window=_checked_window(window), stage=_checked_stage(stage), tokens=token_options(dtype, end, begin)
    )
    return open_dataset(paths, request, "tokens", storage_options)


def token_options(dtype: Any, end: int | None, begin: int | None) -> TokenOptions:
    if dtype is not None and array_dtype(Feature(dtype)).kind not in "iub":
        raise Error(f"Tokens are integers, not {Feature(dtype).dtype}.")
    return TokenOptions(
        None if dtype is None else Feature(dtype).dtype,
        None if end is None else whole_number("end", end, 0),
        None if begin is None else whole_number("begin", begin, 0),
    )


def open_dataset(paths: Paths, request: Request, format: str | None, storage_options: StorageOptions = None) -> Dataset:
    with Access(storage_options).applied():
        listing = Listing(paths)
        return Dataset._over(format_of(listing, request, format).open(listing, request))


def _checked_window(window: int | None) -> int | None:
    return None if window is None else whole_number("window", window)


def _checked_stage(stage: bool | None) -> bool | None:
    one_of("value of stage", stage, (None, True, False))
    return None if stage is None else bool(stage)
