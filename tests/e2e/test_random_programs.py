"""Any sharding of any tensor gives the one-device values and gradients."""

import pytest

import oracle
from random_program import RandomProgram

QUICK_SEEDS = 60
FULL_SEEDS = 1000


@pytest.mark.parametrize(
    "seed",
    [
        *range(QUICK_SEEDS),
        pytest.param(757, id="blocks-that-factor-in-two-ways"),
        *(pytest.param(seed, marks=pytest.mark.full) for seed in range(QUICK_SEEDS, FULL_SEEDS)),
    ],
)
def test_random_program_matches_pytorch(workspace, seed):
    program = RandomProgram(seed, "f32" if seed % 2 else "f64")
    oracle.assert_program_matches(workspace.run_mlir(program.text, program.inputs), program)
