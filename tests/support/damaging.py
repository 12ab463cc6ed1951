"""Damages the files that batchmill derived, or replaces those that it derived them from, and then reads an epoch.

The epoch must be the old or the new data, whole, or else stop with `bm.Error`. After mere damage it must be right.

For a long campaign, from `tests/`: `python -m support.damaging SEED COUNT`. A third number is the first case to run.
"""

import contextlib
import gzip
import io
import os
import random
import shutil
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import fsspec
import pytest

import batchmill as bm
from batchmill._cli import caching

from . import protos, writers
from .formats import FORMATS, documents
from .thresholds import lower_thresholds

END = 60_000
OLD = [document for document in documents(40, longest=22) if document]
EDITS = {
    "values": [*OLD[:9], [token + 5000 for token in OLD[9]], *OLD[10:]],
    "edge": [*OLD[:9], OLD[9] + OLD[10][:1], OLD[10][1:], *OLD[11:]],
    "swap": [*OLD[:8], OLD[10], OLD[9], OLD[8], *OLD[11:]],
    "all": [[token + 5000 for token in each] for half in (OLD[:20], OLD[20:]) for each in reversed(half)],
}
TOKEN_OPTIONS = {"dtype": "uint16", "end": END}
INDEX_OPTIONS = {"ended": TOKEN_OPTIONS, "masked": TOKEN_OPTIONS, "tfds": {"split": "train"}}


def _tfrecords(folder, shards, compress=bytes):
    for number, shard in enumerate(shards):
        records = protos.framed([protos.example(input_ids=document) for document in shard])
        (folder / f"s{number}.tfrecord").write_bytes(compress(records))
    return bm.read


def _ended(folder, shards):
    for number, shard in enumerate(shards):
        (folder / f"s{number}.bin").write_bytes(writers.flat([[*document, END] for document in shard], "u2"))
    return partial(bm.read_tokens, dtype="uint16", end=END)


def _is_learned(token):
    return token % 3 == 0 or token % 7 == 0


def _masked(folder, shards):
    _ended(folder, shards)
    for number, shard in enumerate(shards):
        masks = [map(_is_learned, [*document, END]) for document in shard]
        (folder / f"s{number}_mask.bin").write_bytes(writers.flat(masks, bool))

    def read(path, **options):
        masks = [f"{path}/s{number}_mask.bin" for number in range(len(shards))]
        return bm.read_tokens(path, dtype="uint16", end=END, mask=masks, **options)

    return read


def _keyed(folder, shards):
    """The keys are kept in the index itself."""
    return partial(FORMATS["webdataset gzip"](folder, shards), columns=["key", "input_ids"])


MAKERS = FORMATS | {
    "keyed webdataset gzip": _keyed,
    "tfrecord": _tfrecords,
    "tfrecord gzip": partial(_tfrecords, compress=partial(gzip.compress, compresslevel=0, mtime=0)),
    "ended": _ended,
    "masked": _masked,
}
# When the fault comes: before the files are opened, before the loader is made, or after the first batch.
FAULTS = [
    *[(kind, "closed") for kind in ("flip", "zero", "cut", "replace", "replace")],
    *[(kind, "opened") for kind in ("flip", "zero", "cut", "replace")],
    ("replace", "reading"),
    ("evict", "closed"),
    ("evict", "reading"),
]


@dataclass(frozen=True)
class Case:
    format: str
    fault: str
    when: str
    edit: str
    place: str
    window: int | None
    is_indexed: bool
    size: str
    is_packed: bool

    @staticmethod
    def drawn(number, rng):
        fault, when = rng.choice(FAULTS)
        place = rng.choice(["local", "local", "local", "staged", "by range"])
        name = list(MAKERS)[number % len(MAKERS)]
        has_copies = place == "staged" or name.endswith(("parquet", "gzip", "zstd"))
        if when == "opened" and fault != "replace" and not has_copies:
            when = "closed"
        return Case(
            format=name,
            fault=fault,
            when=when,
            edit=rng.choice(list(EDITS)),
            place=place,
            window=None if place == "by range" else rng.choice([None, None, 1]),
            is_indexed=rng.random() < 0.6,
            size=rng.choice(["held", "on disk", "large", "large"]),
            is_packed=rng.random() < 0.5,
        )


def damaged(data, fault, rng):
    at = rng.choice([rng.randrange(len(data)), rng.randrange(len(data)), 0, len(data) - 1])
    if fault == "flip":
        return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
    if fault == "zero":
        size = min(rng.choice([8, 64, 4096]), len(data) - at)
        return data[:at] + bytes(size) + data[at + size :]
    return data[:at]


class Trial:
    """One case, in an empty folder."""

    def __init__(self, case, rng, folder):
        self.case = case
        self.rng = rng
        self.folder = folder
        self.cache = folder / "cache"
        self.is_local = case.place == "local"
        self.files = fsspec.filesystem("file" if self.is_local else "memory")
        self.path = str(folder / "copy") if self.is_local else f"memory://damaging/{os.urandom(4).hex()}"
        self.delivered = []
        self.hurt = 0  # files

    def written(self, name, documents):
        (self.folder / name).mkdir()
        self.read = MAKERS[self.case.format](self.folder / name, [documents[:20], documents[20:]])
        return self.folder / name

    def index(self, path, force=False):
        """The command cannot declare the raw tokens of a tar, so it makes no tables for one."""
        case = self.case
        has_tables = case.is_packed and case.size == "large" and self.is_local and "webdataset" not in case.format
        with contextlib.redirect_stdout(io.StringIO()):
            caching.index(
                files=[str(path)], force=force, pack=32 if has_tables else None, **INDEX_OPTIONS.get(case.format, {})
            )

    def set_up(self):
        """The data is a copy of a folder, which may have been indexed."""
        old = self.written("old", OLD)
        if self.case.is_indexed:
            self.index(old)
        for path in filter(Path.is_file, old.rglob("*")):
            copy = f"{self.path}/{path.relative_to(old)}"
            self.files.makedirs(os.path.dirname(copy), exist_ok=True)
            self.files.pipe_file(copy, path.read_bytes())
            if self.is_local:
                os.utime(copy, (1e9, 1e9))
        shutil.rmtree(self.cache, ignore_errors=True)

    def replace(self):
        is_renamed = self.is_local and self.rng.random() < 0.5
        for path in sorted(self.written("new", EDITS[self.case.edit]).iterdir()):
            target = f"{self.path}/{path.name}"
            if path.read_bytes() == self.files.cat_file(target):
                continue
            self.hurt += 1
            if is_renamed:
                path.replace(target)
            else:
                self.files.pipe_file(target, path.read_bytes())

    def damage(self):
        """Indexes and tables that are open have been checked, so then only copies are damaged."""
        local = fsspec.filesystem("file")
        is_any = self.case.when == "closed" or self.case.fault == "evict"
        kinds = ("staged", "indexes", "tables") if is_any else ("staged",)
        derived = [(local, path) for kind in kinds for path in local.find(str(self.cache / kind))]
        if is_any:
            derived += [(self.files, path) for path in self.files.find(f"{self.path}/_batchmill")]
        count = min(len(derived), self.rng.choice([1, 2, len(derived)]))
        for files, path in self.rng.sample(derived, count):
            if self.case.fault == "evict":
                with contextlib.suppress(FileNotFoundError):  # A window may have let go of it.
                    files.rm_file(path)
            elif data := files.cat_file(path):
                files.pipe_file(path, damaged(data, self.case.fault, self.rng))
            self.hurt += 1

    def strike(self, when):
        if when == self.case.when:
            self.replace() if self.case.fault == "replace" else self.damage()

    def epoch(self, strike=lambda when: None):
        self.delivered = []
        strike("closed")
        stage = {"by range": False}.get(self.case.place)
        data = self.read(self.path, window=self.case.window, stage=stage)
        strike("opened")
        policy = bm.Pack(32, 2) if self.case.is_packed else bm.Fixed(5)
        batches = iter(bm.Loader(data, policy, seed=1))
        with contextlib.closing(batches):
            for number, batch in enumerate(batches):
                self.delivered += self.documents_in(batch)
                if number == 0:
                    strike("reading")
        return sorted(self.delivered)

    def documents_in(self, batch):
        found = []
        rows = batch["input_ids_segment_ids"] if self.case.is_packed else (batch["input_ids"] > 0).astype(int)
        for row, segments in enumerate(rows):
            for segment in sorted(set(segments.tolist()) - {0}):
                tokens = batch["input_ids"][row][segments == segment].tolist()
                if self.case.format == "masked":
                    assert batch["loss_mask"][row][segments == segment].tolist() == list(map(_is_learned, tokens))
                if self.case.format in ("ended", "masked"):
                    assert tokens.pop() == END
                found.append(tokens)
        return found

    def outcome(self):
        case = self.case
        new = sorted(EDITS[case.edit])
        self.set_up()
        if case.when == "closed" or self.rng.random() < 0.5:
            assert self.epoch() == sorted(OLD)
        if case.fault != "replace":
            assert self.epoch(self.strike) == sorted(OLD)
            return "damaged: right" if self.hurt else "nothing to damage: right"

        if case.when == "closed" and self.rng.random() < 0.3:  # as on another machine
            shutil.rmtree(self.cache, ignore_errors=True)
        try:
            epoch = self.epoch(self.strike)
            assert epoch == new or (epoch == sorted(OLD) and case.when != "closed")
            outcome = "replaced: new data" if epoch == new else "replaced: old data"
        except bm.Error as error:
            outcome = "replaced: clear error"
            assert self.path.rpartition("/")[2] in str(error), "The error names no file."  # noqa: PT017
            assert all(document in OLD or document in new for document in self.delivered)
            assert case.is_indexed or case.when != "closed", "Nothing was stale."
        assert self.hurt
        if case.is_indexed:  # Nothing that came of the stale index may outlast it.
            self.index(self.path, force=True)
        assert self.epoch() == new
        return outcome


def outcome_of(seed, number):
    rng = random.Random(f"{seed} {number}")
    case = Case.drawn(number, rng)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        trial = Trial(case, rng, Path(folder).resolve())
        patch.setenv("BATCHMILL_CACHE", str(trial.cache))
        patch.setattr("batchmill._formats.spans.scanning._SAMPLE_BYTES", 8)  # As in a large file, it misses most edits.
        if case.size == "on disk":
            patch.setattr("batchmill._storage.fileset.HELD_BYTES", -1)
        if case.size == "large":
            lower_thresholds(patch)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*That is 'loss_mask'")  # from the command, which takes no masks
                return trial.outcome()
        except Exception as error:
            error.add_note(f"seed {seed}, case {number}: {case}")
            raise
        finally:
            if not trial.is_local and trial.files.exists(trial.path):
                trial.files.rm(trial.path, recursive=True)


if __name__ == "__main__":
    from batchmill import _machine

    os.environ["BATCHMILL_KERNEL_CACHE"] = str(_machine.kernel_folder())
    seed, count, first = map(int, [*sys.argv[1:], 0][:3])
    outcomes = Counter()
    for number in range(first, first + count):
        try:
            outcomes[outcome_of(seed, number)] += 1
        except Exception:
            outcomes["FAILED"] += 1
            traceback.print_exc()
        if outcomes.total() % 250 == 0 or outcomes.total() == count:
            print(outcomes.total(), dict(sorted(outcomes.items())), flush=True)
    sys.exit(bool(outcomes["FAILED"]))
