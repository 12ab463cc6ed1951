"""The loader's `policy` and `batches_per_step`, each of which may be a schedule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from .._errors import Error, warn, whole_number
from .._feeds.blend.recipe import checked_stages
from .._feeds.feed import Feed, FeedOptions
from .._planning.policy import Policy, Settings
from .filling import Batcher, BatchOptions
from .ranks import check_divides

T = TypeVar("T")


class Stage(NamedTuple):
    """The settings from that `token` of the run on. With no `batches_per_step`, a step has one for each rank."""

    token: int
    policy: Policy
    batches_per_step: int | None


@dataclass(frozen=True)
class Stages:
    """Without a schedule there is one."""

    each: tuple[Stage, ...]

    @staticmethod
    def of(policy: Any, batches_per_step: Any) -> Stages:
        policies = _schedule("The policy", policy, _checked_policy)
        counts = _schedule("batches_per_step", batches_per_step, _checked_count)
        stages = [Stage(0, policies[0], counts[0])]
        for token in sorted((policies.keys() | counts.keys()) - {0}):
            before = stages[-1]
            stages.append(Stage(token, policies.get(token, before.policy), counts.get(token, before.batches_per_step)))
        return Stages(tuple(stages))

    @property
    def batch_counts(self) -> set[int | None]:
        return {stage.batches_per_step for stage in self.each}

    def warn_of_any_after(self, tokens: int, stacklevel: int) -> None:
        last = self.each[-1].token
        if last >= tokens:
            warn(f"The stage from token {last:,} never begins, since the blend has tokens={tokens:,}.", stacklevel + 1)

    def with_batches_per_step(self, count: int) -> Stages:
        return Stages(tuple(stage._replace(batches_per_step=count) for stage in self.each))

    def settings(self, world_size: int, remainder: str, concatenated: tuple[str, ...]) -> list[tuple[int, Settings]]:
        """Each with its first token."""
        settings = []
        for token, policy, batches_per_step in self.each:
            lanes = batches_per_step or world_size
            check_divides(world_size, lanes)
            settings.append((token, Settings(policy, lanes, remainder, concatenated)))
        return settings

    def applied_to(self, options: FeedOptions, world_size: int) -> FeedOptions:
        (_, first), *later = self.settings(world_size, options.settings.remainder, options.settings.concatenated)
        return replace(options, settings=first, later=tuple(later))


def check_later_stage(stage: Feed, options: BatchOptions) -> None:
    """Options that do not fit a stage would otherwise stop the run when it gets there."""
    preview = stage.preview()
    assert preview is not None
    Batcher(preview.source, preview.form, options)
    if options.run_transform and not preview.form.packed and "valid" not in options.extras:
        raise Error('A later stage pads its rows. To tell tokens from padding, the transform needs extras=["valid"].')


def _schedule(what: str, given: Any, checked: Callable[[Any], T]) -> dict[int, T]:
    """The value from each token on."""
    if not isinstance(given, Sequence) or isinstance(given, str):
        return {0: checked(given)}
    return {token: checked(value) for token, value in checked_stages(what, given)}


def _checked_policy(policy: Any) -> Policy:
    if not isinstance(policy, Policy):
        raise Error(f"Expected a policy such as Fixed(32) or Buckets(max_tokens=4096), found {policy!r:.80}.")
    return policy


def _checked_count(count: Any) -> int | None:
    return None if count is None else whole_number("batches_per_step", count)
