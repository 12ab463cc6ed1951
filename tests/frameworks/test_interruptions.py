"""A checkpoint that is saved between fetching a batch and learning it must not count that batch."""

import contextlib

import numpy as np
import pytest

import batchmill as bm

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]

EXAMPLES = 12
EPOCHS = 2
ACCUMULATION = 2
# An epoch has 6 batches. These start an epoch or a step, or end a step, an epoch or the run.
INTERRUPTED_BATCHES = [0, 2, 5, 6, 7, 11]


class InterruptionError(Exception):
    pass


def new_loader():
    return bm.torch.Loader(bm.from_arrays({"labels": np.arange(EXAMPLES)}), bm.Fixed(2), threads=0)


def new_model():
    """Under SGD at a rate of 1, its weight for an example counts how often that was learned."""
    import torch

    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(EXAMPLES))

        def forward(self, labels):
            return {"loss": -ACCUMULATION * self.weight[labels].sum()}

    return Counter()


def new_optimizer(model):
    import torch

    return torch.optim.SGD(model.parameters(), 1.0)


@pytest.mark.parametrize("event", ["on_step_begin", "on_pre_optimizer_step", "on_step_end"])
@pytest.mark.parametrize("step", [0, 1, 2, 3])
def test_the_trainer_s_checkpoint_on_pre_emption_learns_each_example_once_an_epoch(tmp_path, event, step):
    import transformers
    from transformers.trainer_jit_checkpoint import JITCheckpointCallback

    class Trainer(bm.torch.TrainerMixin, transformers.Trainer):
        pass

    def new_trainer():
        model = new_model()
        steady = {"lr_scheduler_type": "constant", "max_grad_norm": 0, "gradient_accumulation_steps": ACCUMULATION}
        quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_strategy": "no"}
        arguments = transformers.TrainingArguments(
            tmp_path, num_train_epochs=EPOCHS, enable_jit_checkpoint=True, **steady, **quiet
        )
        return Trainer(model, arguments, train_dataset=new_loader(), optimizers=(new_optimizer(model), None))

    def request_checkpoint(self, args, state, control, **others):
        if state.global_step == step + (event == "on_step_end"):
            saver.jit_manager.is_checkpoint_requested = True

    first = new_trainer()
    (saver,) = [each for each in first.callback_handler.callbacks if isinstance(each, JITCheckpointCallback)]
    signal = type("Signal", (transformers.TrainerCallback,), {event: request_checkpoint})
    first.callback_handler.callbacks.insert(0, signal())
    first.train()
    (checkpoint,) = tmp_path.glob("checkpoint-*")
    resumed = new_trainer()
    resumed.train(str(checkpoint))
    assert resumed.model.weight.tolist() == [EPOCHS] * EXAMPLES


def fit(folder, how, interrupted, is_resuming):
    """Until so many batches have passed, when it is interrupted in that way and saves. It returns the weights."""
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = new_model()
            self.batches_left = interrupted + 1

        def pass_by(self, place):
            if place == how and self.batches_left == 0:
                raise InterruptionError

        def on_before_batch_transfer(self, batch, dataloader_idx):
            self.batches_left -= self.training
            self.pass_by("transfer")
            return batch

        def training_step(self, batch):
            self.pass_by("step")
            self.trainer.should_stop = how in ("early stop", "epoch's end") and self.batches_left == 0
            return self.model(**batch)

        def on_train_batch_end(self, *others):
            self.pass_by("batch's end")

        def validation_step(self, batch):
            self.pass_by("validation")

        def on_train_epoch_end(self):
            self.pass_by("epoch's end")

        def configure_optimizers(self):
            return new_optimizer(self)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    limits = {"max_epochs": EPOCHS, "accumulate_grad_batches": ACCUMULATION, "val_check_interval": 1}
    callbacks = [lightning.pytorch.callbacks.OnExceptionCheckpoint(folder, "saved"), bm.torch.lightning_callback()]
    trainer = lightning.Trainer(accelerator="cpu", default_root_dir=folder, callbacks=callbacks, **limits, **quiet)
    held_out = bm.torch.Loader(bm.from_arrays([0]), bm.Fixed(1), threads=0)
    module = Module()
    with contextlib.suppress(InterruptionError):
        trainer.fit(module, new_loader(), held_out, ckpt_path=folder / "saved.ckpt" if is_resuming else None)
        trainer.save_checkpoint(folder / "saved.ckpt")
    return module.model.weight.tolist()


@pytest.mark.parametrize("how", ["transfer", "step", "batch's end", "validation", "early stop", "epoch's end"])
@pytest.mark.parametrize("interrupted", INTERRUPTED_BATCHES)
def test_lightning_s_checkpoint_at_any_moment_learns_each_example_once_an_epoch(tmp_path, how, interrupted):
    assert sum(fit(tmp_path, how, interrupted, is_resuming=False)) <= 2 * (interrupted + 1)
    fit(tmp_path, "step", 0, is_resuming=True)  # It fails again at once.
    assert fit(tmp_path, None, 0, is_resuming=True) == [EPOCHS] * EXAMPLES


@pytest.mark.parametrize("moment", ["before", "after", "after breaking out"])
@pytest.mark.parametrize("interrupted", INTERRUPTED_BATCHES)
def test_accelerate_s_checkpoint_at_any_moment_learns_each_example_once_an_epoch(tmp_path, moment, interrupted):
    import accelerate

    def train(is_first):
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=ACCUMULATION)
        model = new_model()
        model, optimizer, loader = bm.torch.prepare(accelerator, model, new_optimizer(model), new_loader())
        if is_first:
            next(iter(loader))  # A look at a batch must not move the checkpoint.
        else:
            accelerator.load_state(tmp_path)
        number = 0
        steps = []
        while loader.epoch < EPOCHS:
            for batch in loader:
                is_interrupted = is_first and number == interrupted
                if is_interrupted and moment == "before":
                    return accelerator.save_state(tmp_path)
                if is_interrupted and moment == "after breaking out":
                    break
                with accelerator.accumulate(model):
                    accelerator.backward(model(**batch)["loss"])
                    optimizer.step()
                    optimizer.zero_grad()
                steps.append(accelerator.sync_gradients)
                if is_interrupted:
                    return accelerator.save_state(tmp_path)
                number += 1
            else:
                continue
            return accelerator.save_state(tmp_path)
        assert steps == [False, True] * (len(steps) // 2)
        return model.weight.tolist()

    train(is_first=True)
    assert train(is_first=False) == [EPOCHS] * EXAMPLES


def test_under_accelerate_a_loop_that_learns_nothing_resumes_after_its_last_batch(tmp_path):
    import accelerate

    first, second = (accelerate.Accelerator(cpu=True) for _ in range(2))
    batches = iter(bm.torch.prepare(first, new_loader()))
    next(batches)
    next(batches)
    first.save_state(tmp_path)
    resumed = bm.torch.prepare(second, new_loader())
    second.load_state(tmp_path)
    assert [batch["labels"].tolist() for batch in resumed] == [batch["labels"].tolist() for batch in batches]
