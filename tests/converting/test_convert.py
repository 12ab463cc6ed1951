import gzip
import json
import lzma
import math

import numpy as np
import pyarrow
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers

import batchmill as bm

from support import plain, protos

ROWS = [
    {"id": "007", "text": "Zoë, 音符", "label": 1, "score": 0.5},
    {"id": "12", "text": '"Hi" she said', "label": -2, "score": 3.0},
]
CSV = 'id,text,label,score\n007,"Zoë, 音符",1,0.5\n12,"""Hi"" she said",-2,3\n'
SEMICOLONS = 'id;text;label;score\n007;Zoë, 音符;1;0.5\n12;"""Hi"" she said";-2;3\n'
TSV = 'id\ttext\tlabel\tscore\n007\tZoë, 音符\t1\t0.5\n12\t"Hi" she said\t-2\t3\n'
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
ZSTD = pyarrow.compress(JSONL.encode(), "zstd", asbytes=True)
SAVED_AS = {
    "clean": lambda text: text,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no final newline": str.rstrip,
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", CSV), ("A.CSV", SEMICOLONS), ("a.tsv", TSV), ("a.jsonl", JSONL)], ids=str.lower
)
def test_files_as_people_save_them_give_the_same_dataset(convert, name, text, save):
    assert convert({name: save(text)}) == ROWS


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"a.csv": "Sales report\n\n" + CSV}, ""),
        ({"a.csv": "Sales report;;;\n" + SEMICOLONS + ";;;\n"}, ""),
        ({"a.csv": CSV.replace("\n", ",,\n")}, ""),
        ({"a.tsv": "Sales report\n" + TSV}, ""),
        ({"a.tsv": TSV.encode("utf-16")}, "--encoding utf-16"),
        ({"a.csv": CSV.partition("\n")[2]}, "--names id,text,label,score"),
        ({"a.dat": "x|y\n" + SEMICOLONS.replace(";", "|")}, "--format csv --delimiter | --skip-rows 1"),
        ({"a.jsonl.gz": gzip.compress(JSONL.encode())}, ""),
        ({"a.JSONL.xz": lzma.compress(JSONL.encode())}, ""),
        ({"a.jsonl.zst": ZSTD}, ""),
        (dict(zip(["a.jsonl", "b.jsonl"], JSONL.splitlines(), strict=True)), ""),
    ],
)
def test_titles_encodings_and_compression(convert, files, options):
    assert convert(files, options) == ROWS


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": 'a,b\n"two\nlines",1\nx,2,3\n'}, "a.csv: line 4: it has 3 cells, but the header has 2"),
        ({"a.csv": "a,b\n1,2,3\n4,5,6\n7,8,9\n"}, "a.csv: line 2: it has 3 cells"),
        ({"a.csv": 'a,b\nx,1\n"open,2\ny,3\n'}, "a.csv: line 3: a quote is not closed"),
        ({"a.csv": "a;b\nx;1\ny;2,500\n"}, "line 3: column 'b' has '2,500', which may be a number in a local style"),
        ({"a.csv": "a,b\nx,1\ny,#DIV/0!\nz,3\n"}, "line 3: column 'b': '#DIV/0!' is not of type int64"),
        ({"a.csv": "0.5,1.2\n0.7,3.4\n"}, "line 1 does not look like a header"),
        ({"a.csv": "id,x\n123456789012345678,a\n,b\n"}, "'123456789012345678', which a float cannot hold"),
        ({"a.csv": "x,1\ny,2\n"}, "line 1 does not look like a header"),
        ({"a.csv": "a,a\n1,2\n"}, "two columns named 'a'"),
        ({"a.csv": "a,b\nok,1\nZoë,2\n".encode("cp1252")}, "line 3: the bytes are not text in this encoding"),
        ({"a.tsv": TSV.encode("utf-16")}, "line 1: the bytes are not text in this encoding"),
        ({"a.txt": "Zoë\n".encode("utf-16-le")}, "line 1: the bytes are not text in this encoding"),
        ({"a.jsonl": '{"a": 1}\n\n{"a": \n'}, "a.jsonl: line 3: it is not JSON"),
        ({"a.jsonl": '{"a": 1}\n[1]'}, "line 2: it is a JSON list, but a row must be an object"),
        ({"a.json": '[\n{"a": 1},\n{"a": 2} {"a": 3}]'}, "a.json: line 3: it is not JSON (expected a comma"),
        ({"a.jsonl": '{"a": 1}\n{"a": "1"}'}, "line 2: column 'a': found '1', where a number is expected"),
        ({"a.jsonl": '{"a": 9007199254740993}\n{"a": null}'}, "line 1: column 'a' has 9007199254740993, which a"),
        ({"a.jsonl": '{"a": "\\ud83d"}'}, "line 1: column 'a': the text has half of a surrogate pair"),
        ({"a.jsonl.gz": gzip.compress(JSONL.encode())[:-5]}, "a.jsonl.gz: Compressed file ended"),
        ({"a.jsonl.zst": ZSTD[:-3]}, "a.jsonl.zst: Truncated"),
        ({"a.jsonl": '{"messages": [{"role": "user"}]}'}, "column 'messages': a feature cannot hold a list of objects"),
        ({"a.jsonl": "\n"}, "no rows"),
        ({"a.parquet": "text"}, "cannot be read as Parquet"),
        ({"a.en": "text\n" * 9}, "is not a TFRecord file"),
        ({"a.csv": CSV, "b.tsv": TSV}, "different formats"),
    ],
)
def test_what_cannot_be_read_is_named(convert, files, message):
    assert message in convert(files, fails=True)


def test_a_late_identifier_keeps_its_zeros_and_a_gap_is_not_zero(convert):
    rows = convert({"a.csv": "id,n,long\n" + "5,1,12345678901234567890\n" * 3000 + "007,,1\n"})
    assert (rows[0], rows[-1]["id"], math.isnan(rows[-1]["n"])) == (
        {"id": "5", "n": 1.0, "long": "12345678901234567890"},
        "007",
        True,
    )


def test_an_unnamed_first_column_and_a_folder_of_mixed_extensions(convert, tmp_path):
    assert convert({"a.csv": ",score\nx,1.5\n"}) == [{"column0": "x", "score": 1.5}]
    (tmp_path / "in").mkdir()
    for name, text in {"a.jsonl": '{"n": 1}', "b.json": '{"n": 2}', "README.md": "about"}.items():
        (tmp_path / "in" / name).write_text(text)
    assert convert({"in": None}) == [{"n": 1}, {"n": 2}]


def test_bad_rows_are_skipped_and_counted_on_request(convert, cli):
    files = {"a.jsonl": '{"a": "x"}\n{"a": 1}\nnot json\n{"a": 300}\n{"a": 2}\n'}
    assert "More than --max-errors 2" in convert(files, "--type a=int8 --on-error skip --max-errors 2", fails=True)
    assert convert(files, "--type a=int8 --on-error skip") == [{"a": 1}, {"a": 2}]
    report = json.loads(cli("convert", "a.jsonl", "--out", "b", "--type", "a=int8", "--on-error", "skip", "--json").out)
    assert [line.split(": ")[1] for line in report["skipped"]] == ["line 1", "line 3", "line 4"]


def test_parquet_with_chosen_and_renamed_columns(convert):
    table = pa.table({"ids": [[1], [], [2, 3]], "meta": [{"source": s, "n": 0} for s in "abc"], "gap": [1, 2, None]})
    pq.write_table(table, "a.parquet", row_group_size=2)
    assert "row 2: column 'gap': the value is missing" in convert({"a.parquet": None}, "--type gap=int8", fails=True)
    rows = convert({"a.parquet": None}, "--column ids --column meta.source --rename meta.source=from --type ids=uint8")
    assert rows == [{"ids": [1], "from": "a"}, {"ids": [], "from": "b"}, {"ids": [2, 3], "from": "c"}]


def test_plain_and_aligned_text(convert):
    assert "c.de does not" in convert({"c.en": "a\nb\n", "c.de": "x\n"}, "--format aligned", fails=True)
    assert convert({"a.txt": '\ufeffone\r\n\r\n "two"\u2028 \r\n'}) == [{"text": "one"}, {"text": ' "two"\u2028 '}]
    files = {"b.en": "a\rb\n\nc\n\n", "b.de": "x\r\né\r\nz"}
    assert convert(files, "--format aligned") == [
        {"inputs": a, "targets": b} for a, b in (("a\rb", "x"), ("", "é"), ("c", "z"))
    ]
    rows = convert(files, "--format aligned --names en,de --tokenizer bytes --append <EOS>")
    assert [bm.problems.ByteEncoder().decode(row["de"]) for row in rows] == ["x<EOS>", "é<EOS>", "z<EOS>"]


def test_a_tokenizer_file_is_recorded_and_never_truncates(convert, cli):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "to": 1, "be": 2}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.enable_truncation(2)
    tokenizer.save("tokenizer.json")
    files = {"a.csv": "id,text\n007,to be or be\n"}
    assert "Say which columns to tokenise" in convert(files, "--tokenizer tokenizer.json", fails=True)
    assert "cannot be loaded" in convert(files, "--tokenizer missing.json", fails=True)
    assert convert(files, "--tokenizer tokenizer.json --tokenize text --append ?") == [
        {"id": "007", "text": [1, 2, 0, 2, 0]}
    ]
    recorded = json.loads(cli("inspect", "out", "--json").out)["metadata"]["tokenizer"]
    assert (recorded["name"], recorded["vocab_size"], len(recorded["sha256"])) == ("tokenizer.json", 3, 64)


def test_splits_are_stable_and_the_same_on_any_workers(convert, monkeypatch):
    monkeypatch.setattr("batchmill._converting.pieces.PIECE_BYTES", 9000)
    lines = [json.dumps({"user": i // 4, "n": i}) + "\n" for i in range(2000)]
    results = []
    for text, workers in (("".join(lines), 1), ("".join(lines), 2), ("".join(lines[:0:-1]), 1)):
        assert (
            len(convert({"a.jsonl": text}, f"--split dev=0.2 --split-by user --shards 2 --workers {workers}")) >= 1999
        )
        results.append([row["n"] for row in plain(bm.read("out/data-dev"))])
    assert results[0] == results[1]
    assert set(results[0]) - {0} == set(results[2])
    assert 320 < len(results[0]) < 480
    assert set(np.bincount(np.array(results[0]) // 4)) == {0, 4}


def test_tfrecords_are_resharded_with_their_schema_or_byte_for_byte(convert, cli, tmp_path):
    examples = [{"grid": [[i, 0.5]], "name": f"n{i}"} for i in range(30)]
    bm.write("in/data", examples, shards=2)
    shuffled = convert({"in": None}, "--shards 4 --shuffle --compression gzip")
    assert sorted(shuffled, key=str) == sorted(examples, key=str) != shuffled
    assert convert({"in": None}, "--column name --tokenizer bytes")[1] == {"name": [112, 51]}
    assert "would replace the input" in cli("convert", "in", "--out", "in/data", "--overwrite", status=1).err
    cli("convert", protos.write(tmp_path / "other", [b"\xff", b"", b"abc"]), "--out", "copy", "--shards", 2)
    assert list(bm.read_records("copy")) == [b"\xff", b"", b"abc"]


@pytest.mark.network
@pytest.mark.filterwarnings("ignore")
def test_text_converted_with_gpt2_decodes_back_to_itself(convert):
    texts = ["Hello,  world!\n\tIndented.", "Zoë écrit 音符 and 🎵.", "", "word " * 3000]
    rows = convert(
        {"a.jsonl": "\n".join(json.dumps({"text": text}) for text in texts)},
        "--tokenizer openai-community/gpt2 --append <|endoftext|>",
    )
    gpt2 = tokenizers.Tokenizer.from_pretrained("openai-community/gpt2")
    assert [gpt2.decode(row["text"], skip_special_tokens=False) for row in rows] == [
        f"{text}<|endoftext|>" for text in texts
    ]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.md", "--per file", "For text, pass --format text."),
        ("a.jsonl", "--chat messages --tokenizer bytes --to megatron", "Leave out --to megatron."),
    ],
)
def test_options_that_do_not_fit_name_the_way_out(convert, name, options, message):
    assert message in convert({name: JSONL}, options, fails=True)


@pytest.mark.parametrize(
    ("out", "to", "advice"),
    [("a.parquet", "tfrecord", "parquet"), ("a.bin", "parquet", "megatron"), ("a.parquet", "parquet", None)],
)
def test_a_prefix_with_the_ending_of_another_format_gets_a_warning(cli, tmp_path, out, to, advice):
    (tmp_path / "in.txt").write_text("text")
    warned = cli("convert", tmp_path / "in.txt", "--out", tmp_path / out, "--to", to).err
    assert warned.endswith(f"pass --to {advice}.\n") if advice else not warned


def test_an_archive_is_refused_whole(convert):
    assert "a.zip is an archive" in convert({"a.zip": b"PK\3\4"}, "--format text", fails=True)


def test_spaces_after_every_separator_are_not_text(convert):
    assert convert({"a.csv": 'n, text\n1, "a, b"\n2, c\n'}) == [{"n": 1, "text": "a, b"}, {"n": 2, "text": "c"}]


def test_a_row_of_totals_gets_a_warning(tmp_path, cli):
    (tmp_path / "a.csv").write_text("name,n\na,1\nb,2\nTotal,3\n")
    assert "line 4 looks like a row of totals" in cli("convert", tmp_path / "a.csv", "--out", tmp_path / "out").err
