"""Corners of ONNX's format in which a reader could silently compute something else."""

import numpy as np
import onnx
import pytest

X = np.float32([[-2, 1], [0.5, -4]])
HEADER = '<ir_version: 10, opset_import: ["" : 20, "local" : 1]>'
LOCAL = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'


def parsed(nodes, functions="", header=HEADER):
    return onnx.parser.parse_model(
        f"{header} main (float[2, 2] x) => (y) {{ {nodes} }} {functions}"
    )


def result(workspace, model):
    path = workspace.new_path("model", ".onnx")
    onnx.save(model, path)
    return workspace.run(workspace.compile(path), {"x": X}).outputs["y"]


def softmax(axes):
    return np.exp(X) / np.exp(X).sum(axes, keepdims=True)


LEAKY = (
    LOCAL + "leaky <slope: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"
)
YES = "yes = Constant <value = bool {1}> ()"
CASES = {
    "an attribute's default": (parsed("y = local.leaky (x)", LEAKY), np.where(X < 0, X / 2, X)),
    "a default behind an absent attribute": (
        parsed(
            "y = local.outer (x)",
            LEAKY + LOCAL + "outer <s> (a) => (b) { b = local.leaky <slope: float = @s> (a) }",
        ),
        np.where(X < 0, X / 2, X),
    ),
    "a function's own opset": (
        parsed(
            "y = local.old (x)",
            '<domain: "local", opset_import: ["" : 11]> '
            "old (a) => (b) { b = Softmax <axis = 0> (a) }",
        ),
        softmax((0, 1)),
    ),
    "names from an earlier inlining": (
        parsed(
            "t__1 = Neg (x) u = local.square (x) y = Add (t__1, u)",
            LOCAL + "square (a) => (b) { t = Abs (a) b = Mul (t, t) }",
        ),
        X * X - X,
    ),
    "a graph as an attribute": (
        parsed(
            YES + "t = Neg (x) y = local.run <g = given () => (r) { r = Add (t, t) }> (x, yes)",
            LOCAL + "run <g> (a, c) => (b) { t = Abs (a) "
            "u = If <then_branch: graph = @g, else_branch: graph = @g> (c) b = Add (u, t) }",
        ),
        abs(X) - 2 * X,
    ),
    "the highest of two opsets": (
        parsed(
            "y = Softmax <axis = 0> (x)",
            header='<ir_version: 10, opset_import: ["ai.onnx" : 11, "" : 13]>',
        ),
        softmax(0),
    ),
    "a body's input hides a name": (
        parsed(
            """three = Constant <value_int = 3> ()
            eight = Loop <body = b (i, go, x) => (go, u) { u = Add (x, x) }> (three, "", x)
            y = Add (eight, x)"""
        ),
        9 * X,
    ),
    "a branch's initializer hides a name": (
        parsed(
            YES + "two = If <then_branch = a () => (x) <float x = {2}> {}, "
            "else_branch = b () => (x) {}> (yes) y = Mul (two, x)"
        ),
        2 * X,
    ),
    "a batch norm with its statistics left out": (
        parsed(
            """one = Constant <value_floats = [1.0, 1.0]> ()
            y, "", "" = BatchNormalization <epsilon = 3.0> (x, one, one, one, one)"""
        ),
        (X - 1) / 2 + 1,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_meaning(workspace, name):
    model, expected = CASES[name]
    np.testing.assert_allclose(result(workspace, model), expected, rtol=1e-6)


def test_a_constant_with_the_name_of_an_initializer_keeps_its_values(workspace):
    model = parsed(
        """c = Constant <value_int = 0> () s = Add (c, w)
        total = ReduceSum <keepdims = 0> (s) y = Mul (x, total)"""
    )
    size = 2048
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(size, np.float32), "w"))
    twos = onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [size], [2.0] * size)
    model.graph.node[0].attribute[0].CopyFrom(onnx.helper.make_attribute("value", twos))
    np.testing.assert_array_equal(result(workspace, model), 3 * size * X)


def test_a_loop_stores_its_constant_once(workspace):
    model = parsed(
        """many = Constant <value_int = 5> ()
        y = Loop <body = add (i, go, u) => (go, v) {
            c = Constant <value_int = 0> () m = ReduceMax <keepdims = 0> (c) v = Add (u, m)
        }> (many, "", x)"""
    )
    table = onnx.numpy_helper.from_array(np.arange(2000, dtype=np.float32))
    constant = model.graph.node[1].attribute[0].g.node[0]
    constant.attribute[0].CopyFrom(onnx.helper.make_attribute("value", table))
    onnx.save(model, workspace.folder / "model.onnx")
    workspace.tool("dist-import", "model.onnx", "-o", "model.mlir")
    assert (workspace.folder / "model.mlir").read_text().count("nn.buffer") == 1


def test_stored_scales_are_no_parameter(workspace):
    model = parsed('y = Resize (x, "", scales)')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2]), "scales"))
    np.testing.assert_array_equal(result(workspace, model), X.repeat(2, axis=1))
