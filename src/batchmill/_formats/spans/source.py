"""A source of columns whose values lie in files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..._columns.column import Target, UnfitValueError, ranges_of
from ..._columns.lengths import Lengths, lengths_at
from ..._digest import digest
from ..._kernels.codes import Ints
from ..._sources.gathering import FileSpans
from ..._sources.source import Provenance, Purpose, StoredSource, Windows
from ..._storage.fileset import FileSet
from ..._storage.storage import File
from ..._storage.threads import for_each_file
from ..._threads import cached_property
from ..request import Request
from .column import SpanColumn
from .reach import Reach
from .scanning import sample_digest


class SpanSource(StoredSource):
    """File f of the user's `originals` has the examples from `firsts[f]` on. `companions` also decide what they are.

    A `variant` tells it from another reading of the same files, whose saved states must not load. Where examples may
    lack a feature, `present` counts those that have it. Files that are only tokens have the `token_dtype`
    that they are read as.
    """

    def __init__(
        self,
        originals: Sequence[File],
        firsts: Ints,
        columns: dict[str, SpanColumn],
        request: Request,
        companions: Sequence[File] = (),
        tokenizer: str | None = None,
        variant: str = "",
        present: Mapping[str, int] | None = None,
        reach: Reach | None = None,
        token_dtype: str = "",
    ) -> None:
        self._token_dtype = token_dtype
        self._reach = reach
        self.present = dict(present or {})
        self._variant = variant
        self._corrections = request.corrections
        self._originals = list(originals)
        self._firsts = firsts
        self._companions = list(companions)
        self._columns = dict(columns)
        self._window = request.window
        self._tokenizer = tokenizer
        self._tokens = [request.tokens.dtype, request.tokens.end, request.tokens.begin]
        for name in columns.keys() & request.features.keys():
            try:
                self._columns[name] = columns[name].declared(name, request.features[name])
            except UnfitValueError as error:
                raise error.at(self.describe(error.position), name) from None
        self.schema = {name: column.feature for name, column in self._columns.items()}

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def lengths(self, name: str) -> Lengths:
        return self._columns[name].lengths

    def fill(self, examples: Ints, targets: Mapping[str, Target]) -> None:
        file_of = ranges_of(self._firsts, examples)
        if self._reach is not None:
            self._reach.check(examples, file_of)
        for name, target in targets.items():
            try:
                self._columns[name].fill(examples, file_of, target)
            except UnfitValueError as error:
                raise error.at(self.describe(int(examples[error.position])), name) from None

    def spans(self, examples: Ints, name: str, takes: Ints, skips: Ints | None) -> FileSpans | None:
        column = self._columns[name]
        if not column.can_be_gathered:
            return None
        file_of = ranges_of(self._firsts, examples)
        if self._reach is not None:
            self._reach.check(examples, file_of)
        return column.spans(examples, file_of, takes, skips)

    def string_bytes(self, examples: Ints, name: str) -> Ints | int:
        sizes = self._columns[name].sizes
        return 0 if sizes is None else lengths_at(sizes, examples)

    @cached_property
    def _sampled(self) -> str:
        files = self._originals + self._companions
        samples = for_each_file("sampling", files, lambda number: sample_digest(files[number]), light=True)
        sampled = digest([samples, self._firsts.tolist()])
        return digest([sampled, self._variant]) if self._variant else sampled

    def fingerprint(self, purpose: Purpose = "state") -> str:
        if purpose == "state" and self._token_dtype:
            return digest([self._sampled, self._token_dtype, self._tokens[1:]])
        if purpose != "cache":
            return self._sampled
        stamps = [[file.path, file.stamp] for file in self._originals + self._companions]
        keys = [column.key for column in self._columns.values()]
        return digest([self._sampled, stamps, self._tokens, keys])

    def describe(self, example: int) -> str:
        number = int(np.searchsorted(self._firsts, example, "right")) - 1
        return f"{self._originals[number].path}: example {example - self._firsts[number]:,}"

    def file_sets(self) -> list[FileSet]:
        return list(dict.fromkeys(column.files for column in self._columns.values()))

    def windows(self) -> Windows | None:
        return Windows.of(self._window, self._firsts, self.file_sets())

    def provenance(self) -> list[Provenance]:
        return [Provenance(self._tokenizer, corrections=self._corrections)]
