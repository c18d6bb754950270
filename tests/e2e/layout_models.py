"""Models whose layouts need more than a split batch or split columns."""

import torch
from torch import nn
from torch.nn import functional


class FusedBlock(nn.Module):
    """A transformer block with one weight for q, k and v, and one for the gate and the values."""

    def __init__(self, width, heads, hidden):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.proj = nn.Linear(width, width)
        self.gate_up = nn.Linear(width, 2 * hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, x, y):
        q, k, v = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in self.qkv(x).chunk(3, dim=-1)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.proj(mixed.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(x).chunk(2, dim=-1)
        return functional.mse_loss(x + self.down(functional.silu(gate) * up), y)


class MaskedAttention(nn.Module):
    """Attention with a learned bias, and a mask that hides some keys."""

    def __init__(self, width, length):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.bias = nn.Parameter(torch.randn(length, length))

    def forward(self, x, y):
        q, k, v = (layer(x)[:, None] for layer in (self.q, self.k, self.v))
        mask = torch.where((y[..., 0] > -0.8)[:, None, None], self.bias, -torch.inf)
        return functional.mse_loss(functional.scaled_dot_product_attention(q, k, v, mask)[:, 0], y)


class Experts(nn.Module):
    """A top-2 mixture. Each sample has `capacity` places at each expert, and drops what is left."""

    def __init__(self, width, hidden, experts, capacity):
        super().__init__()
        self.capacity = capacity
        self.embed = nn.Linear(width, width)
        self.router = nn.Linear(width, experts, bias=False)
        self.up = nn.Parameter(torch.randn(experts, width, hidden) / width**0.5)
        self.up_bias = nn.Parameter(torch.randn(experts, hidden))
        self.down = nn.Parameter(torch.randn(experts, hidden, width) / hidden**0.5)

    def forward(self, x, y):
        x = self.embed(x)
        weights, chosen = self.router(x).softmax(-1).topk(2)
        picks = (chosen[..., None] == torch.arange(len(self.up))).to(x.dtype)
        routed = picks.sum(2)
        places = routed.cumsum(1)[..., None] - 1 == torch.arange(self.capacity)
        dispatch = routed[..., None] * places.to(x.dtype)
        combine = (picks * weights[..., None]).sum(2)[..., None] * dispatch
        tokens = torch.einsum("bsec,bsm->ebcm", dispatch, x)
        hidden = torch.einsum("ebcm,emh->ebch", tokens, self.up) + self.up_bias[:, None, None]
        answers = torch.einsum("ebch,ehm->ebcm", hidden.tanh(), self.down)
        return functional.mse_loss(x + torch.einsum("bsec,ebcm->bsm", combine, answers), y)
