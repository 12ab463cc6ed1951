"""Warnings of filler rows and padding that a user could take for real ones."""

from __future__ import annotations

from .._errors import warn
from .._feeds.feed import Feed, FeedOptions
from .._feeds.leaving_out import LeftOut, ReducedFeed
from .._planning.policies import Chunk
from .iterator import DeliveryOptions

_MARK_ROWS = 'Ask for the extra "index" or "valid" to tell such rows from real ones'


class FillerWarnings:
    """Those of one loader. It warns of filler rows only once."""

    def __init__(self, options: FeedOptions, left_out: LeftOut, delivery: DeliveryOptions) -> None:
        self._excludes = len(left_out.examples) > 0
        self._hides_padding = _hides_padding(delivery, options)
        # Under remainder="pad", filler is what the user asked for.
        remainder = options.settings.remainder
        self._is_unexpected = remainder == "keep" or (remainder == "drop" and self._excludes)
        self._is_marked = delivery.batch_options.marks_filler
        self._has_warned = False

    def give_at_once(self, feed: Feed, stacklevel: int) -> None:
        """Of what excluded examples are sure to leave."""
        if isinstance(feed, ReducedFeed) and feed.makes_filler and not self._is_marked:
            self._has_warned = True
            warn(f"To keep the shapes, an excluded example leaves a filler row. {_MARK_ROWS}.", stacklevel + 1)
        if self._excludes and self._hides_padding:
            warn(
                "An excluded example leaves padding, which with segments=False looks like tokens. Ask for the extra "
                '"valid".',
                stacklevel + 1,
            )

    def give_for_empty_batch(self, rank: int, stacklevel: int) -> None:
        if self._has_warned or self._is_marked or not self._is_unexpected:
            return
        self._has_warned = True
        other_remedy = "" if self._excludes else ', or pass remainder="drop"'
        warn(
            f"Rank {rank} has no example in this step, so its batch is all padding. {_MARK_ROWS}{other_remedy}.",
            stacklevel + 1,
        )


def _hides_padding(delivery: DeliveryOptions, options: FeedOptions) -> bool:
    """Whether some packed rows come with nothing that tells their padding from tokens."""
    if delivery.layout is not None or "valid" in delivery.batch_options.extras:
        return False
    return any(isinstance(each.policy, Chunk) and not each.policy.segments for each in options.all_settings)
