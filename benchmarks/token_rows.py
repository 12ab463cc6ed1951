"""Shuffled batches of 16 rows of 2,048 int64 ids, from the 600 million uint16 tokens of web."""

from functools import partial

import numpy as np

import token_peers
import tokens
from contest import Contender
from harness import linked
from tokens import LENGTH, ROWS, WEIGHTS, web_folder

TITLE = "Rows of tokens"
UNIT = "million tokens a second"


def size(batch):
    return batch.size


def parts(batch):
    if batch.shape != (ROWS, LENGTH) or batch.dtype != np.int64:
        raise RuntimeError(f"a batch is {batch.dtype} of shape {batch.shape}")
    # A row's first token may be the end of a document, which is the same in all parts.
    return (batch[:, :2].min(axis=1) // tokens.IDS_IN_PART).tolist()


def by_hand(folder):
    """One thread, and a batch that stays in the processor's cache."""
    rows = tokens.whole_rows(folder / "web.bin")
    rng = np.random.default_rng(0)
    while True:
        order = rng.permutation(len(rows))
        for start in range(0, len(order) - ROWS + 1, ROWS):
            batch = np.empty((ROWS, LENGTH), np.int64)
            batch[:] = rows[order[start : start + ROWS]]
            yield batch


def _ids(data, segments=True, **options):
    import batchmill as bm

    loader = bm.Loader(data, bm.Chunk(LENGTH, ROWS, segments=segments), int_dtype="int64", **options)
    return (batch["input_ids"] for batch in loader.epochs() if len(batch["input_ids"]) == ROWS)


def chunk(folder, **options):
    import batchmill as bm

    return _ids(bm.read(folder / "web"), **options)


def for_hugging_face(folder, **options):
    import batchmill as bm

    return _ids(bm.read(folder / "web"), transform=bm.transforms.hugging_face(), **options)


def blend(folder, pool=None, **options):
    import batchmill as bm

    sources = {copy.name: bm.read(copy / "web") for copy in linked(folder, len(WEIGHTS))}
    run = bm.blend(sources, weights=dict(zip(sources, WEIGHTS, strict=True)), tokens=10**12, pool=pool)
    return _ids(run, **options)


CONTENDERS = {
    "hand": Contender("the loop by hand", web_folder, by_hand),
    "ids": Contender("`Chunk(segments=False)`", web_folder, partial(chunk, segments=False)),
    "segments": Contender("`Chunk`, with segments and positions", web_folder, chunk),
    "hugging_face": Contender("`Chunk`, through `hugging_face()`", web_folder, for_hugging_face),
    "blend": Contender("`Chunk`, a blend of five", web_folder, blend),
    "pool": Contender("`Chunk`, a blend of five with `pool=10**9`", web_folder, partial(blend, pool=10**9)),
}
CONTENDERS |= token_peers.CONTENDERS
