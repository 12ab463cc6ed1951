"""The keyword arguments of a Hugging Face causal language model."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .. import _buffers as buffers
from .. import _kernels as kernels
from .._columns.column import Array, as_bytes, conversion_of
from .._errors import Error, Warnings, one_of
from .._kernels.codes import IGNORED_LABEL, Bytes, Ints
from .._loading.layout import Layout
from .._loading.learning import ATTENTION_MASK, Learning, companion
from .._loading.run_transform import Batch, Batching, RunTransform
from .._loading.token_rows import DOCUMENT_LENGTHS, POSITIONS, TokenRows, is_unknown_mask, starts_of
from .._planning.policies import Chunk, Pack
from .._planning.policy import Policy
from .media import media_among, media_inputs
from .rotary import rotary_positions
from .static import StaticShapes, may_split_examples

_INT64 = np.dtype(np.int64)
_WRITTEN = ("input_ids", "seq_idx", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "use_cache")


@dataclass(frozen=True)
class HuggingFace(RunTransform):
    """`concatenated` and, by the length of a row, the `segment_multiples` are a loader's, once it is `fitted`."""

    feature: str
    labels: str | None
    keep: tuple[str, ...]
    static: StaticShapes | None = None
    concatenated: tuple[str, ...] = ()
    segment_multiples: dict[int, int] = field(default_factory=dict, hash=False)
    _warnings: Warnings = field(default_factory=Warnings, compare=False, repr=False)

    added_bytes = 28  # an int64 id, a label, a position and a document's number
    widens_tokens = True

    def learning(self, names: Collection[str]) -> Learning:
        return Learning.of(self.feature, self.labels, names)

    def fitted(self, batching: Batching) -> HuggingFace:
        return replace(
            self,
            static=self.static and self.static.fitted(batching),
            concatenated=batching.concatenated,
            segment_multiples=_segment_multiples(batching.policies, self.feature),
            _warnings=Warnings(),
        )

    def __call__(self, batch: Batch, rng: Any) -> Batch:
        rows = TokenRows(batch, self.feature, self.labels, self._warnings)
        if rows.is_packed:
            (result,) = self._packed(_layout_of(rows.documents), rows.tokens, rows.targets, batch)
            if rows.positions is not None:
                result[POSITIONS] = np.where(rows.documents > 0, rows.positions, result[POSITIONS])
        else:
            result = _padded_arguments(rows)
            self._check_is_one_document_each(rows.documents)
        passed_on = self._media(batch, rows)
        result |= rotary_positions(rows, result, passed_on, self._warnings)
        if self.static:
            self.static.check_is_full(len(rows.tokens), self._warnings)
            self.static.check_is_padded(passed_on, rows)
        for name in self.keep:
            one_of("feature to keep", name, batch)
            if name in result:
                raise Error(f"keep= names {name!r}, which hugging_face() writes itself.")
            if self.static:
                self.static.check_kept(name, batch, rows)
            passed_on.setdefault(name, batch[name])
        rows.used.update(passed_on)
        rows.warn_of_unused(result)
        return result | passed_on

    def _media(self, batch: Batch, rows: TokenRows) -> Batch:
        """Those that the loader has concatenated are as a model takes them already."""
        joined = {name: batch[name] for name in media_among(batch) if name in self.concatenated}
        rows.used.update(joined)
        inputs = media_inputs(batch, rows, leave_out=joined)
        return inputs | {name: values for name, values in joined.items() if len(values)}

    def _packed(self, layout: Layout, tokens: Array, targets: Array, names: Collection[str]) -> list[Batch]:
        """For each batch of a layout. `names` are the features that the data has."""
        _, width = layout.shapes[0]
        multiple = self.segment_multiples.get(width, 1)
        if multiple > 1:
            targets = np.where(layout.is_real(), targets.ravel(), np.int64(IGNORED_LABEL))
            layout = _with_padded_segments(layout, multiple)
        batches = _packed_arguments(layout, tokens, targets)
        if self.static:
            self.static.pad_boundaries(batches, may_split_examples(self.feature, names))
        return batches

    def _check_is_one_document_each(self, documents: Array) -> None:
        follows_another = (documents[:, 1:] > documents[:, :-1]) & (documents[:, :-1] > 0)
        if follows_another.any():
            self._warnings.give(
                "documents",
                "Some examples were packed before they were stored, but in padded batches their documents attend to "
                "each other. Use Pack.",
            )

    def of_packed(self, flats: Mapping[str, Array], layouts: Mapping[str, Layout]) -> list[Batch] | None:
        """It takes the usual case: tokens, labels and masks of the same lengths, and nothing to pass on or to name."""
        learning = self.learning(flats)
        if self.keep or not learning.can_read(flats, layouts) or self._needs_a_look(flats.keys(), learning):
            return None
        layout = layouts[self.feature]
        for name in learning.masks:
            is_attention = name.endswith(ATTENTION_MASK)
            if is_attention or flats[name].dtype.kind == "f":
                usual = (1,) if is_attention else (0, 1)
                if not np.isin(flats[name][layout.is_real()], usual).all():
                    return None
        if self.static:
            self.static.check_is_full(min(rows for rows, _ in layout.shapes), self._warnings)
        targets = learning.targets(flats) if learning.masks else flats[learning.labels]
        return self._packed(layout, flats[self.feature], targets, flats)

    def _needs_a_look(self, names: Collection[str], learning: Learning) -> bool:
        others = set(names) - learning.features
        if media_among(others) or companion(self.feature, POSITIONS, others):
            return True
        return any(name in (DOCUMENT_LENGTHS, *_WRITTEN) or is_unknown_mask(name) for name in others)


def _segment_multiples(policies: Iterable[Policy], feature: str) -> dict[int, int]:
    """By the length of a row, which is all that tells a layout which stage a batch is from."""
    multiples: dict[int, int] = {}
    for policy in policies:
        if not isinstance(policy, (Pack, Chunk)):
            continue
        length = policy.length
        if not isinstance(length, int):
            length = length.get(feature, min(length.values()))  # If it is not named, it is cut alike with those.
        multiple = policy.segment_multiple if isinstance(policy, Pack) else 1
        if multiples.setdefault(length, multiple) != multiple:
            raise Error(
                f"Stages with rows of {length:,} tokens differ in segment_multiple, and hugging_face() cannot tell "
                "them apart. Give them the same, or stop there and resume under the other policy."
            )
    return multiples


def _padded_arguments(rows: TokenRows) -> Batch:
    arguments = {
        "input_ids": rows.tokens.astype(np.int64, copy=False),
        ATTENTION_MASK: rows.examples.astype(np.int64) if rows.attention_mask is None else rows.attention_mask,
        "labels": rows.targets,
    }
    if rows.positions is not None:
        arguments[POSITIONS] = rows.positions
    return arguments


def _layout_of(documents: Array) -> Layout:
    """Where the documents of one packed batch lie."""
    starts = np.flatnonzero(starts_of(documents))
    lengths = np.diff(starts, append=documents.size)
    is_real = documents.ravel()[starts] > 0
    return Layout(starts[is_real], lengths[is_real], np.array([0, documents.size]), [documents.shape])


def _with_padded_segments(layout: Layout, multiple: int) -> Layout:
    """Each document takes in the padding after it, so that context parallelism can divide every one evenly."""
    stops = -(-(layout.starts + layout.takes) // multiple) * multiple
    stops = np.minimum(stops, np.append(layout.starts[1:], layout.edges[-1]))
    return replace(layout, takes=stops - layout.starts)


def _to_widen(values: Array) -> tuple[Bytes, Ints]:
    """The bytes of some integers, and how a kernel makes int64 of them."""
    values = values.ravel()
    if values.dtype == np.uint64:
        values = values.view(np.int64)
    return as_bytes(values), np.array(conversion_of(values.dtype, _INT64))


def _packed_arguments(layout: Layout, tokens: Array, targets: Array) -> list[Batch]:
    """For each batch of a layout."""
    are_ids_ready = tokens.dtype == _INT64
    widened = buffers.empty((0 if are_ids_ready else tokens.size,), _INT64)
    labels = buffers.empty((tokens.size,), _INT64)
    positions = buffers.empty((tokens.size,), _INT64)
    numbers = buffers.empty((tokens.size,), np.dtype(np.uint32))
    table = np.array([(*shape, 0, 0) for shape in layout.shapes], np.int64)
    edges = np.zeros(2 * len(layout.starts) + table[:, 0].sum() + len(table), np.uint32)
    stored = (*_to_widen(tokens), *_to_widen(targets))
    kernels.mark_documents(layout.starts, layout.takes, *stored, widened, labels, positions, numbers, edges, table)
    ids = tokens.ravel() if are_ids_ready else widened
    query_edges = edges.view(np.int32)
    key_edges = edges.astype(np.int32)
    flats = (ids, labels, positions, numbers.view(np.int32))
    arrays = zip(*map(layout.split, flats), strict=True)
    batches = []
    first = 0
    for (own_ids, own_labels, position_ids, seq_idx), (_, _, longest, stop) in zip(arrays, table.tolist(), strict=True):
        batches.append(
            {
                "input_ids": own_ids,
                "labels": own_labels,
                POSITIONS: position_ids,
                "seq_idx": seq_idx,
                "cu_seq_lens_q": query_edges[first:stop],
                "cu_seq_lens_k": key_edges[first:stop],
                "max_length_q": longest,
                "max_length_k": longest,
                "use_cache": False,
            }
        )
        first = stop
    return batches
