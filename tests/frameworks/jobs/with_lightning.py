import os

import lightning
import torch
from common import ACCUMULATION, DATA, EPOCHS, FOLDER, NAME, ON_CPU, STOP, report, training_loader

import batchmill as bm

seen, evaluated = [], []


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def train_dataloader(self):
        return training_loader()

    def training_step(self, batch):
        seen.append([self.global_step, batch["index"].flatten().tolist()])
        return self.weight.sum()

    def test_step(self, batch):
        evaluated.extend(index for index in batch["index"].tolist() if index >= 0)

    def configure_optimizers(self):
        self.planned = self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0.1)


saver = lightning.pytorch.callbacks.ModelCheckpoint(FOLDER / NAME, "{step}", every_n_train_steps=STOP, save_top_k=-1)
trainer = lightning.Trainer(
    max_epochs=EPOCHS,
    accumulate_grad_batches=ACCUMULATION,
    devices=int(os.environ.get("WORLD_SIZE", 1)),
    callbacks=[saver, bm.torch.lightning_callback()],
    accelerator="cpu" if ON_CPU else "cuda",
    logger=False,
    enable_progress_bar=False,
)
trainer.fit(module := Module(), ckpt_path=FOLDER / "first" / f"step={STOP}.ckpt" if NAME == "resumed" else None)
assert trainer.global_step == module.planned
trainer.test(module, bm.torch.Loader(DATA[:17], bm.Fixed(4), extras=["index"]))
shares = [evaluated] * trainer.world_size
if trainer.world_size > 1:
    torch.distributed.all_gather_object(shares, evaluated)
report(seen=seen, evaluated=[[index for share in shares for index in share]])
