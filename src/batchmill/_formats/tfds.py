"""TensorFlow Datasets: TFRecord files, with their splits in dataset_info.json and their types in features.json."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

from .._errors import Error, one_of
from .._schema import Feature
from .._storage import storage
from .._storage.paths import Listing, prefix_of
from .._storage.storage import File
from .._storage.threads import for_each_file
from .folders.contents import Folder, FolderContents, FolderRules
from .format import Format
from .glance import Glance
from .request import ALL, Request
from .side_files import making_sense_of, named_inside, needed_file, read_json, side_file
from .tfrecord.fields import Catalogue
from .tfrecord.finding import with_promise
from .tfrecord.format import index_shards
from .tfrecord.opening import open_files
from .tfrecord.source import Records
from .tfrecord.verifying import check_records, verdict_of
from .verifying import Fault, Verdict

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"

Shape = tuple[int | None, ...]


def _recognises(glance: Glance) -> bool:
    """Without a split, such a folder is plain TFRecords."""
    sides = (side_file(glance.listing, glance.first_path, name) for name in ("dataset_info.json", "features.json"))
    return glance.request.split not in (None, ALL) and all(sides)


def _chosen_split(folder: str, splits: list[str], request: Request) -> str:
    if request.split is None and len(splits) != 1:
        raise Error(f"{folder} has the splits {', '.join(map(repr, splits)) or 'none'}. {request.advice('split')}.")
    split = splits[0] if request.split is None else request.split
    one_of(f"split of {folder}:", split, splits)
    return split


def _shards(folder: str) -> dict[str, dict[str, int]]:
    """The files of each split, with the number of their records."""
    file = needed_file(f"{folder}/dataset_info.json")
    with making_sense_of(file.path):
        info = read_json(file)
        if (stored_as := info.get("fileFormat", "tfrecord")) != "tfrecord":
            raise Error(f"{folder} is stored as {stored_as}. Prepare it with file_format='tfrecord'.")
        splits: dict[str, dict[str, int]] = {}
        for split in info.get("splits", []):
            counts = list(map(int, split.get("shardLengths", [])))
            names = [_shard_name(info["name"], split, number, len(counts)) for number in range(len(counts))]
            paths = [named_inside(folder, name, file.path) for name in names]
            splits[split["name"]] = dict(zip(paths, counts, strict=True))
    return splits


def _shard_name(dataset: str, split: dict[str, Any], number: int, count: int) -> str:
    words = {
        "DATASET": dataset,
        "SPLIT": split["name"],
        "FILEFORMAT": "tfrecord",
        "SHARD_X_OF_Y": f"{number:05d}-of-{count:05d}",
        "SHARD_INDEX": f"{number:05d}",
        "NUM_SHARDS": f"{count:05d}",
    }
    name: str = split.get("filepathTemplate", _TEMPLATE)
    for word, value in words.items():
        name = name.replace(f"{{{word}}}", value)
    return name


def _sort(folder: Folder) -> FolderContents:
    """The shards, each with the split that dataset_info.json gives it."""
    contents = FolderContents([], found_below=[])
    by_path = {file.path: file for file in folder.files}
    for split, shards in _shards(folder.root).items():
        contents.data += [by_path.get(path) or File(path, 0, "") for path in shards]  # One is missed if it is chosen.
        contents.splits |= dict.fromkeys(shards, split)
        if not shards:  # A split with no examples can be chosen too.
            contents.data.append(File(f"{folder.root}/{split}", 0, ""))
            contents.splits[contents.data[-1].path] = split
    return contents


def _shape(stored: Any) -> Shape:
    return tuple(None if int(size) < 0 else int(size) for size in stored.get("shape", {}).get("dimensions", []))


def _leaves(node: Any, name: str, outer: Shape, columns: Sequence[str] | None) -> Iterator[tuple[str, Feature]]:
    """The features of a node that lies in sequences of the lengths `outer`. Class names are never imported."""
    if name and columns is not None and not any(f"{each}/".startswith(f"{name}/") for each in columns):
        return
    if "featuresDict" in node:
        for key, child in node["featuresDict"].get("features", {}).items():
            yield from _leaves(child, posixpath.join(name, key), outer, columns)
    elif "sequence" in node:
        length = int(node["sequence"].get("length", -1))
        yield from _leaves(node["sequence"]["feature"], name, (*outer, None if length < 0 else length), columns)
    elif "translation" in node and node["translation"].get("variableLanguagesPerExample"):
        yield from (_leaf(posixpath.join(name, key), "str", (*outer, None)) for key in ("language", "translation"))
    elif "translation" in node:
        yield from (_leaf(posixpath.join(name, key), "str", outer) for key in node["translation"]["languages"])
    elif "tensor" in node:
        yield from _tensor(node["tensor"], name, outer)
    elif "audio" in node and not node["audio"].get("lazyDecode"):
        yield from _tensor(
            {"dtype": "int64", "shape": {"dimensions": [-1]}} | node["audio"] | {"encoding": "none"}, name, outer
        )
    else:
        kinds = {"classLabel": ("int64", ()), "text": ("str", ()), "image": ("bytes", ()), "audio": ("bytes", ())}
        for kind, (dtype, shape) in (kinds | {"boundingBox": ("float32", (4,))}).items():
            if kind in node:
                yield _leaf(name, dtype, (*outer, *shape))


def _tensor(tensor: Any, name: str, outer: Shape) -> Iterator[tuple[str, Feature]]:
    dtype = {"string": "bytes", "object": "bytes"}.get(tensor["dtype"], tensor["dtype"])
    shape = _shape(tensor)
    encoding = tensor.get("encoding", "none").lower()
    if tensor.get("optional"):
        yield name, Feature(dtype if encoding == "none" else "bytes")
    elif encoding == "none":
        yield _leaf(name, "float32" if dtype == "bfloat16" else dtype, outer, shape)
    elif shape.count(None) > 1:
        yield from (_leaf(f"{name}/shape", "int64", outer, (len(shape),)), _leaf(f"{name}/value", "bytes", outer))
    elif encoding == "bytes" and not outer and dtype not in ("bytes", "bfloat16"):
        yield name, Feature(dtype, (None,) if None in shape[1:] else shape, raw=True)
    else:
        yield _leaf(name, "bytes", outer)


def _leaf(name: str, dtype: str, outer: Shape, shape: Shape = ()) -> tuple[str, Feature]:
    """Sequences of sequences are stored flat, beside their lengths. What varies in a later axis reads flat too."""
    if len(outer) > 1:
        name = f"{name}/ragged_flat_values"
        outer = (None,)
    whole = (*outer, *shape)
    return name, Feature(dtype, (None,) if None in whole[1:] else whole)


def _chosen_shards(listing: Listing, request: Request) -> dict[str, int]:
    shards: dict[str, int] = {}
    for folder in listing.paths:
        splits = _shards(folder)
        shards |= splits[_chosen_split(folder, list(splits), request)]
    return shards


def _miscounted(path: str, count: int, expected: int) -> str:
    return f"{path} is cut short or changed: it has {count:,} records, but dataset_info.json says {expected:,}."


def _open(listing: Listing, request: Request) -> Records:
    shards = _chosen_shards(listing, request)
    file = needed_file(f"{listing.paths[0]}/features.json")
    with making_sense_of(file.path):
        tree = read_json(file)
        if "featuresDict" not in tree and "sequence" not in tree and "translation" not in tree:
            raise Error(f"{file.path} is in an old layout. Name the split's files to read them as plain TFRecords.")
        typed = dict(_leaves(tree, "", (), request.columns))
    if not shards:
        return Records.of_payloads([], {})
    opened = open_files(Listing([needed_file(path).path for path in shards]), request)
    for (path, count), index in zip(shards.items(), opened.indexes, strict=True):
        if len(index) != count and not request.salvage:
            raise Error(_miscounted(path, len(index), count))
    stored = Catalogue(opened.indexes, str).names
    features = {name: feature for name, feature in typed.items() if name in stored} | dict(request.features)
    return Records.of(opened, features, request.columns, request.window)


def _check_shard(path: str, expected: int) -> tuple[int, list[Fault]]:
    try:
        count, faults = check_records(with_promise(needed_file(path), prefix_of(path), None))
    except Error as error:
        return 0, [Fault(path, None, None, str(error))]
    if count != expected and not faults:
        faults = [Fault(path, None, None, _miscounted(path, count, expected))]
    return count, faults


def _verify(listing: Listing, request: Request) -> Verdict:
    shards = list(_chosen_shards(listing, request).items())
    files = [storage.stat(path) or File(path, 0, "") for path, _ in shards]
    return verdict_of(for_each_file("verifying", files, lambda number: _check_shard(*shards[number])), [])


TFDS = Format(
    "tfds",
    _recognises,
    _open,
    _verify,
    FolderRules(_sort, counts_own_shards=True),
    index=index_shards,
    can_salvage=True,
)
