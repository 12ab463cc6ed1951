"""`read` and `read_tokens`: datasets of files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from .._dataset import Dataset
from .._errors import Error, names_in, one_of, whole_number
from .._formats.folders.token_files import mask_files
from .._formats.request import Request, TokenOptions
from .._formats.stored import Stored
from .._schema import Feature, array_dtype, checked_schema
from .._storage.access import Access, StorageOptions
from .._storage.listings import listing_once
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
    config: str | None = None,
    stage: bool | None = None,
    pair_members: bool = True,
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
        split: One of a folder's splits, which go by its side files or by the names of its files. "all" joins them.
        config: One of the configurations that the README.md of a dataset from the Hub lists.
        stage: Whether remote files are copied into the cache, or read by range. By default they are copied if they fit.
        pair_members: With False, only the members of a tar that lie in a row make an example, and links are left out.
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
        config=config,
        stage=_checked_stage(stage),
        pair_members=bool(pair_members),
    )
    return open_dataset(paths, request, format, storage_options)


def read_tokens(
    paths: Paths,
    *,
    dtype: Any = None,
    end: int | None = None,
    begin: int | None = None,
    mask: Paths | None = None,
    header: bool = True,
    split: str | None = None,
    config: str | None = None,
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
        mask: Files with a value for each token, 0 where it is not learned. They come as the feature "loss_mask".
            Each goes with the file of tokens that has the like name, or else the same place in the order.
        header: With False, what looks like a header is tokens too.
        split: As for `read`.
        config: As for `read`.
        window: As for `read`.
        stage: As for `read`.
        storage_options: As for `read`.

    >>> np.array([7, 8, 50256, 9, 50256], np.uint16).tofile("train.bin")
    >>> bm.read_tokens("train.bin", dtype="uint16", end=50256).lengths("input_ids")
    array([3, 2])
    """
    with Access(storage_options).applied():
        masks = None if mask is None else mask_files(Listing(mask))
    request = Request(
        window=_checked_window(window),
        split=split,
        config=config,
        stage=_checked_stage(stage),
        tokens=replace(token_options(dtype, end, begin), masks=masks, has_header=bool(header)),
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
    with Access(storage_options).applied(), listing_once():
        return Dataset._over(Stored.find(Listing(paths), request, format).warned(stacklevel=3).open())


def _checked_window(window: int | None) -> int | None:
    return None if window is None else whole_number("window", window)


def _checked_stage(stage: bool | None) -> bool | None:
    one_of("value of stage", stage, (None, True, False))
    return None if stage is None else bool(stage)
