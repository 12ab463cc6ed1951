"""The cutter that a policy needs, and the features that it cuts alike."""

from __future__ import annotations

import numpy as np

from ..._errors import Error
from ..._kernels.codes import Ints
from ..._schema import fixed_length
from ..census import Census
from ..policies import Chunk
from ..policy import Settings
from ..slices import slices_of
from .chunker import Chunker
from .cutter import Cropper, Cutter, Uncut
from .splitter import Splitter


def cutter_for(
    census: Census, settings: Settings, open_ended: bool = False, has_begun: bool = False, always: bool = False
) -> Cutter:
    """Where nothing is too long, nothing is cut, unless the policy's own cutter is `always` wanted.

    If the examples are `open_ended`, more are to come. If they `has_begun`, some came before.
    """
    policy = settings.policy
    if isinstance(policy, Chunk):
        _require_exact_lengths(census, "Chunk")
        names = list(policy._limits(census))
        if not names:
            return Uncut(census)
        multiple = policy.rows * settings.lanes if open_ended else None
        return Chunker(census, _cut_alike(census, names, "Chunk"), policy.length, policy.overlap, multiple, has_begun)

    option = f'too_long="{policy._too_long}"'
    if policy._too_long == "split":
        _require_exact_lengths(census, option)
    elif policy._too_long != "crop":
        return Uncut(census)
    limits = policy._limits(census)
    if not limits:
        return Uncut(census)
    if not always and all(census.greatest(name) <= limit for name, limit in limits.items()):
        return Uncut(census)
    if len(set(limits.values())) > 1:
        raise Error(f"{option} cuts features alike, so they need one limit, and not {limits}.")
    kind = Splitter if policy._too_long == "split" else Cropper
    return kind(census, _cut_alike(census, list(limits), option), min(limits.values()))


def _require_exact_lengths(census: Census, what: str) -> None:
    if census.inexact:
        raise Error(f"{what} needs every example's exact length, but {census.inexact}.")
    census.require_bounds(census.unbounded)  # Such a feature might have to be cut alike, and would come whole.


def _cut_alike(census: Census, names: list[str], what: str) -> tuple[str, ...]:
    """The named features, which must have equal lengths, and then the others that have just the same."""
    if census.alike is not None:
        return census.alike
    first = names[0]
    for name in names[1:]:
        example = _first_difference(census, first, name)
        if example is not None:
            one, other = (census.lengths(each)[example : example + 1][0] for each in (first, name))
            raise Error(
                f"{census.describe(example)}: feature {first!r} has length {one:,}, but {name!r} has {other:,}. "
                f"{what} cuts them alike, so they must be equal. Leave one out with columns=, or declare its shape."
            )
    others = [name for name, feature in census.schema.items() if feature.shape and name not in names]
    return (*names, *(name for name in others if _has_same_lengths(census, first, name)))


def _has_same_lengths(census: Census, one: str, other: str) -> bool:
    if other in census.unbounded:
        return False
    length = fixed_length(census.schema[other])
    if length is None:
        return _first_difference(census, one, other) is None
    may_be_below_bounds = census.is_computed and census.inexact and fixed_length(census.schema[one]) is None
    if may_be_below_bounds:
        return False
    # A look at the first example settles nearly every case, with no pass over the lengths.
    if not census.count or census.lengths(one)[:1][0] != length:
        return False
    return _first_difference(census, one, other) is None


def _first_difference(census: Census, one: str, other: str) -> int | None:
    def search() -> Ints:
        for part in slices_of(census.count):
            differs = census.lengths(one)[part] != census.lengths(other)[part]
            if differs.any():
                return np.array([part.start + differs.argmax()])
        return np.zeros(0, np.int64)

    if census.lengths(one) is census.lengths(other):
        return None
    (found,) = census.cached(["difference", one, other], lambda _: [search()])
    return int(found[0]) if len(found) else None
