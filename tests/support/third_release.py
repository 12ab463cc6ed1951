"""What the third release stored in `data/v3`, apart from datasets: files of its cache, and loader states.

A file in the cache is named after its data's path and time, or a function's bytecode. So those names are fixed here.
"""

import batchmill as bm
from batchmill import genomics

from . import DATA
from .formats import documents

TOKENS = bm.from_arrays({"input_ids": documents(60)})
BLEND = bm.blend({"a": TOKENS[:20], "b": TOKENS[20:]}, weights={"a": 1, "b": 2}, tokens=600, by="input_ids")
CHUNK = bm.Chunk(16, 2)

# The options of loaders that each go on from the one before. The state is the last one's.
RUNS = {
    "skipped steps": [(TOKENS, CHUNK, {"skip_steps": [1, 9]})],
    "a schedule": [(BLEND, CHUNK, {"batches_per_step": [(0, 1), (64, 2)]})],
    "other settings": [(BLEND, CHUNK, {}), (BLEND, bm.Chunk(16, 3), {})],
}


def loader_for(dataset, policy, options):
    return bm.Loader(dataset, policy, seed=3, **options)


def genome_windows(monkeypatch):
    monkeypatch.setattr("batchmill.genomics._fasta_index.key_of_file", lambda *_: "fasta")
    return genomics.read_windows(DATA / "v3" / "genome" / "a.fa.gz", DATA / "v3" / "genome" / "a.bed")


def measured(monkeypatch, measure):
    monkeypatch.setattr("batchmill._sources.measuring.digest", lambda _: "measured")
    return TOKENS.map(lambda example, rng: example, lengths=measure)
