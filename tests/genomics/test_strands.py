"""Windows that a BED file puts on the minus strand."""

from pathlib import Path

import pytest
from Bio.Seq import reverse_complement

import batchmill as bm
from batchmill.genomics import build, read_basenji, read_windows

from support import plain
from support.genomes import letters, write_track

FILES = {"fasta": "genome.fa", "bed": "genes.bed", "tracks": "targets.txt", "pool_width": 16}


@pytest.fixture(autouse=True)
def files(genome, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        write_track(f"{seed}.bw", {name: len(dna) for name, dna in genome.items()}, seed)
    Path("targets.txt").write_text("identifier\tfile\tstrand_pair\nplus\t0.bw\t1\nminus\t1.bw\t0\nboth\t2.bw\t2\n")
    Path("genes.bed").write_text("chr1\t100\t356\ta\t0\t+\nchr1\t900\t1156\tgene b\t0\t-\nchr2\t50\t306\tc\t0\t.\n")


def test_a_minus_window_is_read_on_its_strand(genome, cli):
    plus = read_windows(**FILES, stranded=False)
    data = read_windows(**FILES, stranded=True)
    assert [row["strand"] for row in data] == ["+", "-", "+"]
    expected = [genome["chr1"][100:356], reverse_complement(genome["chr1"][900:1156]), genome["chr2"][50:306]]
    assert [letters(row["sequence"]) for row in data] == expected
    assert plain(data[0]["target"]) == plain(plus[0]["target"])
    assert plain(data[1]["target"]) == [[b, a, c] for a, b, c in reversed(plain(plus[1]["target"]))]
    assert plain(data[1]["target"]) != plain(plus[1]["target"][::-1])
    options = ["--bed", "genes.bed", "--pool-width", 16, "--workers", 1, "--stranded"]
    cli("genomics", "build", "genome.fa", "targets.txt", "--out", "out", *options)
    assert plain(read_basenji("out", "train")) == plain(data)
    wider = read_basenji("out", "train", fasta="genome.fa", length=301)[1]
    shifted = next(iter(bm.Loader(read_windows(**FILES, stranded=True, shift=40)[1:2], bm.Fixed(1))))
    for bases, start in [
        (wider["sequence"], wider["sequence_start"]),
        (shifted["sequence"][0], shifted["sequence_start"][0]),
    ]:
        assert letters(bases) == reverse_complement(genome["chr1"][start : start + len(bases)])


def test_by_default_it_comes_as_plus_with_a_warning(genome):
    message = "genes.bed: line 2: the minus strand is given for 1 window of 3.*stranded=True"
    with pytest.warns(UserWarning, match=message):
        data = read_windows(**FILES)
    with pytest.warns(UserWarning, match=message):
        build("out", **FILES, workers=1)
    assert letters(data[1]["sequence"]) == genome["chr1"][900:1156]
    assert plain(data) == plain(read_basenji("out", "train")) == plain(read_windows(**FILES, stranded=False))


def test_strands_that_are_absent_or_misspelt_are_named():
    Path("genes.bed").write_text("chr1 0 256 -\n")
    with pytest.warns(UserWarning, match="No window has . or - in the sixth column"):
        read_windows(**FILES, stranded=True)
    Path("genes.bed").write_text("chr1 0 256 a 0 -1\n")
    with pytest.raises(bm.Error, match="line 1: expected a strand .* found '-1'"):
        read_windows(**FILES, stranded=True)


@pytest.mark.parametrize("is_built", [False, True])
def test_a_state_does_not_load_across_a_change_of_strand(is_built):
    def loader(stranded, minus):
        lines = (f"chr1 {20 * i} {20 * i + 32} a 0 {'-' if i == minus else '+'}\n" for i in range(1400))
        Path("genes.bed").write_text("".join(lines))
        if not is_built:
            return bm.Loader(read_windows("genome.fa", "genes.bed", stranded=stranded), bm.Fixed(1))
        build("out", "genome.fa", "0.bw", bed="genes.bed", pool_width=16, stranded=stranded, workers=1, overwrite=True)
        return bm.Loader(read_basenji("out", "train"), bm.Fixed(1))

    state = loader(True, 333).state_dict()
    loader(True, 333).load_state_dict(state)
    for changed in [(False, 333), (True, 334)]:
        with pytest.raises(bm.Error, match="state"):
            loader(*changed).load_state_dict(state)
