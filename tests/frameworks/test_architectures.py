"""Which models keep packed documents apart. The manual's lists are checked against these."""

import numpy as np
import pytest

import batchmill as bm

from support import ROOT

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("one_thread")]

SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 16}
SHARED = SIZES | {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.3, "pad_token_id": 0}
OWN = {
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 32, "init_std": 0.3},
    "falcon": {"head_dim": None},
    "gptj": {"rotary_dim": 8},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 4, "n_groups": 1, "chunk_size": 8, "state_size": 8},
}


def listed(verdict):
    lines = (ROOT / "docs" / "frameworks.md").read_text().splitlines()
    (row,) = (line for line in lines if line.startswith(f"| {verdict}"))
    return row.split("`")[1::2]


def packed_minus_unpacked(kind):
    import torch
    import transformers

    documents = [np.random.default_rng(i).integers(3, 60, 6 + i) for i in range(6)]
    data = bm.from_arrays({"input_ids": documents})
    (batch,) = bm.torch.Loader(data, bm.Pack(32, 2), transform=bm.transforms.hugging_face())
    options = {name: value for name, value in (SHARED | OWN.get(kind, {})).items() if value is not None}
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **options)).eval()
    rows = [torch.tensor(document)[None] for document in documents]
    losses = [model(input_ids=row, labels=row).loss.item() for row in rows]
    return model(**batch).loss.item() - np.average(losses, weights=[len(document) - 1 for document in documents])


@pytest.mark.parametrize("kind", listed("kept apart"))
def test_the_loss_is_that_of_unpacked_documents(kind):
    assert abs(packed_minus_unpacked(kind)) < 1e-5


@pytest.mark.parametrize("kind", listed("refused"))
def test_without_their_kernels_these_refuse_packed_rows(kind):
    with pytest.raises(ValueError, match="packed sequences"):
        packed_minus_unpacked(kind)


@pytest.mark.parametrize("kind", listed("**leaking**"))
def test_these_leak(kind):
    assert abs(packed_minus_unpacked(kind)) > 1e-3
