"""What a dataset needs of whatever holds its examples.

Every member is abstract, so a view cannot forget to pass one on. `StoredSource` has the answers of a plain source, and
`views.SameExamples` those of one that keeps another's examples in their places.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .._columns.column import Target
from .._columns.lengths import Lengths, lengths_at
from .._errors import Error
from .._kernels.codes import Ints
from .._schema import Schema, fixed_length
from .._storage.fileset import FileSet
from .fetched import Fetched
from .gathering import FileSpans

# What a fingerprint is for. That of a "state" holds wherever the files are moved, and may go by a sample of them.
# That of an "old state" is what releases up to 0.2.0 saved. That of the "cache" changes with any change of the files.
Purpose = Literal["state", "old state", "cache"]


@dataclass(frozen=True)
class Windows:
    """A source that is staged `size` files at a time.

    File f has the examples from `file_edges[f]` to `file_edges[f + 1]`. Each of `file_sets` comes with such edges of
    its own, since a column that was added may lie in other files.
    """

    size: int
    file_edges: Ints
    file_sets: list[tuple[FileSet, Ints]]

    @staticmethod
    def of(size: int | None, file_edges: Ints, file_sets: Sequence[FileSet]) -> Windows | None:
        if size is None:
            return None
        return Windows(size, file_edges, [(files, file_edges) for files in file_sets])

    def borrow(self, examples: Ints) -> Iterator[Callable[[], None]]:
        """Stage the files of these examples. Each set stays staged until the function that it yields is called."""
        for files, edges in self.file_sets:
            file_of = edges.searchsorted(examples, "right") - 1
            yield files.borrow(np.flatnonzero(np.bincount(file_of)))


@dataclass(frozen=True)
class Provenance:
    """What is known of some stored examples, beside their values.

    Attributes:
        tokenizer: The name of the one that made them, if that was recorded.
        damaged_records: Those that `on_corrupt="skip"` passed over.
        damaged_bytes: Their size.
        corrections: How to open them as an earlier release did, if that was in another way.
        read_whole: Their prefixes or paths, if a piece of an example can be had only by reading all of it.
    """

    tokenizer: str | None = None
    damaged_records: int = 0
    damaged_bytes: int = 0
    corrections: tuple[str, ...] = ()
    read_whole: tuple[str, ...] = ()


@dataclass(frozen=True)
class MappedFunction:
    """A function of the user's that makes a source's examples, on the threads that read them or else in processes."""

    function: Callable[..., object]
    runs_on_threads: bool


class Source(ABC):
    """Examples that can be read in any order. A source never changes, can be pickled, and serves any thread."""

    schema: Schema

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def lengths(self, name: str) -> Lengths:
        """Every example's length in one feature, or a bound on it if it is computed. This reads no example."""

    @abstractmethod
    def fetch(self, examples: Ints, keys: Ints | None) -> Fetched:
        """Get ready to copy these examples, of which there is at least one.

        A computed source needs `keys`. Each decides its example's random numbers, together with its position.
        """

    @abstractmethod
    def fingerprint(self, purpose: Purpose = "state") -> str:
        """Identifies the examples and their order."""

    @abstractmethod
    def describe(self, example: int) -> str:
        """Where an example is, for an error's message."""

    @abstractmethod
    def file_sets(self) -> list[FileSet]:
        """The files behind the examples, so that they can be made ready before many reads."""

    @abstractmethod
    def windows(self) -> Windows | None:
        """How it is staged, if it was read with `window=`. A view that a window could not follow raises."""

    @abstractmethod
    def provenance(self) -> list[Provenance]:
        """Of each set of stored examples that it takes from."""

    @property
    @abstractmethod
    def is_computed(self) -> bool:
        """Whether a function makes the examples as they are read, so that their real lengths are known only then."""

    @abstractmethod
    def functions(self) -> list[MappedFunction]:
        """All that take part in making its examples."""

    @property
    @abstractmethod
    def has_exact_lengths(self) -> bool:
        """Whether its `lengths` are the examples' own, and not only bounds."""

    @property
    @abstractmethod
    def copying_depth(self) -> int:
        """The most selections, one over another, that take one of its computed examples more than once."""

    @property
    @abstractmethod
    def unbounded(self) -> frozenset[str]:
        """The computed features that have no bounds. Their `lengths` are a guess, good only for sizing buffers."""

    @abstractmethod
    def in_epoch(self, epoch: int) -> Source:
        """A position in a mixture may hold another example in each epoch. Any other source returns itself."""

    @abstractmethod
    def bounds(self, name: str) -> tuple[Lengths, Lengths]:
        """The least and the greatest length at each position, over all epochs."""

    @abstractmethod
    def origins(self) -> Lengths | None:
        """In a mixture, the number of each example's source."""

    @abstractmethod
    def schemas(self) -> list[Schema]:
        """The one schema or, in a mixture of unlike sources, that of each source."""

    @property
    def changes_by_epoch(self) -> bool:
        return self.in_epoch(1) is not self

    def variants(self) -> Lengths | None:
        """Which of the `schemas` each example has, if there are several."""
        return self.origins() if len(self.schemas()) > 1 else None

    def lengths_of(self, name: str, examples: Ints) -> Ints:
        """The `lengths` of some examples."""
        length = fixed_length(self.schema[name])
        if length is not None and len(self.schemas()) == 1:
            return np.full(len(examples), length)
        return lengths_at(self.lengths(name), examples)


class StoredSource(Source):
    """Examples that lie ready, in memory or in files, and are the same in every epoch."""

    @abstractmethod
    def fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        """Write these examples to their places. Touch nothing else."""

    def spans(self, examples: Ints, name: str, takes: Ints, skips: Ints | None) -> FileSpans | None:
        """As `Fetched.spans`."""
        return None

    def string_bytes(self, examples: Ints, name: str) -> Ints | int:
        """As `Fetched.string_bytes`."""
        return 0

    def fetch(self, examples: Ints, keys: Ints | None) -> Fetched:
        return _StoredExamples(self, examples)

    @property
    def is_computed(self) -> bool:
        return False

    def functions(self) -> list[MappedFunction]:
        return []

    @property
    def has_exact_lengths(self) -> bool:
        return True

    @property
    def copying_depth(self) -> int:
        return 0

    @property
    def unbounded(self) -> frozenset[str]:
        return frozenset()

    def in_epoch(self, epoch: int) -> Source:
        return self

    def bounds(self, name: str) -> tuple[Lengths, Lengths]:
        lengths = self.lengths(name)
        return lengths, lengths

    def origins(self) -> Lengths | None:
        return None

    def schemas(self) -> list[Schema]:
        return [self.schema]


class _StoredExamples(Fetched):
    """Nothing is read before `fill`, and then only what the targets take."""

    def __init__(self, source: StoredSource, examples: Ints) -> None:
        self._source = source
        self._examples = examples
        self.errors = {}

    def lengths(self, name: str) -> Ints:
        return self._source.lengths_of(name, self._examples)

    def fill(self, targets: Mapping[str, Target]) -> None:
        self._source.fill(self._examples, targets)

    def spans(self, name: str, takes: Ints, skips: Ints | None) -> list[FileSpans] | None:
        found = self._source.spans(self._examples, name, takes, skips)
        return None if found is None else [found]

    def string_bytes(self, name: str) -> Ints | int:
        return self._source.string_bytes(self._examples, name)


def refuse_windows(source: Source) -> None:
    """For a view that renumbers the examples of `source`."""
    if source.windows() is not None:
        raise Error("A dataset read with window= goes to Loader as it is: it cannot be selected, repeated or mixed.")


def is_same_data(saved: str, fingerprint: Callable[[Purpose], str]) -> bool:
    """Whether a state was saved from this data, by this release or an earlier one."""
    return saved == fingerprint("state") or saved == fingerprint("old state")


def corrections_of(source: Source) -> str:
    """Sentences to add to the refusal of a state that was saved from other data."""
    advice = dict.fromkeys(sentence for each in source.provenance() for sentence in each.corrections)
    return "".join(f" {sentence}" for sentence in advice)


def tokenizers_of(source: Source) -> list[str]:
    return [each.tokenizer for each in source.provenance() if each.tokenizer]
