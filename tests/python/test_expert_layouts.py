"""Layouts that combine two kinds of parallelism take the collectives that an expert would write."""

import collections
import re

import numpy as np
import pytest

import meshwright as mw
from meshwright import nn
from meshwright.nn import functional

WIDTH, HEADS, SHARED_HEADS, VOCABULARY = 32, 4, 2, 4001


class Llama(nn.Layer):
    """One block with grouped heads and a fused gate, which predicts its own shifted input."""

    def __init__(self, mesh, tokens, between):
        self.mesh, self.tokens, self.between = mesh, tokens, between
        shared = WIDTH // HEADS * SHARED_HEADS
        self.table = nn.Embedding(VOCABULARY, WIDTH)
        self.norms = nn.LayerList([nn.LayerNorm(WIDTH) for _ in range(3)])
        self.q, self.k, self.v, self.gate_up, self.head = (
            nn.Linear(WIDTH, size, bias=False) for size in (WIDTH, shared, shared, 80, VOCABULARY)
        )
        self.out, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(40, WIDTH)
        for layer in (self.table, self.q, self.k, self.v, self.head):
            mw.shard_tensor(layer.weight, mesh, "tp, _")
        for layer in (self.out, self.down):
            mw.shard_tensor(layer.weight, mesh, "_, tp")

    def mark(self, x, spec):
        return mw.shard_tensor(x, self.mesh, spec) if spec else x

    def forward(self, x):
        x = self.mark(x, self.tokens)
        hidden = self.mark(self.table(x), self.between)
        normed = self.norms[0](hidden)
        q, k, v = (
            layer(normed).reshape(*x.shape, -1, WIDTH // HEADS).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        hidden = self.mark(hidden + self.out(mixed.transpose(1, 2).flatten(2)), self.between)
        gate, up = self.gate_up(self.norms[1](hidden)).chunk(2, -1)
        hidden = self.mark(hidden + self.down(functional.silu(gate) * up), self.between)
        logits = self.head(self.norms[2](hidden))
        return functional.cross_entropy(logits[:, :-1].flatten(0, 1), x[:, 1:].flatten())


def collectives(model, x):
    """Counts those of tensors with three dimensions or more, and the gathers of any."""
    trainer = mw.Trainer(model, mw.optim.SGD(lr=0.1))
    trainer.compile(x)
    found = re.findall(r": (\w+)[\w ]* over (\S+) of shape \[(.*?)\]", trainer.explain())
    return collections.Counter(
        (kind, axes, shape)
        for kind, axes, shape in found
        if shape.count(",") >= 2 or kind == "all_gather"
    )


@pytest.mark.parametrize("length", [8, 512])
def test_sequence_parallel_is_megatrons_at_any_length(length):
    model = Llama(mw.ProcessMesh("tp=2"), None, "?, tp")
    shape = f"2, {length}, {WIDTH}"
    assert collectives(model, np.zeros((2, length), np.int64)) == {
        ("all_gather", "tp", shape): 6,
        ("reduce_scatter", "tp", shape): 6,
    }


def test_a_ring_of_grouped_heads_inside_sequence_parallel():
    model = Llama(mw.ProcessMesh("cp=2, tp=2"), "_, cp", "_, cp*tp")
    assert collectives(model, np.zeros((3, 16), np.int64)) == {
        ("all_gather", "tp", f"3, 16, {WIDTH}"): 6,
        ("reduce_scatter", "tp", f"3, 16, {WIDTH}"): 6,
        ("halo", "cp", f"2, 3, {SHARED_HEADS}, 8, {WIDTH // HEADS}"): 4,
    }


def test_replicas_of_the_experts_keep_their_own_tokens():
    mesh = mw.ProcessMesh("dp=2, ep=2")
    first = nn.Linear(8, 8)
    experts = mw.shard_tensor(nn.Parameter(np.ones((4, 8, 8), np.float32)), mesh, "ep")

    def mixture(x):
        x = first(mw.shard_tensor(x, mesh, "dp*ep"))
        routes = (x[..., :4, None] > mw.arange(3)).astype("float32")
        tokens = mw.einsum("bsec,bsm->ebcm", routes, x)
        answers = mw.einsum("ebcm,emn->ebcn", tokens, experts).tanh()
        return mw.einsum("bsec,ebcn->bsn", routes, answers).square().mean()

    found = collectives(mixture, np.zeros((8, 64, 8), np.float32))
    assert found.pop(("all_reduce", "dp", "4, 8, 8")) == 1
    assert found == {("all_to_all", "ep", "4, 8, 3, 8"): 4}
