"""Weights pass through the import and the compiler without ever being in memory together."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from safetensors import safe_open

import hub_models
from cases import LOSS, OPTIMIZERS
from harness import TOOLS

MEASURE = """
import json, resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024]))
"""


def seconds_and_peak_bytes(workspace, tool, *arguments):
    """From a small process, since a child's peak starts at that of its parent."""
    command = [sys.executable, "-S", "-c", MEASURE, TOOLS / tool, *arguments]
    result = subprocess.run(command, cwd=workspace.folder, stdout=subprocess.PIPE, check=True)
    return json.loads(result.stdout)


def chain(layers, width):
    """As the older exporter writes linear layers: transposed, and under made-up names."""
    nodes = [
        onnx.helper.make_node(
            "MatMul", [f"h{n}", f"onnx::MatMul_{n}"], [f"h{n + 1}"], f"/l.{n}/MatMul"
        )
        for n in range(layers)
    ]
    ends = [[onnx.helper.make_tensor_value_info(f"h{n}", 1, [1, width])] for n in (0, layers)]
    return onnx.helper.make_model(onnx.helper.make_graph(nodes, "chain", *ends))


def test_weights_inside_the_file_are_streamed(workspace):
    def peak_of(width):
        model, weight = (
            chain(16, width),
            np.arange(width**2, dtype=np.float32).reshape(width, width),
        )
        for n in range(16):
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(weight, f"onnx::MatMul_{n}")
            )
        onnx.save(model, workspace.folder / "chain.onnx")
        _, peak = seconds_and_peak_bytes(
            workspace, "dist-import", "chain.onnx", "-o", f"{width}.mlir"
        )
        with safe_open(workspace.folder / f"{width}.safetensors", "numpy") as weights:
            np.testing.assert_array_equal(weights.get_tensor("l.15.weight"), weight.T)
        return peak

    assert peak_of(1031) - peak_of(8) < 16 * 1031**2 * 4 / 3


@pytest.mark.full
def test_a_model_of_over_two_gigabytes(workspace):
    layers, width = 9, 8192
    model, size = chain(layers, width), 4 * width**2
    with open(workspace.folder / "chain.data", "wb") as data:
        for n, node in enumerate(model.graph.node):
            node.input[1] = f"w{n}"
            weight = model.graph.initializer.add(name=f"w{n}", dims=[width, width], data_type=1)
            weight.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "chain.data", "offset": n * size}.items():
                weight.external_data.add(key=key, value=str(value))
            # Layer n takes element n to the next, times n + 2.
            data.seek(n * size + 4 * (n * width + n + 1))
            data.write(np.float32(n + 2).tobytes())
        data.truncate(layers * size)
    onnx.save(model, workspace.folder / "chain.onnx")
    _, peak = seconds_and_peak_bytes(workspace, "dist-compile", "chain.onnx", "-o", "program")
    assert peak < size
    output = workspace.run("program", {"h0": np.eye(1, width, dtype=np.float32)}).outputs["h9"]
    assert output[0, layers] == output.sum() == np.prod(np.arange(2, layers + 2))
    (workspace.folder / "program").unlink()


@pytest.mark.full
def test_gpt2_imports_and_compiles_in_ten_seconds(workspace):
    architecture = hub_models.ARCHITECTURES["gpt2"]
    case = architecture.case(architecture.pretrained(), steps=1, batch=8, length=128)
    hub_models.export(case, workspace.folder / "gpt2.onnx", optimize=False)
    plan = workspace.write_plan(LOSS + OPTIMIZERS["adamw"].plan())
    costs = [
        seconds_and_peak_bytes(workspace, "dist-import", "gpt2.onnx", "-o", "gpt2.mlir"),
        seconds_and_peak_bytes(
            workspace, "dist-compile", "gpt2.mlir", "--plan", plan, "-o", "program"
        ),
    ]
    assert sum(seconds for seconds, _ in costs) < 10, costs
    assert max(peak for _, peak in costs) < 124e6 * 4 / 2, costs
