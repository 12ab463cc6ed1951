"""Two ranks under each trainer: first as two shares of the data, and then as the two halves of one model."""

import json
import sys
from pathlib import Path

import accelerate
import lightning
import numpy as np
import torch
import transformers
from lightning.pytorch.strategies import ModelParallelStrategy

import batchmill as bm

sys.path.append(str(Path(__file__).parents[2]))
from support.tiny_trl import new_model, new_trainer, stored_chats, stored_pairs

FOLDER = Path(sys.argv[1])
NUMBERS = bm.from_arrays(np.arange(10))
found = {}


class Trainer(bm.torch.TrainerMixin, transformers.Trainer):
    pass


def chat_loader(policy):
    layout = bm.transforms.hugging_face()
    return bm.torch.Loader(stored_chats()[:7], policy, shuffle=False, extras=["valid"], transform=layout)


def evaluate_chats(model, name):
    def count_rows(prediction):
        return {"rows": len(prediction.predictions)}

    arguments = transformers.TrainingArguments(FOLDER, use_cpu=True, report_to=[], save_strategy="no")
    trainer = Trainer(model, arguments, compute_metrics=count_rows)
    padded = trainer.evaluate(chat_loader(bm.Fixed(3)))
    packed = trainer.evaluate(chat_loader(bm.Pack(16, 1)))
    found[name] = {"losses": [padded["eval_loss"], packed["eval_loss"]], "rows": padded["eval_rows"]}
    return trainer


class PlainTrainer(transformers.Trainer):
    def get_eval_dataloader(self, data):
        return bm.torch.Loader(data, bm.Fixed(4), extras=["valid"], transform=bm.transforms.hugging_face())


mixed = evaluate_chats(new_model(0), "data parallel")
try:
    plain = PlainTrainer(mixed.model, mixed.args, compute_metrics=lambda prediction: {})
    plain.evaluate(bm.from_arrays({"input_ids": [[1, 2]] * 13}))
except bm.Error as error:
    found["uneven step"] = str(error)

# The last step has two pairs for one rank, and none for the other.
as_pairs = {"extras": ["valid"], "transform": bm.transforms.preference()}
pairs = [bm.torch.Loader(stored_pairs(), bm.Fixed(3), **as_pairs) for _ in range(2)]
dpo = new_trainer("DPO", FOLDER, *pairs, num_train_epochs=1)
found["dpo loss"] = dpo.evaluate()["eval_loss"]
found["dpo steps"] = dpo.train().global_step


class Module(lightning.LightningModule):
    def configure_model(self):
        self.layer = torch.nn.Linear(1, 1)
        self.seen = {"training": [], "validation": []}

    def training_step(self, batch):
        self.seen["training"] += batch["x"].tolist()
        return self.layer(torch.ones(1)).sum()

    def validation_step(self, batch):
        self.seen["validation"] += batch["x"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


for name, callbacks in {"lightning": [bm.torch.lightning_callback()], "plain lightning": []}.items():
    strategy = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    fitter = lightning.Trainer(
        accelerator="cpu", devices=2, strategy=strategy, max_epochs=1, callbacks=callbacks, **quiet
    )
    fitter.fit(module := Module(), *(bm.torch.Loader(NUMBERS, bm.Fixed(2), shuffle=False) for _ in range(2)))
    found[name] = module.seen

# Accelerate would split a model only over accelerators.
accelerate.Accelerator.multi_device = True
accelerate.state.AcceleratorState._reset_state()
if torch.distributed.get_rank() == 0:
    new_model(0).save_pretrained(FOLDER / "model")
torch.distributed.barrier()
halves = transformers.LlamaForCausalLM.from_pretrained(
    FOLDER / "model", distributed_config=transformers.distributed.DistributedConfig(tp_size=2)
)
trainer = evaluate_chats(halves, "tensor parallel")
trainer.train_dataset = chat_loader(bm.Fixed(2))
trainer.args.num_train_epochs = 1
trainer.train()
found["trainer's examples"] = trainer.train_dataset.stats()["examples"]

accelerator = accelerate.Accelerator(cpu=True, parallelism_config=accelerate.ParallelismConfig(tp_size=2))
loader = bm.torch.prepare(accelerator, bm.torch.Loader(NUMBERS, bm.Fixed(4), shuffle=False))
batches = [(batch["x"].tolist(), accelerator.gather_for_metrics(batch["x"]).tolist()) for batch in loader]
found["accelerate"] = {"seen": [seen for seen, _ in batches], "gathered": [gathered for _, gathered in batches]}

(FOLDER / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(found))
