"""Fitting the options that shape batches to what a feed will draw."""

from __future__ import annotations

from dataclasses import replace

from .._dataset import Dataset
from .._feeds.blend.recipe import Blend
from .._feeds.feed import Feed, FeedOptions
from .._feeds.leaving_out import keeps_shapes
from .._planning.policies import Pack
from .._planning.policy import Policy
from .iterator import DeliveryOptions
from .run_transform import Batching, RunTransform


def fitted(delivery: DeliveryOptions, data: object, feed: Feed, options: FeedOptions) -> DeliveryOptions:
    batch_options = delivery.batch_options
    preview = feed.preview()
    if preview is not None and preview.source.is_computed:
        batch_options = replace(batch_options, keeps_shapes=keeps_shapes(feed, options))
    transforms = delivery.transforms
    if delivery.layout is not None:
        batching = _batching(data, feed, options)
        transforms = [each.fitted(batching) if isinstance(each, RunTransform) else each for each in transforms]
        if batch_options.run_transform is not None:
            batch_options = replace(batch_options, run_transform=batch_options.run_transform.fitted(batching))
    return replace(delivery, batch_options=batch_options, transforms=transforms)


def _batching(data: object, feed: Feed, options: FeedOptions) -> Batching:
    policies = tuple(settings.policy for settings in options.all_settings)
    is_always_full = options.settings.remainder != "keep" or isinstance(data, Blend)
    return Batching(
        policies,
        options.settings.concatenated,
        are_full=is_always_full or feed.shapes() is not None,
        has_fixed_columns=all(_has_fixed_columns(policy, data) for policy in policies),
    )


def _has_fixed_columns(policy: Policy, data: object) -> bool:
    """Without `max_segments`, each plan has as many columns as its fullest row needs. So there must be one plan."""
    if not isinstance(policy, Pack):
        return False
    if policy.max_segments is not None:
        return True
    if isinstance(data, Blend):
        return data._pool is None
    return isinstance(data, Dataset) and data._source.windows() is None
