"""Orders, states and tables that the second release made. They are in `data/v2`, and must never change."""

import json
import shutil

import pytest

import batchmill as bm

from support import DATA, recorded
from support.formats import documents

TOKENS = bm.from_arrays({"input_ids": documents(120)})
BLEND = bm.blend({"a": TOKENS[:30], "b": TOKENS[30:]}, weights=[(0, {"a": 1, "b": 2}), (2000, {"a": 1})], tokens=4000)
RUNS = {
    "chunk": (TOKENS, bm.Chunk(17, 2, overlap=1)),
    "split": (TOKENS, bm.Pack(16, 2, too_long="split", max_segments=3)),
    "crop": (TOKENS, bm.Buckets(32, shapes=[8, 16], too_long="crop")),
    "generator": (bm.from_generator(TOKENS.__iter__, buffer=50), bm.Chunk(16, 2)),
    "mapped": (
        TOKENS.map(lambda each, rng: each, lengths={"input_ids": TOKENS.lengths("input_ids") + 2}),
        bm.Buckets(16, too_long="crop"),
    ),
    "blend of rows": (BLEND, bm.Pack(16, 2, too_long="split")),
    "blend of batches": (BLEND, bm.Buckets(64)),
}


def loader_for(name):
    return bm.Loader(*RUNS[name], seed=2, rank=1, world_size=2, batches_per_step=4, extras=["index", "offset"])


@pytest.mark.parametrize("name", RUNS)
def test_orders_and_states_are_as_recorded(name):
    saved, loader = json.loads((DATA / "v2" / "states.json").read_text())[name], loader_for(name)
    assert recorded.digest(loader) == saved["epoch"]
    loader.load_state_dict(saved["state"])
    assert recorded.digest(loader) == saved["rest"]


def test_version_1_tables_have_no_checksums_and_are_derived_again(tmp_path, monkeypatch):
    expected = recorded.digest(bm.Loader(TOKENS, bm.Pack(16, 2, too_long="split")))
    monkeypatch.setattr("batchmill._sources.table_cache._KEPT_FROM", 0)
    data = bm.read(shutil.copytree(DATA / "v2" / "tables", tmp_path / "set"))
    for table in tmp_path.glob("set/_batchmill/tables/*.0"):
        table.write_bytes(bytes(table.stat().st_size))
    assert recorded.digest(bm.Loader(data, bm.Pack(16, 2, too_long="split"), int_dtype="int64")) == expected
