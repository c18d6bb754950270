"""ONNX's Gradient nodes, against closed forms and PyTorch."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import oracle

HEADER = '<ir_version: 10, opset_import: ["" : 20, "ai.onnx.preview.training" : 1, "local" : 1]>'
GRADIENT = "ai.onnx.preview.training.Gradient"

# Every value whose name starts with "out" is an output.
NODES = """
    product = Mul (a, b)
    y = Sin (product)
    out_a, out_b = Gradient <xs = ["a", "b"], y = "y"> (a, b)
    out_ab = Gradient <xs = ["b"], zs = ["a"], y = "out_a"> (b, a)
    out_abb = Gradient <xs = ["b"], zs = ["a"], y = "out_ab"> (b, a)
    [skips] "", out_second = Gradient <xs = ["a", "b"], y = "y"> (a, b)

    out_swapped = Gradient <xs = ["a"], zs = ["b"], y = "y"> (b, a)
    out_twice = Gradient <xs = ["a"], zs = ["b"], y = "y"> (a, a)
    out_nested_elsewhere = Gradient <xs = ["b"], zs = ["a"], y = "out_a"> (c, b)
    out_through_values = Gradient <xs = ["a"], y = "out_twice"> (a)

    out_inner = Gradient <xs = ["product"], y = "y"> (product)
    out_inner_elsewhere = Gradient <xs = ["product"], y = "y"> (c)
    scaled = Mul (y, a)
    out_cut, out_beside = Gradient <xs = ["product", "a"], y = "scaled"> (product, a)
    alias = Identity (a)
    square = Mul (alias, a)
    out_alias = Gradient <xs = ["alias"], zs = ["a"], y = "square"> (alias, a)

    out_early = Gradient <xs = ["c"], y = "late"> (c)
    late = Exp (c)
    total = Add (a, b)
    slope = Gradient <xs = ["a"], zs = ["b"], y = "total"> (a, b)
    out_flat = Gradient <xs = ["a"], zs = ["b"], y = "slope"> (a, b)
    two = Constant <value = double {2}> ()
    power = Pow (two, c)
    out_constant = Gradient <xs = ["two"], zs = ["c"], y = "power"> (two, c)

    squares = Mul (c, c)
    mean = ReduceMean (squares)
    epsilon = Constant <value = double {0.5}> ()
    shifted = Add (mean, epsilon)
    root = Sqrt (shifted)
    normed = Div (c, root)
    out_within_norm = Gradient <xs = ["mean"], y = "normed"> (mean)
"""


def expected_outputs(a, b, c):
    cos, sin = np.cos(a * b), np.sin(a * b)
    return {
        "out_a": b * cos,
        "out_b": a * cos,
        "out_ab": cos - a * b * sin,
        "out_abb": -2 * a * sin - a * a * b * cos,
        "out_second": a * cos,
        "out_swapped": a * cos,
        "out_twice": a * np.cos(a * a),
        "out_nested_elsewhere": np.cos(b * c) - b * c * np.sin(b * c),
        "out_through_values": np.cos(a * a) - 2 * a * a * np.sin(a * a),
        "out_inner": cos,
        "out_inner_elsewhere": np.cos(c),
        "out_cut": a * cos,
        "out_beside": sin,
        "out_alias": a,
        "out_early": np.exp(c),
        "out_flat": 0 * a,
        "out_constant": np.sum(c * 2 ** (c - 1)),
        "out_within_norm": np.array([-0.5 * c.sum() * (np.mean(c * c) + 0.5) ** -1.5]),
    }


def write_model(workspace, signature, nodes, functions="", initializers=()):
    text = f"{HEADER} main ({signature}) => () {{ {nodes} }} {functions}"
    model = onnx.parser.parse_model(text.replace("Gradient", GRADIENT))
    names = [name for node in model.graph.node for name in node.output]
    outputs = [name for name in names if name.startswith("out") or name == "loss"]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs))
    model.graph.initializer.extend(initializers)
    path = workspace.new_path("model", ".onnx")
    onnx.save(model, path)
    return path


def test_gradients_match_closed_forms(workspace):
    inputs = dict(zip("abc", np.random.default_rng(0).standard_normal((3, 4)), strict=True))
    path = write_model(workspace, "double[4] a, double[4] b, double[4] c", NODES)
    outputs = workspace.run(workspace.compile(path), inputs).outputs
    expected = expected_outputs(**inputs)
    assert outputs.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(outputs[name], value, rtol=1e-12, err_msg=name, strict=True)


def test_a_gradient_shares_the_dropout_of_its_value(workspace):
    nodes = """rate = Constant <value_float = 0.5> ()
        training = Constant <value = bool {1}> ()
        out_y = Dropout (x, rate, training)
        out_slope = Gradient <xs = ["x"], y = "out_y"> (x)"""
    program = workspace.compile(write_model(workspace, "float[64] x", nodes))
    outputs = workspace.run(program, {"x": np.ones(64, np.float32)}).outputs
    assert set(outputs["out_y"]) == {0, 2}
    np.testing.assert_array_equal(outputs["out_slope"], outputs["out_y"])


FAULTS = {
    "unknown y": ('out = Gradient <xs = ["x"], y = "ghost"> (x)', "'ghost', is not in the graph"),
    "unused": ('out = Gradient <xs = ["x"], y = "f"> (x)', "'f' does not depend on 'x'"),
    "integer x": ('out = Gradient <xs = ["i"], y = "f"> (i)', "'i' is int64"),
    "integer y": (
        'n = Shape (x) out = Gradient <xs = ["x"], y = "n"> (x)',
        "not a tensor of floats",
    ),
    "count": ('out = Gradient <xs = ["x"], zs = ["i"], y = "x"> (x)', "1 inputs"),
    "twice": ('out = Gradient <xs = ["x", "x"], y = "x"> (x, x)', "names 'x' twice"),
    "circle": ('out = Gradient <xs = ["x"], y = "z"> (x) z = Neg (out)', "its own result"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_gradient_is_refused(workspace, fault):
    nodes, cause = FAULTS[fault]
    path = write_model(workspace, "float[2] x, int64[2] i", f"f = Cast <to = 1> (i) {nodes}")
    workspace.refused("dist-import", path, "-o", "out.mlir", mentions=["Gradient", cause])


def test_a_gradient_in_a_local_function_is_refused(workspace):
    function = """<domain: "local", opset_import: ["" : 20, "ai.onnx.preview.training" : 1]>
        Slope (p) => (q) { y = Sin (p) q = Gradient <xs = ["p"], y = "y"> (p) }"""
    path = write_model(workspace, "float[2] x", "out = local.Slope (x)", function)
    workspace.refused("dist-import", path, "-o", "out.mlir", mentions=["'Slope'", "main graph"])


class Poisson(nn.Module):
    """The residual of u'' = -sin(x)."""

    NODES = """
        linear = Gemm <transB = 1> (x, w1, b1)
        hidden = Tanh (linear)
        u = Gemm <transB = 1> (hidden, w2)
        du = Gradient <xs = ["x"], zs = ["w1", "b1", "w2"], y = "u"> (x, w1, b1, w2)
        ddu = Gradient <xs = ["x"], y = "du"> (x)
        source = Sin (x)
        residual = Add (ddu, source)
        squares = Mul (residual, residual)
        loss = ReduceMean <keepdims = 0> (squares)
    """

    def __init__(self):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        for name, shape in {"w1": (6, 1), "b1": (6,), "w2": (1, 6)}.items():
            self.register_parameter(name, nn.Parameter(torch.randn(shape, generator=generator)))

    def forward(self, x):
        x = x.clone().requires_grad_()
        derivative = torch.tanh(x @ self.w1.T + self.b1) @ self.w2.T
        for _ in range(2):
            (derivative,) = torch.autograd.grad(derivative.sum(), x, create_graph=True)
        return ((derivative + x.sin()) ** 2).mean()


@pytest.mark.parametrize(("target", "element"), [("workspace", "double"), ("gpu", "float")])
def test_a_loss_with_gradients_trains_on_two_ranks(request, target, element):
    workspace = request.getfixturevalue(target)
    dtype = {"double": np.float64, "float": np.float32}[element]
    module, optimizer = Poisson(), oracle.Optimizer("sgd", lr=0.05)
    weights = [
        onnx.numpy_helper.from_array(value.numpy().astype(dtype), name)
        for name, value in module.state_dict().items()
    ]
    path = write_model(workspace, f"{element}[7, 1] x", Poisson.NODES, initializers=weights)
    batches = np.random.default_rng(0).standard_normal((3, 7, 1)).astype(dtype)
    plan = 'mesh: "dp=2" shard { match: "x" spec: "dp" }' + optimizer.plan()
    run = workspace.train(workspace.compile(path, plan), {"x": batches.reshape(-1, 1)}, steps=3)
    reference = oracle.train(module, [{"x": batch} for batch in batches], optimizer)
    oracle.assert_matches(run, reference)
    if element == "double":
        for name, value in reference.parameters.items():
            np.testing.assert_allclose(run.parameters[name], value, rtol=1e-11, strict=True)
