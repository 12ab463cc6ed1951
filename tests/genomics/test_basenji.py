"""Reading published folders, and building them. pyBigWig and plain Python are the oracles."""

import gzip
import hashlib
import json
import math
import zlib
from pathlib import Path

import numpy as np
import pyBigWig
import pytest

import batchmill as bm
from batchmill.genomics import build, read_basenji, reverse_complement

from support import plain, protos
from support.genomes import letters, write_track


def test_the_real_folder_gives_its_digests_and_coordinates(corpus):
    folder = corpus / "basenji_hg38"
    rows = [line.split() for line in (folder / "sequences.bed").read_text().splitlines()]
    for split, expected in json.loads((corpus / "manifest.json").read_text())["basenji_hg38"]["splits"].items():
        batches = list(bm.Loader(read_basenji(folder, split), bm.Fixed(7), shuffle=False))
        whole = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        digests = {f"{name}_sha256": hashlib.sha256(whole[name]).hexdigest() for name in ("sequence", "target")}
        assert {"records": len(whole["target"]), **digests} == expected
        found = zip(whole["chrom"], whole["start"], whole["end"], strict=True)
        assert [[*map(str, row), split] for row in found] == [row for row in rows if row[3] == split]
        assert (whole["start"] - whole["sequence_start"] == 32768).all()


def test_real_tracks_are_chosen_with_their_strand_pairs(corpus):
    folder = corpus / "basenji_hg38"
    everything, rna = read_basenji(folder, "valid"), read_basenji(folder, "valid", tracks=folder / "targets_rna.txt")
    assert np.array_equal(rna[3]["target"], everything[3]["target"][:, 34:])
    assert (rna.strand_pairs[:2], rna.tracks[0].identifier) == ([1, 0], "ENCFF520NFI+")
    flip = reverse_complement(everything.strand_pairs, probability=1)
    (plain_batch,), (twice,) = (bm.Loader(everything, bm.Fixed(10), transform=t) for t in (None, [flip, flip]))
    assert all(np.array_equal(twice[name], plain_batch[name]) for name in plain_batch)
    with pytest.raises(bm.Error, match="'CNhs10752\\+' is stranded, but its pair"):
        _ = read_basenji(folder, "valid", tracks=["CNhs10752+", 5]).strand_pairs


@pytest.fixture
def published(tmp_path, genome):
    """As Basenji2 writes them: one-hot, with umap, folds, an empty shard and counts that are too high."""
    (tmp_path / "tfrecords").mkdir()
    starts = [0, *range(100, 1200, 100)]
    for number, own in enumerate([[], *([start] for start in starts[:11])]):
        records = [
            protos.example(
                sequence=[bytes(letter == base for letter in genome["chr1"][start : start + 16] for base in "ACGT")],
                target=[np.float16([[start, 1, 2]] * 2).tobytes()],
                umap=[b"\0\1"],
            )
            for start in own
        ]
        name = f"fold0-{number}.tfr" if number < 11 else "fold1-0.tfr"
        (tmp_path / "tfrecords" / name).write_bytes(zlib.compress(protos.framed(records)))
    (tmp_path / "sequences.bed").write_text(
        "".join(f"chr1\t{s}\t{s + 16}\tfold{int(s == 1000)}\n" for s in starts[10::-1][:1] + starts[:10])
    )
    (tmp_path / "statistics.json").write_text(
        json.dumps({"num_targets": 3, "seq_length": 16, "target_length": 9, "fold0_seqs": 50})
    )
    return tmp_path


def test_a_one_hot_folder_with_folds_tracks_and_a_wider_window(published, genome, storage_mode):
    dataset = read_basenji(published, ["fold0", "fold1"], tracks=[2, 0])
    assert [int(example["start"]) for example in dataset] == list(range(0, 1100, 100))
    for example in dataset:
        start = example["start"]
        assert (letters(example["sequence"]), plain(example["target"])) == (
            genome["chr1"][start : start + 16],
            [[2, start]] * 2,
        )
        assert plain(example["umap"]) == [False, True]
    wide = read_basenji(published, "fold0", fasta=published / "genome.fa", length=26, window=3)
    rows = {
        row: letters(dna)
        for b in bm.Loader(wide, bm.Fixed(2))
        for row, dna in zip(b["sequence_start"], b["sequence"], strict=True)
    }
    assert rows == {start - 5: ("N" * 5 + genome["chr1"])[start : start + 26] for start in range(0, 1000, 100)}
    assert not list(published.glob("*.fai"))


def test_a_folder_that_does_not_add_up(published, genome):
    (published / "other.fa").write_text(f">chr1\n{genome['chr2']}\n")
    with pytest.raises(bm.Error, match="another assembly"):
        read_basenji(published, "fold0", fasta=published / "other.fa", length=20)[1]
    with pytest.raises(bm.Error, match="Unknown split .* 'train'"):
        read_basenji(published, "train")
    (published / "tfrecords" / "fold0-4.tfr").unlink()
    with pytest.raises(bm.Error, match="10 rows of 'fold0', but the shards have 9"):
        read_basenji(published, "fold0")
    assert len(read_basenji(published, "fold0", coordinates=False)) == 9


def expected_bins(path, chrom, start, end, width, stat="sum", scale=1, soft=math.inf, clip=math.inf, borzoi=False):
    with pyBigWig.open(str(path)) as file:
        bases = [
            0 if math.isnan(value) else value * (1 if borzoi else scale) for value in file.values(chrom, start, end)
        ]
    bins = []
    for chunk in (bases[i : i + width] for i in range(0, len(bases), width)):
        x = max(chunk) if stat == "max" else sum(chunk) / (width if "mean" in stat else 1)
        if "sqrt" in stat:
            x = x**0.75 if borzoi else math.sqrt(1 + x) - 1
        if x > soft:
            x = soft + math.sqrt(x - soft) if borzoi else soft - 1 + math.sqrt(x - soft + 1)
        bins.append(min(x, clip) * (scale if borzoi else 1))
    return pytest.approx(bins, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("transform", ["current", "borzoi"])
def test_a_build_equals_values_computed_with_pybigwig(tmp_path, genome, cli, monkeypatch, transform):
    monkeypatch.setattr("batchmill.genomics._build._TASK_BYTES", 20_000)
    monkeypatch.setattr("batchmill.genomics._build._SHARD_BYTES", 15_000)
    recipes = [
        ("sum_sqrt", 0.3, 12, 200),
        ("sum_sqrt", 2, 40, 45),
        ("mean", 1, 30, 99),
        ("max", 0.5, 999, 40),
        ("mean_sqrt", 1, 5, 9),
    ]
    lines = ["\ufeffindex\tidentifier\tfile\tsum_stat\tscale\tclip_soft\tclip\tstrand_pair", ""]
    for i, recipe in enumerate(recipes):
        write_track(tmp_path / f"{i}.bw", {"chr1": 30_000, "chr2": 9000}, i)
        lines.append("\t".join(map(str, [i + 7, f"t{i}", f"{i}.bw", *recipe, 8 - i if i < 2 else i + 7])))
    (tmp_path / "targets.txt").write_bytes("\r\n".join(lines).encode())
    options = f"--length 2048 --stride 1500 --crop 256 --pool-width 32 --valid chr2 --transform {transform} --json"
    workers = ["--workers", 1 + (transform == "borzoi")]
    shown = cli(
        "genomics",
        "build",
        tmp_path / "genome.fa",
        tmp_path / "targets.txt",
        "--out",
        tmp_path / "out",
        *options.split(),
        *workers,
    )
    assert json.loads(shown.out)["windows"] == {"train": 19, "valid": 5}
    assert json.loads((tmp_path / "out" / "statistics.json").read_text())["transform"] == transform
    for split, chrom, count in (("train", "chr1", 19), ("valid", "chr2", 5)):
        dataset = read_basenji(tmp_path / "out", split)
        assert (len(dataset), dataset.strand_pairs) == (count, [1, 0, 2, 3, 4])
        for start, example in zip(range(0, 30_000, 1500), dataset, strict=False):
            assert (example["chrom"], example["start"], letters(example["sequence"])) == (
                chrom,
                start,
                genome[chrom][start : start + 2048],
            )
            for i, recipe in enumerate(recipes):
                span = (chrom, start + 256, start + 1792, 32)
                assert plain(example["target"][:, i]) == expected_bins(
                    tmp_path / f"{i}.bw", *span, *recipe, transform == "borzoi"
                )


@pytest.mark.parametrize(
    ("fasta", "track", "chrom", "alias", "size"),
    [
        ("baskerville_hg38_1m.fa.gz", "pybigwig_test.bw", "chr1", "1", 16384),
        ("pyfaidx_chr17.hg19.part.fa", "deeptools_testA.bw", "chr17", "3R", 192),
        ("nucleus_test.fasta", "deeptools_testA_skipNAs.bw", "chr2", "chr_cigar", 96),
    ],
)
def test_a_build_from_real_files(corpus, tmp_path, fasta, track, chrom, alias, size):
    fasta, track, bed = corpus / "genome" / fasta, corpus / "genome" / track, tmp_path / "windows.bed"
    bed.write_bytes(
        f'browser hide all\r\ntrack name="a b"\r\n# note\r\n\r\n'
        f"{chrom}\t0\t{size}\r\n{chrom}\t8\t{size + 8}\tx\t0\t+\r\n".encode()
    )
    build(tmp_path / "out", fasta, track, bed=bed, pool_width=8, aliases={chrom: alias}, max_n=1)
    in_place = bm.genomics.read_windows(fasta, bed, track, pool_width=8, aliases={chrom: alias})
    assert plain(in_place) == plain(read_basenji(tmp_path / "out", "train"))
    text = (gzip.decompress if fasta.suffix == ".gz" else bytes)(fasta.read_bytes()).decode()
    dna = "".join(text.split(f">{chrom}")[1].split(">")[0].split("\n")[1:]).upper()
    for start, example in zip((0, 8), read_basenji(tmp_path / "out", "train"), strict=True):
        assert letters(example["sequence"]) == dna[start : start + size]
        assert plain(example["target"][:, 0]) == expected_bins(track, alias, start, start + size, 8)
        assert example["target"].any()


@pytest.mark.parametrize(
    ("bed", "options", "message"),
    [
        ("3\t0\t256", {}, "line 1: there is no chromosome '3' in .*genome.fa. It has 'chr1', 'chr2'"),
        ("chr1\t0\t256\nchr2\t8900\t9156", {}, r"line 2: the window ends at 9,156, off the end of chr2 \(9,000\)"),
        ("chr1\t0\t256\nchr1\t0\t128", {}, "line 2: the window has 128 bases, but the first has 256"),
        ("chr1,0,256", {}, "line 1: expected a chromosome, a start and a later end"),
        ("# nothing", {}, "no windows"),
        (None, {"length": 1 << 20}, "no windows"),
        (None, {"length": 200}, "not a whole number of bins"),
        (None, {"length": 256, "valid": ["X"]}, "there is no chromosome 'X'"),
        (None, {"length": 256, "scale": 1000}, "too large for float16"),
        (None, {"length": 256, "scale": -1, "sum_stat": "sum_sqrt"}, "is NaN"),
        (None, {"length": 256, "aliases": {"chr1": "chr2"}}, "off the end of chr2 in .*track.bw"),
    ],
)
@pytest.mark.filterwarnings("ignore:Left out")
def test_bad_input_is_named_and_leaves_no_dataset(tmp_path, genome, bed, options, message):
    if bed:
        (options := {"bed": tmp_path / "windows.bed"})["bed"].write_text(bed)
    with pytest.raises(bm.Error, match=message):
        build(
            tmp_path / "out",
            tmp_path / "genome.fa",
            write_track(tmp_path / "track.bw", {"chr1": 30_000, "chr2": 9000}),
            workers=1,
            **options,
        )
    assert not [*tmp_path.glob("out/*.*"), *tmp_path.glob("out/tfrecords/*.tfr")]


def test_files_of_the_wrong_kind(tmp_path, genome):
    track = write_track(tmp_path / "track.bw", {"chr1": 30_000})
    (tmp_path / "plain.fa.gz").write_bytes(gzip.compress(b"@read\nACGT\n"))
    for fasta, tracks, message in (
        ("genome.fa", "genome.fa", "cannot be read as bigWig"),
        ("plain.fa.gz", track, "cannot be read as FASTA: line 1 must start with >"),
    ):
        with pytest.raises(bm.Error, match=message):
            build(tmp_path / "out", tmp_path / fasta, tmp_path / tracks, length=128)


def test_a_damaged_block_in_a_bigwig_file_names_the_file(tmp_path, genome):
    track = Path(write_track(tmp_path / "track.bw", {"chr1": 30_000, "chr2": 9000}))
    data = bytearray(track.read_bytes())
    blocks = int.from_bytes(data[16:24], "little")
    data[blocks + 20 : blocks + 60] = bytes(40)
    track.write_bytes(data)
    with pytest.raises(bm.Error, match="track.bw cannot be read as bigWig"):
        build(tmp_path / "out", tmp_path / "genome.fa", track, length=2048, workers=1)


def test_a_basenji_folder_given_as_tfrecords_is_called_what_it_is(tmp_path, cli):
    (tmp_path / "sequences.bed").write_text("chr1\t0\t8\ttrain\n")
    assert "read_basenji()" in cli("feed", tmp_path, status=1).err
