"""What the trainers' jobs share. Their arguments are a folder, a name for the run, and the batches to accumulate.

A run named "resumed" starts from the checkpoint that the one named "first" saved after `STOP` steps.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

import batchmill as bm

FOLDER, NAME, ACCUMULATION = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
OPTIONS = json.loads(os.environ["LOADER_OPTIONS"])
ON_CPU = OPTIONS.get("device") != "cuda"
EPOCHS, STOP = 2, 4
DATA = bm.from_arrays({"input_ids": [np.full(3 + i % 11, i) for i in range(150)]})


def training_loader(**options):
    return bm.torch.Loader(DATA, bm.Pack(16, 2), extras=["index"], **OPTIONS, **options)


def report(**results):
    (FOLDER / f"{NAME}-{os.environ.get('RANK', 0)}.json").write_text(json.dumps(results))
