"""Full-size models pass through the import and the compiler quickly, and in little memory."""

import numpy as np
import onnx
import pytest

import hub_models
from cases import LOSS, OPTIMIZERS
from usage import usage_of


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
    _, peak = usage_of(workspace, "dist-compile", "chain.onnx", "-o", "program")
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
        usage_of(workspace, "dist-import", "gpt2.onnx", "-o", "gpt2.mlir"),
        usage_of(workspace, "dist-compile", "gpt2.mlir", "--plan", plan, "-o", "program"),
    ]
    assert sum(seconds for seconds, _ in costs) < 10, costs
    assert max(peak for _, peak in costs) < 124e6 * 4 / 2, costs
