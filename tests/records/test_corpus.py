"""Real files from public repositories, and synthetic edge cases."""

import hashlib
import json

import numpy as np
import pytest

import batchmill as bm

from support import DATA

CASES = json.loads((DATA / "edge" / "expected.json").read_text())["cases"]
CAUSES = {
    "truncated": "file is truncated",
    "payload crc": "checksum mismatch",
    "length crc": "checksum mismatch in the record's length",
    "truncated stream": "stream is truncated",
    "gzip crc": "stream is damaged",
}


def digest(parts):
    return hashlib.sha256(b"".join(parts)).hexdigest()


def comparable(value):
    if isinstance(value, bytes):
        return f"sha256:{digest([value])}" if len(value) > 64 else value.hex()
    return value if np.isfinite(value) else str(value)


@pytest.mark.parametrize("name", CASES)
def test_edge_case(name):
    path, expected = DATA / "edge" / name, CASES[name]["expected"]
    if cause := CAUSES.get(expected["then_error"]):
        record = r"\d" if "damaged" in cause else expected["records"]
        for read in (bm.read, lambda path: list(bm.read_records(path))):
            with pytest.raises(bm.Error, match=rf"{name}: record {record} \(byte \d+\): .*{cause}"):
                read(path)
        return
    assert digest(bm.read_records(path)) == expected["payload_sha256"]
    if expected["examples"] == ["DecodeError"]:
        with pytest.raises(bm.Error, match=r"record 0 \(byte 0\): not an Example"):
            bm.read(path)
    elif name == "kind_changes.tfrecord":
        with pytest.raises(bm.Error, match=r"record 1 \(byte 30\): feature 'x' is float here, but int64"):
            bm.read(path)
    else:
        dataset = bm.read(path, columns=["x"] if name.startswith("sequence") else None)
        for example, wanted in zip(dataset, expected["examples"], strict=True):
            assert wanted.keys() <= example.keys()
            for key, values in example.items():
                assert list(map(comparable, values.tolist())) == wanted.get(key, {"values": []})["values"]
        if "x_float32_le_hex" in expected:
            assert dataset[0]["x"].tobytes().hex() == expected["x_float32_le_hex"]


def test_real_files_give_their_digests(corpus):
    for entry in json.loads((corpus / "manifest.json").read_text())["tfrecord"]:
        path = corpus / entry["file"]
        records = list(bm.read_records(path))
        assert (len(records), digest(records)) == (entry["records"], entry["payload_sha256"]), path
        if entry["kind"] not in ("Example", "SequenceExample"):
            continue
        examples = list(bm.read(path))
        assert len(examples) == entry["records"]
        features = entry.get("features", {}) | entry.get("context", {}) | entry.get("feature_lists", {})
        for name, expected in features.items():
            values = np.concatenate([example[name].ravel() for example in examples])
            assert len(values) == expected["values"], (path, name)
            assert digest(values if values.dtype == object else [values.tobytes()]) == expected["sha256"], (path, name)


def test_feed_runs_on_real_files(corpus, cli):
    for entry in json.loads((corpus / "manifest.json").read_text())["tfrecord"]:
        if entry["kind"] in ("Example", "SequenceExample"):
            assert json.loads(cli("feed", corpus / entry["file"], "--json").out)["examples"] == entry["records"]
        elif entry["kind"] in ("NoteSequence", "raw bytes") or "nucleus" in entry["kind"]:
            assert "read_records()" in cli("feed", corpus / entry["file"], status=1).err
