"""Any sharding of any tensor gives the one-device values and gradients."""

import numpy as np
import pytest

from random_program import RandomProgram

QUICK_SEEDS = 60
FULL_SEEDS = 1000
TOLERANCES = {"f32": 1e-4, "f64": 1e-11}


@pytest.mark.parametrize(
    "seed",
    [
        *range(QUICK_SEEDS),
        pytest.param(757, id="blocks-that-factor-in-two-ways"),
        *(pytest.param(seed, marks=pytest.mark.full) for seed in range(QUICK_SEEDS, FULL_SEEDS)),
    ],
)
def test_random_program_matches_pytorch(workspace, seed):
    element = "f32" if seed % 2 else "f64"
    program = RandomProgram(seed, element)
    outputs = workspace.run_mlir(program.text, program.inputs)
    assert outputs.keys() == program.outputs.keys()
    for name, expected in program.outputs.items():
        assert outputs[name].shape == expected.shape, name
        # The inputs are of size 1, so that is the scale of the rounding errors in a true zero.
        scale = max(np.linalg.norm(expected), np.sqrt(expected.size))
        error = np.linalg.norm(outputs[name] - expected)
        assert error <= TOLERANCES[element] * scale, f"{name} is off by {error}\n{program.text}"
