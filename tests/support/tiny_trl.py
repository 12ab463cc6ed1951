"""A tokenizer of letters, a tiny model, and a few chats and pairs, for TRL's trainers."""

import batchmill as bm

LETTERS = "abcdefgh<>|"
END = len(LETTERS)
TEMPLATE = (
    "{% for message in messages %}{{ '>' if message.role == 'assistant' else '<' }}{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' else '|' }}{% endfor %}{{ '>' if add_generation_prompt }}"
)
TEXTS = ["abcabcabcab", "hg", "aaaaaaaa", "fedcb", "bad", "cafe", "hahahahaha", "egg"]
PAIRS = [
    {"prompt": text[: 1 + number % 3], "chosen": text, "rejected": TEXTS[number - 3]}
    for number, text in enumerate(TEXTS)
]


def _example(prompt, answer):
    """Its ids and its labels."""
    prompt_ids = [LETTERS.index(letter) for letter in prompt]
    answer_ids = [*(LETTERS.index(letter) for letter in answer), END]
    return prompt_ids + answer_ids, [-100] * len(prompt_ids) + answer_ids


def stored_chats():
    ids, labels = zip(*(_example(pair["prompt"], pair["chosen"]) for pair in PAIRS), strict=True)
    return bm.from_arrays({"input_ids": list(ids), "labels": list(labels)})


def stored_pairs():
    features = {}
    for side in ("chosen", "rejected"):
        ids, labels = zip(*(_example(pair["prompt"], pair[side]) for pair in PAIRS), strict=True)
        features |= {side: list(ids), f"{side}_labels": list(labels)}
    return bm.from_arrays(features)


def new_tokenizer():
    import tokenizers
    import transformers

    vocabulary = {token: number for number, token in enumerate([*LETTERS, "[end]", "[unknown]"])}
    letters = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="[unknown]"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="[end]", chat_template=TEMPLATE)


def new_model(seed):
    import torch
    import transformers

    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=END + 2, initializer_range=0.3, **sizes))


def settings_of(**settings):
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "save_strategy": "no", "logging_steps": 1}
    exact = {"bf16": False, "gradient_checkpointing": False, "optim": "sgd", "learning_rate": 0.1}
    return quiet | exact | settings


def new_trainer(kind, folder, train_dataset, eval_dataset=None, mixin=True, **settings):
    """`kind` is "SFT" or "DPO"."""
    import trl

    bases = [bm.torch.TrainerMixin] * mixin + [getattr(trl, f"{kind}Trainer")]
    config = getattr(trl, f"{kind}Config")(str(folder), **settings_of(**settings))
    models = [new_model(0), new_model(1)] if kind == "DPO" else [new_model(0)]
    datasets = {"train_dataset": train_dataset, "eval_dataset": eval_dataset}
    return type("Trainer", tuple(bases), {})(*models, config, processing_class=new_tokenizer(), **datasets)
