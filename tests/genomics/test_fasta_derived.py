"""A genome's index and tidy copy are checked, and a .fai is compared with its file."""

import gzip
import os
import pickle
import random
import shutil
import struct

import pytest
from Bio import bgzf

import batchmill as bm
from batchmill.genomics import read_windows

from support.damaging import damaged
from support.genomes import letters

RNG = random.Random(0)
GENOME = {name: "".join(RNG.choices("ACGT", k=size)) for name, size in [("a", 90_000), ("b", 70_020), ("c", 60_000)]}


def text_and_index(genome, width=60, newline="\n"):
    text = index = ""
    for name, bases in genome.items():
        text += f">{name} note{newline}"
        index += f"{name}\t{len(bases)}\t{len(text)}\t{width}\t{width + len(newline)}\n"
        text += "".join(bases[at : at + width] + newline for at in range(0, len(bases), width))
    return text.encode(), index


def opened(path, size=50_000):
    bed = path.with_name("windows.bed")
    bed.write_text("".join(f"{name}\t7\t{size}\n" for name in GENOME))
    return read_windows(path, bed)


def windows(data):
    return [letters(each["sequence"]) for each in data]


def expected(genome):
    return [genome[name][7:50_000] for name in GENOME]


def with_index(path, text, index):
    path.write_bytes(text)
    os.utime(path, (0, 0))
    path.with_name(f"{path.name}.fai").write_text(index)
    return path


@pytest.mark.parametrize("fault", ["flip", "zero", "cut", "evict"])
@pytest.mark.parametrize(("pack", "kind"), [(bytes, "indexes"), (gzip.compress, "indexes"), (gzip.compress, "staged")])
def test_what_is_damaged_or_evicted_is_derived_again(tmp_path, cache, monkeypatch, fault, pack, kind):
    monkeypatch.setattr("batchmill.genomics._fasta_index._LINES_AT_ONCE_BYTES", 10_000)
    path = tmp_path / "a.fa"
    path.write_bytes(pack(text_and_index(GENOME)[0]))
    rng = random.Random(1)
    for _ in range(3):
        before = pickle.dumps(opened(path))
        (derived,) = cache.glob(f"{kind}/*")
        if fault == "evict":
            derived.unlink()
        else:
            derived.write_bytes(damaged(derived.read_bytes(), fault, rng))
        assert windows(pickle.loads(before)) == windows(opened(path)) == expected(GENOME)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_sound_fai_is_used(tmp_path, cache, newline):
    path = with_index(tmp_path / "a.fa", *text_and_index(GENOME, newline=newline))
    assert windows(opened(path)) == expected(GENOME)
    assert not list(cache.glob("indexes/*"))


@pytest.mark.parametrize("shift", [0, 1])
def test_a_bgzipped_file_is_read_in_place_if_its_gzi_is_right(tmp_path, cache, shift):
    text, index = text_and_index(GENOME)
    with bgzf.BgzfWriter(tmp_path / "packed") as file:
        file.write(text)
    with (tmp_path / "packed").open("rb") as file:
        blocks = [(start + shift, plain_start) for start, _, plain_start, size in bgzf.BgzfBlocks(file) if size][1:]
    path = with_index(tmp_path / "a.fa.gz", (tmp_path / "packed").read_bytes(), index)
    pairs = b"".join(struct.pack("<2Q", *block) for block in blocks)
    (tmp_path / "a.fa.gz.gzi").write_bytes(struct.pack("<Q", len(blocks)) + pairs)
    assert windows(pickle.loads(pickle.dumps(opened(path)))) == expected(GENOME)
    assert any(cache.glob("staged/*")) == bool(shift)


@pytest.mark.parametrize(
    "edited",
    [
        {"b": GENOME["a"], "a": GENOME["b"], "c": GENOME["c"]},
        {"a": GENOME["a"][:-60], "b": GENOME["a"][-60:] + GENOME["b"], "c": GENOME["c"]},
    ],
    ids=["renamed", "moved"],
)
def test_a_fai_is_not_used_after_an_edit_at_the_same_size(tmp_path, edited):
    text, index = text_and_index(GENOME)
    assert len(text_and_index(edited)[0]) == len(text)
    assert windows(opened(with_index(tmp_path / "a.fa", text_and_index(edited)[0], index))) == expected(edited)


def test_lines_that_have_moved_under_a_fai_are_an_error_whose_advice_works(tmp_path):
    text, index = text_and_index(GENOME)
    moved = text[:20] + text[21:80_000] + b"A" + text[80_000:]
    path = with_index(tmp_path / "a.fa", moved, index)
    with pytest.raises(bm.Error, match="the lines are not as the index says.*delete a.fa.fai"):
        windows(opened(path))
    (tmp_path / "a.fa.fai").unlink()
    assert windows(opened(path))[0] == (GENOME["a"][:12] + GENOME["a"][13:])[7:50_000]


def test_a_fasta_that_is_replaced_while_it_is_open_is_an_error(tmp_path):
    path = with_index(tmp_path / "a.fa", *text_and_index(GENOME))
    data = opened(path)
    (tmp_path / "b.fa").write_bytes(text_and_index({name: bases[::-1] for name, bases in GENOME.items()})[0])
    shutil.copy(tmp_path / "b.fa", path)
    with pytest.raises(bm.Error, match="a.fa has changed since it was opened"):
        windows(data)
