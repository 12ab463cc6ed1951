"""What a dataset needs of whatever holds its examples."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from .._columns.column import Target
from .._columns.lengths import Lengths, lengths_at
from .._errors import Error
from .._kernels.codes import Ints
from .._schema import Feature, Schema, fixed_length
from .._storage.fileset import FileSet

# What a fingerprint is for. That of a "state" holds wherever the files are moved, and may go by a sample of them.
# That of an "old state" is what releases up to 0.2.0 saved. That of the "cache" changes with any change of the files.
Purpose = Literal["state", "old state", "cache"]


class Source(Protocol):
    """Examples that can be read in any order. A source never changes, can be pickled, and serves any thread."""

    @property
    def schema(self) -> Schema: ...

    def __len__(self) -> int: ...

    def lengths(self, name: str) -> Lengths:
        """Every example's length in one feature. This reads no example."""

    def fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        """Write these examples, of which there is at least one, to their places. Touch nothing else."""

    def fingerprint(self, purpose: Purpose = "state") -> str:
        """Identifies the examples and their order."""

    def describe(self, example: int) -> str:
        """Where an example is, for an error's message."""

    def files(self) -> Sequence[ShardedFiles]:
        """The files behind the examples, so that they can be made ready before many calls of `fill`."""


@dataclass(frozen=True)
class ShardedFiles:
    """File f of `file_set` holds the examples from `firsts[f]` to `firsts[f + 1]`.

    With a `window`, they are read that many at a time. The damage is what `on_corrupt="skip"` passed over.
    `tokenizer` is the name of the one that made the examples, if that was recorded. `corrections` say how to open
    them as an earlier release did, if that is not as now.
    """

    file_set: FileSet
    firsts: Ints
    window: int | None = None
    damaged_records: int = 0
    damaged_bytes: int = 0
    tokenizer: str | None = None
    corrections: tuple[str, ...] = ()

    def borrow(self, examples: Ints) -> Callable[[], None]:
        """Stage the files of these examples until the function that is returned is called."""
        return self.file_set.borrow(np.flatnonzero(np.bincount(self.firsts.searchsorted(examples, "right") - 1)))


def files_in_any_order(source: Source) -> Sequence[ShardedFiles]:
    """The files of a source whose examples are renumbered, which a window could not follow."""
    if any(files.window for files in source.files()):
        raise Error("A dataset read with window= goes to Loader as it is: it cannot be selected, repeated or mixed.")
    return source.files()


def is_same_data(saved: str, fingerprint: Callable[[Purpose], str]) -> bool:
    """Whether a state was saved from this data, by this release or an earlier one."""
    return saved == fingerprint("state") or saved == fingerprint("old state")


def corrections_of(source: Source) -> str:
    """Sentences to add to the refusal of a state that was saved from other data."""
    advice = dict.fromkeys(each for files in source.files() for each in files.corrections)
    return "".join(f" {each}" for each in advice)


def damage_in(source: Source) -> dict[str, int]:
    return {
        "damaged_records": sum(files.damaged_records for files in source.files()),
        "damaged_bytes": sum(files.damaged_bytes for files in source.files()),
    }


def lengths_of(source: Source, name: str, feature: Feature, examples: Ints) -> Ints:
    """The lengths of some examples, which have `feature` under that name."""
    length = fixed_length(feature)
    return lengths_at(source.lengths(name), examples) if length is None else np.full(len(examples), length)
