"""Sorting folders of token files. Their writers leave masks, labels and unmerged parts that look just like tokens."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter

from ..._errors import Error
from ..._storage.paths import COMPANIONS, Listing, no_files
from ..._storage.storage import File, stat
from ..._text import some_of
from .contents import Folder, FolderContents, FolderRules, side_kind

_WORDS = re.compile(r"[a-z]+|[0-9]+")
_FEATURES = {  # by a word in a file's name; the first that it has decides
    **dict.fromkeys(["mask", "masks"], "loss_mask"),
    **dict.fromkeys(["label", "labels"], "labels"),
    **dict.fromkeys(["reward", "rewards"], "reward"),
}
# Without these words, a mask has the name of its tokens.
_ROLE_WORDS = {*_FEATURES, "loss", "attention", "completion", "assistant", "token", "tokens", "input", "ids", "text"}
_SOURCE_TEXT = re.compile(r"\.(jsonl|ndjson|json|txt|csv|tsv)(\.(gz|zst|bz2|xz))?$", re.IGNORECASE)
_OTHER_FORMATS = re.compile(
    r"\.(parquet|arrow|tfrecords?|mds|tar|tgz|zip|gz|zst|bz2|xz|npz|h5|pth?|safetensors|tmp|part|bak)$", re.IGNORECASE
)
_TOKEN_ENDINGS = (".bin", ".npy", ".ds")
DATATROVE_SIDES = (".ds.index", ".ds.loss", ".ds.metadata")
_PART_NUMBER = re.compile(r"_[0-9]+(?=_)")
_COMPARED_BYTES = 64


def feature_named(path: str) -> str | None:
    """What a file holds if, by its name, that is not tokens."""
    words = _WORDS.findall(path.lower())
    return next((feature for word, feature in _FEATURES.items() if word in words), None)


def pairing_key(path: str) -> tuple[str, ...]:
    """The same for token_ids_part_0.npy and labels_mask_part_0.npy."""
    return tuple(word for word in _WORDS.findall(posixpath.splitext(path)[0].lower()) if word not in _ROLE_WORDS)


def masks_in_order(tokens: list[File], masks: Sequence[File]) -> list[File]:
    """Each file's mask: by their names if those pair up, and otherwise by their order."""
    paths = {file.path for file in tokens}
    masks = [mask for mask in masks if mask.path not in paths]
    for name_of in (attrgetter("path"), attrgetter("name")):
        by_key = {pairing_key(name_of(mask)): mask for mask in masks}
        keys = [pairing_key(name_of(file)) for file in tokens]
        if len(by_key) == len(masks) and len(set(keys)) == len(keys) and by_key.keys() >= set(keys):
            return [by_key[key] for key in keys]
    if len(masks) != len(tokens):
        raise Error(f"mask= needs one file for each of the {len(tokens):,} of tokens, but names {len(masks):,}.")
    return masks


def mask_files(listing: Listing) -> tuple[File, ...]:
    """Of a folder or a glob, those that are called masks or, if none is, all that may be data."""
    masks: list[File] = []
    for path, found in listing.found.items():
        files = found.files
        if found.is_folder or found.is_glob:
            files = [file for file in files if side_kind(file) is None and not _SOURCE_TEXT.search(file.name)]
            files = [file for file in files if feature_named(file.name) == "loss_mask"] or files
        if not files:
            raise no_files(path)
        masks += files
    return tuple(masks)


def _with_attachments(folder: Folder, files: list[File]) -> FolderContents:
    features = {file: feature_named(folder.relative(file)) for file in files}
    tokens = {pairing_key(folder.relative(file)): file for file in files if features[file] is None}
    contents = FolderContents([])
    for file, feature in features.items():
        owner = tokens.get(pairing_key(folder.relative(file)))
        if feature and owner:
            contents.attachments.setdefault(feature, []).append((file, owner.path))
            contents.companions[file.path] = f"{feature} for the tokens"
        else:
            contents.data.append(file)
    strays = [folder.relative(file) for file in contents.data if features[file]]
    if tokens and strays:
        contents.doubts.append(
            f"{folder.root} has {some_of(strays)}, which may be masks or labels, but are read as tokens. Name the "
            "files that you want."
        )
    for file in folder.files:
        if _SOURCE_TEXT.search(file.name):
            contents.companions.setdefault(file.path, "text, or a list of documents")
    return contents


def _is_merger(whole: File, parts: list[File]) -> bool:
    """Whether the file is the parts end to end, in some order. That goes by their sizes and first bytes."""
    parts = [part for part in parts if part.size]
    if not parts or whole.size != sum(part.size for part in parts):
        return False
    size = min(_COMPARED_BYTES, *(part.size for part in parts))
    by_start: dict[bytes, list[File]] = defaultdict(list)
    for part in reversed(parts):
        by_start[part.read(0, size)].append(part)
    at = 0
    while at < whole.size:
        candidates = by_start[whole.read(at, at + size)]
        if not candidates:
            return False
        at += candidates.pop().size
    return True


def _set_parts_aside(folder: Folder, contents: FolderContents, values_of: Callable[[File], File]) -> None:
    """Megatron's preprocess_data.py keeps web_0_text_document and its like beside their merger, web_text_document."""
    by_path = {file.path: file for file in contents.data}
    numbered: dict[File, list[File]] = defaultdict(list)
    for file in contents.data:
        for number in _PART_NUMBER.finditer(file.path, file.path.rfind("/")):
            if whole := by_path.get(file.path[: number.start()] + file.path[number.end() :]):
                numbered[whole].append(file)
    for whole, parts in numbered.items():
        if _is_merger(values_of(whole), list(map(values_of, parts))):
            contents.companions |= {part.path: f"a part of {whole.name}" for part in parts}
    contents.data = [file for file in contents.data if file.path not in contents.companions]
    if len(contents.data) > 2:
        *others, largest = sorted(map(values_of, contents.data), key=lambda file: file.size)
        if _is_merger(largest, others):
            contents.doubts.append(
                f"{largest.path} seems to be the other files end to end, so every document is read twice. Name the "
                "files that you want."
            )


def _sort_bare(folder: Folder) -> FolderContents:
    candidates = [file for file in folder.without_side_files() if not file.name.endswith((*DATATROVE_SIDES, ".loss"))]
    files = [file for file in candidates if not (_SOURCE_TEXT.search(file.name) or _OTHER_FORMATS.search(file.name))]
    if folder.is_glob and not files:
        files = [file for file in candidates if not file.name.endswith(".csv.gz")]
    contents = _with_attachments(folder, files)
    _set_parts_aside(folder, contents, lambda file: file)
    for file in folder.files:
        if file.name.endswith((".loss", ".metadata")):
            contents.companions[file.path] = "a side file of datatrove"
    odd = [folder.relative(file) for file in contents.data if not file.name.endswith(_TOKEN_ENDINGS)]
    if odd and len(odd) < len(contents.data):
        contents.doubts.append(f"{folder.root} has {some_of(odd)}, read as tokens too. Name the files that you want.")
    passed_over = (".csv.gz",) if folder.is_glob else (*COMPANIONS, ".csv.gz", ".loss", ".metadata")
    contents.former = [file for file in folder.files if not file.name.endswith(passed_over)]
    return contents


def _megatron_pairs(folder: Folder) -> dict[File, File]:
    """Each .idx with its .bin. A glob may match only one of the two."""
    known = {file.path: file for file in folder.files}
    pairs = {}
    for stem in dict.fromkeys(path[:-4] for path in known if path.endswith((".bin", ".idx"))):
        if stem.endswith("/tokenizer"):
            continue
        index, values = (known.get(stem + ending) or stat(stem + ending) for ending in (".idx", ".bin"))
        if index is None or values is None:
            raise Error(f"{stem}{'.bin' if index else '.idx'} is missing.")
        pairs[index] = values
    return pairs


def sort_megatron(folder: Folder) -> FolderContents:
    pairs = _megatron_pairs(folder)
    contents = _with_attachments(folder, list(pairs))
    _set_parts_aside(folder, contents, pairs.__getitem__)
    for index, values in pairs.items():
        if index.path in contents.companions:
            contents.companions[values.path] = contents.companions[index.path]
        else:
            contents.parts[values.path] = index.path
    for file in folder.files:
        if file.name.endswith(".npy"):
            contents.companions[file.path] = "an index that Megatron cached"
    contents.former = list(pairs)
    return contents


def _sort_datatrove(folder: Folder) -> FolderContents:
    files = [file for file in folder.files if file.name.endswith(".ds")]
    if folder.is_glob and not files:
        files = [file for file in folder.files if not file.name.endswith(DATATROVE_SIDES)]
    contents = FolderContents(files, former=files)
    paths = {file.path for file in files}
    unshuffled = [file for file in files if "_unshuffled" in file.name]
    for file in unshuffled:  # datatrove deletes it once it has written the shuffled copy, unless it is stopped.
        if file.path.replace("_unshuffled", "_shuffled") in paths:
            contents.companions[file.path] = "the same documents before they were shuffled"
    contents.data = [file for file in files if file.path not in contents.companions]
    for file in folder.files:
        owner = file.path.rpartition(".")[0]
        if file.name.endswith(DATATROVE_SIDES) and owner in paths and owner not in contents.companions:
            contents.parts[file.path] = owner
        elif file.name.endswith(DATATROVE_SIDES[1:]) and (owner in paths or file.name.endswith(".metadata")):
            contents.companions[file.path] = "a side file of datatrove"
        elif _SOURCE_TEXT.search(file.name):
            contents.companions[file.path] = "text"
        elif file.name.endswith(".ds.index") and owner not in paths:
            contents.doubts.append(f"{owner} is missing, though its index is there.")
    return contents


BARE_TOKENS = FolderRules(_sort_bare)
DATATROVE_FILES = FolderRules(_sort_datatrove)
