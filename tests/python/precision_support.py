"""A small GPT in both libraries, and measures of rounding error."""

import sys

import numpy as np
import torch

import meshwright as mw
from harness import ROOT
from meshwright import nn
from meshwright.nn import functional

sys.path.insert(0, str(ROOT / "examples"))
import models

TORCH_TYPES = {"bf16": torch.bfloat16, "f16": torch.float16}
# The distance from 1 to the next number.
EPSILONS = {"bf16": 2.0**-7, "f16": 2.0**-10}
SIZES = {"layers": 2, "width": 32, "heads": 2, "vocabulary": 48, "length": 16}
BY_ROWS = 'shard { match: "x" spec: "dp" }'
BY_HEADS = "".join(
    f'shard {{ match: "blocks.*.{name}.weight" spec: "{spec}" }}'
    for names, spec in ((("q", "k", "v", "up"), "tp, _"), (("proj", "down"), "_, tp"))
    for name in names
)


class Block(nn.Layer):
    def __init__(self, width, heads):
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.q, self.k, self.v, self.proj = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        normed = self.norm1(x)
        q, k, v = (
            layer(normed).reshape(*x.shape[:2], self.heads, -1).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.proj(mixed.transpose(1, 2).reshape(x.shape))
        return x + self.down(functional.gelu(self.up(self.norm2(x)), approximate="tanh"))


class Gpt(nn.Layer):
    """The same as `models.Gpt`."""

    def __init__(self, layers, width, heads, vocabulary, length):
        self.tok, self.pos = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.blocks = nn.ModuleList([Block(width, heads) for _ in range(layers)])
        self.norm = nn.LayerNorm(width)

    def forward(self, x, y):
        hidden = self.tok(x) + self.pos(mw.arange(x.shape[1]))
        for block in self.blocks:
            hidden = block(hidden)
        logits = functional.linear(self.norm(hidden), self.tok.weight)
        return functional.cross_entropy(logits.flatten(0, 1), y.flatten())


def torch_gpt(seed=0, **sizes):
    torch.manual_seed(seed)
    return models.Gpt(**(SIZES | sizes))


def gpt_like(module, **sizes):
    model = Gpt(**(SIZES | sizes))
    model.load_state_dict(module.state_dict())
    return model


def tokens(steps, seed=0, rows=8):
    """Batches in which a token mostly follows from the one before, so that the loss falls."""
    generator = np.random.default_rng(seed)
    moves = generator.choice([1, 2, 5], (steps, rows, SIZES["length"] + 1), p=[0.7, 0.2, 0.1])
    moves[..., 0] = generator.integers(SIZES["vocabulary"], size=(steps, rows))
    text = moves.cumsum(-1) % SIZES["vocabulary"]
    return [(each[:, :-1].copy(), each[:, 1:].copy()) for each in text]


def torch_gradients(module, batch, precision=None, scale=1024.0):
    module.zero_grad()
    with torch.autocast("cpu", TORCH_TYPES.get(precision), enabled=precision is not None):
        loss = module(*map(torch.tensor, batch))
    (loss * scale).backward()
    return {
        name: value.grad.double().numpy() / scale
        for name, value in module.named_parameters()
        if value.grad is not None
    }


def updates(trainer, batch):
    """What one step takes from each weight."""
    before = trainer.state_dict()
    trainer.train_batch(*batch)
    return {
        name: before[name] - value.astype(np.float64)
        for name, value in trainer.state_dict().items()
    }


def distance(actual, expected):
    """Between dictionaries of arrays, as a share of the second's norm."""
    squares = sum(np.square(actual[name] - value).sum() for name, value in expected.items())
    return np.sqrt(squares / sum(np.square(value).sum() for value in expected.values()))
