"""What a format is asked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from .._columns.nested import columns_named
from .._errors import Error, one_of, warn
from .._schema import Schema
from .._storage.staging import stages
from .._storage.storage import File
from .manifest import Manifest

ALL = "all"  # As a split, it joins the others.


@dataclass(frozen=True)
class TokenOptions:
    """The options of `read_tokens`. `masks` are the files that its `mask` stands for."""

    dtype: str | None = None
    end: int | None = None
    begin: int | None = None
    masks: tuple[File, ...] | None = None
    has_header: bool = True


@dataclass(frozen=True)
class Request:
    """The options of `read`, and what the commands add to them.

    With `salvage`, damaged places are passed over. One who `is_looking` reads little, so nothing is staged for later,
    and columns that cannot be features are left out. `indexes` are those to "trust", to build and keep "beside" the
    data if they are not there, to "replace" there, or to "distrust". The files whose indexes were `built` are noted.
    So are the columns that were `left_out`, with the reasons, and the `index_faults` that distrust finds beside the
    data, each as a path and a message. `manifests` are those that were looked for, by prefix.

    A command that `takes_all` splits and configurations, to look at them, joins them with no warning. Its `flags` say
    how it spells the options of `read`. `corrections` are those of the folders' account.
    """

    columns: Sequence[str] | None = None
    features: Schema = field(default_factory=dict)
    salvage: bool = False
    window: int | None = None
    split: str | None = None
    config: str | None = None
    stage: bool | None = None
    pair_members: bool = True
    tokens: TokenOptions = field(default_factory=TokenOptions)
    is_looking: bool = False
    indexes: Literal["trust", "beside", "replace", "distrust"] = "trust"
    built: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    index_faults: list[tuple[str, str]] = field(default_factory=list)
    manifests: dict[str, Manifest | None] = field(default_factory=dict)
    takes_all: bool = False
    flags: Mapping[str, str] | None = None
    corrections: tuple[str, ...] = ()

    def option(self, name: str, value: str | None = None) -> str:
        """An option of `read` as the call at hand spells it, or "" if that has none such."""
        if self.flags is None:
            return f"{name}=" if value is None else f'{name}="{value}"'
        if name not in self.flags:
            return ""
        return self.flags[name] if value is None else f"{self.flags[name]} {value}"

    def advice(self, name: str) -> str:
        """How to choose a split or a configuration."""
        return f"Choose one with {self.option(name)}" if self.option(name) else "Name the files that you want"

    def stages(self, files: Iterable[File]) -> bool:
        """Whether remote files are copied, now or when their window comes."""
        return bool(self.window) or stages(files, self.stage)

    @property
    def keeps_copies(self) -> bool:
        """Whether a copy that is made to build an index will be needed again soon."""
        return not self.window and not self.is_looking

    def chosen_columns(self, names: Iterable[str], unfit: dict[str, str]) -> list[str]:
        """`unfit` says why some cannot be read. A struct's name stands for all its fields."""
        known = dict.fromkeys(names)
        for name in self.features:
            if known and name not in known:
                one_of("feature", name, known)
        chosen = list(known)
        if known and self.columns is not None:
            chosen = columns_named(self.columns, known)
        for name in unfit.keys() & chosen:
            if not (self.is_looking and self.columns is None):
                option = self.option("columns") or "columns="
                raise Error(f"{unfit[name]}. Leave {name!r} out with {option} to read the rest.")
            self.left_out.setdefault(name, unfit[name])
            warn(f"{unfit[name]}, so it is left out.")
        return [name for name in dict.fromkeys(chosen) if name not in unfit]
