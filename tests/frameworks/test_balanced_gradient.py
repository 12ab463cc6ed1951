import numpy as np
import pytest

import batchmill as bm

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("policy", [bm.Pack(32, 2, too_long="split"), bm.Chunk(32, 2)])
def test_balance_within_a_step_keeps_its_gradient(policy):
    import torch
    import transformers

    rng = np.random.default_rng(0)
    lengths = rng.lognormal(2, 1, 200).clip(2, 99).astype(int)
    data = bm.from_arrays({"input_ids": [rng.integers(50, size=length) for length in lengths]})
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, use_cache=False, **sizes))

    def first_step(balance):
        model.zero_grad()
        seen = []
        for rank in range(2):
            options = {"rank": rank, "world_size": 2, "batches_per_step": 4, "balance": balance}
            step = next(bm.torch.Loader(data, policy, transform=bm.transforms.hugging_face(), **options).steps())
            for batch in step.batches:
                model(**batch, num_items_in_batch=step.tokens - step.examples).loss.backward()
                seen.append(batch["input_ids"].tolist())
        return sorted(seen), torch.cat([parameter.grad.flatten() for parameter in model.parameters()])

    plain_batches, plain = first_step(None)
    batches, balanced = first_step(1)
    assert batches != plain_batches
    torch.testing.assert_close(balanced, plain, atol=1e-6, rtol=1e-5)
    assert not torch.allclose(first_step(4)[1], plain, atol=1e-3)
