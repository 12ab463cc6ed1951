"""The sources, policies and loader options that the conformance suite crosses. A new one of each joins here."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

import batchmill as bm

from . import writers
from .oracle import EXTRAS, FEATURES, PAD, SEQUENCES, Oracle, cuts_alike, examples_of, too_long_of

# Further options of `Loader`, for a number of ranks. Every guarantee must hold under each.
OPTIONS = {
    "default": lambda ranks: {},
    "two batches each": lambda ranks: {"batches_per_step": 2 * ranks},
}
# These go only with packed rows that are known ahead.
BALANCED = {
    "balanced steps": lambda ranks: {"balance": 1, "batches_per_step": 2 * ranks},
    "balanced groups": lambda ranks: {"balance": 3},
}

# For a size from 2 to 5. "split" and `Chunk` cut in the same places at every size, so that their states load.
POLICIES = {
    "fixed": lambda n: bm.Fixed(n),
    "buckets": lambda n: bm.Buckets(40 + 9 * n),
    "by one": lambda n: bm.Buckets(12 * n, by="a", max_rows=6, length_multiple=4, too_long="keep"),
    "dropping": lambda n: bm.Buckets(20 * n, row_multiple=2, min_length=2, too_long="drop"),
    "truncating": lambda n: bm.Buckets(9 * n, too_long="truncate"),
    "cropping": lambda n: bm.Buckets(20 * n, max_length=17, too_long="crop"),
    "budgets": lambda n: bm.Buckets({"a": 30 * n, "b": 14 * n}, too_long="drop"),
    "shapes": lambda n: bm.Buckets(40 + 9 * n, shapes=n, length_multiple=2),
    "listed shapes": lambda n: bm.Buckets(30 * n, shapes=[6, 24], too_long="split"),
    "scheme": lambda n: bm.batching_scheme(12 * n, None, 3, 1.5, drop_long_sequences=True),
    "pack": lambda n: bm.Pack(40, n),
    "pack each": lambda n: bm.Pack({"a": 12 * n, "b": 30}, 2, too_long="drop"),
    "padded segments": lambda n: bm.Pack(40, n, segment_multiple=4),
    "splitting": lambda n: bm.Pack(16, n, too_long="split"),
    "chunk": lambda n: bm.Chunk(23, n, overlap=2),
    "bare chunk": lambda n: bm.Chunk(23, n, segments=False),
}


def files(examples, folder):
    return bm.read(bm.write(folder / "data", examples, shards=3, features=FEATURES, overwrite=True))


def view(examples, folder):
    (unused,) = examples_of([(0, 0)])
    backwards = files([*examples[::-1], unused | {"id": -5}], folder)
    return backwards.repeat(2).select(range(2 * len(examples), len(examples), -1))


def mixture(examples, folder):
    return bm.mix({"x": files(examples[:3], folder / "x"), "y": files(examples[3:], folder / "y")})


def unlike_sources(examples, folder):
    wider = [example | {"more": 1} for example in examples[3:]]
    return bm.mix({"x": files(examples[:3], folder / "x"), "y": files(wider, folder / "y")})


def _table(examples):
    types = {"id": pa.int64(), "a": pa.list_(pa.int64()), "b": pa.list_(pa.list_(pa.float32(), 2))}
    columns = {name: [np.asarray(example[name]).tolist() for example in examples] for name in types}
    return pa.table(columns, pa.schema(types))


def arrays(examples, folder):
    return bm.from_arrays(_table(examples))


def columns(examples, folder):
    """Both sequences are read in place: "a" from token files of unlike widths, and "b" from an Arrow file."""
    folder = folder / f"columns{len(list(folder.glob('columns*')))}"
    (folder / "tokens").mkdir(parents=True)
    documents = [example["a"] for example in examples]
    half = len(documents) // 2
    writers.megatron(folder / "tokens" / "first", documents[:half], "uint16")
    writers.megatron(folder / "tokens" / "second", documents[half:], "int32")
    pairs = writers.arrow(folder / "b.arrow", _table(examples).select(["b"]))
    replaced = bm.from_arrays({"id": np.arange(len(examples)), "a": np.zeros((len(examples), 3))})
    return replaced.with_columns({"a": bm.read(folder / "tokens"), "b": bm.read(pairs)})


def windows(examples, folder):
    paths = bm.write(folder / "data", examples, shards=5, compression="gzip", features=FEATURES, overwrite=True)
    return bm.read(paths, window=2)


def generator(examples, folder):
    return bm.from_generator(lambda: examples, buffer=16, features=FEATURES)


def mapped(examples, folder, processes=0, base=None):
    """The function makes each example from its number alone. Some bounds are loose, where that crosses no limit."""
    lengths = {name: [len(example[name]) for example in examples] for name in SEQUENCES}
    bounds = {name: [length + (length in (3, 13, 21, 31)) for length in lengths[name]] for name in SEQUENCES}
    if base is None:
        base = bm.from_arrays({"id": np.arange(len(examples))})
    return base.map(
        lambda example, rng: examples[example["id"]], lengths=bounds, features=FEATURES, processes=processes
    )


def mapped_on_processes(examples, folder):
    return mapped(examples, folder, processes=2)


def mapped_windows(examples, folder):
    return mapped(examples, folder, base=windows(examples, folder))


def measured(examples, folder):
    """A function measures the lengths, and they are exact. So unlike the `MAPPED`, it goes with every policy."""
    return bm.from_arrays({"id": np.arange(len(examples))}).map(
        lambda example, rng: examples[example["id"]],
        lengths=lambda example: {name: len(examples[example["id"]][name]) for name in SEQUENCES},
        exact=True,
        features=FEATURES,
    )


def sample(examples, folder):
    """The examples are stored in the order that the sample undoes, after one that has no weight."""
    count = len(examples)
    options = {"weights": np.arange(count + 1) > 0, "groups": np.zeros(count + 1, int)} if count else {}
    positions = bm.from_arrays({"at": np.arange(count + 1)}).sample(count, **options).column("at")
    (unused,) = examples_of([(0, 0)])
    stored = [unused | {"id": -5}, *(examples[number] for number in np.argsort(positions))]
    return arrays(stored, folder).sample(count, **options)


INDEXED = [files, view, mixture, unlike_sources, arrays, columns, mapped, measured, sample]
SOURCES = [*INDEXED, generator, windows]
MAPPED = [mapped, mapped_on_processes, mapped_windows]
WINDOWED = [windows, mapped_windows]


def refusal(make, name):
    """What the error says, if this source does not go with this policy."""
    policy = POLICIES[name](2)
    if name == "shapes" and make in (generator, *WINDOWED):
        return "shapes="
    if make in MAPPED and (isinstance(policy, bm.Chunk) or too_long_of(policy) == "split"):
        return "exact length"
    if make is unlike_sources and isinstance(policy, bm.Chunk):
        return "must have the same features"
    return None


@dataclass(frozen=True)
class Case:
    """Examples with these pairs of `lengths`, and the settings of a run. `options` names further ones."""

    lengths: list
    size: int = 2
    ranks: int = 1
    remainder: str = "keep"
    shuffle: bool = True
    options: str = "default"

    def examples(self, name):
        if cuts_alike(POLICIES[name](self.size)):
            return examples_of([(length, length) for length, _ in self.lengths])
        return examples_of(self.lengths)

    def oracle(self, name):
        return Oracle(self.examples(name), POLICIES[name](self.size))

    def loader(self, source, name, rank, state=None, **options):
        own = {"shuffle": self.shuffle, "remainder": self.remainder, "rank": rank, "world_size": self.ranks}
        usual = {"threads": 0, "seed": 7, "extras": EXTRAS, "pad": PAD}
        options = usual | own | (OPTIONS | BALANCED)[self.options](self.ranks) | options
        loader = bm.Loader(source, POLICIES[name](self.size), **options)
        if state:
            loader.load_state_dict(state)
        return loader

    def loaders(self, source, name, state=None, **options):
        return [self.loader(source, name, rank, state, **options) for rank in range(self.ranks)]
