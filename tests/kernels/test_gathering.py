"""Short spans are copied from mappings, many in a call. That must give what `pread` does, also when a file shrinks."""

import mmap
import os

import numpy as np
import pytest

from batchmill._columns.column import offsets_of, ranges_of
from batchmill._storage import fileset, storage
from batchmill._storage.staging import PlainFile

PAGE = mmap.PAGESIZE


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.setattr(fileset, "HELD_BYTES", -1)
    monkeypatch.setattr(fileset, "blocks_read", lambda: 0)

    def open_files(contents):
        for number, data in enumerate(contents):
            (tmp_path / str(number)).write_bytes(data)
        files = fileset.FileSet(
            [PlainFile.of(storage.stat(str(tmp_path / str(n))), False) for n in range(len(contents))]
        )
        fileset.open_together([files])
        if files._mapped is None:
            pytest.skip("files are not mapped on this system")
        return files

    return open_files


def test_gathering_gives_what_pread_and_slicing_do(opened):
    rng = np.random.default_rng(0)
    contents = [rng.bytes(size) for size in (0, 1, PAGE, PAGE + 1, *rng.integers(PAGE, 5 * PAGE, 400))]
    files = opened(contents)
    for count in (1, 254, 255, 256, 3000):
        which = rng.integers(len(contents), size=count)
        offsets = rng.integers(files.sizes[which] + 1)
        sizes = np.minimum(rng.choice([0, 1, 90, 900, 2 * PAGE], count), files.sizes[which] - offsets)
        halves = np.stack([sizes // 2, sizes - sizes // 2], axis=1)  # neighbours, which are merged
        spans = which.repeat(2), np.stack([offsets, offsets + sizes // 2], axis=1).ravel(), offsets_of(halves.ravel())
        gathered, read = (np.zeros(sizes.sum(), np.uint8) for _ in range(2))
        assert files._gather(*spans, gathered)
        files._read_each(*spans, read)
        expected = b"".join(
            contents[file][at : at + size] for file, at, size in zip(which, offsets, sizes, strict=True)
        )
        assert gathered.tobytes() == read.tobytes() == expected


@pytest.mark.parametrize("left", [0, 10, PAGE, PAGE + 10, 3 * PAGE, 3 * PAGE + 10])
def test_a_file_that_shrinks_gives_an_error_and_never_zeros(opened, tmp_path, left):
    files = opened([b"x" * (3 * PAGE + 100)] * 300)
    spans = np.arange(300), np.full(300, left), np.arange(301) * 20
    assert files.read(*spans).tobytes() == b"x" * 6000
    os.truncate(tmp_path / "280", left)
    with pytest.raises(fileset.ShrunkError) as caught:
        files.read(*spans)
    assert (caught.value.file, caught.value.byte) == (280, left)


def test_where_the_system_refuses_to_gather_pread_takes_over(opened, monkeypatch):
    files, refusals = opened([b"abcdef"]), []
    monkeypatch.setattr(fileset.kernels, "gather_spans", lambda *arguments: refusals.append(1))
    for _ in range(2):
        assert files.read(np.array([0]), np.array([2]), np.array([0, 3])).tobytes() == b"cde"
    assert len(refusals) == 1


@pytest.mark.parametrize("count", [1, 2, 3, 8, 1000])
def test_ranges_are_those_of_searchsorted(count):
    rng = np.random.default_rng(count)
    edges = offsets_of(rng.integers(3, size=count - 1) << 40)
    points = np.concatenate([edges, rng.integers(edges[-1] + 9, size=700)])
    assert ranges_of(edges, points).tolist() == (edges.searchsorted(points, "right") - 1).tolist()
