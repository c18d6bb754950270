"""Recurrent layers, interpolation, scatters that are no sums, and loops, with their gradients."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as fn

import hub_models
import oracle
from cases import OPTIMIZERS, Case, random_batches
from harness import ROOT

SGD = OPTIMIZERS["sgd"]
TARGETS = torch.tensor([[0, 2, 2, 0], [1, 1, 1, 3], [3, 0, 2, 2]])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(6, 5, batch_first=True)
        self.rnn = nn.RNN(5, 2, batch_first=True, nonlinearity="relu")

    def forward(self, x):
        states, (_, cell) = self.lstm(x)
        return self.rnn(self.gru(states)[0])[0].square().mean() + cell.square().mean()


class Resampling(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Parameter(torch.randn(2, 5, 4))
        self.rows = nn.Parameter(torch.randn(3, 4))

    def forward(self, x):
        image, rows = x.mean(1)[:, None, None] * self.image, x.mean(0) * self.rows
        results = [
            fn.interpolate(image, scale_factor=2.0),
            fn.interpolate(image, size=(7, 3)),
            fn.interpolate(image, size=(8, 3), mode="bilinear"),
            fn.interpolate(image, size=(3, 9), mode="bilinear", align_corners=True),
            fn.interpolate(image, size=(7, 6), mode="bicubic"),
            *(
                rows.cos().scatter_reduce(1, TARGETS, rows, kind)
                for kind in ("amax", "amin", "prod")
            ),
        ]
        return sum(
            (y.flatten() * torch.arange(float(y.numel())).sin()).square().mean() for y in results
        )


@pytest.mark.parametrize(
    ("kind", "options", "target"),
    [
        (Recurrent, {"dynamo": False, "do_constant_folding": False}, "workspace"),
        (Resampling, {"optimize": False}, "workspace"),
        pytest.param(Recurrent, {"optimize": False}, "gpu", marks=pytest.mark.full),
        pytest.param(Resampling, {"dynamo": False}, "gpu", marks=pytest.mark.full),
    ],
)
def test_layers_train_as_in_pytorch(request, kind, options, target):
    workspace = request.getfixturevalue(target)
    torch.manual_seed(0)
    case = Case(kind().eval(), random_batches(x=(3, 3, 4))[:2], "")
    hub_models.export(case, workspace.new_path("model", ".onnx"), **options)
    run = workspace.train(workspace.compile(case.onnx, case.plan("dp=2", SGD)), case.data, steps=2)
    oracle.assert_matches(run, case.reference(SGD))


LOOPS = """<ir_version: 10, opset_import: ["" : 20]>
main (float[3, 2] x, bool flag)
=> (float[2] total, float[2, 3] sums, float[3, 2] last, float[4] seen) {
    zero = Constant <value = float[2] {0, 0}> ()
    total, sums = Scan <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
        body = step (float[2] sum, float[2] row) => (float[2] next, float[2] shown) {
            next = Add (sum, row)
            shown = Identity (next)
        }> (zero, x)
    many = Constant <value_int = 100> ()
    yes = Constant <value = bool {1}> ()
    last, seen = Loop <body = round (int64 i, bool on, float[3, 2] old)
        => (bool more, float[3, 2] new, float top)
        <int64 three = {3}> {
            more = Less (i, three)
            new = Mul (old, x)
            top = ReduceMax <keepdims = 0> (new)
        }> (many, CONDITION, x)
}"""


def test_loops_of_a_known_length_are_unrolled(workspace):
    known, unknown = (workspace.new_path("loops", ".onnx") for _ in range(2))
    for path, condition in ((known, "yes"), (unknown, "flag")):
        onnx.save(onnx.parser.parse_model(LOOPS.replace("CONDITION", condition)), path)
    x = np.float32([[1, -2], [3, 0.5], [-1, 2]])
    outputs = workspace.run(workspace.compile(known), {"x": x, "flag": np.array(True)}).outputs
    expected = {
        "total": x.sum(0),
        "sums": x[::-1].cumsum(0).T,
        "last": x**5,
        "seen": [9, 27, 81, 243],
    }
    for name, value in expected.items():
        np.testing.assert_array_equal(outputs[name], value, name)
    workspace.refused("dist-import", unknown, "-o", "out.mlir", mentions=["(Loop)", "condition"])


def test_the_docs_list_the_importers_operators(workspace):
    table = workspace.tool("dist-import", "--list-operators")
    assert "| Products | Einsum, Gemm, MatMul |" in table
    assert f"\n\n{table}\n" in (ROOT / "docs" / "import.md").read_text()
