"""What a format is asked, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from .._errors import Error, one_of, warn
from .._schema import Schema
from .._sources.source import Source
from .._storage.paths import Listing
from .._storage.staging import stages
from .._storage.storage import File


@dataclass(frozen=True)
class TokenOptions:
    """The options of `read_tokens`."""

    dtype: str | None = None
    end: int | None = None
    begin: int | None = None


@dataclass(frozen=True)
class Request:
    """The options of `read`, and what the commands add to them.

    With `salvage`, damaged places are passed over. One who `is_looking` reads little, so nothing is staged for later,
    and columns that cannot be features are left out. `indexes` are those to "trust", to build and keep "beside" the
    data if they are not there, to "replace" there, or to "distrust". The files whose indexes were `built` are noted.
    """

    columns: Sequence[str] | None = None
    features: Schema = field(default_factory=dict)
    salvage: bool = False
    window: int | None = None
    split: str | None = None
    stage: bool | None = None
    tokens: TokenOptions = field(default_factory=TokenOptions)
    is_looking: bool = False
    indexes: Literal["trust", "beside", "replace", "distrust"] = "trust"
    built: list[str] = field(default_factory=list)

    def stages(self, files: Iterable[File]) -> bool:
        """Whether remote files are copied, now or when their window comes."""
        return bool(self.window) or stages(files, self.stage)

    @property
    def keeps_copies(self) -> bool:
        """Whether a copy that is made to build an index will be needed again soon."""
        return not self.window and not self.is_looking

    def chosen_columns(self, names: Iterable[str], unfit: dict[str, str]) -> list[str]:
        """`unfit` says why some cannot be read. A struct's name stands for all its fields."""
        known = list(names)
        for name in self.features if known else ():
            one_of("feature", name, known)
        chosen = known if self.columns is None or not known else []
        for name in (self.columns or ()) if known else ():
            fields = [name] if name in known else [each for each in known if each.startswith(f"{name}.")]
            if not fields:
                one_of("column", name, known)
            chosen += fields
        for name in unfit.keys() & chosen:
            if not (self.is_looking and self.columns is None):
                raise Error(f"{unfit[name]}. Leave {name!r} out with columns= to read the rest.")
            warn(f"{unfit[name]}, so it is left out.")
        return [name for name in dict.fromkeys(chosen) if name not in unfit]

    def chosen_split(self, folder: str, splits: Sequence[str]) -> str:
        if self.split is None and len(splits) != 1:
            raise Error(f"{folder} has the splits {', '.join(map(repr, splits)) or 'none'}. Choose one with split=.")
        one_of(f"split of {folder}:", split := splits[0] if self.split is None else self.split, splits)
        return split


@dataclass(frozen=True)
class Format:
    name: str
    recognises: Callable[[Listing, Request], bool]
    open: Callable[[Listing, Request], Source]
    has_splits: bool = False
    has_checksums: bool = False
