"""What is measured, at which sizes, and with which goals."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

RANKS = 2
LEARNING_RATE = 1e-4
GPT_SIZES = {"layers": 4, "width": 384, "heads": 6, "vocabulary": 4096, "length": 128}
WIDE_SIZES = {"width": 256, "hidden": 102400, "outputs": 10}
PINN_SIZES = {"inputs": 2, "width": 128, "layers": 4}
TINY_SIZES = {"layers": 8, "width": 8}
ALEXNET_SIZES = {"width": 256, "classes": 10, "side": 224}
GPT2_SIZES = {"layers": 12, "width": 768, "heads": 12, "vocabulary": 50257, "length": 128}
# With a `shrink` above 1 it has that many times fewer channels, and one block a stage.
RESNET_SIZES = {"side": 224, "shrink": 1}
# These start from published weights.
FINE_TUNED = ("gpt2", "resnet")

WEIGHTS_FILE = "weights.safetensors"
DATA_FILE = "data.safetensors"


@dataclass(frozen=True)
class Workload:
    model: str
    axis: str  # dp, tp, pp, or zero3: dp with all the state split.
    sizes: dict[str, int] = field(hash=False)
    batch: int
    # The speed-up over the faster peer.
    goal: float | None = None
    clip_norm: float | None = None
    bf16: bool = False
    # For pinn: we write the Laplacian as gradients of gradients, not with `laplacian`.
    nested: bool = False
    micro_batches: int = 1
    # A run goes round this many different batches.
    batches: int = 4

    @property
    def name(self) -> str:
        return f"{self.model}-{self.axis}" + "-nested" * self.nested + "-bf16" * self.bf16

    @property
    def splits_batch(self) -> bool:
        return self.axis in ("dp", "zero3")

    @property
    def cut(self) -> int:
        """For pp: the first layer of the second stage. A GPT's first two are its embeddings."""
        if self.model == "alexnet":
            return 7
        return (self.sizes["layers"] + 1) // 2 + (2 if self.model == "gpt" else 0)

    @property
    def loss_tolerance(self) -> float:
        """In bfloat16 the systems round different values. In a trained model, AdamW's first steps
        move the loss far, and magnify rounding with it."""
        return 2e-3 if self.bf16 or self.model in FINE_TUNED else 1e-4

    def split_dimension(self, parameter: str) -> int | None:
        """Where Megatron's layout cuts a parameter, with weights stored as [out, in]."""
        layer, kind = parameter.split(".")[-2:]
        if self.axis == "tp" and layer in ("q", "k", "v", "up"):
            return 0
        if self.axis == "tp" and layer in ("proj", "down") and kind == "weight":
            return 1
        return None

    def resized(self, **changes: Any) -> Workload:
        """`changes` are of `batch`, `micro_batches` and the sizes."""
        batch = changes.pop("batch", self.batch)
        count = changes.pop("micro_batches", self.micro_batches) if self.axis == "pp" else 1
        sizes = {name: changes.get(name, size) for name, size in self.sizes.items()}
        return replace(self, sizes=sizes, batch=batch, micro_batches=count)

    def at(self, scale: str) -> Workload:
        return self if scale == USUAL else self.resized(**OTHER_SIZES[scale][self.model])


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("gpt", "dp", GPT_SIZES, batch=8, goal=2),
        Workload("gpt", "tp", GPT_SIZES, batch=8, goal=2),
        Workload("gpt", "zero3", GPT_SIZES, batch=8, goal=2),
        Workload("gpt", "pp", GPT_SIZES, batch=8, goal=2, micro_batches=4),
        Workload("wide", "dp", WIDE_SIZES, batch=32, goal=3, clip_norm=1.0),
        Workload("wide", "tp", WIDE_SIZES, batch=32, goal=1.5, clip_norm=1.0),
        Workload("pinn", "dp", PINN_SIZES, batch=4096, goal=3),
        Workload("pinn", "dp", PINN_SIZES, batch=4096, nested=True),
        Workload("tiny", "dp", TINY_SIZES, batch=8),
        Workload("tiny", "pp", TINY_SIZES, batch=8, goal=100, micro_batches=8),
        Workload("alexnet", "pp", ALEXNET_SIZES, 1024, goal=1.5, micro_batches=4, batches=1),
        Workload("gpt2", "dp", GPT2_SIZES, batch=4, goal=1.5),
        Workload("resnet", "dp", RESNET_SIZES, batch=8, goal=1.5),
        Workload("gpt", "dp", GPT_SIZES, batch=8, goal=1.5, bf16=True),
    )
}


def _gpt(*numbers: int, **more: int) -> dict[str, int]:
    return dict(zip(GPT_SIZES, numbers, strict=True)) | more


USUAL, TOY = "usual", "toy"
# What the peers split is even, since they cannot deal out anything else.
OTHER_SIZES: dict[str, dict[str, dict[str, int]]] = {
    "odd": {
        "gpt": _gpt(3, 330, 6, 3001, 101, batch=10, micro_batches=5),
        "wide": {"width": 201, "hidden": 77778, "outputs": 7, "batch": 26},
        "pinn": {"inputs": 3, "width": 77, "layers": 3, "batch": 3002},
        "tiny": {"layers": 7, "width": 5, "batch": 14, "micro_batches": 7},
        "alexnet": {"width": 108, "classes": 7, "side": 199, "batch": 606, "micro_batches": 6},
        "gpt2": {"length": 101, "batch": 2},
        "resnet": {"side": 199, "batch": 6},
    },
    "even": {
        "gpt": _gpt(2, 512, 8, 8192, 256, batch=4),
        "wide": {"width": 512, "hidden": 32768, "outputs": 16, "batch": 64},
        "pinn": {"width": 256, "layers": 3, "batch": 2048},
        "tiny": {"layers": 12, "width": 16, "batch": 16, "micro_batches": 4},
        "alexnet": {"width": 48, "side": 128, "batch": 2048},
        "gpt2": {"length": 256, "batch": 2},
        "resnet": {"side": 128, "batch": 16},
    },
    TOY: {
        "gpt": _gpt(2, 12, 2, 31, 5, batch=4, micro_batches=2),
        "wide": {"width": 5, "hidden": 34, "outputs": 3, "batch": 6},
        "pinn": {"width": 5, "layers": 2, "batch": 6},
        "tiny": {"layers": 3, "width": 3, "batch": 4, "micro_batches": 2},
        "alexnet": {"width": 3, "side": 33, "batch": 4, "micro_batches": 2},
        "gpt2": _gpt(1, 12, 2, 31, 5, batch=2),
        "resnet": {"side": 33, "shrink": 32, "batch": 2},
    },
}


def gpt_flops(workload: Workload) -> float:
    """Of a step's products, with attention's in full, as is usual."""
    layers, width, _, vocabulary, length = workload.sizes.values()
    per_token = layers * (12 * width + 2 * length) * width + vocabulary * width
    return 6.0 * workload.batch * length * per_token
