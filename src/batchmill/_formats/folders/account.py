"""The account itself: every file that a user's folders and globs stand for, what it is, and whether it is read."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass, field, replace
from typing import Literal

from ..._errors import Error, one_of
from ..._storage import storage
from ..._storage.paths import Found, Listing, is_hidden, missing_shards, root_of, shards_of
from ..._storage.storage import File
from ..._text import counted, some_of
from ..request import ALL, Request, TokenOptions
from .calls import as_before, attaching
from .card import Config, configs_in
from .choice import Choice, DataFile
from .contents import Folder, FolderContents, FolderRules, side_kind
from .splits import TRAIN, keywords_in, spelled_split, split_named, splits_by_name

_MOST_SUBFOLDERS = 64  # that are looked into for data that is not read


@dataclass(frozen=True)
class Entry:
    """`note` says what a companion is."""

    path: str
    bytes: int
    role: Literal["data", "companion", "unexplained"]
    note: str = ""
    splits: tuple[str, ...] = ()
    configs: tuple[str, ...] = ()
    is_read: bool = False


@dataclass
class FolderAccount:
    """`listing` has only the files to read. `corrections` say how to read what an earlier release did.

    `attachments` are the paths of masks and the like that belong to the files, and are left out.
    """

    listing: Listing
    entries: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    corrections: list[str] = field(default_factory=list)
    attachments: list[str] = field(default_factory=list)


def account_of(
    listing: Listing, rules: FolderRules, request: Request, tokens: TokenOptions | None = None
) -> FolderAccount:
    """`tokens` are the options of the call, if that is `read_tokens`."""
    account = FolderAccount(listing)
    narrowed = {}
    for path, found in listing.found.items():
        if not found.is_folder and storage.name_of(path) in rules.markers:
            path = posixpath.dirname(path)
            found = Listing(path).found[path]
        sorted_folder = _sorted(listing, path, found, rules, request)
        if sorted_folder is None:
            _check_named(path, request)
            narrowed[path] = Found(shards_of(path)) if found.is_folder else found
            continue
        files = _FolderAccount(account, path, sorted_folder, rules, request, tokens).files_to_read()
        narrowed[path] = Found(files, is_folder=not sorted_folder.folder.is_glob, is_glob=sorted_folder.folder.is_glob)
    account.listing = Listing.of(narrowed)
    return account


@dataclass(frozen=True)
class _Sorted:
    folder: Folder
    contents: FolderContents
    card: File | None = None
    is_whole: bool = True  # whether the subfolders' files are in it too


def _sorted(listing: Listing, path: str, found: Found, rules: FolderRules, request: Request) -> _Sorted | None:
    """None if the path names its files, or has none."""
    if found.is_glob:
        folder = Folder(root_of(path), found.files, is_glob=True)
        return _Sorted(folder, rules.sort(folder))
    if found.files and not found.is_folder:
        return None
    card = next((file for file in found.files if file.name == "README.md"), None)
    if not rules.is_nested:
        top = Folder(path, found.files)
        contents = rules.sort(top)
        if contents.data and (contents.found_below is not None or _has_what_is_wanted(top, contents, request)):
            return _Sorted(top, contents, card, is_whole=False)
        if not contents.data and found.files and shards_of(path):
            return None
    whole = Folder(root_of(path), listing.below(path))
    contents = rules.sort(whole)
    if not contents.data:
        return None
    return _Sorted(whole, contents, card)


def _has_what_is_wanted(top: Folder, contents: FolderContents, request: Request) -> bool:
    """Whether there is no need to look into the subfolders."""
    if request.config is not None:
        return False
    if request.split in (None, ALL) or contents.splits:
        return True
    names = [top.relative(file) for file in contents.data]
    splits = {split for own in splits_by_name(names) for split in own} or {TRAIN}
    return request.split in {*splits, *map(spelled_split, names), *keywords_in("/".join(names))}


def _check_named(path: str, request: Request) -> None:
    """A file that is named is taken as given, so a choice can only confirm it."""
    if request.config is not None:
        raise Error(f"{path} is no folder with configurations. Leave out {request.option('config')}.")
    if request.split in (None, ALL):
        return
    name = storage.name_of(path)
    (splits,) = splits_by_name([name])
    folder = posixpath.basename(posixpath.dirname(path))
    known = [*(splits or [split_named(folder) or TRAIN]), spelled_split(f"{folder}/{name}"), spelled_split(name)]
    one_of(f"split of {path}:", request.split, dict.fromkeys(filter(None, [*known, *keywords_in(name)])))


class _FolderAccount:
    """Adds one folder or glob to an account."""

    def __init__(
        self,
        account: FolderAccount,
        path: str,
        sorted_folder: _Sorted,
        rules: FolderRules,
        request: Request,
        tokens: TokenOptions | None,
    ) -> None:
        self._account = account
        self._path = path
        self._sorted = sorted_folder
        self._folder = sorted_folder.folder
        self._contents = sorted_folder.contents
        self._rules = rules
        self._request = request
        self._tokens = tokens

    def files_to_read(self) -> list[File]:
        choice = Choice(self._path, self._folder, self._contents, self._configs(), self._rules, self._request)
        files = [each.file for each in choice.chosen]
        self._check_subfolders_belong_together(choice.chosen)
        self._account.warnings += choice.warnings + self._contents.doubts
        names_one_pair = [file.path for file in files] == [f"{self._path}.idx"]
        if not (self._rules.counts_own_shards or names_one_pair):
            self._account.warnings += missing_shards(files)
        self._enter(choice.data, {file.path for file in files})
        self._name_attachments(files)
        if not self._sorted.is_whole and self._contents.found_below is None:
            self._name_data_in_subfolders(files)
        self._note_correction(files)
        return files

    def _configs(self) -> list[Config]:
        if self._sorted.card is None:
            return []
        try:
            return configs_in(self._sorted.card)
        except Error as error:
            if self._request.config is not None:
                raise
            self._account.warnings.append(f"{error} The splits go by the files' names.")
            return []

    def _check_subfolders_belong_together(self, chosen: list[DataFile]) -> None:
        """A folder of folders may well hold unrelated datasets, unless a split or a card ties them together."""
        rules = self._rules
        if rules.is_nested or rules.joins_subfolders or not self._sorted.is_whole or self._folder.root != self._path:
            return
        loose = [each.relative for each in chosen if not each.configs]
        subfolders = sorted({path.partition("/")[0] for path in loose if "/" in path})
        if len(subfolders) > 1 and not all(map(keywords_in, subfolders)):
            raise Error(
                f"{self._path} has data only in its subfolders {some_of(subfolders)}. Name one or, to join them, "
                f"use the glob {self._path}/**."
            )

    def _enter(self, data: list[DataFile], read: set[str]) -> None:
        contents = self._contents
        labelled = {each.file.path: each for each in data}
        files = {file.path: file for file in (*self._folder.files, *(contents.found_below or ()), *contents.data)}
        unexplained = []
        for path, file in files.items():
            if owner := labelled.get(contents.parts.get(path, path)):
                entry = Entry(path, file.size, "data", "", owner.splits, owner.configs, owner.file.path in read)
            elif note := contents.companions.get(path) or side_kind(file):
                entry = Entry(path, file.size, "companion", note)
            else:
                entry = Entry(path, file.size, "unexplained")
                unexplained.append(self._folder.relative(file))
            self._account.entries.append(entry)
        if unexplained and not any(each.configs for each in data):  # A card says which files count.
            self._account.warnings.append(
                f"{self._path} also has {counted(len(unexplained), 'file')} that batchmill cannot place, and leaves "
                f"out: {some_of(unexplained)}. Name the files that you want, or move these away."
            )

    def _name_attachments(self, files: list[File]) -> None:
        read = {file.path for file in files}
        for feature, pairs in self._contents.attachments.items():
            by_owner = {owner: file for file, owner in pairs if owner in read}
            attached = [by_owner[file.path] for file in files if file.path in by_owner]
            if not attached or (feature == "loss_mask" and self._tokens and self._tokens.masks is not None):
                continue
            self._account.attachments += [file.path for file in attached]
            call = attaching(feature, files, attached, self._folder.files, self._tokens)
            self._account.warnings.append(
                f"{self._path} also has {some_of(map(self._folder.relative, attached))}. That is {feature!r} for the "
                "tokens, and is left out. "
                + (f"To attach it, call {call}." if call else "Name the files that you want.")
            )

    def _name_data_in_subfolders(self, files: list[File]) -> None:
        """Files of the data's own kind, one folder down. Those of a held-out split are where they should be."""
        ending = _ending(files[0])
        names = sorted(name for name in storage.folders_in(self._path) if not is_hidden(name))
        unread = []
        for name in names[:_MOST_SUBFOLDERS]:
            inside = [file for file in storage.files_in(f"{self._path}/{name}") if not is_hidden(file.name)]
            alike = [file for file in inside if _ending(file) == ending and side_kind(file) == side_kind(files[0])]
            (splits,) = splits_by_name([f"{name}/"])
            self._account.entries += [Entry(file.path, file.size, "data", splits=splits) for file in alike]
            if alike and splits in ((), (TRAIN,)) and self._request.split in (None, ALL, TRAIN):
                unread.append(name)
        if unread:
            self._account.warnings.append(
                f"{self._path} has more such files in {some_of(unread)}, which are left out. Name the files that you "
                f"want, as with the glob {self._path}/**."
            )

    def _note_correction(self, files: list[File]) -> None:
        former = self._contents.former or self._contents.data
        split = self._request.split
        if split is not None and not self._contents.splits:
            former = [file for file in former if spelled_split(self._folder.relative(file)) == split]
        could_be_read = self._request.config is None and (split is None or self._rules.refuses_joined_splits)
        if could_be_read and former and former != files and not self._contents.splits:
            tokens = self._tokens and replace(self._tokens, masks=None)
            self._account.corrections.append(as_before(self._path, former, tokens))


def _ending(file: File) -> str:
    """The extension, without the number of a shard."""
    return posixpath.splitext(file.name)[1].partition("-")[0].rstrip("0123456789")
