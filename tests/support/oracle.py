"""What a policy must deliver, worked out token by token from the examples that went in and the manual's rules.

    examples = examples_of([(3, 4), (5, 0)])
    oracle = Oracle(examples, policy)
    pieces = [piece for batch in batches for piece in oracle.pieces_in(batch)]
    oracle.check_epoch(pieces, loader.stats())

Loaders need `extras=EXTRAS` and `pad=PAD`. Of batchmill, this reads only a policy's public fields.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

import batchmill as bm

EXTRAS = ["index", "offset", "length"]
PAD = -1
FEATURES = {"id": bm.Feature("int64", ()), "a": bm.Feature("int64"), "b": bm.Feature("float32", (None, 2))}
SEQUENCES = ("a", "b")
NO_LIMIT = 99


def examples_of(lengths):
    """One for each pair of lengths. Token 1207 is the 7th of example 12, and "b" has 1207.25 and 1207.5 there."""
    examples = []
    for number, (length_of_a, length_of_b) in enumerate(lengths):
        tokens = 100 * number + np.arange(1, NO_LIMIT)
        pairs = tokens[:length_of_b, None] + [0.25, 0.5]
        examples.append({"id": number, "a": tokens[:length_of_a], "b": pairs.astype("float32")})
    return examples


def too_long_of(policy):
    if getattr(policy, "drop_long_sequences", False) or getattr(policy, "max_length", None):
        return getattr(policy, "too_long", "drop")
    return getattr(policy, "too_long", "keep")


def cuts_alike(policy):
    """Whether it needs features of equal lengths."""
    return isinstance(policy, bm.Chunk) or too_long_of(policy) in ("split", "crop")


def _for_feature(option, name):
    return option[name] if isinstance(option, dict) else option


def _limit(policy, name):
    """The greatest length of a feature that is not too long."""
    if too_long_of(policy) == "keep":
        return NO_LIMIT
    if isinstance(policy, bm.Pack):
        return _for_feature(policy.length, name)
    limit = policy.max_length or NO_LIMIT
    if isinstance(policy, bm.Buckets):
        fitting = _for_feature(policy.max_tokens, name) // policy.row_multiple
        limit = min(limit, fitting - fitting % policy.length_multiple)
        if isinstance(policy.shapes, tuple):
            limit = min(limit, max(policy.shapes))
    return limit


class Piece(NamedTuple):
    """The `length` tokens of feature "a" from `offset` on, in the example whose id is `example`."""

    example: int
    offset: int
    length: int


class Oracle:
    def __init__(self, examples, policy):
        self.examples = {example["id"]: example for example in examples}
        self.policy = policy
        self.too_long = too_long_of(policy)
        self.limits = {name: _limit(policy, name) for name in SEQUENCES}

    def _is_too_short(self, example):
        return max(len(example[name]) for name in SEQUENCES) < getattr(self.policy, "min_length", 0)

    def _is_too_long(self, example):
        return any(len(example[name]) > self.limits[name] for name in SEQUENCES)

    def kept(self):
        """The examples that the policy does not drop."""
        kept = [example for example in self.examples.values() if not self._is_too_short(example)]
        return [example for example in kept if not (self.too_long == "drop" and self._is_too_long(example))]

    def expected(self):
        """How often each piece comes in an epoch. A crop may lie anywhere, and is listed at offset 0."""
        if isinstance(self.policy, bm.Chunk):
            return self._pieces_of_chunks()
        pieces = Counter()
        limit = self.limits["a"]
        for example in self.kept():
            length = len(example["a"])
            offsets = range(0, max(1, length), limit) if self.too_long == "split" else [0]
            pieces.update(Piece(example["id"], offset, min(limit, length - offset)) for offset in offsets)
        return pieces

    def _pieces_of_chunks(self):
        tokens = [token for example in self.examples.values() for token in example["a"].tolist()]
        length = self.policy.length
        overlap = self.policy.overlap
        pieces = Counter()
        for start in range(0, max(1, len(tokens) - overlap), length - overlap):
            row = tokens[start : start + length]
            for number, count in Counter(token // 100 for token in row).items():
                first = next(token for token in row if token // 100 == number)
                pieces[Piece(number, first % 100 - 1, count)] += 1
        return pieces

    def counted(self, pieces):
        """Delivered pieces, in a form that compares with `expected()`."""
        if self.too_long == "crop":
            return Counter(piece._replace(offset=0) for piece in pieces)
        return Counter(pieces)

    def pieces_in(self, batch, first_ids=(0,)):
        """A batch's pieces, after checking its every cell. For a blend, give the first id of each source."""
        self._check_shape(batch)
        rows = len(batch["index"])
        columns = {key: batch[key].reshape(rows, -1).tolist() for key in ("id", *EXTRAS[:2], "a_length", "b_length")}
        origins = batch.get("source", np.zeros_like(batch["index"])).reshape(rows, -1).tolist()
        pieces = []
        for row in range(rows):
            parts = {name: [] for name in SEQUENCES}
            for column, index in enumerate(columns["index"][row]):
                number = columns["id"][row][column]
                if index < 0:
                    assert number == PAD
                    continue
                assert number == first_ids[origins[row][column]] + index
                offset = columns["offset"][row][column]
                piece = Piece(number, offset, columns["a_length"][row][column])
                for name in SEQUENCES:
                    part = self._part(piece, name)
                    assert len(part) == columns[f"{name}_length"][row][column]
                    parts[name].append(part)
                pieces.append(piece)
            for name in SEQUENCES:
                self._check_row(batch, name, row, parts[name])
        return pieces

    def _part(self, piece, name):
        whole = self.examples[piece.example][name]
        if cuts_alike(self.policy):
            assert piece.offset >= 0
            return whole[piece.offset : piece.offset + piece.length]
        assert piece.offset == 0
        return whole[: self.limits[name]]

    def _check_row(self, batch, name, row, parts):
        found = batch[name][row]
        multiple = getattr(self.policy, "segment_multiple", 1)
        values = np.full_like(found, PAD)
        segments = [0] * len(found)
        positions = [0] * len(found)
        start = 0
        for segment, part in enumerate(parts, 1):
            stop = start + len(part)
            values[start:stop] = part
            segments[start:stop] = [segment] * len(part)
            positions[start:stop] = range(len(part))
            start = stop + -stop % multiple
        assert found.tolist() == values.tolist()
        if isinstance(self.policy, (bm.Pack, bm.Chunk)) and getattr(self.policy, "segments", True):
            assert batch[f"{name}_segment_ids"][row].tolist() == segments
            assert batch[f"{name}_positions"][row].tolist() == positions
        else:
            assert not batch.keys() & {f"{name}_segment_ids", f"{name}_positions"}

    def _check_shape(self, batch):
        policy = self.policy
        rows = len(batch["index"])
        assert batch["b"].shape[2:] == (2,)
        if isinstance(policy, bm.Fixed):
            assert rows <= policy.size
        if isinstance(policy, (bm.Pack, bm.Chunk)):
            assert rows <= policy.rows
            assert all(batch[name].shape[1] == _for_feature(policy.length, name) for name in SEQUENCES)
        if isinstance(policy, bm.Buckets):
            assert rows % policy.row_multiple == 0
            assert rows <= (policy.max_rows or rows)
            for name in policy.by or SEQUENCES:
                width = batch[name].shape[1]
                assert rows * width <= _for_feature(policy.max_tokens, name) or (self.too_long, rows) == ("keep", 1)
                assert width % policy.length_multiple == 0
                assert not isinstance(policy.shapes, tuple) or width in policy.shapes

    def check_epoch(self, pieces, stats, drops_remainder=False, by_window=False, has_exact_lengths=True):
        """Each piece came as often as it should, over all ranks, and a loader's `stats` count all that did not."""
        kept = self.kept()
        too_short = sum(map(self._is_too_short, self.examples.values()))
        assert stats["dropped_too_short"] == too_short
        assert stats["dropped_too_long"] == len(self.examples) - len(kept) - too_short
        if self.too_long in ("truncate", "crop"):
            assert stats["truncated"] == sum(map(self._is_too_long, kept))

        times_seen = Counter((each.example, each.offset + place) for each in pieces for place in range(each.length))
        unseen = sum(len(example["a"]) for example in self.examples.values()) - len(times_seen)
        assert stats["lost_tokens"] == unseen or not has_exact_lengths
        if by_window and isinstance(self.policy, bm.Chunk):  # Each window is joined by itself, so its cuts are its own.
            assert max(times_seen.values(), default=0) <= 1 + bool(self.policy.overlap)
            assert drops_remainder or not unseen
            return

        delivered = self.counted(pieces)
        expected = self.expected()
        assert not delivered - expected
        missing = (expected - delivered).total()
        assert stats["dropped_remainder"] == missing
        assert drops_remainder or not missing
