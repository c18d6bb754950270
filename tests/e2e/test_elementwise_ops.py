"""The ops of elementwise_ops.py against PyTorch, with two derivatives, on two uneven shards."""

import numpy as np
import pytest
import torch

from elementwise_ops import OPS

SIZE = 21
PLAN = 'mesh: "dp=2"  shard { match: "*.a" spec: "dp" }'
# These take or give other types, or cut the gradient, and have tests of their own.
OTHERS = "and or not compare select convert stop_gradient sample threefry check_index"


def derivatives_in_mlir(name, operands, element):
    """Differentiates op(a, b) * (a + b)^2, so that no derivative is zero."""
    text = f"""
        %N.y = nn.{name} {", ".join(f"%N.{operand}" for operand in operands)} : T
        %N.sum = nn.add %N.a, %N.{operands[-1]} : T
        %N.square = nn.mul %N.sum, %N.sum : T
        %N.z = nn.mul %N.y, %N.square : T
        nn.output "N.y" %N.y : T"""
    for operand in operands:
        text = f"""
            %N.{operand} = nn.input "N.{operand}" : T {text}
            %N.d{operand} = nn.grad %N.z : T wrt %N.{operand} : T
            %N.d{operand}a = nn.grad %N.d{operand} : T wrt %N.a : T
            nn.output "N.d{operand}" %N.d{operand} : T
            nn.output "N.d{operand}a" %N.d{operand}a : T"""
    return text.replace("N.", f"{name}.").replace(": T", f": tensor<{SIZE}x{element}>")


def derivatives_in_torch(name, operands):
    tensors = {
        operand: torch.tensor(value, dtype=torch.float64, requires_grad=True)
        for operand, value in operands.items()
    }
    values = list(tensors.values())
    results = {"y": OPS[name].reference(*values)}
    z = results["y"] * (values[0] + values[-1]) ** 2
    for operand, tensor in tensors.items():
        (first,) = torch.autograd.grad(z.sum(), tensor, create_graph=True)
        (second,) = torch.autograd.grad(first.sum(), values[0], retain_graph=True)
        results |= {f"d{operand}": first, f"d{operand}a": second}
    return {f"{name}.{label}": result.detach().numpy() for label, result in results.items()}


def model(parts):
    return "func.func @main() {" + "\n".join(parts) + "\nreturn }"


def test_every_elementwise_op_has_a_row(workspace):
    listed = [line.split() for line in workspace.tool("dist-opt", "--list-ops").splitlines()]
    names = {name.removeprefix("nn.") for name, *facts in listed if "Elementwise" in facts}
    assert names - set(OTHERS.split()) == set(OPS), "each needs a row in elementwise_ops.py"


@pytest.mark.parametrize("target", ["workspace", "gpu"])
@pytest.mark.parametrize(
    ("element", "dtype", "tolerance"),
    [("f32", np.float32, 2e-5), pytest.param("f64", np.float64, 1e-11, marks=pytest.mark.full)],
)
def test_values_and_derivatives(request, target, element, dtype, tolerance):
    random = np.random.default_rng(0)
    parts, inputs, expected = [], {}, {}
    for name, op in OPS.items():
        operands = {
            operand: random.uniform(op.low, op.high, SIZE).astype(dtype)
            for operand in "abc"[: op.operands]
        }
        parts.append(derivatives_in_mlir(name, list(operands), element))
        inputs |= {f"{name}.{operand}": value for operand, value in operands.items()}
        expected |= derivatives_in_torch(name, operands)
    outputs = request.getfixturevalue(target).run_mlir(model(parts), inputs, PLAN)
    assert outputs.keys() == expected.keys()
    for label, value in expected.items():
        np.testing.assert_allclose(outputs[label], value, tolerance, tolerance, err_msg=label)


@pytest.mark.parametrize("target", ["workspace", "gpu"])
def test_exact_values(request, target):
    inputs = {name: np.array(op.exact, np.float32) for name, op in OPS.items() if op.exact}
    parts = [
        f"""%{name} = nn.input "{name}" : T
        %{name}.y = nn.{name} %{name} : T
        nn.output "{name}" %{name}.y : T""".replace(": T", f": tensor<{len(value)}xf32>")
        for name, value in inputs.items()
    ]
    outputs = request.getfixturevalue(target).run_mlir(model(parts), inputs)
    for name, value in inputs.items():
        expected = OPS[name].reference(torch.tensor(value, dtype=torch.float64))
        np.testing.assert_array_equal(outputs[name], expected.numpy(), err_msg=name)
