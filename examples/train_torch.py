"""Train a small PyTorch model to reverse sequences of up to 40 digits, then ask it for a prediction."""

import sys

import torch
from torch import nn

import batchmill as bm
import batchmill.torch


class Model(nn.Module):
    """One attention layer over digits that know how far they are from each end."""

    def __init__(self, vocab_size, max_length, width=96):
        super().__init__()
        self.digit, self.from_start, self.from_end = (
            nn.Embedding(n, width) for n in (vocab_size, max_length, max_length)
        )
        self.layer = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0.0, batch_first=True)
        self.output = nn.Linear(width, vocab_size)

    def forward(self, ids):
        real = ids != 0
        x = self.digit(ids) + self.from_start.weight[: ids.shape[1]] + self.from_end(real.flip(1).cumsum(1).flip(1))
        return self.output(self.layer(x, src_key_padding_mask=~real))


data_dir = sys.argv[1] if len(sys.argv) > 1 else "data/reverse"
problem = bm.problems.get("algorithmic_reverse_decimal40", dev_length=40, dev_size=2000)
problem.generate(data_dir)

torch.manual_seed(0)
model = Model(problem.vocab_size, max_length=42)
train = batchmill.torch.Loader(problem.dataset(data_dir, "train"), bm.Buckets(max_tokens=2048))
optimizer = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=len(train))
for batch in train:
    loss = nn.functional.cross_entropy(model(batch["inputs"]).transpose(1, 2), batch["targets"], ignore_index=0)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
print(f"Trained for {len(train)} steps, and waited {train.stats()['wait_seconds']:.2f} s for data.")

model.eval().requires_grad_(False)
metrics = problem.metrics()
for batch in batchmill.torch.Loader(problem.dataset(data_dir, "dev"), bm.Buckets(max_tokens=8192), shuffle=False):
    logits = model(batch["inputs"])
    for metric in metrics.values():
        metric.update(logits, batch["targets"])
for name, metric in metrics.items():
    print(f"{name}: {metric.result():.4f}")

encoder = problem.encoders["inputs"]
request = problem.serving_input([{"inputs": [*encoder.encode("31415926"), 1]}])
prediction = model(torch.from_numpy(request["inputs"])[:, :, 0, 0]).argmax(-1)
print("3 1 4 1 5 9 2 6 reversed:", problem.encoders["targets"].decode(prediction[0]))
