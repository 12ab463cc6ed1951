"""Policies to compare with the one that was chosen."""

from __future__ import annotations

from dataclasses import replace

from .._schema import is_variable
from .buckets import Buckets
from .census import By, Census
from .policies import Chunk, Fixed, Pack
from .policy import Policy
from .scheme import batching_scheme

_USUAL_SHAPES = 16
_SHORTEST_ROW = 512


def row_length(pack: Pack | Chunk) -> int:
    return pack.length if isinstance(pack.length, int) else max(pack.length.values())


def budget_of(policy: Policy, default: int | None) -> int | None:
    """The tokens that a batch may hold. A scheme does not keep its own, so it gets the `default`."""
    if isinstance(policy, (Pack, Chunk)):
        return policy.rows * row_length(policy)
    if isinstance(policy, Buckets):
        return policy.max_tokens if isinstance(policy.max_tokens, int) else max(policy.max_tokens.values())
    if isinstance(policy, Fixed):
        return None
    return default


def alternatives(chosen: Policy, census: Census, by: By, budget: int) -> list[Policy]:
    """The other kinds of policy, at about the same number of tokens in a batch."""
    lengths, counts = census.histogram(by)
    if not by or not lengths.any():
        return []
    longest = int(lengths[-1])
    names = [name for name, _ in by]

    buckets = chosen if isinstance(chosen, Buckets) else Buckets(budget, by=names, too_long="keep")
    if isinstance(chosen, Pack):
        pack = chosen
    elif isinstance(chosen, Chunk):  # the same rows, and no token lost
        pack = Pack(chosen.length, chosen.rows, too_long="split")
    else:
        pack = _pack_for(census, names, longest, budget)
    examples_in_budget = budget * census.count // int(lengths @ counts)
    fixed = chosen if isinstance(chosen, Fixed) else Fixed(max(1, examples_in_budget))
    policies: list[Policy] = [
        replace(buckets, shapes=None),
        replace(buckets, shapes=buckets.shapes or _USUAL_SHAPES),
        pack,
        batching_scheme(budget, longest),
        fixed,
    ]
    return [policy for policy in policies if policy != chosen]


def _pack_for(census: Census, names: list[str], longest: int, budget: int) -> Pack:
    """Its rows are the power of two that holds the longest example, as far as the budget allows."""
    power_of_two = 1 << (longest - 1).bit_length()
    length = min(budget, max(_SHORTEST_ROW, power_of_two))
    varying = {name for name, feature in census.schema.items() if is_variable(feature)}
    pack = Pack(dict.fromkeys({*names} | varying, length), budget // length, too_long="truncate")
    if census.concatenated:  # Such an example may not be cut.
        return replace(pack, too_long="drop")
    return pack
