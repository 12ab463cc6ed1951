"""The feed for what a user hands to a loader."""

from __future__ import annotations

from .._dataset import Dataset
from .._errors import Error
from .._sources.generator import Stream
from .balance.feed import BalancedFeed, rows_in_a_step
from .blend.feed import BlendFeed
from .blend.recipe import Blend
from .dataset import DatasetFeed
from .feed import Feed, FeedOptions
from .generator import GeneratorFeed
from .leaving_out import NOTHING, LeftOut, ReducedFeed
from .scheduled import ScheduledFeed
from .windows import WindowFeed


def feed_of(data: object, options: FeedOptions, left_out: LeftOut = NOTHING) -> Feed:
    full = _full_feed_of(data, options)
    return full if left_out is NOTHING else ReducedFeed(full, options, left_out)


def _full_feed_of(data: object, options: FeedOptions) -> Feed:
    if options.later:
        if not isinstance(data, Blend):
            raise Error("A schedule goes by the tokens of a run, so it needs a blend. One source is enough for that.")
        return ScheduledFeed(data, options)
    if options.balance is None:
        return _plain_feed_of(data, options)
    rows_in_a_step(options)  # A policy is refused before it is planned.
    has_windows = isinstance(data, Dataset) and data._source.windows() is not None
    if has_windows or isinstance(data, Stream):
        raise Error(
            "balance= needs every rank to know all the rows ahead, and to be able to read any of them. A generator or "
            "window= does not allow that."
        )
    return BalancedFeed(_plain_feed_of(data, options), options, options.balance)


def _plain_feed_of(data: object, options: FeedOptions) -> Feed:
    if isinstance(data, Dataset):
        windows = data._source.windows()
        return DatasetFeed(data._source, options) if windows is None else WindowFeed(data._source, windows, options)
    if isinstance(data, Stream):
        return GeneratorFeed(data, options)
    if isinstance(data, Blend):
        return BlendFeed(data, options)
    raise Error(f"Expected a dataset from read(), from_arrays(), from_generator() or blend(), found {data!r:.80}.")
