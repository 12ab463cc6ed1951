"""Contenders for one job, under one consumer: their speed, their private memory, and how well they shuffle.

A job is a module. It has `CONTENDERS`, `size(batch)` in tokens or bytes, and `parts(batch)`, which checks a batch and
says which part of the data each of its examples came from.
"""

import importlib
import importlib.util
import itertools
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness import isolated, private_mb_with_workers, steady_rate, warm

WARM_UP_SECONDS = 0.7
TIMED_SECONDS = 2
CHECKED_BATCHES = 200


@dataclass(frozen=True)
class Contender:
    """`batches(folder, **setting)` yields without end, from the folder that `data()` makes if need be."""

    label: str
    data: Callable[[], Path]
    batches: Callable
    settings: list[dict] = field(default_factory=lambda: [{}])  # The fastest counts.
    package: str = "numpy"

    @property
    def installed(self):
        return importlib.util.find_spec(self.package) is not None


def batches_of(name, setting):
    """The job, and the batches of a contender such as "token_rows/hand"."""
    job_name, own_name = name.split("/")
    job = importlib.import_module(job_name)
    contender = job.CONTENDERS[own_name]
    return job, iter(contender.batches(contender.data(), **setting))


def consume(name, setting):
    """While the clock runs, a batch is only counted and dropped. The batches after that are looked into."""
    job, batches = batches_of(name, setting)
    rate = steady_rate(map(job.size, batches), WARM_UP_SECONDS, TIMED_SECONDS)
    private_mb = private_mb_with_workers()
    near = statistics.mean(_near(job.parts(batch)) for batch in itertools.islice(batches, CHECKED_BATCHES))
    return {"rate": rate, "near": near, "private_mb": private_mb}


def _near(parts):
    """The share of pairs that are from the same part."""
    pairs = sum(count * (count - 1) for count in Counter(parts).values())
    return pairs / (len(parts) * (len(parts) - 1))


def prepare(name):
    job_name, own_name = name.split("/")
    return {"folder": str(importlib.import_module(job_name).CONTENDERS[own_name].data())}


def _turn(name, setting, folder):
    warm(path for path in Path(folder).rglob("*") if path.is_file())
    result = isolated(consume, name, setting)
    print(f"{name} {setting or ''}: {result['rate']:,.0f} a second, {result['private_mb']:,.0f} MB", file=sys.stderr)
    return result


def measure(contenders, rounds, repeated):
    """The median figures of contenders, by name, over rounds in which they take turns.

    The first round tries every setting. The later ones take the fastest, and only the names that are `repeated`.
    """
    folders = {name: isolated(prepare, name)["folder"] for name in contenders}
    best = {}
    results = {}
    for name, contender in contenders.items():
        tried = [(setting, _turn(name, setting, folders[name])) for setting in contender.settings]
        best[name], first = max(tried, key=lambda pair: pair[1]["rate"])
        results[name] = [first]
    for _, name in itertools.product(range(1, rounds), contenders):
        if name in repeated:
            results[name].append(_turn(name, best[name], folders[name]))
    medians = {
        name: {key: statistics.median(each[key] for each in own) for key in own[0]} for name, own in results.items()
    }
    return {name: {**figures, "setting": best[name]} for name, figures in medians.items()}
