"""Compiles Megatron-LM's published runs from their shapes, and compares the predictions."""

from __future__ import annotations

import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import large_models
import meshwright as mw
from bench.checkpoints import tool
from large_models import as_heads, between_blocks
from meshwright import nn
from meshwright.nn import functional

NAME = "published"
# Megatron's H100 runs are said to overlap all communication.
WHAT_IF = {"a100": "", "h100": "what_if { hidden_collectives: true }"}


class UnfusedBlock(large_models.GptBlock):
    """Stores its attention's scores, as Megatron did in 2021."""

    def forward(self, x: mw.Tensor) -> mw.Tensor:
        q, k, v = as_heads(self.qkv(self.norm1(x)), 3 * self.head_size).chunk(3, -1)
        scores = (q @ k.transpose(2, 3)).named("scores") * self.head_size**-0.5
        positions = mw.arange(x.shape[1])
        weights = scores.masked_fill(positions[:, None] < positions, -1e4).softmax(-1)
        mixed = self.drop(weights) @ v
        x = between_blocks(x + self.drop(self.proj(mixed.transpose(1, 2).flatten(2))))
        hidden = functional.gelu(self.up(self.norm2(x)), approximate="tanh")
        return between_blocks(x + self.drop(self.down(hidden)))


class UnfusedGpt(large_models.Gpt):
    BLOCK_CLASS = "UnfusedBlock"
    # The compiler leaves attention as it is written if a plan marks its scores.
    RULE = 'shard { match: "scores"  spec: "dp, tp" }\n'

    def __init__(self, sizes: large_models.Sizes) -> None:
        super().__init__(sizes)
        self.blocks = nn.LayerList(UnfusedBlock(sizes) for _ in range(sizes.layers))


@dataclass(frozen=True)
class Run:
    cluster: str
    name: str
    heads: int
    width: int
    layers: int
    tp: int
    pp: int
    gpus: int
    batch: int
    tflops: float  # For each GPU, as published.
    micro_batch: int = 1
    layers_per_chunk: int = 0  # Of an interleaved schedule.
    sets_preset: bool = False

    @property
    def recomputes(self) -> bool:
        return self.cluster == "a100"

    @property
    def sizes(self) -> large_models.Sizes:
        vocabulary, sequence = (51200, 2048) if self.cluster == "a100" else (131072, 4096)
        return large_models.Sizes(
            *(self.layers, self.width, self.heads, self.heads, 4 * self.width),
            *(vocabulary, sequence, self.batch),
            dropout=0.1 if self.cluster == "a100" else 0.0,
        )

    @property
    def layout(self) -> large_models.Layout:
        dp = self.gpus // (self.tp * self.pp)
        per_stage = self.layers // self.pp
        return large_models.Layout(
            pp=self.pp,
            dp=dp,
            tp=self.tp,
            micro_batches=self.batch // (dp * self.micro_batch),
            virtual_stages=per_stage // (self.layers_per_chunk or per_stage),
            # Sequence parallelism and the distributed optimizer came after the A100 runs.
            zero=0 if self.cluster == "a100" else 1,
            sequence_parallel=self.cluster != "a100",
            recompute=self.recomputes,
        )

    @property
    def step_ms(self) -> float:
        """The published rate, turned back into a time with Megatron's count of operations."""
        sizes = self.sizes
        block = 24 * self.width**2 + 4 * sizes.sequence * self.width
        per_token = (4 if self.recomputes else 3) * self.layers * block
        per_token += 6 * self.width * sizes.vocabulary
        return 1e3 * per_token * self.batch * sizes.sequence / (self.gpus * self.tflops * 1e12)


# From Narayanan et al. 2021 (Table 1, with the repository's scripts) and Megatron-LM's README.
RUNS = (
    Run("a100", "1.7B", 24, 2304, 24, 1, 1, 32, 512, 137, 16),
    Run("a100", "3.6B", 32, 3072, 30, 2, 1, 64, 512, 138, 16),
    Run("a100", "7.5B", 32, 4096, 36, 4, 1, 128, 512, 142, 16),
    Run("a100", "18B", 48, 6144, 40, 8, 1, 256, 1024, 135, 8, sets_preset=True),
    Run("a100", "39B", 64, 8192, 48, 8, 2, 512, 1536, 138, 4),
    Run("a100", "76B", 80, 10240, 60, 8, 4, 1024, 1792, 140, 2, 5),
    Run("a100", "145B", 96, 12288, 80, 8, 8, 1536, 2304, 148, 2, 5),
    Run("a100", "310B", 128, 16384, 96, 8, 16, 1920, 2160, 155, 1, 3),
    Run("a100", "530B", 128, 20480, 105, 8, 35, 2520, 2520, 163, 1, 1),
    Run("a100", "1T", 160, 25600, 128, 8, 64, 3072, 3072, 163, 1),
    Run("h100", "1.7B", 16, 2048, 24, 1, 1, 48, 192, 408.8),
    Run("h100", "7.1B", 32, 4096, 30, 2, 1, 96, 192, 465.9, sets_preset=True),
    Run("h100", "16B", 48, 6144, 32, 4, 1, 192, 192, 489.1),
    Run("h100", "32B", 56, 7168, 48, 8, 1, 384, 192, 459.6),
    Run("h100", "70B", 64, 8192, 84, 8, 2, 768, 384, 419.7),
    Run("h100", "119B", 80, 10240, 92, 8, 4, 1536, 768, 420.5),
    Run("h100", "177B", 96, 12288, 96, 8, 6, 2304, 1152, 432.8),
    Run("h100", "314B", 128, 16384, 96, 8, 8, 3072, 1536, 474.4),
    Run("h100", "462B", 144, 18432, 112, 8, 16, 6144, 3072, 459.9),
)


def predicted_ms(run: Run, folder: Path) -> list[float]:
    """With Megatron's way to communicate, and with ours."""
    model, plan, cluster = folder / "model.mlir", folder / "plan.txtpb", folder / "cluster.txtpb"
    kind = UnfusedGpt if run.cluster == "a100" else large_models.Gpt
    large_models.write_model(kind, run.sizes, model)
    plan.write_text(large_models.expert_plan(kind, run.layout) + getattr(kind, "RULE", ""))
    cluster.write_text(f'base: "{run.cluster}"  {WHAT_IF[run.cluster]}')

    def on(description: Path | str, stem: str) -> float:
        report = folder / f"{stem}.json"
        flags = ("--target", "cuda", "--cluster", description, "--report", report)
        tool("dist-compile", model, "--plan", plan, *flags, "-o", folder / stem)
        return float(json.loads(report.read_text())["predicted_step_ms"])

    if not WHAT_IF[run.cluster]:
        return [on(run.cluster, "ours")] * 2
    with ThreadPoolExecutor() as pool:
        return list(pool.map(on, (cluster, run.cluster), ("theirs", "ours")))


def measure(folder: Path, rounds: int) -> str:
    folder.mkdir()
    lines = [
        f"{'run':12}{'GPUs':>6}{'published ms':>14}{'predicted ms':>14}{'error':>8}"
        f"{'without what_if':>17}"
    ]
    errors: dict[Run, list[float]] = {}
    for run in RUNS:
        predicted = predicted_ms(run, folder)
        theirs, ours = errors[run] = [each / run.step_ms - 1 for each in predicted]
        lines.append(
            f"{run.cluster} {run.name:7}{run.gpus:6}{run.step_ms:14.0f}{predicted[0]:14.0f}"
            f"{theirs:+8.1%}{ours:+17.1%}{'  sets the preset' if run.sets_preset else ''}"
        )
    for column, label in enumerate(("With", "Without")):
        every = {run: abs(each[column]) for run, each in errors.items()}
        others = [error for run, error in every.items() if not run.sets_preset]
        lines.append(
            f"{label} what_if the median error is {statistics.median(every.values()):.1%}, and "
            f"{statistics.median(others):.1%} over the runs that set no preset."
        )
    return "\n".join(lines)
