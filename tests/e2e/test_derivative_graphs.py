"""Derivative graphs stay small as the order grows, and still hold the closed forms."""

import math

import numpy as np

TYPE = "tensor<5xf64>"


def nested(order, mode):
    """Derivatives of 1 / (2 - x), written so that nothing folds."""
    lines = [
        f'%x = nn.input "x" : {TYPE}',
        f"%one = nn.fill 1 : {TYPE}",
        f"%two = nn.fill 2 : {TYPE}",
        f"%gap = nn.sub %two, %x : {TYPE}",
        f"%log = nn.log %gap : {TYPE}",
        f"%negative = nn.neg %log : {TYPE}",
        f"%d0 = nn.exp %negative : {TYPE}",
    ]
    along = " along %one" if mode == "jvp" else ""
    for k in range(order):
        lines.append(f"%d{k + 1} = nn.{mode} %d{k} : {TYPE} wrt %x{along} : {TYPE}")
    lines += [f'nn.output "d" %d{order} : {TYPE}', "return"]
    return "func.func @main() {\n" + "\n".join(lines) + "\n}\n"


def ops_in(workspace, text):
    path = workspace.write("model", ".mlir", text)
    return workspace.tool("dist-opt", path, "--expand-gradients", "--canonicalize", "--cse").count(
        " = nn."
    )


def test_high_orders_have_their_closed_form(workspace):
    x = np.linspace(-1, 1, 5)
    for mode, order in (("grad", 6), ("jvp", 10)):
        found = workspace.run_mlir(nested(order, mode), {"x": x})["d"]
        np.testing.assert_allclose(
            found, math.factorial(order) / (2 - x) ** (order + 1), rtol=1e-11
        )


def test_forward_mode_grows_as_a_polynomial(workspace):
    assert ops_in(workspace, nested(12, "jvp")) <= 8 * ops_in(workspace, nested(6, "jvp"))
