"""Calibrates this machine, and then compares predicted steps with measured ones."""

from __future__ import annotations

import dataclasses
import itertools
import json
import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import large_models
import meshwright as mw
from bench.checkpoints import tool
from large_models import Layout, Sizes
from meshwright import nn
from meshwright.nn import functional

NAME = "predictions"
GOAL = 0.2
RUN_SECONDS = 1.0
Arrays = dict[str, np.ndarray]


class Supervised(nn.Layer):
    def __init__(self, *layers: nn.Layer) -> None:
        self.layers = nn.Sequential(*layers)

    def forward(self, x: mw.Tensor, y: mw.Tensor) -> dict[str, mw.Tensor]:
        return {"loss": functional.cross_entropy(self.layers(x), y)}


class Poisson(Supervised):
    def forward(self, x: mw.Tensor, y: mw.Tensor) -> dict[str, mw.Tensor]:
        return {"loss": (mw.laplacian(self.layers(x), x, batch_dims=1)[:, 0] - y).square().mean()}


def perceptron(activation: Callable[[], nn.Layer], *sizes: int) -> list[nn.Layer]:
    pairs = itertools.pairwise(sizes)
    return [layer for pair in pairs for layer in (nn.Linear(*pair), activation())][:-1]


def convolutions() -> Supervised:
    return Supervised(
        *(nn.Conv2d(3, 24, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(24, 48, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(48, 96, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(96 * 5 * 5, 10)),
    )


def features(*shape: int) -> Arrays:
    random = np.random.default_rng(0)
    return {"x": random.standard_normal(shape, np.float32), "y": random.integers(0, 8, shape[0])}


def tokens(sizes: Sizes) -> Arrays:
    random = np.random.default_rng(0)
    return {
        name: random.integers(0, sizes.vocabulary, (sizes.batch, sizes.sequence)) for name in "xy"
    }


GPT = Sizes(4, 320, 4, 4, 1280, 3000, 160, 4)
LLAMA = Sizes(2, 256, 8, 2, 704, 2000, 384, 2)
MODELS: dict[str, Callable[[], tuple[nn.Layer, Arrays]]] = {
    "gpt": lambda: (large_models.Gpt(GPT), tokens(GPT)),
    "llama": lambda: (large_models.Llama(LLAMA), tokens(LLAMA)),
    "wide": lambda: (Supervised(*perceptron(nn.ReLU, 200, 50000, 200, 10)), features(24, 200)),
    "mlp": lambda: (Supervised(*perceptron(nn.GELU, *[600] * 6, 10)), features(400, 600)),
    "small": lambda: (Supervised(*perceptron(nn.Tanh, *[72] * 4, 10)), features(48, 72)),
    "tiny": lambda: (Supervised(*perceptron(nn.ReLU, *[12] * 7)), features(16, 12)),
    "cnn": lambda: (convolutions(), features(48, 3, 40, 40)),
    "pinn": lambda: (Poisson(*perceptron(nn.Tanh, 3, 96, 96, 96, 1)), features(3000, 3)),
}

ONE = "optimizer { adamw { lr: 1e-4 } }\n"
DP = ONE + 'mesh: "dp=2" shard { match: "[xy]" spec: "dp" }\n'
TP = ONE + 'mesh: "tp=2" shard { match: "layers.0.weight" spec: "tp, _" }\n'
PP = ONE + 'mesh: "pp=2" pipeline { axis: "pp" micro_batches: 4 schedule: "1f1b" }\n'


def expert(kind: type[large_models.Gpt | large_models.Llama], layout: Layout) -> str:
    return large_models.expert_plan(kind, dataclasses.replace(layout, precision="f32"))


PAIRS = (
    ("gpt", "one rank", ONE),
    ("gpt", "dp=2", DP),
    ("gpt", "tp=2", expert(large_models.Gpt, Layout(tp=2))),
    ("gpt", "pp=2", PP),
    ("gpt", "dp=2, tp=2", expert(large_models.Gpt, Layout(dp=2, tp=2))),
    (
        "llama",
        "ZeRO 3, recomputed",
        expert(large_models.Llama, Layout(dp=2, zero=3, recompute=True)),
    ),
    ("llama", "dp=2, bf16", DP + 'precision: "bf16"'),
    ("wide", "dp=2", DP),
    ("wide", "tp=2", TP),
    ("wide", "ZeRO 2", DP + 'zero { axis: "dp" stage: 2 }'),
    ("mlp", "dp=2", DP),
    ("mlp", "pp=2, zb-h1", PP.replace("1f1b", "zb-h1")),
    ("small", "one rank", ONE),
    ("small", "dp=2", DP),
    ("tiny", "dp=2", DP),
    ("tiny", "pp=2", PP),
    ("cnn", "dp=2", DP),
    ("cnn", "pp=2", PP),
    ("pinn", "one rank", ONE),
    ("pinn", "dp=2", DP),
)


def write_model(name: str, folder: Path) -> None:
    model, batch = MODELS[name]()
    folder.mkdir(parents=True)
    mw.function(model).save_mlir(folder / "model.mlir", **batch)
    save_file(batch, folder / "data.safetensors")


def predicted_and_measured_ms(folder: Path, plan: str) -> tuple[float, float]:
    program, report, metrics = folder / "program", folder / "report.json", folder / "metrics.jsonl"
    (folder / "plan.txtpb").write_text(plan)
    inputs = (folder / "model.mlir", "--plan", folder / "plan.txtpb", "--cluster", "local")
    tool("dist-compile", *inputs, "-o", program, "--report", report)
    predicted = json.loads(report.read_text())["predicted_step_ms"]
    steps = min(max(int(1e3 * RUN_SECONDS / predicted), 7), 50_000)
    data = folder / "data.safetensors"
    tool("dist-run", program, "--data", data, f"--steps={steps}", "--metrics", metrics)
    times = [json.loads(line)["step_ms"] for line in metrics.read_text().splitlines()]
    return predicted, statistics.median(times[2:])


def measure(folder: Path, rounds: int) -> str:
    for name in MODELS:
        write_model(name, folder / name)
    tool("dist-compile", "--calibrate")
    lines = [f"{'model':8}{'layout':20}{'predicted ms':>14}{'measured ms':>14}{'error':>8}"]
    errors = []
    for name, layout, plan in PAIRS:
        predicted, measured = predicted_and_measured_ms(folder / name, plan)
        error = predicted / measured - 1
        errors.append(abs(error))
        lines.append(f"{name:8}{layout:20}{predicted:14.4g}{measured:14.4g}{error:+8.0%}")
    lines.append(
        f"{sum(error <= GOAL for error in errors)} of {len(errors)} are within {GOAL:.0%}. "
        f"The median error is {statistics.median(errors):.0%}, and the largest {max(errors):.0%}."
    )
    return "\n".join(lines)
