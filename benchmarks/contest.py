"""Contenders for one job, under one consumer: their speed, their private memory, and how well they shuffle.

A job is a module. It has `CONTENDERS`, the `ROWS` of a batch, `size(batch)` in tokens or bytes, and `parts(batch)`,
which checks a batch and says which part of the data each of its examples came from.
"""

import functools
import importlib
import importlib.util
import itertools
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness import isolated, medians, private_mb_with_workers, steady_rate, warm

WARM_UP_SECONDS = 0.7
TIMED_SECONDS = 2
CHECKED_EXAMPLES = 3200


@dataclass(frozen=True)
class Contender:
    """`batches(folder, **setting)` yields without end, from the folder that `data()` makes if need be."""

    label: str
    data: Callable[[], Path]
    batches: Callable
    settings: list[dict] = field(default_factory=lambda: [{}])  # The fastest counts.
    packages: list[str] = field(default_factory=list)
    tuned_like: str | None = None  # an earlier contender, whose fastest setting spares trying them all again

    def missing_packages(self):
        return [package for package in self.packages if importlib.util.find_spec(package) is None]


def _find(name):
    job_name, own_name = name.split("/")
    job = importlib.import_module(job_name)
    return job, job.CONTENDERS[own_name]


def batches_of(name, setting):
    """The job, and the batches of a contender such as "token_rows/hand"."""
    job, contender = _find(name)
    return job, contender.batches(contender.data(), **setting)


def consume(name, setting):
    """While the clock runs, a batch is only counted and dropped. The batches after that are looked into."""
    job, batches = batches_of(name, setting)
    rate = steady_rate(map(job.size, batches), WARM_UP_SECONDS, TIMED_SECONDS)
    private_mb = private_mb_with_workers()
    checked = itertools.islice(batches, CHECKED_EXAMPLES // job.ROWS)
    near = statistics.mean(_near(job.parts(batch)) for batch in checked)
    batches.close()
    return {"rate": rate, "near": near, "private_mb": private_mb}


def _near(parts):
    """The share of pairs that are from the same part."""
    pairs = sum(count * (count - 1) for count in Counter(parts).values())
    return pairs / (len(parts) * (len(parts) - 1))


def prepare(name):
    _, contender = _find(name)
    return {"folder": str(contender.data())}


@functools.cache
def _files(name):
    folder = Path(isolated(prepare, name)["folder"])  # in a process of its own, since a peer's writer is imported
    return [path for path in folder.rglob("*") if path.is_file()]


def _turn(name, setting):
    warm(_files(name))
    result = isolated(consume, name, setting)
    print(f"{name} {setting or ''}: {result['rate']:,.0f} a second, {result['private_mb']:,.0f} MB", file=sys.stderr)
    return result


def measure(contenders, rounds, repeated):
    """The median figures of contenders, by name, over rounds in which they take turns.

    The first round tries every setting. The later ones take the fastest, and only the names that are `repeated`.
    A contender that fails in the first has its error printed, and no figures.
    """
    best = {}
    results = {}
    for name, contender in contenders.items():
        settings = contender.settings
        if contender.tuned_like in best:
            settings = [best[contender.tuned_like]]
        try:
            tried = [(setting, _turn(name, setting)) for setting in settings]
        except RuntimeError as error:
            print(error, file=sys.stderr)
            continue
        best[name], first = max(tried, key=lambda pair: pair[1]["rate"])
        results[name] = [first]
    for _ in range(1, rounds):
        for name in results:
            if name in repeated:
                results[name].append(_turn(name, best[name]))
    return {name: {**medians(turns), "setting": best[name]} for name, turns in results.items()}
