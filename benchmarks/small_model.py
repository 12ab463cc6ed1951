"""A small causal transformer whose attention stays within each segment of a packed batch."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

VOCABULARY = 256
HEAD_WIDTH = 64
_SHORT = 32  # On the CPU, segments up to this length share one call, since a call costs more than they do.


def attention_on_cuda(query, key, value, batch):
    """FlashAttention's kernel for varying lengths, as PyTorch ships it."""
    from torch.nn.attention.varlen import varlen_attn

    edges, longest = batch["cu_seq_lens_q"], batch["max_length_q"]
    return varlen_attn(query, key, value, edges, edges, longest, longest, window_size=(-1, 0))


def _causal(query, key, value):
    parts = (part.transpose(1, 2) for part in (query, key, value))
    return functional.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2)


def attention_on_cpu(query, key, value, batch):
    edges = batch["cu_seq_lens_q"].long()
    lengths = edges.diff()
    is_short = lengths <= _SHORT
    places = edges[:-1][is_short, None] + torch.arange(_SHORT)
    is_real = places < edges[1:][is_short, None]
    joined = torch.stack([query, key, value], dim=1)
    outputs = [_causal(*joined[places.clamp(max=len(query) - 1)].unbind(2))[is_real]] if is_short.any() else []
    positions = [places[is_real]]
    for segment, (start, stop) in zip(joined.split(lengths.tolist()), pairwise(edges.tolist()), strict=True):
        if stop - start > _SHORT:
            outputs.append(_causal(*segment[None].unbind(2))[0])
            positions.append(torch.arange(start, stop))
    return torch.cat(outputs)[torch.cat(positions).argsort()]


def rotated(heads, angles):
    first, second = heads.chunk(2, dim=-1)
    cos, sin = (part.to(heads.dtype) for part in angles)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.to_heads = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.from_heads = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, hidden, angles, batch):
        query, key, value = self.to_heads(hidden).view(len(hidden), 3, -1, HEAD_WIDTH).unbind(1)
        attend = attention_on_cuda if hidden.is_cuda else attention_on_cpu
        heads = attend(rotated(query, angles), rotated(key, angles), value.contiguous(), batch)
        hidden = hidden + self.from_heads(heads.flatten(1))
        return hidden + self.mlp(hidden)


class Model(nn.Module):
    def __init__(self, width, layers):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.layers = nn.ModuleList(Layer(width) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY))

    def forward(self, batch):
        """The summed loss of a batch that `hugging_face()` laid out."""
        positions = batch["position_ids"].flatten()
        speeds = 10_000 ** -torch.linspace(0, 1, HEAD_WIDTH // 2, device=positions.device)
        turns = positions[:, None, None] * speeds
        angles = turns.cos(), turns.sin()
        hidden = self.embedding(batch["input_ids"].flatten())
        for layer in self.layers:
            hidden = layer(hidden, angles, batch)
        logits = self.head(hidden)[:-1].float()
        return functional.cross_entropy(logits, batch["labels"].flatten()[1:], reduction="sum")
