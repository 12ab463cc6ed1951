"""Which members of a tar make an example.

A run is members in a row that share a key. In a sorted tar each run is an example. The runs of one key are parts of
one example if no feature comes twice in them, and are whole examples that reuse the key if all have the same features.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise


@dataclass(frozen=True)
class Pairing:
    """Member i belongs to example `example_of[i]`. The `doubtful` keys are reused in a way that fits neither rule."""

    example_of: list[int]
    keys: list[str]
    doubtful: list[str]
    has_joined: bool


def paired(keys: Sequence[str], features: Sequence[str], joins_runs: bool) -> Pairing:
    """Member i has `keys[i]` and `features[i]`. Examples come in the order of their first members."""
    runs_of: dict[str, list[list[int]]] = {}
    for key, run in groupby(range(len(keys)), keys.__getitem__):
        runs_of.setdefault(key, []).append(list(run))

    examples: list[list[int]] = []
    doubtful = []
    has_joined = False
    for key, runs in runs_of.items():
        if len(runs) == 1 or not joins_runs:
            examples += runs
            continue
        sets = [{features[member] for member in run} for run in runs]
        are_parts = sum(map(len, sets)) == len(set().union(*sets))
        are_alike = all(each == sets[0] for each in sets)
        if not (are_parts or are_alike):
            doubtful.append(key)
        if all(earlier & later for earlier, later in pairwise(sets)):
            examples += runs
        else:
            examples += _paired_in_order(runs, features)
            has_joined = True

    examples.sort(key=min)
    example_of = [0] * len(keys)
    for number, members in enumerate(examples):
        for member in members:
            example_of[member] = number
    return Pairing(example_of, [keys[members[0]] for members in examples], doubtful, has_joined)


def _paired_in_order(runs: list[list[int]], features: Sequence[str]) -> list[list[int]]:
    """Of the runs of one key: the nth time that a feature comes, it goes to the nth example."""
    examples: dict[int, list[int]] = {}
    earlier_runs = Counter[str]()
    for run in runs:
        for member in run:
            examples.setdefault(earlier_runs[features[member]], []).append(member)
        earlier_runs.update({features[member] for member in run})
    return list(examples.values())
