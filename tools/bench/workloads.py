"""What is measured, and the files through which the three systems share it."""

from __future__ import annotations

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

RANKS = 2
LEARNING_RATE = 1e-4
GPT_SIZES = {"layers": 4, "width": 384, "heads": 6, "vocabulary": 4096, "length": 128}
WIDE_SIZES = {"width": 256, "hidden": 102400, "outputs": 10}
PINN_SIZES = {"inputs": 2, "width": 128, "layers": 4}
TINY_SIZES = {"layers": 8, "width": 8}
ALEXNET_SIZES = {"width": 256, "classes": 10}
IMAGE_SHAPE = (3, 224, 224)
# What the convolutions leave of an image.
IMAGE_FEATURES = 3 * 7 * 7

WEIGHTS_FILE = "weights.safetensors"
DATA_FILE = "data.safetensors"


@dataclass(frozen=True)
class Workload:
    model: str
    axis: str  # dp, tp, pp, or zero3: dp with all the state split.
    batch: int
    warmup_steps: int
    timed_steps: int
    clip_norm: float | None = None
    # For pinn: we write the Laplacian as gradients of gradients, not with `laplacian`.
    nested: bool = False
    # For pp: the first layer of the second stage.
    cut: int = 0
    micro_batches: int = 1
    # A run goes round this many different batches.
    batches: int = 4

    @property
    def name(self) -> str:
        return f"{self.model}-{self.axis}" + ("-nested" if self.nested else "")

    @property
    def steps(self) -> int:
        return self.warmup_steps + self.timed_steps

    @property
    def splits_batch(self) -> bool:
        return self.axis in ("dp", "zero3")

    def split_dimension(self, parameter: str) -> int | None:
        """Where Megatron's layout cuts a parameter, with weights stored as [out, in]."""
        layer, kind = parameter.split(".")[-2:]
        if self.axis == "tp" and layer in ("q", "k", "v", "up"):
            return 0
        if self.axis == "tp" and layer in ("proj", "down") and kind == "weight":
            return 1
        return None


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("gpt", "dp", batch=8, warmup_steps=3, timed_steps=12),
        Workload("gpt", "tp", batch=8, warmup_steps=3, timed_steps=12),
        Workload("gpt", "zero3", batch=8, warmup_steps=3, timed_steps=12),
        Workload("gpt", "pp", batch=8, warmup_steps=3, timed_steps=12, cut=4, micro_batches=4),
        Workload("wide", "dp", batch=32, warmup_steps=3, timed_steps=12, clip_norm=1.0),
        Workload("wide", "tp", batch=32, warmup_steps=3, timed_steps=12, clip_norm=1.0),
        Workload("pinn", "dp", batch=4096, warmup_steps=5, timed_steps=25),
        Workload("pinn", "dp", batch=4096, warmup_steps=5, timed_steps=25, nested=True),
        Workload("tiny", "dp", batch=8, warmup_steps=100, timed_steps=1000),
        Workload("tiny", "pp", batch=8, warmup_steps=50, timed_steps=250, cut=4, micro_batches=8),
        Workload(
            "alexnet", "pp", 1024, warmup_steps=2, timed_steps=5, cut=7, micro_batches=4, batches=1
        ),
    )
}


@dataclass
class Turn:
    """One run from the initial weights, with an entry per step."""

    losses: list[float] = field(default_factory=list)
    step_ms: list[float] = field(default_factory=list)

    def median_ms(self, workload: Workload) -> float:
        return statistics.median(self.step_ms[workload.warmup_steps :])

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, path: Path) -> Turn:
        return cls(**json.loads(path.read_text()))
