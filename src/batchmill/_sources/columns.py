"""A source with further features, from other sources that have an entry for each of its examples."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from .._columns.column import Target
from .._columns.lengths import Lengths
from .._digest import digest
from .._errors import Error
from .._kernels.codes import Ints
from .._storage.fileset import FileSet
from .fetched import Fetched
from .gathering import FileSpans
from .source import MappedFunction, Provenance, Purpose, Source, Windows
from .views import SameExamples


@dataclass(frozen=True)
class Added:
    """The feature `name` of another source."""

    source: Source
    name: str


class WithColumns(SameExamples):
    """An added feature takes the place of one in `base` that has its name."""

    def __init__(self, base: Source, added: Mapping[str, Added]) -> None:
        super().__init__(base)
        self._added = dict(added)
        self._sources = [base, *(each.source for each in added.values())]
        for source in self._sources:
            if source.changes_by_epoch or len(source.schemas()) > 1:
                raise Error("This mixture changes by epoch, or has unlike sources. Add to each source, and mix those.")
        self.schema = {**base.schema, **{name: each.source.schema[each.name] for name, each in added.items()}}

    def lengths(self, name: str) -> Lengths:
        if name not in self._added:
            return self._base.lengths(name)
        added = self._added[name]
        return added.source.lengths(added.name)

    def fetch(self, examples: Ints, keys: Ints | None) -> Fetched:
        added = {name: (each.source.fetch(examples, keys), each.name) for name, each in self._added.items()}
        return _SideBySide(self._base.fetch(examples, keys), added)

    def fingerprint(self, purpose: Purpose = "state") -> str:
        added = {name: each.source.fingerprint(purpose) for name, each in self._added.items()}
        return digest([self._base.fingerprint(purpose), "columns", added])

    def file_sets(self) -> list[FileSet]:
        return [files for source in self._sources for files in source.file_sets()]

    def windows(self) -> Windows | None:
        """The base's windows decide the order. Added files are staged with them, if they were read with a window."""
        own, *others = (source.windows() for source in self._sources)
        added = [each for windows in others if windows for each in windows.file_sets]
        if own is not None:
            return replace(own, file_sets=own.file_sets + added)
        if added:
            raise Error("A column was read with window=, so the dataset that it is added to needs one too.")
        return None

    def provenance(self) -> list[Provenance]:
        return [each for source in self._sources for each in source.provenance()]

    @property
    def is_computed(self) -> bool:
        return any(source.is_computed for source in self._sources)

    def functions(self) -> list[MappedFunction]:
        return [each for source in self._sources for each in source.functions()]

    @property
    def has_exact_lengths(self) -> bool:
        return all(source.has_exact_lengths for source in self._sources)

    @property
    def copying_depth(self) -> int:
        return max(source.copying_depth for source in self._sources)

    @property
    def unbounded(self) -> frozenset[str]:
        added = {name for name, each in self._added.items() if each.name in each.source.unbounded}
        return self._base.unbounded - self._added.keys() | added


class _SideBySide(Fetched):
    """`added` has, by its new name, each added feature's examples and its name among those."""

    def __init__(self, base: Fetched, added: dict[str, tuple[Fetched, str]]) -> None:
        self._base = base
        self._added = added
        self.errors = {place: error for fetched, _ in added.values() for place, error in fetched.errors.items()}
        self.errors |= base.errors

    def lengths(self, name: str) -> Ints:
        fetched, own_name = self._added.get(name, (self._base, name))
        return fetched.lengths(own_name)

    def spans(self, name: str, takes: Ints, skips: Ints | None) -> list[FileSpans] | None:
        fetched, own_name = self._added.get(name, (self._base, name))
        return fetched.spans(own_name, takes, skips)

    def string_bytes(self, name: str) -> Ints | int:
        fetched, own_name = self._added.get(name, (self._base, name))
        return fetched.string_bytes(own_name)

    def fill(self, targets: Mapping[str, Target]) -> None:
        own = {name: target for name, target in targets.items() if name not in self._added}
        if own:
            self._base.fill(own)
        for name in targets.keys() & self._added.keys():
            fetched, own_name = self._added[name]
            fetched.fill({own_name: targets[name]})
