"""A source with further features, from other sources that have an entry for each of its examples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._columns.column import Target
from .._columns.lengths import Lengths
from .._digest import digest
from .._errors import Error
from .._kernels.codes import Ints
from .._schema import Schema
from . import mixed
from .blocks import outcomes_of
from .computed import Outcome, is_computed, unbounded
from .source import Purpose, ShardedFiles, Source, files_in_any_order
from .views import View


@dataclass(frozen=True)
class Added:
    """The feature `name` of another source."""

    source: Source
    name: str


class WithColumns(View):
    """An added feature takes the place of one in `base` that has its name."""

    def __init__(self, base: Source, added: Mapping[str, Added]) -> None:
        for source in (base, *(each.source for each in added.values())):
            if mixed.changes_by_epoch(source) or len(mixed.schemas(source)) > 1:
                raise Error("This mixture changes by epoch, or has unlike sources. Add to each source, and mix those.")
        super().__init__(base, None)
        self._added = dict(added)
        self.schema = {**base.schema, **{name: each.source.schema[each.name] for name, each in added.items()}}
        self.is_computed = is_computed(base) or any(is_computed(each.source) for each in added.values())
        self.unbounded = (unbounded(base) - added.keys()) | {
            name for name, each in added.items() if each.name in unbounded(each.source)
        }
        self.files()  # It refuses windows that do not go together.

    def lengths(self, name: str) -> Lengths:
        added = self._added.get(name)
        return added.source.lengths(added.name) if added else self._base.lengths(name)

    def fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        own = {name: target for name, target in targets.items() if name not in self._added}
        if own:
            self._base.fill(examples, own)
        for name in targets.keys() & self._added.keys():
            added = self._added[name]
            added.source.fill(examples, {added.name: targets[name]})

    def compute(self, examples: Ints, keys: Ints) -> list[Outcome]:
        outcomes = outcomes_of(self._base, examples, keys)
        for name, added in self._added.items():
            for place, other in enumerate(outcomes_of(added.source, examples, keys)):
                own = outcomes[place]
                if not isinstance(own, Error):
                    outcomes[place] = other if isinstance(other, Error) else own | {name: other[added.name]}
        return outcomes

    def fingerprint(self, purpose: Purpose = "state") -> str:
        added = {name: each.source.fingerprint(purpose) for name, each in self._added.items()}
        return digest([self._base.fingerprint(purpose), "columns", added])

    def files(self) -> Sequence[ShardedFiles]:
        own = self._base.files()
        if not any(files.window for files in own):
            return [*own, *(files for each in self._added.values() for files in files_in_any_order(each.source))]
        return [*own, *(files for each in self._added.values() for files in each.source.files() if files.window)]

    def schemas(self) -> list[Schema]:
        return [self.schema]
