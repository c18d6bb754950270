"""What the GPU check runs. Each call of `packer` adds a case."""

from bench import workloads
from cases import OPTIMIZERS
from kernel_programs import BUILDERS, KernelProgram
from random_program import RandomProgram
from window_programs import WindowProgram

WINDOW_PROGRAMS = 6
RANDOM_PROGRAMS = 12
# Ranks beyond the machine's GPUs share one, which is slow.
MOST_RANDOM_RANKS = 3

TOY_SIZES = {
    "gpt": {"layers": 1, "width": 16, "heads": 2, "vocabulary": 32, "length": 8},
    "wide": {"width": 8, "hidden": 64, "outputs": 3},
    "tiny": {"layers": 2, "width": 8},
}
REAL_SIZES = {
    "gpt": workloads.GPT_SIZES,
    "wide": workloads.WIDE_SIZES,
    "tiny": workloads.TINY_SIZES,
}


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

    for model in REAL_SIZES:
        workload = workloads.WORKLOADS[f"{model}-dp"]
        packer.benchmark(workload, REAL_SIZES[model], toy=False)
        packer.benchmark(workload, TOY_SIZES[model], toy=True)
