import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import h5py
import numpy as np
import pytest

import batchmill as bm

from support import REFERENCE, plain, protos, reference

TINY, EXPECTED = REFERENCE / "gene_tiny.h5", reference("gene_tiny_examples")


def small(**settings):
    return bm.problems.get("genomics_expression_l262k", num_shards=4, **settings)


def in_any_order(examples):
    return sorted(examples, key=lambda example: example["inputs"])


@pytest.mark.parametrize("name", ["cage10", "gm12878", "l262k"])
def test_the_problems_are_declared_as_in_tensor2tensor(name):
    problem = bm.problems.get(f"genomics_expression_{name}")
    facts, hparams = reference("problems")["problems"][problem.name], problem.hparams
    assert (problem.download_url, list(problem.metrics())) == (facts["download_url"], facts["eval_metrics"])
    assert problem.splits == {split: files["count"] for split, files in facts["files"].items()}
    for key in ("input_modality", "target_modality", "input_space_id", "target_space_id"):
        assert plain(getattr(hparams, key)) == facts[key]


def test_stored_records_are_tensor2tensor_s_shuffled_and_spread_evenly(tmp_path, cli):
    cli("generate", "genomics_expression_l262k", "--data-dir", tmp_path, "--source", TINY)
    paths = bm.problems.get("genomics_expression_l262k").generate(tmp_path)
    for split, name in (("train", "train"), ("dev", "valid"), ("test", "test")):
        assert in_any_order(protos.parsed(*paths[split])) == in_any_order(EXPECTED[f"{name}_chunk4"])
    assert protos.parsed(*paths["train"]) != EXPECTED["train_chunk4"]
    assert [len(protos.parsed(path)) for path in paths["train"]] == [1] * 6 + [0] * 94
    assert "inputs decoded: '" in cli("feed", "genomics_expression_l262k", "--data-dir", tmp_path).out


@pytest.mark.parametrize("size", [1, 2])
def test_other_chunk_sizes(tmp_path, size):
    stored = protos.parsed(*small(chunk_size=size).generate(tmp_path, source=TINY)["dev"])
    assert in_any_order(stored) == in_any_order(EXPECTED[f"valid_chunk{size}"])


def test_single_rows_and_the_column_order():
    for case in EXPECTED["to_example_dict"]:
        encoder = small(chunk_size=case["chunk_size"]).encoders["inputs"]
        if "two True" in case["case"]:
            with pytest.raises(bm.Error, match="two bases"):
                encoder.encode(np.array(case["onehot"]))
        elif "bug" in case["case"]:
            assert encoder.decode(encoder.encode(np.array(case["onehot"]))).endswith("N")
        else:
            assert [*encoder.encode(np.array(case["onehot"])), 1] == case["result"]["inputs"]
    encoder = small(base_order="ACGT").encoders["inputs"]
    assert encoder.decode(encoder.encode(np.eye(4))) == "ACGT"


def test_batches_and_the_serving_input_have_no_eos(tmp_path):
    shutil.copy(
        REFERENCE / "gene_tiny_valid_chunk4.tfrecord", tmp_path / "genomics_expression_l262k-dev-00000-of-00001"
    )
    (batch,) = small().loader(tmp_path, "dev", bm.Fixed(3), remainder="pad")
    assert {name: array.shape for name, array in batch.items()} == {
        "inputs": (3, 256),
        "targets": (3, 8, 1, 10),
        "targets_mask": (3, 8),
    }
    expected = EXPECTED["valid_chunk4"]
    assert plain(batch["inputs"][:2]) == [example["inputs"][:-1] for example in expected]
    assert plain(batch["targets"][:2].reshape(2, -1)) == [example["targets"] for example in expected]
    assert plain(batch["targets_mask"]) == [*(example["targets_mask"] for example in expected), [1] * 8]
    for examples in (expected, bm.read_records(REFERENCE / "gene_tiny_valid_chunk4.tfrecord")):
        served = small().serving_input(examples)
        assert (plain(served["inputs"][:, :, 0, 0]), served["input_space_id"]) == (plain(batch["inputs"][:2]), 23)
    with pytest.raises(bm.Error, match="must end in EOS"):
        small().serving_input([{"inputs": [5, 6]}])


def replace(file, name, values):
    del file[name]
    file[name] = values


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.pop("valid_na"), "has no dataset 'valid_na'"),
        (
            lambda file: replace(file, "test_out", file["test_out"][:, :7]),
            "the shapes of test_in, test_na, test_out disagree",
        ),
        (lambda file: replace(file, "test_out", file["test_out"][..., :7]), "the splits disagree"),
        (lambda file: file["train_in"].__setitem__((4, 77), True), "train_in: record 4: Row 77 has two bases"),
        (lambda file: file["test_out"].__setitem__((1, 2, 3), np.nan), "test_out: record 1, bin 2, track 3 is NaN"),
    ],
)
def test_a_bad_source_is_named_and_leaves_no_dataset(tmp_path, spoil, message):
    with h5py.File(shutil.copyfile(TINY, tmp_path / "bad.h5"), "r+") as file:
        spoil(file)
    with pytest.raises(bm.Error, match=message):
        small().generate(tmp_path / "out", source=tmp_path / "bad.h5")
    assert not list(tmp_path.glob("out/genomics*"))


@pytest.fixture
def server(monkeypatch):
    """Serves the tiny file, but follows its `script` first: "cut" halfway, "whole" ignoring ranges, or a status."""
    data = TINY.read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            action = self.server.script.pop(0) if self.server.script else "range"
            if isinstance(action, int):
                return self.send_error(action)
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * (action != "whole")
            self.server.starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(data) - start)
            self.send_header("ETag", '"1"')
            self.end_headers()
            self.wfile.write(data[start : len(data) // 2 if action == "cut" else None])

        def log_message(self, *arguments):
            pass

    monkeypatch.setattr("batchmill._storage.backends.RETRY_SECONDS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.starts, server.url = [], f"http://127.0.0.1:{server.server_port}/tiny.h5"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("script", "starts"), [(["cut", 503], [0, 23599]), (["cut", "whole"], [0, 0])])
def test_a_download_that_is_cut_halfway_goes_on(tmp_path, server, script, starts):
    server.script = script
    assert in_any_order(protos.parsed(*small().generate(tmp_path, source=server.url)["dev"])) == in_any_order(
        EXPECTED["valid_chunk4"]
    )
    assert server.starts == starts


def test_a_failed_download_says_how_to_supply_the_file_and_resumes_in_the_next_run(tmp_path, server, monkeypatch):
    problem = bm.problems.get("genomics_expression_cage10", num_shards=2)
    monkeypatch.setattr(type(problem), "download_url", server.url)
    server.script = ["cut", 404]
    with pytest.raises(bm.Error, match="The download failed: .*Not Found.*--source"):
        problem.generate(tmp_path)
    assert not list(tmp_path.glob("**/*.h5"))
    problem.generate(tmp_path)
    assert (len(problem.dataset(tmp_path)), server.starts) == (6, [0, 23599])
    with pytest.raises(bm.Error, match="no address to download from.*--source"):
        small().generate(tmp_path)
