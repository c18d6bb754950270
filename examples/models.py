"""The models of the demo, the tests and the benchmark, written for one device."""

from __future__ import annotations

import contextlib
import io
import itertools
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    """A pre-norm transformer block."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.head_size = width // heads
        self.norm1 = nn.LayerNorm(width)
        self.q = nn.Linear(width, width)
        self.k = nn.Linear(width, width)
        self.v = nn.Linear(width, width)
        self.proj = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        batch, length, _ = x.shape
        normed = self.norm1(x)
        q, k, v = (
            layer(normed).view(batch, length, -1, self.head_size).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.proj(mixed.transpose(1, 2).reshape(batch, length, -1))
        hidden = functional.gelu(self.up(self.norm2(x)), approximate="tanh")
        result: Tensor = x + self.down(hidden)
        return result


class Gpt(nn.Module):
    """A language model with a tied head. It returns its cross entropy."""

    def __init__(self, layers: int, width: int, heads: int, vocabulary: int, length: int) -> None:
        super().__init__()
        self.tok = nn.Embedding(vocabulary, width)
        self.pos = nn.Embedding(length, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        for table in (self.tok, self.pos):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        hidden = self.tok(x) + self.pos(torch.arange(x.shape[1], device=x.device))
        for block in self.blocks:
            hidden = block(hidden)
        logits = functional.linear(self.norm(hidden), self.tok.weight)
        return functional.cross_entropy(logits.flatten(0, 1), y.flatten())


class Wide(nn.Module):
    """An MLP whose step is bound by memory traffic. It returns its L1 loss."""

    def __init__(self, width: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.up = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)
        self.head = nn.Linear(width, outputs)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.l1_loss(self.head(self.down(self.up(x).relu()).relu()), y)


class Pinn(nn.Module):
    """A tanh MLP that is to solve Poisson's equation. It returns the residual's mean square."""

    def __init__(self, inputs: int, width: int, layers: int) -> None:
        super().__init__()
        sizes = [inputs, *[width] * layers, 1]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(sizes))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        u = x = x.detach().requires_grad_()
        *hidden, last = self.layers
        for layer in hidden:
            u = layer(u).tanh()
        (slopes,) = torch.autograd.grad(last(u).sum(), x, create_graph=True)
        curvatures = [
            torch.autograd.grad(slopes[:, i].sum(), x, create_graph=True)[0][:, i]
            for i in range(x.shape[1])
        ]
        return functional.mse_loss(sum(curvatures[1:], curvatures[0]), y[:, 0])


class Tiny(nn.Module):
    """A chain of small linear layers, whose step is pure overhead. It returns its MSE."""

    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(width, width) for _ in range(layers)))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.mse_loss(self.layers(x), y)


class Rows(nn.Module):
    """Deals all the elements of a batch out to rows of `width`, whatever samples they are of."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(-1, self.width)


class AlexNet(nn.Module):
    """AlexNet's layers with only three channels. It returns its cross entropy."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()

        def convolution(size: int, stride: int = 1) -> tuple[nn.Module, nn.Module]:
            return nn.Conv2d(3, 3, size, stride, padding=size // 2), nn.ReLU()

        self.layers = nn.Sequential(
            *(*convolution(11, stride=4), nn.MaxPool2d(2), *convolution(5), nn.MaxPool2d(2)),
            *(*convolution(3), *convolution(3), *convolution(3), nn.MaxPool2d(2)),
            *(Rows(width), nn.Linear(width, classes)),
        )

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(self.layers(x), y)


# Megatron's layout. PyTorch stores a linear layer's weight as [out, in].
GPT_TENSOR_PARALLEL = """
shard { match: "blocks.*.[qkv].weight"  spec: "tp, _" }
shard { match: "blocks.*.proj.weight"   spec: "_, tp" }
shard { match: "blocks.*.up.weight"     spec: "tp, _" }
shard { match: "blocks.*.down.weight"   spec: "_, tp" }
"""
WIDE_TENSOR_PARALLEL = """
shard { match: "up.weight"    spec: "tp, _" }
shard { match: "down.weight"  spec: "_, tp" }
"""
DATA_PARALLEL = """
shard { match: "x"  spec: "dp" }
shard { match: "y"  spec: "dp" }
"""


def export(
    model: nn.Module,
    inputs: dict[str, Tensor],
    path: Path,
    outputs: tuple[str, ...] = ("loss",),
    opset: int | None = None,
    symbolic_batch: bool = False,
) -> Path:
    """Writes `model` as ONNX. The exporter's optimizer would merge and rename parameters."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    batch = {0: torch.export.Dim("batch")}
    with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=opset,
            dynamic_shapes=[batch] * len(inputs) if symbolic_batch else None,
            optimize=False,
            verbose=False,
        )
    return path
