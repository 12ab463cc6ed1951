"""The `Loader`: its options, its statistics, and the iterator that it is at."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal, Self

from .. import _kernels as kernels
from .._dataset import Dataset
from .._errors import Error, names_in, one_of, warn, whole_number
from .._feeds.choosing import feed_of
from .._feeds.feed import Feed, FeedOptions
from .._feeds.marks import Mark
from .._planning.plan import Settings
from .._planning.policy import Policy
from .._sources.generator import Stream
from .delivery import Transform, transform_list
from .filling import EXTRAS, Batch, Batcher, BatchOptions
from .framework import Framework
from .iterator import Delivering, EpochIterator, Totals
from .ranks import checked_ranks, default_threads
from .state import State, decode_state, encode_state


class Loader:
    """Batches of a dataset, one epoch for each `for` loop. A batch is a dict of NumPy arrays, and yours to keep.

    Each example is seen once in an epoch, over all `world_size` ranks, and every rank gets the same number of
    batches. The order depends only on the data, the policy, `seed` and the epoch.

    `remainder` settles the short last step: "keep" it, "drop" it, or "pad" it with filler rows. `pad` and
    `int_dtype` take one value or a mapping by feature. `extras` adds "index", "length", "valid" or "source".
    `transform(batch, rng)`, or a list of such, runs on the `threads`, which work at most `prefetch` bytes ahead.
    """

    _framework = Framework()

    def __init__(
        self,
        dataset: Dataset | Stream,
        policy: Policy,
        *,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: Literal["keep", "drop", "pad"] = "keep",
        pad: Any = 0,
        int_dtype: Any = None,
        extras: Iterable[str] = (),
        transform: Transform | Sequence[Transform] | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
    ) -> None:
        if not isinstance(policy, Policy):
            raise Error(f"Expected a policy such as Fixed(32) or Buckets(max_tokens=4096), found {policy!r:.80}.")
        extras = tuple(names_in("extras", extras or ()))
        for extra in extras:
            one_of("extra", extra, EXTRAS)
        self._rank, self._world_size = checked_ranks(rank, world_size)
        self._delivering = Delivering(
            BatchOptions(pad, int_dtype, extras, self._framework.widens),
            transform_list(transform),
            seed=whole_number("seed", seed, 0),
            threads=default_threads() if threads is None else whole_number("threads", threads, 0),
            prefetch=None if prefetch is None else whole_number("prefetch", prefetch),
        )
        settings = Settings(policy, self._world_size, remainder)
        self._options = FeedOptions(settings, self._delivering.seed, bool(shuffle), self._delivering.threads > 0)
        self._warns_of_filler = remainder == "keep" and not {"index", "valid"} & set(extras)
        self._data, self._totals = dataset, Totals()
        kernels.load()
        self._feed = feed_of(dataset, self._options)
        if preview := self._feed.preview():
            Batcher(*preview, self._delivering.batch_options)  # It refuses options that do not fit the data.
        self._iterator = EpochIterator(self._feed.course(0), 0, self._lanes)

    @property
    def _lanes(self) -> range:
        return range(self._rank, self._rank + 1)

    @property
    def epoch(self) -> int:
        """The current epoch. It moves on when the last batch is handed out."""
        return self._iterator.epoch + self._iterator.is_finished

    @property
    def shapes(self) -> list[dict[str, tuple[int, ...]]] | None:
        """The shapes that the features of a batch can have, or None if they depend on its examples."""
        return self._feed.shapes()

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        self._follow_group()
        return len(self._feed) * len(self._lanes)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        """Run the current epoch from its start, or from a state that was just loaded."""
        self._follow_group()
        self._framework.check_iterating()
        if self._iterator.has_started:
            self._move_to(self.epoch)
        convert = self._framework.convert
        with closing(self._iterator.batches(self._delivering, self._totals)) as batches:  # type: ignore[type-var]
            for batch, examples in batches:
                if not examples and self._warns_of_filler:
                    self._warn_of_filler()
                yield convert(batch)

    def _warn_of_filler(self) -> None:
        self._warns_of_filler = False
        warn(
            f"Rank {self._rank} has no example in this step, so its batch is all padding. Ask for the extra "
            '"index" or "valid" to tell such rows from real ones, or pass remainder="drop".',
            stacklevel=3,
        )

    def epochs(self, count: int | None = None) -> Iterator[Batch]:
        """The batches of `count` epochs, starting with the current one. None goes on for ever."""
        for _ in itertools.count() if count is None else range(whole_number("count", count, 0)):
            before, is_resuming = self._totals.batches, self._iterator.delivered and not self._iterator.has_started
            yield from self
            if count is None and self._totals.batches == before and not is_resuming:
                raise Error("An epoch has no batches, so repeating it for ever would never yield one.")

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of another epoch. Naming the current one changes nothing."""
        if whole_number("epoch", epoch, 0) != self.epoch:
            self._move_to(int(epoch))

    def _move_to(self, epoch: int, delivered: int = 0) -> None:
        self.close()
        self._iterator = EpochIterator(self._feed.course(epoch), epoch, self._lanes, delivered)

    def _follow_group(self) -> None:
        """Take another share of the data if the framework says so. A state that was just loaded still holds."""
        group = self._framework.group()
        if group is None or group == (self._rank, self._world_size):
            return
        options = replace(self._options, settings=replace(self._options.settings, lanes=group[1]))
        feed = feed_of(self._data, options)
        epoch, step, mark = (self.epoch, 0, None) if self._iterator.has_started else self._place()
        course = feed.course(epoch, step, mark)  # If this fails, nothing has changed.
        self.close()
        (self._rank, self._world_size), self._options, self._feed = group, options, feed
        self._iterator = EpochIterator(course, epoch, self._lanes, step)

    def _place(self) -> tuple[int, int, Mark | None]:
        iterator = self._iterator
        return (self.epoch, 0, None) if iterator.is_finished else (iterator.epoch, iterator.step, iterator.mark())

    def _resume(self, feed: Feed, epoch: int, step: int, mark: Mark | None) -> EpochIterator:
        return EpochIterator(feed.course(epoch, step, mark), epoch, self._lanes, step)

    def __getstate__(self) -> dict[str, Any]:
        """Launchers that spawn their processes send them a copy. It has the position, and plans for itself."""
        return vars(self) | {"_feed": None, "_iterator": (self._place(), self._iterator.has_started)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        place, has_started = state["_iterator"]
        self._feed = feed_of(self._data, self._options)
        self._iterator = self._resume(self._feed, *place)
        self._iterator.has_started = has_started

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches delivered so far, as JSON values. It is the same on every rank."""
        return encode_state(State(self._feed.fingerprint(), self._options.seed, self._options.shuffle, *self._place()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iterator go on from `state`. The world size and the policy may differ from the saved ones."""
        self._follow_group()
        try:
            saved = decode_state(state)
            saved.check_matches(self._feed.fingerprint(), self._options.seed, self._options.shuffle)
            iterator = self._resume(self._feed, saved.epoch, saved.step, saved.mark)
        except (ValueError, TypeError, LookupError, OverflowError, zlib.error) as error:
            raise Error(f"The loader state is damaged ({error}).") from error
        self.close()
        self._iterator = iterator

    def stats(self) -> dict[str, float]:
        """A flat mapping of numbers, ready to log.

        `batches`, `examples`, `tokens` and `padding` (a share of positions) cover all that this loader has handed
        out. If `wait_seconds` keeps growing and `queue_fill` is near 0, data is the bottleneck. The other counts
        are for the latest epoch, over all ranks.
        """
        totals = self._totals
        return {
            "epoch": self.epoch,
            "batches": totals.batches,
            "examples": totals.examples,
            "tokens": totals.tokens,
            "padding": 1 - totals.tokens / totals.positions if totals.positions else 0.0,
            "wait_seconds": totals.wait,
            "queue_fill": totals.fill / max(1, totals.takes),
            **self._iterator.course.counts(),
        }

    def close(self) -> None:
        """Stop the threads of a running iterator. The position stays, and the loader can be used again."""
        self._iterator.close()

    def __repr__(self) -> str:
        step = 0 if self._iterator.is_finished else self._iterator.step
        share = f"rank {self._rank} of {self._world_size}"
        return f"<Loader of {self._options.settings.policy}: {share}, epoch {self.epoch}, step {step}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
