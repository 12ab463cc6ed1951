"""The `Loader`: epochs, position and statistics."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

from .. import _kernels as kernels
from .._errors import Error, names_in, one_of, warn, whole_number
from .._planning.keys import key_of
from .._planning.plan import Settings
from .._planning.policy import Policy
from .._sources.dataset import Dataset
from .._sources.generator import Stream
from .._threads import Stop
from .delivery import Delivery, Transform, deliver, listed
from .filling import EXTRAS, Batch, Batcher
from .prefetch import DEFAULT_BYTES, Prefetcher
from .ranks import checked_ranks, default_threads
from .schedule import Options, Run, Schedule
from .state import State
from .streaming import StreamSchedule
from .whole import WholeSchedule
from .windows import WindowSchedule

_RUN_BYTES = 8 << 20


@dataclass
class _Totals:
    batches: int = 0
    examples: int = 0
    tokens: int = 0
    positions: int = 0
    wait: float = 0.0
    fill: float = 0.0
    takes: int = 0


class Loader:
    """Batches of a dataset, one epoch for each `for` loop. A batch is a dict of NumPy arrays, and yours to keep.

    Each example is seen once in an epoch, over all `world_size` ranks, and every rank gets the same number of
    batches. The order depends only on the data, the policy, `seed` and the epoch.

    `remainder` settles the short last step: "keep" it, "drop" it, or "pad" it with filler rows. `pad` and
    `int_dtype` take one value or a mapping by feature. `extras` adds "index", "length", "valid" or "source".
    `transform(batch, rng)`, or a list of such, runs on the `threads`, which work at most `prefetch` bytes ahead.
    """

    _widens = False  # Whether integers that PyTorch's losses refuse come as int64.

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
        extras = names_in("extras", extras or ())
        for extra in extras:
            one_of("extra", extra, EXTRAS)
        rank, ranks = checked_ranks(rank, world_size)
        self._seed, self._shuffle, self._transforms = whole_number("seed", seed, 0), bool(shuffle), listed(transform)
        self._threads = default_threads() if threads is None else whole_number("threads", threads, 0)
        self._prefetch = None if prefetch is None else whole_number("prefetch", prefetch)
        self._warns_of_filler = remainder == "keep" and not {"index", "valid"} & set(extras)
        self._source = dataset
        self._options = Options(
            Settings(policy, ranks, remainder),
            self._seed if shuffle else None,
            rank,
            partial(Batcher, pad=pad, int_dtype=int_dtype, widens=self._widens, extras=extras),
            run_bytes=min(_RUN_BYTES, (self._prefetch or DEFAULT_BYTES) // (2 * self._threads + 2)),
            run_steps=4 if self._transforms else 1024,
            background=self._threads > 0,
        )
        kernels.load()
        self._schedule = _schedule(dataset, self._options)
        self._epoch = self._step = 0
        self._loaded = False
        self._mark: dict[str, Any] | None = None  # of a state that was loaded
        self._prefetcher: Prefetcher[Run, Delivery] | None = None
        self._totals = _Totals()

    @property
    def epoch(self) -> int:
        """The current epoch. It moves on when the last batch is handed out."""
        return self._epoch

    @property
    def shapes(self) -> list[dict[str, tuple[int, ...]]] | None:
        """The shapes that the features of a batch can have, or None if they depend on its examples."""
        return self._schedule.shapes()

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        return self._schedule.length()

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        """Run the current epoch from its start, or from a state that was just loaded."""
        if not self._loaded:
            self._go_to(self._epoch, 0)
        self._loaded = False
        stopping, epoch, totals = Stop(), self._epoch, self._totals
        key = key_of(self._seed, epoch, self._options.rank)
        work = partial(deliver, transforms=self._transforms, key=key, stop=stopping)
        runs = self._schedule.runs(stopping)
        prefetcher = self._prefetcher = Prefetcher(runs, work, self._threads, self._prefetch, stopping)
        try:
            prefetcher.start()
            while delivery := self._take(prefetcher):
                for batch, (examples, tokens, positions) in zip(delivery.batches, delivery.counts, strict=False):
                    if not examples and self._warns_of_filler:
                        self._warn_of_filler()
                    totals.batches += 1
                    totals.examples += examples
                    totals.tokens += tokens
                    totals.positions += positions
                    self._step += 1
                    if self._step == delivery.epoch_ends_at:  # Some trainers never ask for StopIteration.
                        self.close()
                        self._epoch, self._step = epoch + 1, 0
                        yield batch
                        return
                    yield batch
                    if self._prefetcher is not prefetcher:
                        raise Error("This iterator is over: its loader was closed, restarted or moved.")
                if delivery.error:
                    raise delivery.error
            self._epoch, self._step = epoch + 1, 0
        finally:
            prefetcher.stop()

    def _take(self, prefetcher: Prefetcher[Run, Delivery]) -> Delivery | None:
        delivery, wait, fill = prefetcher.take()
        if self._prefetcher is not prefetcher:
            raise Error("This iterator is over: its loader was closed.")
        self._totals.wait += wait
        self._totals.fill += fill
        self._totals.takes += 1
        return delivery

    def _warn_of_filler(self) -> None:
        self._warns_of_filler = False
        warn(
            f"Rank {self._options.rank} has no example in this step, so its batch is all padding. Ask for the extra "
            '"index" or "valid" to tell such rows from real ones, or pass remainder="drop".',
            stacklevel=3,
        )

    def epochs(self, count: int | None = None) -> Iterator[Batch]:
        """The batches of `count` epochs, starting with the current one. None goes on for ever."""
        for _ in itertools.count() if count is None else range(whole_number("count", count, 0)):
            before, resumed = self._totals.batches, self._loaded
            yield from self
            if count is None and self._totals.batches == before and not resumed:
                raise Error("An epoch has no batches, so repeating it for ever would never yield one.")

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of another epoch. Naming the current one changes nothing."""
        if whole_number("epoch", epoch, 0) != self._epoch:
            self._go_to(int(epoch), 0)

    def _go_to(self, epoch: int, step: int, mark: dict[str, Any] | None = None) -> None:
        self.close()
        self._schedule.seek(epoch, step, mark)
        self._epoch, self._step, self._loaded, self._mark = epoch, step, step > 0, mark

    def _reshard(self, rank: int, ranks: int) -> None:
        """Take another share of the data. A state that was just loaded still holds; if it cannot, nothing changes."""
        options = replace(self._options, rank=rank, settings=replace(self._options.settings, ranks=ranks))
        step, mark = (self._step, self._mark) if self._loaded else (0, None)
        schedule = _schedule(self._source, options)
        schedule.seek(self._epoch, step, mark)
        self.close()
        self._options, self._schedule, self._step = options, schedule, step

    def __getstate__(self) -> dict[str, Any]:
        """Launchers that spawn their processes send them a copy. It has the position, and plans for itself."""
        mark = self._schedule.mark(self._step) if self._step else None
        return vars(self) | {"_schedule": None, "_prefetcher": None, "_mark": mark}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._schedule = _schedule(self._source, self._options)
        self._schedule.seek(self._epoch, self._step, self._mark)

    def _state(self, mark: dict[str, Any] | None) -> State:
        return State(self._schedule.fingerprint(), self._seed, self._shuffle, self._epoch, self._step, mark)

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches delivered so far, as JSON values. It is the same on every rank."""
        return self._state(self._schedule.mark(self._step) if self._step else None).to_json()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iterator go on from `state`. The world size and the policy may differ from the saved ones."""
        try:
            saved = State.from_json(state)
            saved.check_matches(self._state(None))
            self._go_to(saved.epoch, saved.step, saved.mark)
        except (ValueError, TypeError, LookupError, OverflowError, zlib.error) as error:
            raise Error(f"The loader state is damaged ({error}).") from error

    def stats(self) -> dict[str, float]:
        """A flat mapping of numbers, ready to log.

        `batches`, `examples`, `tokens` and `padding` (a share of positions) cover all that this loader has handed
        out. If `wait_seconds` keeps growing and `queue_fill` is near 0, data is the bottleneck. The other counts
        are for the latest epoch, over all ranks.
        """
        totals = self._totals
        return {
            "epoch": self._epoch,
            "batches": totals.batches,
            "examples": totals.examples,
            "tokens": totals.tokens,
            "padding": 1 - totals.tokens / totals.positions if totals.positions else 0.0,
            "wait_seconds": totals.wait,
            "queue_fill": totals.fill / max(1, totals.takes),
            **self._schedule.counts(),
        }

    def close(self) -> None:
        """Stop the threads of a running iterator. The position stays, and the loader can be used again."""
        prefetcher, self._prefetcher = self._prefetcher, None
        if prefetcher:
            prefetcher.stop()

    def __repr__(self) -> str:
        rank, settings = self._options.rank, self._options.settings
        return f"<Loader of {settings.policy}: rank {rank} of {settings.ranks}, epoch {self._epoch}, step {self._step}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _schedule(source: object, options: Options) -> Schedule:
    if isinstance(source, Dataset):
        store = source._windowed()
        return WholeSchedule(source, options) if store is None else WindowSchedule(source, store, options)
    if isinstance(source, Stream):
        return StreamSchedule(source, options)
    raise Error(f"Expected a dataset from read(), from_arrays() or from_generator(), found {source!r:.80}.")
