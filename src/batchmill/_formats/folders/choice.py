"""Choosing among a folder's data by configuration and split."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..._errors import Error, one_of
from ..._storage.storage import File
from ..._text import counted, some_of
from ..request import ALL, Request
from .card import Config
from .contents import Folder, FolderContents, FolderRules
from .splits import TRAIN, keywords_in, spelled_split, split_named, splits_by_name


@dataclass(frozen=True)
class DataFile:
    """`spelled` is its split as its path spells it, if that does."""

    file: File
    relative: str
    splits: tuple[str, ...]
    spelled: str | None
    configs: tuple[str, ...] = ()


def _names(groups: Iterable[Iterable[str | None]]) -> list[str]:
    return sorted({name for group in groups for name in group if name})


class Choice:
    """Labels each of the `data`, and finds the `chosen` ones. `warnings` says what was joined or left out."""

    def __init__(
        self,
        path: str,
        folder: Folder,
        contents: FolderContents,
        configs: list[Config],
        rules: FolderRules,
        request: Request,
    ) -> None:
        self._path = path
        self._request = request
        self._rules = rules
        self._is_glob = folder.is_glob
        self._is_stated = bool(contents.splits)
        self.warnings: list[str] = []
        self.data = _labelled(folder, contents)
        candidates = self._of_config(configs)
        self._has_card = any(each.configs for each in candidates)
        self.chosen = self._of_split(candidates)
        if not request.takes_all:
            self._check_configs()

    def _of_config(self, configs: list[Config]) -> list[DataFile]:
        """Label the data as the card does. Return that of the chosen configuration, or all."""
        wanted = self._request.config
        if wanted is not None and not configs:
            raise Error(f"{self._path} has no README.md that lists configurations. Name a subfolder instead.")
        if wanted is not None:
            one_of(f"configuration of {self._path}:", wanted, [config.name for config in configs])
        paths = [each.relative for each in self.data]
        splits: dict[str, tuple[str, ...]] = {}
        members: dict[str, list[str]] = {}
        for config in configs:
            if wanted in (None, config.name):
                for path, own in config.splits_of(paths).items():
                    splits[path] = tuple(dict.fromkeys((*splits.get(path, ()), *own)))
                    members.setdefault(path, []).append(config.name)
        if wanted is not None and not members:
            raise Error(f"{self._path} has no file of the configuration {wanted!r}. Download its files first.")
        if members:
            self.data = [
                replace(each, splits=splits.get(each.relative, ()), configs=tuple(members.get(each.relative, ())))
                for each in self.data
            ]
        return self.data if wanted is None else [each for each in self.data if each.configs]

    def _of_split(self, data: list[DataFile]) -> list[DataFile]:
        split = self._request.split
        if split is None:
            if not self._request.takes_all:
                self._check_joined(data)
            return data
        chosen = [each for each in data if split in each.splits]
        if not chosen:
            return self._by_spelling(data, split)
        if self._rules.refuses_joined_splits and not self._has_card:
            chosen = self._without_other_spellings(chosen, split)
        unlabelled = [each.relative for each in data if not (each.splits or each.spelled or self._has_card)]
        if unlabelled:
            self.warnings.append(
                f"{self._path} also has {counted(len(unlabelled), 'file')} of no split, which are left out: "
                f"{some_of(unlabelled)}. Name the files that you want."
            )
        return chosen

    def _by_spelling(self, data: list[DataFile], split: str) -> list[DataFile]:
        """As for "dev", whose files are of the split "validation"."""
        chosen = [each for each in data if each.spelled == split]
        if not (chosen or self._is_stated):
            chosen = [each for each in data if split in keywords_in(each.relative)]
        if not chosen and split != ALL:
            known = _names([(*each.splits, each.spelled) for each in data])
            one_of(f"split of {self._path}:", split, known)
        return chosen or data

    def _without_other_spellings(self, data: list[DataFile], split: str) -> list[DataFile]:
        """Where train.parquet lies beside train_hard.parquet, "train" has always meant the first alone."""
        others = [each for each in data if each.spelled not in (None, split)]
        if not others or not any(each.spelled == split for each in data):
            return data
        self.warnings.append(
            f"{self._path} also has {some_of(each.relative for each in others)}, which datasets would count as "
            f"{split!r}. Here that is the split {others[0].spelled!r}. Name the files that you want."
        )
        return [each for each in data if each.spelled in (None, split)]

    def _check_joined(self, data: list[DataFile]) -> None:
        spelled = _names([each.spelled] for each in data)
        advice = self._request.advice("split")
        if len(spelled) > 1 and self._rules.refuses_joined_splits and not self._is_glob:
            as_listed = dict.fromkeys(each.spelled for each in data if each.spelled)
            raise Error(f"{self._path} has the splits {', '.join(map(repr, as_listed))}. {advice}.")
        groups = {each.splits for each in data}
        if len(groups) > 1 or len(spelled) > 1:
            names = _names(groups) if len(groups) > 1 else spelled
            listed = ", ".join(map(repr, names))
            if () in groups:
                listed += " and files of none"
            to_join = self._request.option("split", ALL)
            if to_join:
                advice += f", or pass {to_join} to join them"
            message = f"{self._path} has the splits {listed}, which are read as one dataset. {advice}."
            held_out = next((each for each in data if each.splits not in ((), (TRAIN,))), None)
            if held_out is not None:
                message += f" For example, {held_out.relative} counts as {held_out.splits[0]!r}."
            self.warnings.append(message)

    def _check_configs(self) -> None:
        names = _names(each.configs for each in self.chosen)
        in_all = [name for name in names if all(name in each.configs for each in self.chosen)]
        if len(names) > 1 and not in_all:
            self.warnings.append(
                f"{self._path} has the configurations {some_of(map(repr, names))}, which are read as one dataset. "
                f"{self._request.advice('config')}."
            )


def _labelled(folder: Folder, contents: FolderContents) -> list[DataFile]:
    """By what the side files state, or else by names. If nothing names a split, all is for training."""
    paths = [folder.relative(file) for file in contents.data]
    splits: list[tuple[str, ...]]
    if contents.splits:
        spelled = [contents.splits.get(file.path) for file in contents.data]
        splits = [(name,) if name else () for name in spelled]
    else:
        spelled = list(map(spelled_split, paths))
        splits = splits_by_name(paths)
    if not any(splits):
        splits = [(split_named(posixpath.basename(folder.root)) or TRAIN,)] * len(paths)
    return [DataFile(*each) for each in zip(contents.data, paths, splits, spelled, strict=True)]
