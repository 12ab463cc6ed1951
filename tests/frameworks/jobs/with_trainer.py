import transformers
from common import ACCUMULATION, DATA, EPOCHS, FOLDER, NAME, ON_CPU, STOP, report, training_loader

import batchmill as bm

layout, seen, evaluated = bm.transforms.hugging_face(), [], []


class Trainer(bm.torch.TrainerMixin, transformers.Trainer):
    def get_train_dataloader(self):
        return training_loader(transform=lambda batch, rng: layout(batch, rng) | {"index": batch["index"]})

    def training_step(self, model, inputs, *others):
        seen.append([self.state.global_step, inputs.pop("index").flatten().tolist()])
        return super().training_step(model, inputs, *others)

    def get_eval_dataloader(self, data):
        return bm.torch.Loader(DATA[:17], data, extras=["valid"], transform=layout, remainder=remainder)


def note_examples(prediction):
    assert len(prediction.predictions) == len(prediction.inputs) == len(prediction.label_ids)
    evaluated.append(prediction.label_ids[:, 0].tolist())
    return {}


sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
arguments = transformers.TrainingArguments(
    FOLDER / NAME,
    num_train_epochs=EPOCHS,
    gradient_accumulation_steps=ACCUMULATION,
    save_steps=STOP,
    include_for_metrics=["inputs"],
    use_cpu=ON_CPU,
    report_to=[],
    disable_tqdm=True,
)
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=150, use_cache=False, **sizes))
trainer = Trainer(model, arguments, compute_metrics=note_examples)
trainer.train(str(FOLDER / "first" / f"checkpoint-{STOP}") if NAME == "resumed" else None)
for policy, remainder in ((bm.Fixed(4), "keep"), (bm.Fixed(4), "pad"), (bm.Buckets(24), "keep")):  # noqa: B007
    trainer.evaluate(policy)
report(seen=seen, evaluated=evaluated)
