"""What `hugging_face(static=True)` adds: one shape for every array, so that a compiled model compiles once."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from .._errors import Error, Warnings
from .._loading.learning import ATTENTION_MASK, companion
from .._loading.run_transform import Batch, Batching
from .._loading.token_rows import DOCUMENT_LENGTHS, POSITIONS, TokenRows
from .._planning.policies import Chunk, Pack
from .._planning.policy import Policy


def may_split_examples(tokens: str, names: Collection[str]) -> bool:
    """Whether these features can say that one example has several documents."""
    return DOCUMENT_LENGTHS in names or any(companion(tokens, kind, names) for kind in (POSITIONS, ATTENTION_MASK))


@dataclass(frozen=True)
class StaticShapes:
    """`max_documents` is the user's bound for a batch, and `most_in_a_row` the policy's for a row, if it has one."""

    max_documents: int | None
    most_in_a_row: int | None = None
    has_fixed_columns: bool = True
    fewest_rows: int = 0

    def fitted(self, batching: Batching) -> StaticShapes:
        rows = []
        for policy in batching.policies:
            if not isinstance(policy, (Pack, Chunk)):
                raise Error(f"static=True needs Pack or Chunk, since {type(policy).__name__} makes several shapes.")
            rows.append(policy.rows)
        if batching.concatenated:
            raise Error(
                f"static=True cannot give {batching.concatenated[0]!r} one shape, since concatenate= leaves it with no "
                "padding."
            )
        if not batching.are_full:
            raise Error('static=True needs every batch to have all its rows. Pass remainder="drop" or "pad".')
        bounds = [_most_in_a_row(policy) for policy in batching.policies]
        most = None if None in bounds else max(bound for bound in bounds if bound)
        return replace(self, most_in_a_row=most, has_fixed_columns=batching.has_fixed_columns, fewest_rows=min(rows))

    def check_is_full(self, rows: int, warnings: Warnings) -> None:
        """An epoch of whole steps may end in a short one once it is resumed under other settings."""
        if rows < self.fewest_rows:
            warnings.give(
                "static",
                f"A batch has {rows:,} of its {self.fewest_rows:,} rows, which is a new shape in spite of static=True. "
                'Pass remainder="drop" or "pad".',
            )

    def pad_boundaries(self, batches: list[Batch], may_be_split: bool) -> None:
        """In place. The documents that are added are empty, and lie at the end."""
        for batch in batches:
            rows, width = batch["input_ids"].shape
            in_a_row = width if may_be_split else min(width, self.most_in_a_row or width)
            most = self.max_documents or rows * in_a_row
            edges = batch["cu_seq_lens_q"]
            if len(edges) - 1 > most:
                raise Error(
                    f"A batch has {len(edges) - 1:,} documents, over max_documents={most:,}. The padding at the end of "
                    "a row counts as one. Raise max_documents, or leave it out."
                )
            padded = np.full(most + 1, edges[-1])
            padded[: len(edges)] = edges
            batch.update(cu_seq_lens_q=padded, cu_seq_lens_k=padded.copy(), max_length_q=width, max_length_k=width)

    def check_is_padded(self, media: Batch, rows: TokenRows) -> None:
        for name in media:
            if not rows.is_by_token(name):
                raise Error(f"static=True cannot give {name!r} one shape, since a model takes it with no padding.")

    def check_kept(self, name: str, batch: Batch, rows: TokenRows) -> None:
        is_packed = f"{name}_segment_ids" in batch or name.endswith(("_segment_ids", "_positions"))
        is_mask_of_packed = name.endswith("_valid") and f"{name.removesuffix('_valid')}_segment_ids" in batch
        if not (self.has_fixed_columns or is_packed or is_mask_of_packed or rows.is_by_token(name)):
            raise Error(
                f"static=True cannot give {name!r} one shape, since it has a column for each segment, and their number "
                "is not known ahead. Use Pack(max_segments=)."
            )


def _most_in_a_row(policy: Policy) -> int | None:
    """Its examples, and the padding after them."""
    if not isinstance(policy, Pack):
        return None
    length = policy.length if isinstance(policy.length, int) else max(policy.length.values())
    most = length // policy.segment_multiple
    return most if policy.max_segments is None else min(most, policy.max_segments + 1)
