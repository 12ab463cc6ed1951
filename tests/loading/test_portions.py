"""Batches that are drawn in bulk, filled in one call, and made ahead within `prefetch`."""

import io
import os
import tarfile
import threading
import time
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchmill as bm
from batchmill._loading import prefetch
from batchmill._loading.sizes import size_of
from batchmill._sources import gathering
from batchmill._storage import fileset
from batchmill._threads import Stop

from support import plain, writers

RNG = np.random.default_rng(11)
DOCUMENTS = [RNG.integers(1, 60_000, length) for length in RNG.integers(0, 90, 400)]


@pytest.fixture
def fills(monkeypatch):
    """Whether each try at the quick way worked. Files stay on disk, and count as being in the page cache."""
    results = []
    fill = gathering.Gathering.fill
    monkeypatch.setattr(gathering.Gathering, "fill", lambda *args: results.append(fill(*args)) or results[-1])
    monkeypatch.setattr(gathering, "_SCRATCH_BYTES", 300)
    monkeypatch.setattr(fileset, "HELD_BYTES", 20_000)
    monkeypatch.setattr(fileset, "blocks_read", lambda: 0)
    monkeypatch.setattr(gathering, "blocks_read", lambda: 0)
    return results


def stored(folder, name, documents, dtype="uint16"):
    half = len(documents) // 2
    (folder / name).mkdir()
    writers.megatron(folder / name / "a", documents[:half], dtype)
    writers.megatron(folder / name / "b", documents[half:], dtype)
    return bm.read(folder / name)


@pytest.mark.parametrize("transform", [None, bm.transforms.hugging_face()])
@pytest.mark.parametrize(("dtype", "int_dtype"), [("uint16", "int64"), ("int32", "int64"), ("int32", None)])
@pytest.mark.parametrize("policy", [bm.Chunk(64, 3, overlap=1), bm.Pack(96, 2, segment_multiple=8), bm.Buckets(300)])
def test_a_blend_of_held_and_mapped_files_gives_what_arrays_do(tmp_path, fills, policy, dtype, int_dtype, transform):
    parts = {"held": DOCUMENTS[:50], "mapped": DOCUMENTS[50:]}
    in_files = {name: stored(tmp_path, name, documents, dtype) for name, documents in parts.items()}
    in_arrays = {
        name: bm.from_arrays({"input_ids": [each.astype(dtype) for each in own]}) for name, own in parts.items()
    }
    options = {"int_dtype": int_dtype, "transform": transform, "extras": ["valid"], "pad": 7}
    found, expected = (
        plain(bm.Loader(bm.blend(sources, weights={"held": 1, "mapped": 3}, tokens=30_000), policy, **options))
        for sources in (in_files, in_arrays)
    )
    assert found == expected
    assert set(fills) == {True}


def test_a_layout_pads_with_a_value_that_the_stored_type_lacks(tmp_path):
    data = stored(tmp_path, "web", [np.array([65_535, 2]), np.array([3])])
    options = {"int_dtype": "int64", "pad": -1, "shuffle": False, "transform": bm.transforms.hugging_face()}
    (batch,) = bm.Loader(data, bm.Pack(4, 1), **options)
    assert batch["input_ids"].tolist() == [[65_535, 2, 3, -1]]


def test_a_value_that_does_not_fit_is_named_after_the_batches_before_it(tmp_path, fills):
    documents = [np.full(40, 300 if number == 333 else 1) for number in range(400)]
    loader = bm.Loader(stored(tmp_path, "web", documents), bm.Fixed(1), shuffle=False, int_dtype="uint8")
    with pytest.raises(bm.Error, match=r"b\.bin: example 133: feature 'input_ids': 300 does not fit in uint8"):
        list(loader)
    assert loader.stats()["batches"] == 333
    assert set(fills) == {True, False}


def test_a_source_counts_only_the_tokens_handed_out_before_a_fault():
    documents = [np.full(4, 300 if number == 50 else 1) for number in range(60)]
    run = bm.blend({"web": bm.from_arrays({"input_ids": documents})}, weights={"web": 1}, tokens=240)
    loader = bm.Loader(run, bm.Fixed(1), shuffle=False, int_dtype="uint8")
    batches = iter(loader)
    for taken in range(1, 51):
        next(batches)
        assert loader.stats()["tokens/web"] == 4 * taken
    with pytest.raises(bm.Error, match="300 does not fit in uint8"):
        next(batches)


@pytest.mark.parametrize("cut", [0, 4096 + 10, -10, None])
def test_a_file_that_is_cut_or_written_to_after_its_batches_were_drawn_is_refused(tmp_path, fills, cut):
    loader = bm.Loader(stored(tmp_path, "web", DOCUMENTS), bm.Chunk(16, 1), shuffle=False, threads=0, prefetch=5000)
    tokens = np.concatenate(DOCUMENTS)
    path = tmp_path / "web" / "b.bin"

    def read_all():
        for number, batch in enumerate(loader):
            assert batch["input_ids"].tolist() == [tokens[16 * number : 16 * number + 16].tolist()]
            if number == 500 and cut is None:
                path.write_bytes(bytes(path.stat().st_size))
                os.utime(path, (1, 1))
            elif number == 500:
                os.truncate(path, cut % path.stat().st_size)

    with pytest.raises(bm.Error, match=r"b\.bin.* (truncated|changed)"):
        read_all()
    assert fills[0]


def test_reads_that_go_to_the_disk_are_left_to_the_way_that_announces_them(tmp_path, fills, monkeypatch):
    data = stored(tmp_path, "web", DOCUMENTS)
    expected = plain(bm.Loader(data, bm.Chunk(16, 2), threads=0))
    fills.clear()
    blocks = iter(range(0, 10**9, 1000))
    monkeypatch.setattr(fileset, "blocks_read", lambda: next(blocks))
    assert plain(bm.Loader(data, bm.Chunk(16, 2), threads=0, prefetch=5000)) == expected
    assert sum(fills) == 2  # the first run of a portion, until one has a second run


BLOBS = [RNG.bytes(size) for size in [0, 1, *RNG.integers(15_000, 25_000, 118)]]


def tar_of_blobs(folder):
    with tarfile.open(folder / "shard.tar", "w") as tar:
        for number, blob in enumerate(BLOBS):
            member = tarfile.TarInfo(f"{number:03}.jpg")
            member.size = len(blob)
            tar.addfile(member, io.BytesIO(blob))
    return bm.read(folder / "shard.tar", columns=["jpg"])


def test_blobs_are_read_straight_into_their_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(fileset, "HELD_BYTES", -1)
    monkeypatch.setattr(fileset, "blocks_read", lambda: 0)
    data = tar_of_blobs(tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(fileset.FileSet, "read")
        batches = list(bm.Loader(data, bm.Fixed(10), extras=["index"]))
    for batch in batches:
        assert {hash(blob): blob for blob in batch["jpg"]} == {hash(BLOBS[n]): BLOBS[n] for n in batch["index"]}
    os.truncate(tmp_path / "shard.tar", 1_000_000)
    with pytest.raises(bm.Error, match="truncated"):
        list(bm.Loader(data, bm.Fixed(120)))


def parquet_of_blobs(folder):
    pq.write_table(pa.table({"jpg": [[blob[:9000], blob[9000:]] for blob in BLOBS]}), folder / "data.parquet")
    return bm.read(folder / "data.parquet")


def records_of_blobs(folder):
    return bm.read(bm.write(folder / "data", ({"jpg": blob} for blob in BLOBS)))


def mixed_view(folder):
    added = bm.from_arrays({"n": np.arange(120)}).with_columns({"jpg": tar_of_blobs(folder)})
    return bm.mix({"one": added.select(range(60)), "other": added.select(range(60, 120))})


def mapped_to_blobs(folder):
    return bm.from_arrays({"n": np.arange(120)}).map(lambda example, rng: {"jpg": BLOBS[example["n"]] + b"."})


def decoded(batch, rng):
    return {"images": [[bytes(20_000)] for _ in batch["x"]]}


@pytest.mark.parametrize(
    ("make", "transform"),
    [
        *((make, None) for make in (tar_of_blobs, parquet_of_blobs, records_of_blobs, mixed_view, mapped_to_blobs)),
        (tar_of_blobs, lambda batch, rng: batch),
        (lambda folder: bm.from_arrays(np.arange(120)), decoded),
    ],
)
def test_prefetch_bounds_strings_too(tmp_path, monkeypatch, make, transform):
    """A batch has 20 kB, and there is room for 10."""
    made = []
    complete = prefetch.Prefetcher._complete

    def counting(self, job, slot):
        made.append(job.stop - job.start)
        complete(self, job, slot)

    monkeypatch.setattr(prefetch.Prefetcher, "_complete", counting)
    most_ahead = 0
    loader = bm.Loader(make(tmp_path), bm.Fixed(1), transform=transform, threads=1, prefetch=200_000)
    for taken, _ in enumerate(loader, 1):
        if taken % 40 == 5:
            time.sleep(0.05)  # The thread may run as far ahead as it is allowed to.
        most_ahead = max(most_ahead, sum(made) - taken)
    assert most_ahead <= 20


def test_a_job_is_expected_to_outgrow_its_estimate_as_the_last_one_did():
    """The first result takes 300 of 400 bytes. So a third job must wait, though its own estimate is one byte."""
    begun = []
    both_have_begun = threading.Barrier(3, timeout=10)  # two jobs, and this thread
    may_end = threading.Event()

    def work(job):
        begun.append(job.number)
        if job.number < 2:
            both_have_begun.wait()
        if job.number > 0:
            may_end.wait()
        return SimpleNamespace(size=300)

    jobs = (SimpleNamespace(number=number, size=1) for number in range(5))
    prefetcher = prefetch.Prefetcher(jobs, work, 2, prefetch.Room(400, least_jobs=1), Stop())
    prefetcher.start()
    try:
        both_have_begun.wait()
        time.sleep(0.05)  # The free thread may run as far ahead as it is allowed to.
        assert sorted(begun) == [0, 1]
    finally:
        may_end.set()
        prefetcher.stop()


def in_objects(value):
    array = np.empty(1, object)
    array[0] = value
    return array


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"step": 1, "x": x, "n": 2}, lambda x: [[x]], in_objects])
@pytest.mark.parametrize("large", [bytearray(40_000), np.zeros(10_000)[:5000], [1000] * 1111])
def test_a_result_is_measured_whatever_holds_it(large, wrap):
    assert 39_000 < size_of(wrap(large)) < 41_000


def test_a_decoded_image_is_measured_by_its_pixels():
    image = pytest.importorskip("PIL.Image").new("RGB", (100, 100))
    assert size_of({"images": [image, image]}) == 80_000


def test_a_resume_inside_a_step_loses_nothing_of_a_stage_with_fewer_lanes():
    run = bm.blend({"web": bm.from_arrays({"input_ids": DOCUMENTS})}, weights={"web": 1}, tokens=400)
    whole, first, resumed = (bm.Loader(run, bm.Chunk(8, 1), batches_per_step=[(0, 8), (128, 2)]) for _ in range(3))
    list(islice(first, 14))
    resumed.load_state_dict(first.state_dict())
    assert plain(resumed) == plain(whole)[14:]
