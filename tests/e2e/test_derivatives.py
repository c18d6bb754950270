"""Every differentiable op's derivatives, up to the third, against finite differences in float64."""

import re

import numpy as np
import pytest

from derivative_cases import CASES, SHARDED_CASES, elementwise
from derivative_program import Program, Subject, with_types

MODES = ("reverse", "forward", "mixed", "batched")
ON_THE_GPU = ("expm1", "erfc", "pow", "dot", "gather", "reduce_prod", "softmax")

# What finite differences cannot see: a gradient that is cut, and one that passes through float32.
CUT_AND_NARROWED = """func.func @main() {
  %x = nn.input "x" : <3>
  %fixed = nn.stop_gradient %x : <3>
  %narrow = nn.convert %x : <3> -> tensor<3xf32>
  %curved = nn.exp %narrow : tensor<3xf32>
  %wide = nn.convert %curved : tensor<3xf32> -> <3>
  %y = nn.mul %wide, %fixed : <3>
  %first = nn.grad %y : <3> wrt %x : <3>
  %second = nn.jvp %first : <3> wrt %x along %fixed : <3>
  %third = nn.grad %second : <3> wrt %x : <3>
  nn.output "first" %first : <3>
  nn.output "second" %second : <3>
  nn.output "third" %third : <3>
  return
}"""


def assert_derivatives_hold(workspace, cases, modes, seed=0):
    program = Program(seed)
    for name, case in cases.items():
        subject = Subject(program, name, case)
        for mode in modes:
            getattr(subject, mode)()
    faults = program.faults(workspace)
    assert not faults, "\n".join(faults)


def test_every_differentiable_op_has_a_case(workspace):
    listed = [line.split() for line in workspace.tool("dist-opt", "--list-ops").splitlines()]
    differentiable = {name for name, *interfaces in listed if "Differentiable" in interfaces}
    assert {"nn.add", "dist.shard"} <= differentiable
    # It has no float64 and no second derivative. test_attention.py compares its first with PyTorch.
    differentiable.remove("nn.tiled_attention")
    texts = [CUT_AND_NARROWED, *(case.text for case in (CASES | SHARDED_CASES).values())]
    used = set(re.findall(r"= ((?:nn|dist)\.\w+)", "\n".join(texts)))
    assert not differentiable - used, "add a case for each of these to derivative_cases.py"


@pytest.mark.parametrize(
    "mode", ["reverse", "forward", "batched", pytest.param("mixed", marks=pytest.mark.full)]
)
def test_derivatives(workspace, mode):
    assert_derivatives_hold(workspace, CASES, [mode])


def test_a_wrong_derivative_is_noticed(workspace):
    with pytest.raises(AssertionError) as failure:
        assert_derivatives_hold(workspace, {"cut": elementwise("stop_gradient")}, MODES)
    for label in ("reverse 1", "forward 1", "reverse jacobian", "forward jacobian"):
        assert f"cut, {label}:" in str(failure.value)


def test_derivatives_through_shardings(workspace):
    assert_derivatives_hold(workspace, SHARDED_CASES, MODES)


def test_derivatives_on_the_gpu(gpu):
    assert_derivatives_hold(gpu, {name: CASES[name] for name in ON_THE_GPU}, ["mixed"])


@pytest.mark.full
@pytest.mark.parametrize("mode", MODES)
def test_all_derivatives_on_the_gpu(gpu, mode):
    assert_derivatives_hold(gpu, CASES | SHARDED_CASES, [mode], seed=1)


def test_cut_and_narrowed_gradients(workspace):
    x = np.array([-1, 0.5, 2])
    outputs = workspace.run_mlir(with_types(CUT_AND_NARROWED), {"x": x})
    for name, power in (("first", 1), ("second", 2), ("third", 2)):
        np.testing.assert_allclose(outputs[name], np.exp(x) * x**power, rtol=1e-6, err_msg=name)
