"""The feed for what a user hands to a loader."""

from __future__ import annotations

from .._dataset import Dataset
from .._errors import Error
from .._sources.generator import Stream
from .blend.feed import BlendFeed
from .blend.recipe import Blend
from .dataset import DatasetFeed
from .feed import Feed, FeedOptions
from .generator import GeneratorFeed
from .windows import WindowFeed


def feed_of(data: object, options: FeedOptions) -> Feed:
    if isinstance(data, Dataset):
        windows = data._source.windows()
        return DatasetFeed(data._source, options) if windows is None else WindowFeed(data._source, windows, options)
    if isinstance(data, Stream):
        return GeneratorFeed(data, options)
    if isinstance(data, Blend):
        return BlendFeed(data, options)
    raise Error(f"Expected a dataset from read(), from_arrays(), from_generator() or blend(), found {data!r:.80}.")
