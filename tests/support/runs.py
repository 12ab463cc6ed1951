"""Blends whose every token says where it is from, and the pieces that ranks really get of them."""

import json
from itertools import islice
from typing import NamedTuple

import numpy as np

import batchmill as bm

LONGEST = 1000
_RNG = np.random.default_rng(3)
LENGTHS = {
    "web": _RNG.lognormal(2.6, 0.9, 700).clip(1, 300).astype(int),
    "code": _RNG.lognormal(1.5, 0.7, 500).clip(1, 300).astype(int),
}
NAMES = list(LENGTHS)


def documents(name):
    first = 1 + NAMES.index(name) * 10_000
    return [(first + index) * LONGEST + np.arange(length) for index, length in enumerate(LENGTHS[name])]


SOURCES = {name: bm.from_arrays({"input_ids": documents(name)}) for name in NAMES}


class Piece(NamedTuple):
    source: str
    index: int
    offset: int
    length: int


def run(weights=None, tokens=60_000, pool=4000, sources=SOURCES, **options):
    return bm.blend(sources, weights=weights or {"web": 3, "code": 1}, tokens=tokens, pool=pool, **options)


def loaders(data, policy, ranks=1, state=None, **options):
    options = {"extras": ["index"], "threads": 0, **options}
    made = [bm.Loader(data, policy, rank=rank, world_size=ranks, **options) for rank in range(ranks)]
    for loader in made if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return made


def pieces_in(batch):
    """From the tokens alone. Padding is 0."""
    pieces = []
    for number, row in enumerate(batch["input_ids"]):
        segments = batch["input_ids_segment_ids"][number] if "input_ids_segment_ids" in batch else row > 0
        for segment in range(1, 1 + int(segments.max(initial=0))):
            ids = row[segments == segment]
            assert (np.diff(ids) == 1).all()
            document, offset = divmod(int(ids[0]), LONGEST)
            source, index = divmod(document - 1, 10_000)
            pieces.append(Piece(NAMES[source], index, offset, len(ids)))
        assert not row[segments == 0].any()
    return pieces


def trained(ranks, count=None):
    """By the number of each step, its batches over all ranks, each as its pieces, in an order of their own."""
    steps = {}
    for parts in zip(*(list(islice(loader.steps(), count)) for loader in ranks), strict=True):
        batches = sorted(pieces_in(batch) for part in parts for batch in part.batches)
        totals = (sum(piece.length for batch in batches for piece in batch), sum(map(len, batches)))
        assert {(part.number, part.tokens, part.examples) for part in parts} == {(parts[0].number, *totals)}
        steps[parts[0].number] = batches
    return steps


def flat(steps):
    return [piece for batches in steps.values() for batch in batches for piece in batch]


def shared_state(ranks):
    (text,) = {json.dumps(loader.state_dict()) for loader in ranks}
    return json.loads(text)


class Tally:
    """How often each token has come."""

    def __init__(self):
        self._starts = {name: np.cumsum(lengths) - lengths for name, lengths in LENGTHS.items()}
        self.counts = {name: np.zeros(lengths.sum(), int) for name, lengths in LENGTHS.items()}

    def add(self, pieces):
        for source, index, offset, length in pieces:
            assert offset + length <= LENGTHS[source][index]
            start = self._starts[source][index] + offset
            self.counts[source][start : start + length] += 1

    def check_passes(self, steps):
        """After each step, no token has come again before all of its source have come."""
        for batches in steps.values():
            self.add(piece for batch in batches for piece in batch)
            assert all(np.ptp(counts) <= 1 for counts in self.counts.values())


def check_looking_back(loader, steps, rng, complete=True):
    """`locate` and `find` against the steps that were trained. Those are all of the run's, if they are `complete`."""
    for step in rng.choice(list(steps), min(4, len(steps)), replace=False).tolist():
        located = [Piece(NAMES[p["source"]], p["index"], p["offset"], p["length"]) for p in loader.locate(step)]
        assert sorted(located) == sorted(flat({step: steps[step]}))
    for source in NAMES:
        for index in (int(LENGTHS[source].argmax()), int(rng.integers(len(LENGTHS[source])))):
            found = [tuple(piece.values()) for piece in loader.find(index, source=source)]
            pieces = [(step, piece) for step in steps for piece in flat({step: steps[step]})]
            expected = [(step, p.offset, p.length) for step, p in pieces if (p.source, p.index) == (source, index)]
            assert [piece for piece in found if complete or piece[0] in steps] == sorted(expected)
