"""The models, layouts and optimizers that the tests combine."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import layout_models
import models
import oracle
from oracle import Optimizer

STEPS = 10
# The emulated GPU is slow.
GPU_STEPS = 3
LOSS = 'loss { output: "loss" }\n'
OPTIMIZERS = {
    "sgd": Optimizer("sgd", lr=0.1),
    "momentum": Optimizer("sgd", lr=0.02, momentum=0.9),
    "adamw": Optimizer("adamw", lr=1e-3, clip_norm=1.0),
    # Passes through the warm-up, the decay and beyond the schedule's end.
    "cosine": Optimizer("adamw", 2e-3, weight_decay=0.1, clip_norm=0.5, cosine_steps=8, warmup=2),
}


@dataclass
class Case:
    """A module, its export, and a different batch for each step."""

    module: nn.Module
    batches: list[dict[str, np.ndarray]]
    tensor_parallel: str
    onnx: Path | None = None

    @property
    def data(self):
        return {name: np.concatenate([b[name] for b in self.batches]) for name in self.batches[0]}

    def layout(self, mesh):
        """Marks the inputs for an axis `dp` and the weight matrices for an axis `tp`."""
        plan = f'mesh: "{mesh}"\n' if mesh else ""
        if "dp" in mesh:
            plan += "".join(f'shard {{ match: "{name}" spec: "dp" }}\n' for name in self.batches[0])
        return plan + (self.tensor_parallel if "tp" in mesh else "")

    def plan(self, mesh, optimizer):
        return self.layout(mesh) + LOSS + optimizer.plan()

    def reference(self, optimizer, steps=STEPS, **options):
        return oracle.train(self.module, self.batches[:steps], optimizer, **options)

    def export(self, path, **options):
        inputs = {name: torch.from_numpy(value) for name, value in self.batches[0].items()}
        self.onnx = models.export(self.module.eval(), inputs, path, **options)
        return self


def random_batches(**shapes):
    return [
        {name: torch.randn(shape).numpy() for name, shape in shapes.items()} for _ in range(STEPS)
    ]


def gpt(layers, width, heads, vocabulary, batch, length):
    tokens = torch.randint(vocabulary, (STEPS, batch, length + 1)).numpy()
    batches = [{"x": rows[:, :-1].copy(), "y": rows[:, 1:].copy()} for rows in tokens]
    module = models.Gpt(layers, width, heads, vocabulary, length)
    return Case(module, batches, models.GPT_TENSOR_PARALLEL)


def ragged_gpt():
    """Its samples have different numbers of labels, and two of them have none."""
    case = gpt(layers=2, width=16, heads=2, vocabulary=23, batch=8, length=6)
    for batch in case.batches:
        for labels, count in zip(batch["y"], (1, 6, 3, 4, 0, 0, 5, 2), strict=True):
            labels[count:] = -100
    return case


def wide(width, hidden, outputs, batch):
    batches = random_batches(x=(batch, width), y=(batch, outputs))
    return Case(models.Wide(width, hidden, outputs), batches, models.WIDE_TENSOR_PARALLEL)


def sequences(module, *shape):
    return Case(module, random_batches(x=shape, y=shape), "")


def tiny():
    return Case(models.Tiny(layers=8, width=8), random_batches(x=(8, 8), y=(8, 8)), "")


def predictor():
    """Has no loss of its own."""
    module = nn.Sequential()
    for name, layer in (("up", nn.Linear(6, 22)), ("act", nn.Tanh()), ("down", nn.Linear(22, 5))):
        module.add_module(name, layer)
    return Case(module, random_batches(x=(7, 6)), models.WIDE_TENSOR_PARALLEL)


class Cnn(nn.Module):
    """Has each kind of convolution and pool. It returns its MSE."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 6, 3, padding=1)
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.second = nn.Conv2d(6, 8, (3, 2), padding=(2, 1), dilation=2)
        self.up = nn.ConvTranspose2d(8, 4, 3, stride=2, padding=1, output_padding=1, groups=2)
        self.smooth = nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False)
        self.head = nn.Linear(4, 3)

    def forward(self, x, y):
        hidden = self.second(self.pool(self.first(x).relu())).tanh()
        hidden = self.smooth(self.up(hidden)).sin()
        pooled = nn.functional.adaptive_avg_pool2d(hidden, 1)
        return nn.functional.mse_loss(self.head(pooled.flatten(1)), y)


BUILDERS = {
    "gpt-even": lambda: gpt(layers=2, width=64, heads=4, vocabulary=128, batch=4, length=16),
    "gpt-small": lambda: gpt(layers=1, width=64, heads=4, vocabulary=128, batch=4, length=16),
    # Nothing divides by two or fills a vector register.
    "gpt-uneven": lambda: gpt(layers=2, width=33, heads=3, vocabulary=101, batch=3, length=13),
    # Some ranks get no sample, and some no head.
    "gpt-sparse": lambda: gpt(layers=1, width=20, heads=1, vocabulary=37, batch=1, length=40),
    "gpt-ragged": ragged_gpt,
    # Enough tokens for a GPU to sum them in bands, and classes that it pads.
    "gpt-tall": lambda: gpt(layers=1, width=32, heads=2, vocabulary=259, batch=65, length=16),
    "gpt-real": lambda: gpt(layers=4, width=384, heads=6, vocabulary=4096, batch=8, length=128),
    "wide": lambda: wide(width=24, hidden=301, outputs=10, batch=6),
    "wide-real": lambda: wide(width=256, hidden=102400, outputs=10, batch=32),
    "fused": lambda: sequences(layout_models.FusedBlock(24, heads=4, hidden=20), 2, 7, 24),
    "masked": lambda: sequences(layout_models.MaskedAttention(6, length=9), 2, 9, 6),
    "experts": lambda: sequences(layout_models.Experts(6, 10, experts=4, capacity=5), 4, 9, 6),
    "tiny": tiny,
    "tiny-symbolic": tiny,
    "predictor": predictor,
    "cnn": lambda: Case(Cnn(), random_batches(x=(3, 3, 13, 10), y=(3, 3)), ""),
}
EXPORT_OPTIONS = {
    "tiny-symbolic": {"symbolic_batch": True},
    "predictor": {"outputs": ("prediction",)},
}


def build_case(name):
    torch.manual_seed(0)
    return BUILDERS[name]()


def exporter(folder):
    """A function from a case's name to the case, which exports each into `folder` once."""

    @functools.cache
    def exported(name):
        return build_case(name).export(folder / f"{name}.onnx", **EXPORT_OPTIONS.get(name, {}))

    return exported


def combination(name, mesh, optimizer, is_quick):
    label = f"{name}-{mesh.replace('=', '').replace(', ', '_') or 'one_rank'}-{optimizer}"
    return pytest.param(name, mesh, optimizer, id=label, marks=[] if is_quick else pytest.mark.full)
