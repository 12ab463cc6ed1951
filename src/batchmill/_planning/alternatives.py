"""Policies to compare with the one that was chosen."""

from __future__ import annotations

from dataclasses import replace

from .._schema import is_variable
from .buckets import Buckets
from .census import By, Census
from .policies import Chunk, Fixed, Pack
from .policy import Policy
from .scheme import batching_scheme


def row_length(pack: Pack | Chunk) -> int:
    return pack.length if isinstance(pack.length, int) else max(pack.length.values())


def budget_of(policy: Policy, default: int | None) -> int | None:
    """The tokens that a batch may hold. A scheme does not keep its own, so it gets the `default`."""
    if isinstance(policy, (Pack, Chunk)):
        return policy.rows * row_length(policy)
    if isinstance(policy, Buckets):
        return policy.max_tokens if isinstance(policy.max_tokens, int) else max(policy.max_tokens.values())
    return None if isinstance(policy, Fixed) else default


def alternatives(chosen: Policy, census: Census, by: By, budget: int) -> list[Policy]:
    """The other kinds of policy, at about the same number of tokens in a batch."""
    lengths, counts = census.histogram(by)
    if not by or not lengths.any():
        return []
    buckets = chosen if isinstance(chosen, Buckets) else Buckets(budget, by=[name for name, _ in by], too_long="keep")
    row = min(budget, max(512, 1 << (int(lengths[-1]) - 1).bit_length()))
    names = {name for name, _ in by} | {name for name, feature in census.schema.items() if is_variable(feature)}
    policies: list[Policy] = [
        replace(buckets, shapes=None),
        replace(buckets, shapes=buckets.shapes or 16),
        chosen if isinstance(chosen, Pack) else Pack(dict.fromkeys(names, row), budget // row, too_long="truncate"),
        batching_scheme(budget, int(lengths[-1])),
        chosen if isinstance(chosen, Fixed) else Fixed(max(1, budget * census.count // int(lengths @ counts))),
    ]
    return [policy for policy in policies if policy != chosen]
