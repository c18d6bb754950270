"""Operators whose formulas must leave a large, split tensor where it is."""

import json

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

ROWS, CLASSES = 6, 301
SIGNATURE = f"(float[{ROWS}, {CLASSES}] x, int64[{ROWS}] labels, float[{CLASSES}] weights)"
# The nodes, x's spec, and the most numbers for each row that a rank may send.
CASES = {
    "few_of_each_row": ("k = Constant <value_ints = [3]> () y, where = TopK (x, k)", "tp", 0),
    "most_of_each_row": (
        "k = Constant <value_ints = [200]> () y, where = TopK <largest = 0> (x, k)",
        "tp",
        0,
    ),
    "few_of_split_rows": ("k = Constant <value_ints = [2]> () y, where = TopK (x, k)", "_, tp", 12),
    "cross_entropy": (
        "y = SoftmaxCrossEntropyLoss <ignore_index = 300> (x, labels, weights)",
        "_, tp",
        6,
    ),
    "likelihood": ("l = LogSoftmax (x) y = NegativeLogLikelihoodLoss (l, labels)", "_, tp", 6),
    "columns": ("y = Gather <axis = 1> (x, labels)", "_, tp", 2 * ROWS),
}


@pytest.mark.parametrize("name", CASES)
def test_the_operand_is_not_gathered(workspace, name):
    nodes, spec, most = CASES[name]
    header = '<ir_version: 10, opset_import: ["" : 20]>'
    model = onnx.parser.parse_model(f"{header} main {SIGNATURE} => () {{ {nodes} }}")
    names = model.graph.node[-1].output
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    path, report = workspace.new_path(name, ".onnx"), workspace.new_path("report", ".json")
    onnx.save(model, path)
    plan = f'mesh: "tp=2" shard {{ match: "x" spec: "{spec}" }}'
    program = workspace.compile(path, plan, "--report", report)
    for ranks in json.loads(report.read_text())["rank_classes"]:
        assert ranks["sent_bytes"] <= 4 * most * ROWS

    random = np.random.default_rng(0)
    inputs = {
        "x": random.integers(-50, 50, (ROWS, CLASSES)).astype(np.float32) / 8,  # With many ties.
        "labels": np.array([0, 150, 151, 300, 7, 299]),
        "weights": random.random(CLASSES, np.float32),
    }
    outputs = workspace.run(program, inputs).outputs
    for output, expected in zip(names, ReferenceEvaluator(model).run(None, inputs), strict=True):
        np.testing.assert_allclose(outputs[output], expected, rtol=1e-5, err_msg=output)
