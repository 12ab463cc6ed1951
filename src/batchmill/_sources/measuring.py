"""`lengths=` as a function: it goes over all examples once, and what it found is kept in the cache.

That is kept under a key made of the data and the function. The function may also name files, which it reads or, as with
a log, writes. Only running it tells which. So what is kept says how the files that it left alone were, and if they have
changed since, the next key to try is made of those.
"""

from __future__ import annotations

import json
import numbers
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from .._columns.column import Array
from .._digest import digest
from .._errors import Error, warn
from .._machine import cores
from .._progress import progress
from .._schema import Feature, schema_to_json
from .._storage.identity import identify, stamps
from .._storage.tables import kept_tables
from .._threads import ThreadPool
from .applying import applied
from .blocks import FIRST_KEY, Example, block_ranges, read_block
from .bounds import LONGEST
from .calling import Caller, Failure
from .sharing import warn_of_sharing
from .source import Source

Measure: TypeAlias = Callable[[Example], Mapping[str, Any]]

_VERSION = 1
_MOST_THREADS = 16
_MOST_AT_ONCE = 64  # examples, for one thread. Each may be large.
_TURNS = 4  # A small dataset is divided so that each thread takes about this many parts.
_TRIED_EXAMPLES = 64  # for whether a feature holds paths


@dataclass
class _Note:
    """What is kept beside the lengths.

    Attributes:
        names: The features that were measured.
        steady: The size and time of each file that the function names, and did not change.
        failures: How many examples could not be measured. Their lengths are 0.
        first_failure: The message of the first.
        first_raised: That of the first on which this function raised, and not a `map` under it.
    """

    names: list[str] = field(default_factory=list)
    steady: dict[str, list[int]] = field(default_factory=dict)
    failures: int = 0
    first_failure: str = ""
    first_raised: str = ""


def measured(base: Source, measure: Measure, processes: int, skips: bool, version: str) -> dict[str, Array]:
    """What `measure` returns for each example, by feature. If it `skips`, one on which that raises gets 0."""
    identity = identify([measure, *(each.function for each in base.functions())])
    data = [base.fingerprint("cache"), schema_to_json(base.schema), _digests_of_named_files(base)]
    key = digest(["lengths", _VERSION, data, identity.digest, version])
    measuring = _Measuring(base, measure, processes, skips, identity.files)
    while True:
        noted, *lengths = kept_tables(key, lambda _: measuring.tables())
        note = _Note(**json.loads(noted.tobytes()))
        now = stamps([path for path in identity.files if path in note.steady])  # A relative one may lead elsewhere now.
        if now == note.steady or measuring.has_run:
            break
        key = digest([key, now])

    if note.first_raised and not skips:
        raise Error(note.first_raised)
    if note.failures:
        warn(
            f"{note.failures:,} of {len(base):,} examples could not be measured, so they count as empty, and will be "
            f"skipped. To measure again, change version=. The first is {note.first_failure}",
            stacklevel=3,
        )
    return dict(zip(note.names, lengths, strict=True))


def _digests_of_named_files(base: Source) -> list[str]:
    """Of the sizes and times of the files whose paths the examples hold, as those of a manifest do."""
    texts = [name for name, feature in base.schema.items() if feature == Feature("str", ())]
    if base.is_computed or not texts:
        return []
    tried = read_block(base, np.arange(min(len(base), _TRIED_EXAMPLES)), texts)
    names = [name for name, column in tried.items() if any(map(os.path.isfile, _paths_in(column.values)))]
    if not names:
        return []
    digests = []
    for examples in block_ranges(base, 0, len(base), names):
        block = read_block(base, examples, names)
        digests += [digest(stamps(_paths_in(column.values))) for column in block.values()]
    return digests


def _paths_in(texts: Array) -> list[str]:
    return [text for text in dict.fromkeys(texts.tolist()) if text and "\0" not in text]


def _without_rng(measure: Measure, example: Example, rng: np.random.Generator) -> Any:
    return measure(example)


class _Measuring:
    """One pass of the function over the examples. `files` are those that the function names."""

    def __init__(self, base: Source, measure: Measure, processes: int, skips: bool, files: list[str]) -> None:
        self._base = base
        self._caller = Caller(partial(_without_rng, measure), processes)
        self._skips = skips
        self._files = files
        self.has_run = False

    def tables(self) -> Sequence[Array]:
        """The note, as JSON, and then each feature's lengths."""
        before = stamps(self._files)
        note = _Note()
        lengths: dict[str, Array] = {}
        first_error = None
        threads = self._threads()
        with progress("measuring lengths", len(self._base)) as advance, ThreadPool(threads, "measuring") as pool:
            for example, result in enumerate(self._results(pool, threads)):
                advance(1)
                if isinstance(result, (Error, Failure)):
                    error = self._noted_failure(note, example, result)
                    first_error = first_error or error
                else:
                    self._add(lengths, example, result)
        if first_error and not lengths:
            first_error.add_note(f"None of the {len(self._base):,} examples could be measured.")
            raise first_error
        note.names = list(lengths)
        note.steady = {path: stamp for path, stamp in stamps(self._files).items() if stamp == before.get(path)}
        self.has_run = True
        return [np.frombuffer(json.dumps(asdict(note)).encode(), np.uint8), *lengths.values()]

    def _threads(self) -> int:
        """Only one if they would share a tokenizer, since the wrong lengths would be kept."""
        functions = [each.function for each in self._base.functions() if each.runs_on_threads]
        if not self._caller.processes:
            functions.append(self._caller.function)
        if cores() > 1 and warn_of_sharing(functions, "A function that lengths= needs", stacklevel=8):
            return 1
        return min(cores(), _MOST_THREADS)

    def _results(self, pool: ThreadPool, threads: int) -> Iterator[Any]:
        """For each example in turn."""
        count = len(self._base)
        size = max(1, min(_MOST_AT_ONCE, count // (_TURNS * threads)), self._caller.processes)
        pending: deque[Future[list[Any]]] = deque()
        for start in range(0, count, size):
            examples = np.arange(start, min(count, start + size))
            pending.append(pool.submit(applied, self._caller, self._base, examples, np.full(len(examples), FIRST_KEY)))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()

    def _noted_failure(self, note: _Note, example: int, result: Error | Failure) -> Error:
        if isinstance(result, Failure):
            error = Error(f"{self._base.describe(example)}: in lengths=, {result.summary}.")
            error.__cause__ = result.exception
            if not self._skips:
                raise error
            note.first_raised = note.first_raised or str(error)
        else:
            error = result
        note.failures += 1
        note.first_failure = note.first_failure or str(error)
        return error

    def _add(self, lengths: dict[str, Array], example: int, result: Any) -> None:
        if not (isinstance(result, Mapping) and result and all(map(_is_a_length, result.items()))):
            raise Error(
                f"{self._base.describe(example)}: the function in lengths= must return a dict with a number from 0 to "
                f"2^40 for each feature, not {result!r:.80}."
            )
        if not lengths:
            lengths.update({name: np.zeros(len(self._base)) for name in result})
        if result.keys() != lengths.keys():
            raise Error(
                f"{self._base.describe(example)}: the function in lengths= gave {list(result)}, but for earlier "
                f"examples {list(lengths)}. It must give the same features for all."
            )
        for name, length in result.items():
            lengths[name][example] = length


def _is_a_length(item: tuple[Any, Any]) -> bool:
    name, length = item
    if getattr(length, "ndim", None) == 0:  # as from NumPy or PyTorch
        length = length.item()
    return isinstance(name, str) and isinstance(length, numbers.Real) and 0 <= float(length) <= LONGEST
