"""What the GPU check runs. Each call of `packer` adds a case."""

from dataclasses import dataclass

from bench import workloads
from cases import OPTIMIZERS
from kernel_programs import BUILDERS, KernelProgram
from random_program import RandomProgram
from window_programs import WindowProgram

WINDOW_PROGRAMS = 6
RANDOM_PROGRAMS = 12
# Ranks beyond the machine's GPUs share one, which is slow.
MOST_RANDOM_RANKS = 3


@dataclass(frozen=True)
class Benchmark:
    name: str
    module: str  # A class of examples/models.py.
    sizes: dict
    toy_sizes: dict
    batch: int
    timed_steps: int = 200
    clip_norm: float | None = None
    precision: str = "f32"
    compiles: bool = False  # PyTorch uses torch.compile.
    goal: float | None = None  # For PyTorch's time over ours.


GPT2_SIZES = {"layers": 12, "width": 768, "heads": 12, "vocabulary": 50257, "length": 1024}
TOY_GPT = {"layers": 1, "width": 16, "heads": 2, "vocabulary": 32, "length": 8}
BENCHMARKS = [
    Benchmark(
        "gpt2",
        "Gpt",
        GPT2_SIZES,
        {**TOY_GPT, "vocabulary": 257},
        batch=16,
        timed_steps=50,
        clip_norm=1.0,
        precision="bf16",
        compiles=True,
        goal=1,
    ),
    Benchmark(
        "pinn", "Pinn", workloads.PINN_SIZES, {"inputs": 2, "width": 8, "layers": 2}, 4096, goal=3
    ),
    Benchmark("gpt", "Gpt", workloads.GPT_SIZES, TOY_GPT, 8),
    Benchmark(
        "wide",
        "Wide",
        workloads.WIDE_SIZES,
        {"width": 8, "hidden": 64, "outputs": 3},
        32,
        clip_norm=1.0,
    ),
    Benchmark("tiny", "Tiny", workloads.TINY_SIZES, {"layers": 2, "width": 8}, 8),
]


def add_cases(packer):
    sgd, adamw = OPTIMIZERS["sgd"], OPTIMIZERS["adamw"]
    for name in BUILDERS:
        packer.program(f"{name}-f32", KernelProgram(name, "f32"))
    for name in ("maths", "rows", "matmuls"):
        packer.program(f"{name}-f64", KernelProgram(name, "f64"))
    for seed in range(WINDOW_PROGRAMS):
        packer.program(f"windows-{seed}", WindowProgram.drawn(seed, "f32" if seed else "f64"))

    packer.training("cnn", "", sgd)
    packer.training("gpt-small", "", sgd)
    packer.training("gpt-small", "", adamw, "--no-cuda-graph")
    packer.training("gpt-uneven", "", adamw)
    packer.training("gpt-tall", "", adamw)
    packer.training("gpt-tall", "", sgd, precision="bf16")
    packer.training("gpt-small", "", sgd, precision="f16")
    packer.training("wide", "", adamw)
    packer.training("tiny", "", sgd)
    packer.bad_index("gpt-small", "x", 4321)

    packer.training("cnn", "dp=2", adamw)
    packer.training("gpt-small", "dp=2", adamw)
    packer.training("gpt-small", "tp=2", sgd, "--no-cuda-graph")
    packer.training("gpt-uneven", "tp=2", adamw)
    packer.training("gpt-uneven", "dp=2, tp=2", adamw)
    stages = 'pipeline { axis: "pp" micro_batches: 4 } '
    packer.training("gpt-ragged", "pp=2", sgd, more=stages + 'recompute: "blocks.*"')
    packer.training("gpt-ragged", "pp=2, dp=2", adamw, more=stages + "zero { stage: 3 }")

    for seed in range(RANDOM_PROGRAMS):
        program = RandomProgram(seed, "f32" if seed % 2 else "f64")
        if program.world_size <= MOST_RANDOM_RANKS:
            packer.program(f"random-{seed}", program)

    for benchmark in BENCHMARKS:
        packer.benchmark(benchmark, toy=False)
        packer.benchmark(benchmark, toy=True)
