"""Attention as models write it, in calls that PyTorch and this package share."""

import math
from dataclasses import dataclass

import numpy as np
import torch

import draws
import meshwright as mw
from meshwright.nn import functional
from support import normal

LOWEST = float(np.finfo(np.float32).min)


@dataclass
class Case:
    queries: int
    keys: int
    features: int
    value_features: int | None = None
    heads: int = 2
    key_heads: int | None = None
    causal: bool = False
    mask: str | None = None
    dropout: float = 0
    scale: float | None = None
    fused: bool = False  # q, k and v are slices of one tensor.
    wanted: str = "qkv"  # The gradients.

    def arrays(self, seed):
        """Their numbers fit in both 16-bit types."""
        heads = self.key_heads or self.heads
        value_features = self.value_features or self.features
        shapes = {
            "q": (2, self.queries, self.heads, self.features),
            "k": (2, self.keys, heads, self.features),
            "v": (2, self.keys, heads, value_features),
        }
        if self.fused:
            shapes = {"q": (2, self.queries, 3 * self.heads * self.features)}
        shapes["g"] = (2, self.queries, self.heads * value_features)
        return {
            name: (normal(*shape, seed=8 * seed + n) * 16).round().astype(np.float32) / 16
            for n, (name, shape) in enumerate(shapes.items())
        }

    def mask_array(self):
        query, key = np.ogrid[: self.queries, : self.keys]
        if self.mask == "padding":  # The second sample has no key at all.
            return key < np.reshape([self.keys - 19, 0], (2, 1, 1, 1))
        if self.mask == "window":
            return np.where(abs(query - key) < 9, 0, -np.inf).astype(np.float32)
        if self.mask == "left":  # The first queries see only the lowest float32.
            return np.where((key <= query) & (key >= 18), 0, LOWEST).astype(np.float32)
        if self.mask == "filled":
            return (key > query) | (query == 3)
        return normal(self.heads, self.queries, self.keys, dtype=np.float32) if self.mask else None

    def _heads(self, given):
        parts = given["q"].chunk(3, -1) if self.fused else [given[name] for name in "qkv"]
        if self.fused:
            parts = [each.reshape(2, self.queries, self.heads, -1) for each in parts]
        return [each.transpose(1, 2) for each in parts]

    def ours(self, given, mask):
        q, k, v = self._heads(given)
        if self.mask == "filled":
            scores = (q @ k.transpose(2, 3) / math.sqrt(self.features)).masked_fill(mask, -1e9)
            mixed = functional.softmax(scores, -1) @ v
        else:
            mixed = functional.scaled_dot_product_attention(
                q, k, v, mask, self.dropout, self.causal, self.scale
            )
        return mixed.transpose(1, 2).flatten(2)

    def theirs(self, given, stream):
        q, k, v = self._heads(given)
        k, v = (each.repeat_interleave(self.heads // each.shape[1], 1) for each in (k, v))
        scores = q @ k.transpose(2, 3) * (self.scale or self.features**-0.5)
        if self.mask:
            mask = torch.tensor(self.mask_array())
            if self.mask == "filled":
                scores = scores.masked_fill(mask, -1e9)
            else:
                scores = scores + (mask.double().log() if self.mask == "padding" else mask)
        if self.causal:
            scores = scores.masked_fill(torch.ones(scores.shape[2:]).triu(1) > 0, -math.inf)
        blind = (scores == -math.inf).all(-1, keepdim=True)
        weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
        if self.dropout:
            weights = weights * torch.tensor(
                draws.dropout_factors(scores.shape, self.dropout, stream)
            )
        return (weights @ v).transpose(1, 2).flatten(2)

    def variables(self):
        return "q" if self.fused else self.wanted


def expected_of(cases):
    """Each case's result and gradients, from PyTorch in float64."""
    results, streams = {}, 0
    for number, case in enumerate(cases):
        given = {
            name: torch.tensor(array, dtype=torch.float64, requires_grad=True)
            for name, array in case.arrays(number).items()
        }
        output = case.theirs(given, f"#{streams}")
        streams += case.dropout > 0
        output.backward(given["g"].detach())
        results[f"{number}.y"] = output.detach().numpy()
        results |= {f"{number}.d{name}": given[name].grad.numpy() for name in case.variables()}
    return results


def function_of(cases, **options):
    """One program that gives the same."""
    weights = [
        {name: mw.Parameter(array) for name, array in case.arrays(number).items()}
        for number, case in enumerate(cases)
    ]

    def everything():
        results = {}
        for number, (case, given) in enumerate(zip(cases, weights, strict=True)):
            output = case.ours(given, case.mask_array())
            names = case.variables()
            gradients = mw.grad(output, [given[name] for name in names], given["g"])
            results[f"{number}.y"] = output
            results |= {f"{number}.d{x}": each for x, each in zip(names, gradients, strict=True)}
        return results

    model = {f"c{n}{name}": each for n, own in enumerate(weights) for name, each in own.items()}
    return mw.function(everything, model=model, **options)
