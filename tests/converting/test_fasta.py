"""FASTA records as examples. The oracle is Biopython."""

import bz2
import gzip
import io
import json
import lzma
import random

import pytest
from Bio import SeqIO, bgzf

import batchmill as bm
from batchmill._converting.tokens.files import load_recorded

from support import plain


def records(alphabet):
    rng = random.Random(len(alphabet))
    text = ""
    for number, length in enumerate([70, 0, 1, 60, 185, 120]):
        sequence = "".join(rng.choices(alphabet, k=length))
        text += f">sp|P{number % 5}|é a -> b; #{number} 12\n"
        text += "".join(sequence[start : start + 60] + "\n" for start in range(0, length, 60))
    return text


PROTEINS = records("ACDEFGHIKLMNPQRSTVWYX*-")
DNA = records("ACGTNacgtn")


def by_biopython(text):
    found = SeqIO.parse(io.StringIO(text), "fasta")
    return [{"header": record.description, "sequence": str(record.seq)} for record in found]


def bgzipped(data):
    stream = io.BytesIO()
    writer = bgzf.BgzfWriter(fileobj=stream)
    for part in (data[:100], data[100:]):
        writer.write(part)
        writer.flush()
    return stream.getvalue()


SAVED = {
    "a.fasta": str.encode,
    "a.FA": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "old-mac.fna": lambda text: text.replace("\n", "\r").encode(),
    "loose.faa": lambda text: (
        "\n;about\n" + text.replace("\n", " \t\n\n").replace("\n>", "\n;x\n >").rstrip()
    ).encode(),
    "joined.fa": lambda text: text.replace("\n>", "\n\ufeff>").encode(),
    "a.fa.gz": lambda text: gzip.compress(text.encode()),
    "blocks.fa.gz": lambda text: bgzipped(text.encode()),
    "a.fa.bgz": lambda text: bgzipped(text.encode()),
    "a.fa.bz2": lambda text: bz2.compress(text.encode()),
    "a.fa.xz": lambda text: lzma.compress(text.encode()),
}


@pytest.mark.parametrize(("name", "text"), [(name, [DNA, PROTEINS][n % 2]) for n, name in enumerate(SAVED)])
def test_records_are_biopython_s_however_they_are_saved(convert, monkeypatch, name, text):
    monkeypatch.setattr("batchmill._converting.fasta._CHUNK", 50)
    assert convert({name: SAVED[name](text)}) == by_biopython(text)
    assert not convert.printed.err


def test_positions_beside_the_letters_are_no_part_of_the_sequence(convert):
    found = convert({"a.txt": ">a\n  1 acgt acgt\n  9 tt\n>b\nMKV LA  5\n>labels\n0110\n"}, "--format fasta")
    assert [each["sequence"] for each in found] == ["acgtacgttt", "MKVLA", "0110"]


def test_the_sequence_is_tokenised_and_the_header_kept(convert):
    as_text = convert({"a.txt": "".join(f"{each['sequence']}\n" for each in by_biopython(DNA))}, "--tokenizer bytes")
    found = convert({"a.fa": DNA}, "--tokenizer bytes --rename sequence=input_ids")
    assert [each["header"] for each in found] == [each["header"] for each in by_biopython(DNA)]
    assert [each["input_ids"] for each in found if each["input_ids"]] == [each["text"] for each in as_text]


def esm_folder(folder, tokens, **settings):
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(["<cls>", "<pad>", "<eos>", "<unk>", *tokens, "<mask>"]))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "EsmTokenizer", **settings}))
    return folder


def test_letters_that_a_tokenizer_lacks_are_counted(convert, tmp_path):
    esm_folder(tmp_path / "esm", "ACGT")
    found = convert({"a.fa": ">a\nGAT\n>b\nAacgtC\n>c\nNAN\n"}, "--tokenizer esm")
    assert [each["sequence"] for each in found] == [[0, 6, 4, 7, 2], [0, 4, 3, 5, 2], [0, 3, 4, 3, 2]]
    assert "2 sequences: the tokenizer gives <unk>" in convert.printed.err


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["k-mers", pytest.param("facebook/esm2_t6_8M_UR50D", marks=pytest.mark.network)])
def test_esm_s_ids_are_those_of_transformers(convert, cli, tmp_path, name):
    import transformers

    esm_folder(
        tmp_path / "k-mers", [*(a + b + c for a in "ACGT" for b in "ACGT" for c in "ACGT"), *"ACGTN"], eos_token=None
    )
    text = PROTEINS + DNA + DNA.upper()
    expected = transformers.AutoTokenizer.from_pretrained(name)([each["sequence"] for each in by_biopython(text)])
    assert [each["sequence"] for each in convert({"a.fa": text}, f"--tokenizer {name}")] == expected.input_ids
    recorded = json.loads(cli("inspect", "out", "--json").out)["metadata"]["tokenizer"]
    assert load_recorded(recorded).id_to_token(0) == "<cls>"


def test_a_folder_s_indexes_are_companions(tmp_path, cli):
    (tmp_path / "in").mkdir()
    for name, text in {"a.fa": DNA, "a.fa.fai": "x\t1\n", "a.dict": "@HD\n", "b.faa": PROTEINS}.items():
        (tmp_path / "in" / name).write_text(text)
    assert not cli("convert", tmp_path / "in", "--out", tmp_path / "out" / "data").err
    assert plain(bm.read(tmp_path / "out")) == by_biopython(DNA + PROTEINS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("@read\nACGT\n+\nIIII\n", "cannot be read as FASTA: it has '@read' before any header"),
        (DNA + ">a\nAC>b\nGT\n", f"line {DNA.count(chr(10)) + 1}: its sequence has a >"),
        ("\n\n>a\nAC\n\n>b\nAC–GT\n", "line 6: its sequence has the character '–', after 2 others"),  # noqa: RUF001
        (">a\nAC\n".encode("utf-16"), "--encoding"),
        (">a\nAC\n>é\nAC\n".encode("cp1252"), "line 3: the bytes are not text"),
    ],
)
def test_what_is_not_a_record_is_named(convert, monkeypatch, content, message):
    monkeypatch.setattr("batchmill._converting.fasta._CHUNK", 7)
    assert message in convert({"a.fa": content}, fails=True)
