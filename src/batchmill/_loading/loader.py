"""The `Loader`: its options, its statistics, and the iterator that it is at."""

from __future__ import annotations

import itertools
import os
import zlib
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from .. import _kernels as kernels
from .._dataset import Dataset
from .._errors import Error, names_in, one_of, warn, whole_number
from .._feeds.blend.recipe import Blend
from .._feeds.choosing import feed_of
from .._feeds.feed import Course, FeedOptions
from .._feeds.summary import Summary
from .._planning.plan import Settings
from .._planning.policy import Policy
from .._sources import mixed
from .._sources.generator import Stream
from .._sources.source import corrections_of
from .delivery import Transform, split_transforms, transform_list, warn_of_hidden_padding
from .filling import EXTRAS, Batch, Batcher, BatchOptions
from .framework import Framework
from .iterator import Delivering, EpochIterator, iterator_at
from .ranks import MOST_BATCHES_PER_STEP, checked_ranks, data_loader_workers, default_threads, lanes_of
from .state import InsideStep, Place, State, decode_state, encode_state
from .totals import SourceTokens, Totals


@dataclass(frozen=True)
class Step:
    """This rank's `batches` of the step with that `number` in its epoch. The counts are over all ranks."""

    number: int
    batches: list[Any]
    tokens: int
    examples: int


class Loader:
    """Batches of a dataset, one epoch for each `for` loop. A batch is a dict of NumPy arrays, and yours to keep.

    Each example is seen once in an epoch, over all ranks, and every rank gets the same number of batches. The order
    depends only on the data, the policy, `seed` and the epoch.

    Args:
        dataset: A dataset, a generator from `from_generator`, or a run from `blend`.
        policy: How examples become batches: `Fixed`, `Buckets`, `Pack`, `Chunk` or a `batching_scheme`.
        shuffle: Whether to shuffle, over the whole dataset and anew in each epoch.
        seed: Decides the order, and the random numbers of crops and transforms.
        rank: This process's place in the data-parallel group, from 0.
        world_size: The number of processes in that group.
        batches_per_step: The batches that all ranks together take for one step; by default one each. The steps are
            the same on every world size that divides it.
        remainder: What becomes of the short last step: "keep" it, "drop" it, or "pad" it with filler rows.
        pad: The value to pad with, or a mapping by feature.
        int_dtype: The dtype for all integer features, or a mapping by feature.
        extras: Further keys for each batch: "index", "offset", "length", "valid" or "source".
        transform: A function of `(batch, rng)` that returns the batch, or a list of them. They run on the threads.
        threads: How many make batches; by default, this rank's cores, up to 8. With 0, all work is done in the loop.
        prefetch: The most bytes of batches to make ahead; by default, 192 MiB.

    >>> data = bm.from_arrays({"ids": [[1, 2, 3], [4], [5, 6]]})
    >>> loader = bm.Loader(data, bm.Fixed(2), shuffle=False)
    >>> len(loader), next(iter(loader))["ids"].tolist()
    (2, [[1, 2, 3], [4, 0, 0]])
    """

    _framework = Framework()

    def __init__(
        self,
        dataset: Dataset | Stream | Blend,
        policy: Policy,
        *,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        batches_per_step: int | None = None,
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
        self._batches_per_step = (
            None if batches_per_step is None else whole_number("batches_per_step", batches_per_step)
        )
        if (self._batches_per_step or 0) > MOST_BATCHES_PER_STEP:
            raise Error(f"batches_per_step={batches_per_step:,} is over the limit of {MOST_BATCHES_PER_STEP:,}.")
        self._lanes = lanes_of(self._rank, self._world_size, self._batches_per_step)
        run_transform, transforms = split_transforms(transform_list(transform))
        self._delivering = Delivering(
            BatchOptions(pad, int_dtype, extras, self._framework.widens, run_transform),
            transforms,
            seed=whole_number("seed", seed, 0),
            threads=default_threads() if threads is None else whole_number("threads", threads, 0),
            prefetch=None if prefetch is None else whole_number("prefetch", prefetch),
        )
        settings = Settings(policy, len(self._lanes) * self._world_size, remainder)
        self._options = FeedOptions(settings, self._delivering.seed, bool(shuffle), self._delivering.threads > 0)
        self._warns_of_filler = remainder == "keep" and not {"index", "valid"} & set(extras)
        self._data, self._totals = dataset, Totals()
        self._made_by, self._has_set_epoch = os.getpid(), False
        kernels.load()
        self._feed = feed_of(dataset, self._options)
        if preview := self._feed.preview():
            Batcher(*preview, self._delivering.batch_options)  # It refuses options that do not fit the data.
            warn_of_hidden_padding(self._delivering.transforms, preview[0].schema, preview[1], extras)
        if preview and isinstance(dataset, Blend):
            self._totals.sources = SourceTokens(list(dataset._sources), preview[1].counted)
        # Not `_iterator`: Lightning sets an attribute of that name to None.
        self._running = EpochIterator(self._feed.course(0), 0, self._lanes)

    @property
    def epoch(self) -> int:
        """The current epoch. It moves on when the last batch is handed out.

        >>> loader = bm.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2), shuffle=False)
        >>> _ = list(loader)
        >>> loader.epoch
        1
        """
        return self._running.epoch + self._running.is_finished

    @property
    def shapes(self) -> list[dict[str, tuple[int, ...]]] | None:
        """The shapes that the features of a batch can have, or None if they depend on its examples.

        >>> loader = bm.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2), shuffle=False)
        >>> loader.shapes
        [{'x': (2,)}]
        """
        return self._feed.shapes()

    def __len__(self) -> int:
        """This rank's batches in a whole epoch, or in the run of a blend as it now stands."""
        self._follow_group()
        return len(self._running.course if self._feed.is_one_run else self._feed) * len(self._lanes)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        """Run the current epoch from its start, or from where `seek` or a state has just put it."""
        return self._batches(with_totals=False)

    def _batches(self, with_totals: bool) -> Generator[Batch, None, None]:
        self._follow_group()
        self._framework.start_epoch()
        self._check_worker()
        if self._running.has_started:
            self._move_to(self.epoch)
        convert = self._framework.convert
        with closing(self._running.batches(self._delivering, self._totals, with_totals)) as batches:
            for batch, examples in batches:
                if not examples and self._warns_of_filler:
                    self._warn_of_filler()
                yield convert(batch)

    def _check_worker(self) -> None:
        """A DataLoader gives each of its workers a new copy of its dataset in each epoch."""
        if not (workers := data_loader_workers()):
            return
        advice = "Use batchmill.torch.Loader in the DataLoader's place."
        if workers > 1 and (self._made_by != os.getpid() or self._framework.replaces_data_loader):
            raise Error(f"Each of the DataLoader's {workers} workers would repeat all the data. {advice}")
        if workers > self._world_size:
            warn(f"The DataLoader's {workers} workers repeat the data, unless each reads its own part. {advice}")
        if not self._has_set_epoch:
            message = f"In a DataLoader's worker, every epoch has the same order unless set_epoch is called. {advice}"
            if self._framework.replaces_data_loader:
                raise Error(message)
            warn(message)

    def steps(self) -> Iterator[Step]:
        """The current epoch as iterating gives it, but a step at a time.

        A step has its `number`, this rank's `batches`, and its `tokens` and `examples` over all ranks. Those are known
        with no communication, so a loss that is summed over tokens can be divided by them.

        >>> loader = bm.Loader(bm.from_arrays({"input_ids": [[1, 2, 3]] * 8}), bm.Fixed(2), batches_per_step=2)
        >>> [(step.number, len(step.batches), step.tokens) for step in loader.steps()]
        [(0, 2, 12), (1, 2, 12)]
        """
        gathered = []
        with closing(self._batches(with_totals=True)) as batches:
            for batch in batches:
                gathered.append(batch)
                if (iterator := self._running).delivered % len(iterator.lanes) == 0:
                    step, gathered = Step(iterator.step - 1, gathered, *iterator.step_totals[iterator.step - 1]), []
                    yield step

    def seek(self, step: int) -> None:
        """Make the next iterator start at this step of the current epoch. Nothing is read.

        Args:
            step: Counted from 0.

        >>> loader = bm.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2), shuffle=False)
        >>> loader.seek(2)
        >>> list(loader)
        [{'x': array([4, 5])}]
        """
        course = self._course_with(step, may_be_the_end=True)
        self.close()
        self._running = EpochIterator(course, self.epoch, self._lanes, int(step) * len(self._lanes))

    def locate(self, step: int) -> list[dict[str, int]]:
        """What a step of the current epoch holds, over all ranks. On a dataset nothing is read.

        Each example, or piece of one, gets a dict with its "source", "index", "offset" and "length".

        Args:
            step: Counted from 0.

        >>> loader = bm.Loader(bm.from_arrays({"input_ids": [[1, 2, 3, 4, 5]]}), bm.Chunk(3, 1), shuffle=False)
        >>> loader.locate(1)
        [{'source': 0, 'index': 0, 'offset': 3, 'length': 2}]
        """
        measure, draw = self._course_with(step).locate(int(step))
        known = self._feed.preview()
        origins = None if known is None else mixed.origins(known[0])
        columns = {
            "source": np.zeros_like(draw.examples) if origins is None else origins[draw.examples],
            "index": draw.tags.get("index", draw.examples),
            "offset": draw.offsets(),
            "length": measure.tokens(draw),
        }
        return [
            dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)
        ]

    def _course_with(self, step: int, may_be_the_end: bool = False) -> Course:
        """A step before the one that the epoch was resumed at is that of an unbroken epoch under these settings."""
        self._follow_group()
        course = self._running.course
        if whole_number("step", step, 0) < course.first_step or self._running.is_finished:
            course = self._feed.course(self.epoch)
        if not isinstance(self._data, Stream) and step >= len(course) + may_be_the_end:
            raise Error(f"There is no step {step:,}: the epoch has {len(course):,}.")
        return course

    def summary(self) -> str:
        """The steps, tokens, padding and losses of the current epoch, as text. Nothing is read.

        For a blend, it is of the run from where it was last resumed, with each source's tokens, share and passes.

        >>> print(bm.Loader(bm.from_arrays({"input_ids": [[1, 2, 3], [4]]}), bm.Fixed(2)).summary())
        1 step of 1 batch: 4 tokens of input_ids, with 33.3% padding.
        No token is lost.
        """
        return str(self._summary())

    def _summary(self) -> Summary:
        self._follow_group()
        is_under_way = self._feed.is_one_run and not self._running.is_finished
        return (self._running.course if is_under_way else self._feed.course(self.epoch)).summary()

    def _warn_of_filler(self) -> None:
        self._warns_of_filler = False
        warn(
            f"Rank {self._rank} has no example in this step, so its batch is all padding. Ask for the extra "
            '"index" or "valid" to tell such rows from real ones, or pass remainder="drop".',
            stacklevel=3,
        )

    def epochs(self, count: int | None = None) -> Iterator[Batch]:
        """The batches of several epochs, starting with the current one.

        Args:
            count: How many epochs. None goes on for ever.

        >>> loader = bm.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2), shuffle=False)
        >>> len(list(loader.epochs(2)))
        6
        """
        for _ in itertools.count() if count is None else range(whole_number("count", count, 0)):
            before, is_resuming = self._totals.batches, self._running.is_resuming
            yield from self
            if count is None and self._totals.batches == before and not is_resuming:
                raise Error("An epoch has no batches, so repeating it for ever would never yield one.")

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of another epoch. Naming the current one changes nothing.

        Args:
            epoch: Counted from 0.

        >>> loader = bm.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2), shuffle=False)
        >>> loader.set_epoch(5)
        >>> loader.epoch
        5
        """
        self._has_set_epoch = True
        if whole_number("epoch", epoch, 0) != self.epoch:
            self._move_to(int(epoch))

    def _move_to(self, epoch: int, delivered: int = 0) -> None:
        self.close()
        self._running = EpochIterator(self._feed.course(epoch), epoch, self._lanes, delivered)

    def _follow_group(self) -> None:
        """Take another share of the data if the framework says so. A state that was just loaded still holds."""
        group = self._framework.group()
        if group is not None and group != (self._rank, self._world_size):
            self._share_out(*group, self._batches_per_step)

    def _share_out(self, rank: int, world_size: int, batches_per_step: int | None) -> None:
        place = Place(self.epoch) if self._running.has_started else self._place()
        lanes = lanes_of(rank, world_size, batches_per_step)
        options = replace(self._options, settings=replace(self._options.settings, lanes=len(lanes) * world_size))
        feed = self._feed if options == self._options else feed_of(self._data, options)
        iterator = iterator_at(place, feed, lanes, world_size)  # If this fails, nothing has changed.
        self.close()
        self._rank, self._world_size, self._lanes, self._batches_per_step = rank, world_size, lanes, batches_per_step
        self._options, self._feed, self._running = options, feed, iterator

    def _place(self) -> Place:
        iterator = self._running
        if (iterator.is_finished and not self._feed.is_one_run) or not iterator.delivered:
            return Place(self.epoch)
        batches = iterator.delivered % len(iterator.lanes)
        inside = InsideStep(batches, self._world_size, self._feed.settings) if batches else None
        return Place(iterator.epoch, iterator.step, iterator.course.mark(iterator.step), inside)

    def __getstate__(self) -> dict[str, Any]:
        """Launchers that spawn their processes send them a copy. It has the position, and plans for itself."""
        return vars(self) | {"_feed": None, "_running": (self._place(), self._running.has_started)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        place, has_started = state["_running"]
        self._feed = feed_of(self._data, self._options)
        self._running = iterator_at(place, self._feed, self._lanes, self._world_size)
        self._running.has_started = has_started

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches delivered so far, as JSON values. It is the same on every rank.

        >>> loader = bm.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2), shuffle=False)
        >>> import json
        >>> json.loads(json.dumps(loader.state_dict())) == loader.state_dict()
        True
        """
        return encode_state(State(self._feed.fingerprint(), self._options.seed, self._options.shuffle, self._place()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iterator go on from a saved position. The world size and the policy may have changed.

        Args:
            state: What `state_dict` returned, for the same data and seed.

        >>> data = bm.from_arrays(np.arange(6))
        >>> first, second = bm.Loader(data, bm.Fixed(2), shuffle=False), bm.Loader(data, bm.Fixed(4), shuffle=False)
        >>> _ = next(iter(first))
        >>> second.load_state_dict(first.state_dict())
        >>> list(second)
        [{'x': array([2, 3, 4, 5])}]
        """
        self._follow_group()
        try:
            saved = decode_state(state)
            advice = corrections_of(self._data._source) if isinstance(self._data, Dataset) else ""
            saved.check_matches(self._feed.fingerprint, self._options.seed, self._options.shuffle, advice)
            iterator = iterator_at(saved.place, self._feed, self._lanes, self._world_size)
        except (ValueError, TypeError, LookupError, OverflowError, zlib.error) as error:
            raise Error(f"The loader state is damaged ({error}).") from error
        self.close()
        self._running = iterator

    def stats(self) -> dict[str, float]:
        """A flat mapping of numbers, ready to log.

        `batches`, `examples`, `tokens`, `padding` (a share of positions) and `skipped` (by `Dataset.map`) cover all
        that this loader has handed out. `tokens` adds up all sequence features, labels too. `step_tokens` and
        `step_padding` are of the one feature that `steps` and `summary` count, and a blend divides those among
        `tokens/NAME` for its sources. If `wait_seconds` keeps growing and `queue_fill` is near 0, data is the
        bottleneck. The other counts are for the latest epoch, over all ranks.

        >>> loader = bm.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2), shuffle=False)
        >>> _ = list(loader)
        >>> loader.stats()["examples"]
        6
        """
        return {"epoch": self.epoch, **self._totals.stats(), **self._running.course.counts()}

    def close(self) -> None:
        """Stop the threads of a running iterator. The position stays, and the loader can be used again.

        Leaving a `with` block does the same.

        >>> with bm.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2)) as loader:
        ...     batch = next(iter(loader))
        """
        self._running.close()

    def __repr__(self) -> str:
        step = 0 if self._running.is_finished else self._running.step
        share = f"rank {self._rank} of {self._world_size}"
        return f"<Loader of {self._options.settings.policy}: {share}, epoch {self.epoch}, step {step}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
