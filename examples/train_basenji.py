"""Train a small convolutional model on a Basenji folder, and report its metrics on the validation split.

python examples/train_basenji.py FOLDER
"""

import json
import sys
from pathlib import Path

import torch
from torch import nn

import batchmill as bm
import batchmill.torch
from batchmill import genomics

train, valid = (genomics.read_basenji(sys.argv[1], split) for split in ("train", "valid"))
bins, tracks = train.schema["target"].shape
pool_width = json.loads(Path(sys.argv[1], "statistics.json").read_text())["pool_width"]

torch.manual_seed(0)
trunk = nn.Sequential(
    nn.Conv1d(4, 16, 12, stride=4, padding=4),
    nn.ReLU(),
    nn.AvgPool1d(pool_width // 4),
    nn.Conv1d(16, 16, 9, padding=4),
    nn.ReLU(),
    nn.Conv1d(16, tracks, 1),
)


def log_rates(batch):
    predicted = trunk(batch["sequence"]).transpose(1, 2)
    crop = (predicted.shape[1] - bins) // 2
    return predicted[:, crop : crop + bins]


one_hot = genomics.one_hot(channels_first=True)
augmentations = [genomics.reverse_complement(train.strand_pairs), genomics.shift(3), one_hot]
optimizer = torch.optim.Adam(trunk.parameters(), 0.02)
for batch in batchmill.torch.Loader(train, bm.Fixed(2), transform=augmentations).epochs(4):
    loss = nn.functional.poisson_nll_loss(log_rates(batch), batch["target"].float())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

metrics = {"log_poisson": genomics.LogPoisson(), "r_squared": genomics.RSquared()}
with torch.no_grad():
    for batch in batchmill.torch.Loader(valid, bm.Fixed(2), shuffle=False, transform=one_hot):
        for metric in metrics.values():
            metric.update(log_rates(batch), batch["target"])
for name, metric in metrics.items():
    print(f"{name}: {metric.result():.4f}")
