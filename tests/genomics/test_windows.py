"""Windows, read in place or built, from files as people have them."""

import bz2
import gzip
import os

import pytest
from Bio import bgzf

import batchmill as bm
from batchmill.genomics import build, read_basenji, read_windows

from support import plain
from support.genomes import letters, write_track

LENGTHS = {"chr1": 30_000, "chr2": 9000}


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bed(text, name="windows.bed"):
    with open(name, "w") as file:
        file.write(text.replace(" ", "\t").replace(";", "\n"))
    return name


@pytest.mark.parametrize("processes", [0, 1])
def test_a_shifted_window_is_what_a_build_stores_at_that_place(genome, processes):
    tracks = [write_track(f"{seed}.bw", LENGTHS, seed) for seed in range(2)]
    options = {"pool_width": 16, "crop": 32, "sum_stat": "sum_sqrt", "clip": 20}
    windows = bed("chr1 0 256;chr1 5000 5256;chr2 8744 9000")
    data = read_windows("genome.fa", windows, tracks, shift=9, processes=processes, **options)
    batches = list(bm.Loader(data, bm.Fixed(3), shuffle=False).epochs(80))
    shifts = [{int(batch["sequence_start"][row] - batch["start"][row]) for batch in batches} for row in range(3)]
    assert [(min(own), max(own)) for own in shifts] == [(0, 9), (-9, 9), (-9, 0)]
    moved = zip(batches[0]["chrom"], batches[0]["sequence_start"], strict=True)
    build("out", "genome.fa", tracks, bed=bed(";".join(f"{c} {s} {s + 256}" for c, s in moved)), workers=1, **options)
    (built,) = bm.Loader(read_basenji("out", "train"), bm.Fixed(3), shuffle=False)
    assert all(plain(built[name]) == plain(batches[0][name]) for name in ("sequence", "target"))
    assert data.strand_pairs == [0, 1]


def test_labels_decide_the_split(genome):
    track = write_track("a.bw", LENGTHS)
    windows = bed("chrom start end;chr1 0 128 Train;chr1 128 256 val;chr2 0 128 peak7 0 + TEST;chr2 128 256 peak8")
    assert build("out", "genome.fa", track, bed=windows, workers=1) == {"train": 2, "valid": 1, "test": 1}
    for split in ("train", "valid", "test"):
        assert plain(read_windows("genome.fa", windows, track, split=split)) == plain(read_basenji("out", split))
    with pytest.raises(bm.Error, match="has the splits 'train', 'valid', 'test'. Choose with split="):
        read_windows("genome.fa", windows)
    folds = {"bed": bed("chr1 0 128 fold0;chr1 128 256 fold1"), "workers": 1, "overwrite": True}
    with pytest.warns(UserWarning, match="folds 'fold0', 'fold1' all go to train"):
        build("out", "genome.fa", track, **folds)
    assert build("out", "genome.fa", track, valid="fold1", **folds) == {"train": 1, "valid": 1}


def test_gaps_get_a_warning_and_can_be_left_out(tmp_path):
    (tmp_path / "genome.fa").write_text(">chr1\n" + "N" * 200 + "A" * 440)
    track, options = write_track("a.bw", {"chr1": 640}), {"length": 128, "workers": 1, "overwrite": True}
    with pytest.warns(UserWarning, match="2 windows of 5, from this one on, are mostly N"):
        build("out", "genome.fa", track, **options)
    build("out", "genome.fa", track, max_n=0.6, exclude=bed("1 511 512;1 256 257;1 300 310;X 0 999"), **options)
    assert plain(read_basenji("out", "train").column("start")) == [128, 512]


def test_chromosomes_match_across_styles_and_none_is_left_out_in_silence(tmp_path):
    sizes = {"chr1": 256, "chrM": 256, "chrUn": 256, "chrY": 64}
    (tmp_path / "genome.fa").write_text("".join(f">{name}\n{'A' * size}\n" for name, size in sizes.items()))
    tracks = [
        write_track("a.bw", {"1": 256, "MT": 256, "Y": 64}),
        write_track("b.bw", {"NC_1": 256, "chrM": 256, "Z": 99}),
    ]
    with pytest.warns(UserWarning, match="Left out") as warned:
        build("out", "genome.fa", tracks, length=128, valid=["MT"], aliases={"chr1": "NC_1"}, workers=1)
    assert [str(each.message).split("'")[1] for each in warned] == ["chrUn", "Z", "chrY"]
    for split, chrom in (("train", "chr1"), ("valid", "chrM")):
        assert [(each["chrom"], each["target"].all()) for each in read_basenji("out", split)] == [(chrom, True)] * 2
    with pytest.warns(UserWarning, match="another assembly"):
        read_windows("genome.fa", bed("1 0 128"), write_track("c.bw", {"chr1": 300}))
    with pytest.raises(bm.Error, match="there is no chromosome 'chr1' in .*b.bw.*aliases="):
        read_windows("genome.fa", bed("1 0 128"), tracks)


def bgzipped(text):
    with bgzf.BgzfWriter("scratch") as file:
        file.write(text)
    with open("scratch", "rb") as file:
        return file.read()


SAVED_AS = {
    "tidy.fa": bytes,
    "windows.fa": lambda text: text.replace(b"\n", b"\r\n"),
    "no-last-newline.fa": bytes.rstrip,
    "blank-between.fa": lambda text: text.replace(b">", b"\n>"),
    "marked.fa": lambda text: b"\xef\xbb\xbf" + text,
    "mac.fa": lambda text: text.replace(b"\n", b"\r"),
    "spaces.fa": lambda text: text.replace(b"\n", b" \n"),
    "blank-inside.fa": lambda text: text.replace(b"\n", b"\n\n", 3),
    "uneven.fa": lambda text: text.replace(b"A\nC", b"AC"),
    "comments.fa": lambda text: b";old\n" + text.replace(b"note\n", b"note\n;style\n"),
    "plain.fa.gz": gzip.compress,
    "unpacked.fa.gz": bytes,
    "block.fa.gz": bgzipped,
    "other.fa.bz2": bz2.compress,
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_fasta_as_people_save_it(genome, tmp_path, cache, name):
    (tmp_path / name).write_bytes(SAVED_AS[name]((tmp_path / "genome.fa").read_bytes()))
    data = read_windows(name, bed("chr1 0 9000;chr1 21000 30000;chr2 0 9000"))
    assert [letters(each["sequence"]) for each in data] == [
        genome["chr1"][:9000],
        genome["chr1"][21000:],
        genome["chr2"],
    ]
    assert any(cache.glob("staged/*")) == (name not in [*list(SAVED_AS)[:4], "unpacked.fa.gz"])


def test_an_index_of_another_file_is_not_trusted_and_two_sequences_may_not_share_a_name(tmp_path):
    (tmp_path / "a.fa").write_text(">chr1 a longer header\nACGT\n")
    (tmp_path / "a.fa.fai").write_text("chr1\t4\t6\t4\t5\n")
    os.utime("a.fa", (0, 0))
    assert letters(read_windows("a.fa", bed("chr1 0 4"))[0]["sequence"]) == "ACGT"
    (tmp_path / "b.fa").write_text(">chr1\nAC\n>chr1\nGT\n")
    with pytest.raises(bm.Error, match="line 3: there are two sequences named 'chr1'"):
        read_windows("b.fa", "windows.bed")
