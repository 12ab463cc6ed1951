"""Lists of structs, as the Hub stores images and chats. The oracle is the Python rows that were written."""

import base64
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchmill as bm

from support import plain, writers

WRITERS = {
    "stream": writers.arrow,
    "compressed file": lambda path, table: writers.arrow(path, table, pa.ipc.new_file, compression="zstd"),
    "compressed stream": lambda path, table: writers.arrow(path, table, compression="lz4"),
    "parquet": writers.parquet,
}


def row(number):
    """The first seven have no image, no part and no tag, so pyarrow finds no type for those in them."""
    count = 0 if number < 7 else number % 4
    images = [{"bytes": bytes([255, number, each]), "path": f"{number}-{each}.png"} for each in range(count)]
    parts = [{"type": "image", "text": ""}] * count + [{"type": "text", "text": f"What is {number}?"}] * bool(count)
    messages = [
        {"role": "user", "content": parts, "tags": None},
        {"role": "assistant", "content": parts[-1:], "tags": list(range(count)) or None},
    ]
    return {"id": number, "images": None if number % 8 == 0 else images, "messages": messages[: 1 + number % 3]}


def parallel(row):
    images, messages = row["images"] or [], row["messages"]
    parts = [part for message in messages for part in message["content"]]
    return {
        "id": row["id"],
        "images.bytes": [image["bytes"] for image in images],
        "images.path": [image["path"] for image in images],
        "messages.role": [message["role"] for message in messages],
        "messages.content.type": [part["type"] for part in parts],
        "messages.content.text": [part["text"] for part in parts],
        "messages.content._lengths": [len(message["content"]) for message in messages],
        "messages.tags": [tag for message in messages for tag in message["tags"] or []],
        "messages.tags._lengths": [len(message["tags"] or []) for message in messages],
    }


ROWS = [row(number) for number in range(24)]
EXPECTED = list(map(parallel, ROWS))


def write_files(folder, writer, cuts):
    folder.mkdir()
    for start, stop in cuts:
        WRITERS[writer](folder / f"part-{start:02}", pa.Table.from_pylist(ROWS[start:stop]))
    return folder


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("cuts", [[(0, 24)], [(0, 1), (1, 7), (7, 24)]])
def test_they_are_read_and_converted_as_parallel_lists(tmp_path, writer, cuts, cli):
    folder = write_files(tmp_path / "in", writer, cuts)
    assert plain(bm.read(folder)) == EXPECTED
    printed = cli("convert", folder, "--out", tmp_path / "out" / "data", "--workers", 1)
    assert "warning" not in printed.err.lower()
    assert plain(bm.read(tmp_path / "out")) == EXPECTED


def test_they_are_taken_from_memory_in_any_form():
    table = pa.Table.from_pylist(ROWS)
    in_chunks = pa.concat_tables([table[:9], table[9:]])
    forms = [in_chunks, table.to_pydict(), dict(zip(table.column_names, in_chunks.columns, strict=True))]
    for form in forms:
        assert plain(bm.from_arrays(form)) == EXPECTED
    for frame in (table.to_pandas(), table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert plain(bm.from_arrays(frame)) == [each | {"index_label": each["id"]} for each in EXPECTED]
    assert plain(bm.from_arrays(table[10:13])) == EXPECTED[10:13]


@pytest.mark.parametrize("writer", WRITERS)
def test_other_nestings_and_missing_items(tmp_path, writer):
    box = pa.struct({"corner": pa.list_(pa.int8(), 2), "edges": pa.large_list(pa.list_(pa.int8()))})
    table = pa.table(
        {
            "boxes": pa.array(
                [[{"corner": [1, 2], "edges": [[1], [2, 3]]}, {"corner": [3, 4], "edges": []}], []], pa.large_list(box)
            ),
            "chat": [{"parts": [[{"n": 1}, {"n": 2}], None, [{"n": 3}]]}, None],
            "gaps": [[None, {"n": 5, "s": None}], [{"n": None, "s": "a"}]],
        }
    )
    nan = float("nan")
    expected = {
        "boxes.corner": [[[1, 2], [3, 4]], []],
        "boxes.edges": [[1, 2, 3], []],
        "boxes.edges._lengths_2": [[1, 2], []],
        "boxes.edges._lengths": [[2, 0], []],
        "chat.parts.n": [[1, 2, 3], []],
        "chat.parts._lengths": [[2, 0, 1], []],
        "gaps.n": [[nan, 5.0], [nan]],
        "gaps.s": [[None, None], ["a"]],
    }
    for data in (bm.from_arrays(table), bm.read(WRITERS[writer](tmp_path / "a", table))):
        assert repr({name: [each[name] for each in plain(data)] for name in data.schema}) == repr(expected)


@pytest.mark.parametrize(
    ("column", "names"),
    [
        ("images", ["images.bytes", "images.path"]),
        ("images.path", ["images.path"]),
        ("messages.content", ["messages.content.type", "messages.content.text", "messages.content._lengths"]),
        ("messages.tags", ["messages.tags", "messages.tags._lengths"]),
    ],
)
def test_a_name_stands_for_all_below_it(tmp_path, cli, column, names):
    folder = write_files(tmp_path / "in", "parquet", [(0, 7), (7, 24)])
    cli("convert", folder, "--out", tmp_path / "out" / "data", "--column", column, "--workers", 1)
    expected = [{name: each[name] for name in names} for each in EXPECTED]
    assert plain(bm.read(folder, columns=column)) == plain(bm.read(tmp_path / "out")) == expected


def test_convert_writes_json_as_before_and_no_repr_of_bytes(tmp_path, cli):
    blob = b"\xff\x00"
    table = {
        "spans": [[{"start": 1}]],
        "image": [{"bytes": blob, "path": "a"}],
        "images": [[{"bytes": blob}]],
        "ragged": [[[blob], []]],
    }
    pq.write_table(pa.table(table), tmp_path / "in.parquet")
    options = [f"--column={name}" for name in table] + ["--type=images=str"]
    printed = cli("convert", tmp_path / "in.parquet", "--out", tmp_path / "out" / "data", *options)
    text = base64.b64encode(blob).decode()
    assert plain(bm.read(tmp_path / "out")) == [
        {
            "spans": json.dumps(table["spans"][0]),
            "image.bytes": blob,
            "image.path": "a",
            "images": json.dumps([{"bytes": text}]),
            "ragged": json.dumps([[text], []]),
        }
    ]
    assert "'ragged' fits no array" in printed.err


def test_a_chat_beside_a_tokenizer_still_asks_for_chat(tmp_path, cli):
    path = writers.parquet(tmp_path / "in.parquet", pa.table({"id": ["a"], "messages": [[{"role": "user"}]]}))
    assert "pass --chat messages" in cli("convert", path, "--out", tmp_path / "out", "--tokenizer=bytes", status=1).err


@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
def test_a_name_stands_for_its_fields_in_what_was_written(tmp_path, format):
    fields = {"messages.role": ["user"], "messages.text": ["hi"]}
    bm.write(tmp_path / "data", [{"id": 1, **fields, "messages2": 3}], format=format)
    assert plain(bm.read(tmp_path / "data", columns=["messages"])) == [fields]
