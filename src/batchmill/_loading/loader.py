"""The `Loader` as users see it: its options and its methods. `core` does the work."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal, Self

from .. import _kernels as kernels
from .._dataset import Dataset
from .._errors import Error, names_in, one_of, whole_number
from .._feeds.blend.recipe import Blend
from .._feeds.feed import FeedOptions
from .._planning.policy import Policy
from .._sources.generator import Stream
from .core import LoaderCore
from .extras import EXTRAS
from .filling import Batcher, BatchOptions
from .framework import Framework
from .iterator import DeliveryOptions
from .omitting import example_to_find, left_out_of
from .ranks import RankShare, checked_ranks, default_threads
from .run_transform import Batch
from .stages import Stages
from .step import Step
from .transforming import Transform, split_transforms, transform_list, warn_of_hidden_padding, warn_of_shared_tokenizers


class Loader:
    """Batches of a dataset, one epoch for each `for` loop. A batch is a dict of NumPy arrays, and yours to keep.

    Each example is seen once in an epoch, over all ranks, and every rank gets the same number of batches. The order
    depends only on the data, the policy, `seed` and the epoch.

    Args:
        dataset: A dataset, a generator from `from_generator`, or a run from `blend`.
        policy: How examples become batches: `Fixed`, `Buckets`, `Pack`, `Chunk` or a `batching_scheme`. For a
            blend, a list of `(token, policy)` is a schedule.
        shuffle: Whether to shuffle, over the whole dataset and anew in each epoch.
        seed: Decides the order, and the random numbers of crops and transforms.
        rank: This process's place in the data-parallel group, from 0.
        world_size: The number of processes in that group.
        batches_per_step: The batches that all ranks together take for one step; by default one each. The steps are
            the same on every world size that divides it. For a blend, a list of `(token, batches)` is a schedule.
        balance: Even out the cost of attention between ranks, under `Pack` or `Chunk`. With 1, each step keeps its
            examples. With more, rows also move among that many steps.
        skip_steps: Steps that are not delivered, in any epoch. The others keep their numbers.
        exclude: The positions of examples to leave out, or for a blend a mapping of those by source.
        remainder: What becomes of the short last step: "keep" it, "drop" it, or "pad" it with filler rows.
        pad: The value to pad with, or a mapping by feature.
        int_dtype: The dtype for all integer features, or a mapping by feature.
        concatenate: Features to join along their first axis over a batch's examples, with no padding, as models take
            the patches of images. Their lengths need no bound.
        extras: Further keys for each batch: "index", "offset", "length", "valid" or "source".
        transform: A function of `(batch, rng)` that returns the batch, or a list of them. They run on the threads.
        threads: How many make batches; by default, this rank's cores, up to 8. With 0, all work is done in the loop.
        prefetch: The most bytes of batches to make ahead; by default, 8 MiB for each thread and 16 MiB more.

    >>> data = bm.from_arrays({"ids": [[1, 2, 3], [4], [5, 6]]})
    >>> loader = bm.Loader(data, bm.Fixed(2), shuffle=False)
    >>> len(loader), next(iter(loader))["ids"].tolist()
    (2, [[1, 2, 3], [4, 0, 0]])
    """

    _framework = Framework()

    def __init__(
        self,
        dataset: Dataset | Stream | Blend,
        policy: Policy | Sequence[tuple[int, Policy]],
        *,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        batches_per_step: int | Sequence[tuple[int, int]] | None = None,
        balance: int | None = None,
        skip_steps: Iterable[int] | None = None,
        exclude: Any = None,
        remainder: Literal["keep", "drop", "pad"] = "keep",
        pad: Any = 0,
        int_dtype: Any = None,
        concatenate: Iterable[str] = (),
        extras: Iterable[str] = (),
        transform: Transform | Sequence[Transform] | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
    ) -> None:
        stages = Stages.of(policy, batches_per_step)
        extras = tuple(names_in("extras", extras or ()))
        for extra in extras:
            one_of("extra", extra, EXTRAS)
        if balance is not None:
            balance = whole_number("balance", balance)
        share = RankShare(*checked_ranks(rank, world_size), take_turns=balance is not None)
        run_transform, transforms = split_transforms(transform_list(transform))
        is_blend = isinstance(dataset, Blend)
        delivery = DeliveryOptions(
            BatchOptions(pad, int_dtype, extras, self._framework.widens, is_blend, run_transform),
            transforms,
            seed=whole_number("seed", seed, 0),
            threads=default_threads() if threads is None else whole_number("threads", threads, 0),
            prefetch=None if prefetch is None else whole_number("prefetch", prefetch),
        )
        concatenated = tuple(sorted(set(names_in("concatenate", concatenate or ()))))
        (_, settings), *later = stages.settings(share.world_size, remainder, concatenated)
        options = FeedOptions(settings, delivery.seed, bool(shuffle), delivery.threads > 0, balance, tuple(later))
        left_out = left_out_of(dataset, skip_steps, exclude)
        kernels.load()
        self._core = LoaderCore(dataset, stages, options, left_out, delivery, share, self._framework)
        preview = self._core.feed.preview()
        if preview is not None:
            Batcher(preview.source, preview.form, delivery.batch_options)  # It refuses options that do not fit.
            warn_of_hidden_padding(transforms, preview.source.schema, preview.form, extras)
        warn_of_shared_tokenizers(dataset, transforms, delivery.threads)

    @property
    def epoch(self) -> int:
        """The current epoch. It moves on when the last batch is handed out.

        >>> loader = bm.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2), shuffle=False)
        >>> _ = list(loader)
        >>> loader.epoch
        1
        """
        return self._core.epoch

    @property
    def shapes(self) -> list[dict[str, tuple[int, ...]]] | None:
        """The shapes that the features of a batch can have, or None if they depend on its examples.

        >>> loader = bm.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2), shuffle=False)
        >>> loader.shapes
        [{'x': (2,)}]
        """
        return self._core.feed.shapes()

    def __len__(self) -> int:
        """This rank's batches in a whole epoch, or in the run of a blend as it now stands."""
        count = self._core.batch_count()
        if count is None:
            raise TypeError("A loader over a generator has no len().")
        return count

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        """Run the current epoch from its start, or from where `seek` or a state has just put it."""
        with closing(self._core.batches()) as batches:
            for batch, _ in batches:
                yield batch

    def steps(self) -> Iterator[Step]:
        """The current epoch as iterating gives it, but a step at a time.

        A step has its `number`, this rank's `batches`, and its `tokens`, `examples` and learned `targets` over all
        ranks. Those are known with no communication, so a loss that is summed over tokens can be divided by them.

        >>> loader = bm.Loader(bm.from_arrays({"input_ids": [[1, 2, 3]] * 8}), bm.Fixed(2), batches_per_step=2)
        >>> [(step.number, len(step.batches), step.tokens, step.targets) for step in loader.steps()]
        [(0, 2, 12, 8), (1, 2, 12, 8)]
        """
        core = self._core
        gathered = []
        with closing(core.batches(with_totals=True)) as batches:
            for batch, _ in batches:
                gathered.append(batch)
                if core.iterator.batches_into_step == 0:
                    step = core.step_of(gathered)
                    gathered = []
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
        self._core.seek(step)

    def locate(self, step: int) -> list[dict[str, int]]:
        """What a step of the current epoch holds, over all ranks. On a dataset nothing is read.

        Each example, or piece of one, gets a dict with its "source", "index", "offset" and "length". A step that is
        skipped has none.

        Args:
            step: Counted from 0.

        >>> loader = bm.Loader(bm.from_arrays({"input_ids": [[1, 2, 3, 4, 5]]}), bm.Chunk(3, 1), shuffle=False)
        >>> loader.locate(1)
        [{'source': 0, 'index': 0, 'offset': 3, 'length': 2}]
        """
        return self._core.locate(step)

    def find(self, index: int, *, source: str | None = None) -> list[dict[str, int]]:
        """Where an example comes in the current epoch, or in the run of a blend. Nothing is read.

        Each piece of it gets a dict with its "step", "offset" and "length".

        Args:
            index: Its position in the dataset, or in its source.
            source: The name of that source, in a blend.

        >>> loader = bm.Loader(bm.from_arrays({"input_ids": [[1, 2], [3, 4, 5]]}), bm.Chunk(3, 1), shuffle=False)
        >>> loader.find(1)
        [{'step': 0, 'offset': 0, 'length': 1}, {'step': 1, 'offset': 1, 'length': 2}]
        """
        return self._core.find(example_to_find(self._core.data, index, source))

    def summary(self) -> str:
        """The steps, tokens, padding and losses of the current epoch, as text. Nothing is read.

        For a blend, it is of the run from where it was last resumed, with each source's tokens, share and passes.

        >>> print(bm.Loader(bm.from_arrays({"input_ids": [[1, 2, 3], [4]]}), bm.Fixed(2)).summary())
        1 step of 1 batch: 4 tokens of input_ids, with 33.3% padding.
        No token is lost.
        """
        return str(self._core.summary())

    def epochs(self, count: int | None = None) -> Iterator[Batch]:
        """The batches of several epochs, starting with the current one.

        Args:
            count: How many epochs. None goes on for ever.

        >>> loader = bm.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2), shuffle=False)
        >>> len(list(loader.epochs(2)))
        6
        """
        stats = self._core.stats
        for _ in itertools.count() if count is None else range(whole_number("count", count, 0)):
            batches_before = stats.batches
            is_resuming = self._core.iterator.is_resuming
            yield from self
            if count is None and stats.batches == batches_before and not is_resuming:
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
        self._core.has_set_epoch = True
        if whole_number("epoch", epoch, 0) != self.epoch:
            self._core.move_to(int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches delivered so far, as JSON values. It is the same on every rank.

        >>> loader = bm.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2), shuffle=False)
        >>> import json
        >>> json.loads(json.dumps(loader.state_dict())) == loader.state_dict()
        True
        """
        return self._core.state_dict()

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
        self._core.load_state_dict(state)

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
        core = self._core
        return {"epoch": core.epoch, **core.stats.as_dict(), **core.counts(core.iterator.course)}

    def close(self) -> None:
        """Stop the threads of a running iterator. The position stays, and the loader can be used again.

        Leaving a `with` block does the same.

        >>> with bm.Loader(bm.from_arrays(np.arange(6)), bm.Fixed(2)) as loader:
        ...     batch = next(iter(loader))
        """
        self._core.iterator.close()

    def __repr__(self) -> str:
        core = self._core
        step = 0 if core.iterator.is_finished else core.iterator.step
        share = f"rank {core.share.rank} of {core.share.world_size}"
        return f"<Loader of {core.options.settings.policy}: {share}, epoch {core.epoch}, step {step}>"

    def __copy__(self) -> Self:
        """The copy has the position, and goes on by itself."""
        other = type(self).__new__(type(self))
        vars(other).update(vars(self), _core=copy.copy(self._core))
        return other

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
