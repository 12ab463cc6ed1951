import ctypes
import functools
import json
import multiprocessing
import os
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import batchmill as bm
from batchmill._storage.identity import identify
from batchmill.pipelines import (
    DagInput,
    DagOutput,
    DAGPipeline,
    Drop,
    RandomPartition,
    count,
    file_iterator,
    load_pipeline,
    observe,
    run_pipeline,
    stage,
)

from support import ROOT, plain, protos, python


def make_pipeline():
    """Defined in a function, so that it travels by value as a notebook's stages do."""

    @stage
    def words(line: str) -> Iterator[str]:
        if line == "crash":
            ctypes.string_at(0)
        if line == "hang":
            ctypes.PyDLL(None).sleep(600)  # holding the GIL
        if line.startswith("#"):
            raise Drop("a comment")
        for word in line.split():
            yield word if word.isalpha() else Drop("not a word")

    @stage
    def encode(word: str) -> dict[str, np.ndarray] | None:
        count("letters", len(word))
        observe("length", len(word), [3])
        if word == "boom":
            raise ValueError("no booms")
        return {"ids": np.frombuffer(word.encode(), np.uint8), "word": word} if word != "nil" else None

    return words | encode


LINES = ["to be 2", "# nothing", "nil", "that is"]


def words_in(path):
    return [example["word"] for example in bm.read(path)]


def test_the_report_accounts_for_every_input_and_is_saved(tmp_path):
    report = run_pipeline(make_pipeline(), LINES, tmp_path)
    assert words_in(tmp_path / "dataset.tfrecord") == ["to", "be", "that", "is"]
    saved = json.loads((tmp_path / "report.json").read_text())
    assert saved == report.to_json()
    in_memory = load_pipeline(make_pipeline(), LINES)
    assert plain(in_memory) == {"dataset": plain(bm.read(tmp_path))}
    for found in (saved, in_memory.report.to_json()):
        assert all(account.pop("seconds") > 0 for account in found["stages"].values())
        assert found == {
            "version": 1,
            "inputs": 4,
            "outputs": {"dataset": 4},
            "stages": {
                "words": {"items_in": 4, "items_out": 5, "dropped": {"not a word": 1, "a comment": 1}},
                "encode": {"items_in": 5, "items_out": 4, "dropped": {"produced no output": 1}},
            },
            "statistics": {"encode_letters": {"count": 13}, "encode_length": {"edges": [3], "counts": [3, 2]}},
            "dropped": [
                {"index": 1, "input": "'# nothing'", "stage": "words", "reason": "a comment", "failed": False},
                {"index": 2, "input": "'nil'", "stage": "encode", "reason": "produced no output", "failed": False},
            ],
        }
    assert "'# nothing'  words     a comment" in str(report)


def test_a_run_that_produces_nothing_names_the_stage(tmp_path):
    with pytest.raises(bm.Error, match=r"2 of 3 inputs ended in stage 'encode' \(produced no output\)"):
        run_pipeline(make_pipeline(), ["nil", "#", "nil"], tmp_path)
    with pytest.raises(bm.Error, match="no inputs"):
        run_pipeline(make_pipeline(), [], tmp_path)
    assert os.listdir(tmp_path) == ["_batchmill"]


def test_outputs_of_each_kind_get_a_file_even_if_empty(tmp_path):
    @stage
    def message(number: int) -> protos.Example:
        return protos.example(x=[number])

    @stage
    def raw(number: int) -> bytes:
        return b"%d" % number

    split = RandomPartition(int, ["never", "always"], [0])
    dag = {
        split: DagInput(int),
        message: split["always"],
        raw: split["always"],
        (unused := stage(raw._function, name="unused")): split["never"],
    }
    run_pipeline(
        DAGPipeline(dag | {DagOutput(): {"a": message, "b": raw, "c": unused}}), range(3), tmp_path, base_name="set"
    )
    assert plain(bm.read(tmp_path / "set_a.tfrecord")) == [{"x": [i]} for i in range(3)]
    assert [list(bm.read_records(tmp_path / f"set_{name}.tfrecord")) for name in "bc"] == [[b"0", b"1", b"2"], []]
    with pytest.raises(bm.Error, match="'never' is of type int, but only dicts"):
        run_pipeline(split, range(3), tmp_path)


def test_nothing_is_replaced_unasked_and_resharding_leaves_no_old_file(tmp_path):
    (tmp_path / "report.json").write_text("mine")
    with pytest.raises(bm.Error, match="report.json exists"):
        run_pipeline(make_pipeline(), LINES, tmp_path)
    for shards in (None, 2, None):
        run_pipeline(make_pipeline(), LINES, tmp_path, shards=shards, overwrite=True)
        assert words_in(tmp_path) == ["to", "be", "that", "is"]


def test_a_rerun_tries_failed_inputs_again(tmp_path):
    @stage
    def flaky(number: int) -> dict:
        return {"x": number, "size": len((tmp_path / "service").read_text())}

    with ThreadPoolExecutor(1) as thread:
        options = {"on_error": "skip", "max_errors": 1, "executor": thread}
        with pytest.raises(bm.Error, match="max_errors"):
            run_pipeline(flaky, range(4), tmp_path / "out", **options)
        thread.submit(int).result()
        (tmp_path / "service").touch()
        assert run_pipeline(flaky, range(4), tmp_path / "out", **options).outputs == {"dataset": 4}


def test_a_cached_helper_s_code_is_part_of_a_job_s_identity():
    helpers = [functools.cache(lambda x: x + 1), functools.cache(lambda x: x + 2), functools.cache(lambda x: x + 1)]
    first, other, same = (identify(helper).digest for helper in helpers)
    assert first == same != other


def test_an_item_that_cannot_be_stored_names_its_input(tmp_path):
    @stage
    def odd(number: int) -> dict:
        return {"x": None if number == 90 else number}

    with pytest.raises(bm.Error, match=r"from input 90 \(90\): feature 'x': found None"):
        run_pipeline(odd, range(100), tmp_path)


@pytest.mark.parametrize("shuffle", [False, True])
def test_records_and_reports_are_the_same_on_any_workers(tmp_path, shuffle):
    lines, results = [f"{'ab' * (i % 7)} {'c' * (i % 5)} {i}" for i in range(200)], []
    with ThreadPoolExecutor(4) as threads:
        for name, options in {"one": {"workers": 1}, "two": {"workers": 2}, "threads": {"executor": threads}}.items():
            report = run_pipeline(
                make_pipeline(), iter(lines), tmp_path / name, shards=3, shuffle=shuffle, **options
            ).to_json()
            results.append(
                ([p.read_bytes() for p in sorted((tmp_path / name).glob("dataset-*"))], report | {"stages": None})
            )
    assert results[0] == results[1] == results[2]


def test_small_jobs_start_no_workers_and_long_ones_do(tmp_path, monkeypatch):
    @stage
    def process(number: int) -> dict:
        return {"pid": os.getpid()}

    monkeypatch.setattr("batchmill._building.workers.cores", lambda: 2)
    for name, patience, elsewhere in (("small", 60, False), ("long", 0.001, True)):
        monkeypatch.setattr("batchmill._building.workers._INLINE_SECONDS", patience)
        run_pipeline(process, range(8), tmp_path / name)
        assert any(example["pid"] != os.getpid() for example in bm.read(tmp_path / name)) == elsewhere


@pytest.mark.parametrize("workers", [1, 2])
def test_a_failure_stops_the_build_with_its_stage_input_and_traceback(tmp_path, workers):
    message = r"(?s)Stage 'encode' failed on input 1 \('a boom'\): ValueError: no booms.*line \d+, in encode"
    with pytest.raises(bm.Error, match=message):
        run_pipeline(make_pipeline(), ["fine", "a boom", "later"], tmp_path, workers=workers)


@pytest.mark.slow
def test_skipping_costs_only_the_inputs_that_raise_crash_or_hang(tmp_path, caplog):
    lines = ["x" * (i % 9 + 1) for i in range(130)]
    lines[3], lines[101], lines[120] = "lost boom", "crash", "hang"
    report = run_pipeline(make_pipeline(), lines, tmp_path, on_error="skip", timeout=1.5)
    assert words_in(tmp_path) == [line for line in lines if line[0] == "x"]
    assert [(each.index, each.failed) for each in report.dropped] == [(3, True), (101, True), (120, True)]
    assert (report.inputs, len(caplog.records), report.stages["encode"].dropped) == (130, 3, {"failed": 1})


@pytest.mark.slow
def test_the_budget_of_errors_and_a_crash_that_is_not_skipped(tmp_path):
    with pytest.raises(bm.Error, match="More than max_errors=1 inputs failed.*no booms"):
        run_pipeline(make_pipeline(), ["boom", "a", "boom"], tmp_path, on_error="skip", max_errors=1, workers=1)
    with pytest.raises(bm.Error, match=r"Input 1 \('crash'\) failed twice: its worker crashed"):
        run_pipeline(make_pipeline(), ["a", "crash"], tmp_path, workers=2)
    with ThreadPoolExecutor(1) as threads, pytest.raises(bm.Error, match="not threads"):
        run_pipeline(make_pipeline(), ["b"], tmp_path, timeout=5, executor=threads)


def test_the_standard_process_pool_serves_as_an_executor(tmp_path):
    dataset = bm.from_arrays({"x": np.arange(50)})
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as pool:
        assert plain(bm.read(bm.write(tmp_path / "data", dataset, shards=4, executor=pool))) == plain(dataset)


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: x, "lacks one"), (lambda x, y: x, "a function of one item")],
)
def test_what_cannot_be_a_stage(function, message):
    with pytest.raises(bm.Error, match=message):
        stage(function)
    with pytest.raises(bm.Error, match="The types differ: 'encode' gives dict, but 'words' takes str"):
        make_pipeline() | make_pipeline()


def test_the_file_iterator(tmp_path):
    for name in ("b.MID", "a.mid", "sub/c.mid", "d.txt", "notmid"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert list(file_iterator(tmp_path, ".Mid")) == [b"a.mid", b"b.MID", b"sub/c.mid"]
    assert list(file_iterator(tmp_path, "mid", recurse=False, paths=True)) == [tmp_path / "a.mid", tmp_path / "b.MID"]
    assert len(list(file_iterator(tmp_path))) == 5
    assert list(file_iterator(tmp_path, ["txt", ".mid"], recurse=False)) == [b"a.mid", b"b.MID", b"d.txt"]
    with pytest.raises(bm.Error, match="extension is empty"):
        file_iterator(tmp_path, "")


def test_the_run_command(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "sizes.py").write_text(
        "from batchmill.pipelines import stage, Drop\n"
        "@stage\ndef size(data: bytes) -> dict:\n    return {'size': len(data)} if data else Drop('empty')\n"
    )
    (tmp_path / "in").mkdir()
    for name, text in {"a.txt": "abc", "b.txt": "", "c.log": "x"}.items():
        (tmp_path / "in" / name).write_text(text)
    shown = cli(
        "run", f"{tmp_path}/sizes.py:size", tmp_path / "in", "--extension", "txt", "--out", tmp_path / "out"
    ).out
    assert f"{tmp_path}/in/b.txt  size      empty" in shown
    assert plain(bm.read(tmp_path / "out")) == [{"size": 3}]
    assert "has no stage 'other'" in cli("run", f"{tmp_path}/sizes.py:other", tmp_path, "--out", tmp_path, status=1).err
    # Of a folder that is given as a URL, the .txt files are companions.
    cli("run", f"{tmp_path}/sizes.py:size", f"file://{tmp_path}/in", "--out", tmp_path / "by_url")
    assert plain(bm.read(tmp_path / "by_url")) == [{"size": 1}]


def test_real_note_sequences_go_through_a_pipeline(corpus, tmp_path):
    sequence = protos.messages(
        {"Note": [("pitch", 1, "int32", "")], "NoteSequence": [("notes", 8, "Note", "repeated")]}
    )["NoteSequence"]

    @stage
    def pitches(piece: sequence) -> dict:
        return {"pitches": [note.pitch for note in piece.notes]}

    entry = json.loads((corpus / "manifest.json").read_text())["tfrecord"][0]
    report = run_pipeline(pitches, bm.read_records(corpus / entry["file"], proto=sequence), tmp_path, workers=1)
    found = np.concatenate([example["pitches"] for example in bm.read(tmp_path)])
    assert (report.inputs, len(found), found.sum()) == (
        46,
        entry["note_sequence"]["notes"],
        entry["note_sequence"]["pitch_sum"],
    )


@pytest.mark.slow
def test_the_melody_example_survives_a_corrupt_file(corpus, tmp_path):
    shutil.copytree(corpus / "midi", tmp_path / "midi", copy_function=shutil.copyfile)
    (tmp_path / "midi").chmod(0o755)
    (tmp_path / "midi" / "corrupt.mid").write_bytes(
        (corpus / "midi" / "noteseq_english1.mid").read_bytes()[:11] + b"\xff" * 9
    )
    shown = python(ROOT / "examples" / "melodies.py", tmp_path / "midi", tmp_path / "out").stdout
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert [Path(each["input"]).name for each in report["dropped"] if each["failed"]] == ["corrupt.mid"]
    assert "under 7 bars" in shown
    for split in ("train", "eval"):
        melodies = list(bm.read(tmp_path / "out" / f"{split}.tfrecord"))
        assert len(melodies) == report["outputs"][split] > 0
        assert all(111 <= len(m["inputs"]) < 512 and (m["inputs"][1:] == m["labels"][:-1]).all() for m in melodies)
