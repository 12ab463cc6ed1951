import warnings

import accelerate
import torch
from common import ACCUMULATION, DATA, EPOCHS, FOLDER, NAME, ON_CPU, STOP, report, training_loader

import batchmill as bm

accelerator = accelerate.Accelerator(cpu=ON_CPU, gradient_accumulation_steps=ACCUMULATION)
with warnings.catch_warnings(record=True) as caught:
    list(accelerator.prepare(training_loader()))
assert any("batchmill.torch.prepare" in str(each.message) for each in caught) == (accelerator.num_processes > 1)

model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
model, optimizer, loader, schedule = bm.torch.prepare(accelerator, model, optimizer, training_loader(), schedule)
if NAME == "resumed":
    accelerator.load_state(FOLDER / "first")

seen = []
while loader.epoch < EPOCHS:
    for batch in loader:
        with accelerator.accumulate(model):
            seen.append([schedule.scheduler.last_epoch, batch["index"].flatten().tolist()])
            accelerator.backward(model(torch.ones(1, device=accelerator.device)).sum())
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        if accelerator.sync_gradients and schedule.scheduler.last_epoch == STOP:
            accelerator.save_state(FOLDER / NAME)

evaluated = []
for policy, remainder in ((bm.Fixed(4), "keep"), (bm.Fixed(4), "pad"), (bm.Buckets(24), "keep")):
    held_out = bm.torch.prepare(accelerator, bm.torch.Loader(DATA[:17], policy, extras=["index"], remainder=remainder))
    evaluated.append([i for batch in held_out for i in accelerator.gather_for_metrics(batch["index"]).tolist()])
    evaluated.append([i for batch in held_out for i in accelerator.gather_for_metrics(batch["index"].tolist())])
report(seen=seen, evaluated=evaluated)
accelerator.end_training()
