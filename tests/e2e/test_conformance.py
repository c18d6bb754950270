"""The runner behind `tools/dev conformance`, on cases whose verdicts are known."""

import json
import os
import subprocess
import sys
import tarfile

import numpy as np
import onnx

from conformance.traffic import Mesh
from harness import ROOT

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def conformance(path):
    result = subprocess.run(
        [sys.executable, "-m", "conformance", path],
        env={**os.environ, "PYTHONPATH": str(ROOT / "tools")},
        capture_output=True,
        text=True,
        check=False,
    )
    return result.returncode, (result.stdout + result.stderr).splitlines()


def write_node_case(folder, graph, inputs, output):
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    header = '<ir_version: 10, opset_import: ["" : 20]> main '
    onnx.save(onnx.parser.parse_model(header + graph), folder / "model.onnx")
    for name, value in [*((f"input_{i}", x) for i, x in enumerate(inputs)), ("output_0", output)]:
        onnx.save_tensor(onnx.numpy_helper.from_array(value), data / f"{name}.pb")


def test_onnx_cases(tmp_path):
    reshape = "(float[2, 3] x, int64[2] s) => (float[3, 2] y) { t = Abs (s) y = Reshape (x, t) }"
    one_op = "(float[2, 3] x) => (float[2, 3] y) {{ y = {} (x) }}".format
    cases = tmp_path / "cases"
    write_node_case(cases / "bound", reshape, [X, np.array([3, 2])], X.reshape(3, 2))
    write_node_case(cases / "mistaken", one_op("Neg"), [X], X)
    write_node_case(cases / "unsupported", one_op("Det"), [X], X)
    write_node_case(cases / "with_noise", one_op("RandomUniformLike"), [X], X)
    with tarfile.open(tmp_path / "cases.tar.xz", "w:xz") as archive:
        archive.add(cases, "cases")
    status, lines = conformance(tmp_path / "cases.tar.xz")
    assert lines[0].startswith("wrong: mistaken: 'y' differs in 5 of 6")
    assert lines[1].startswith("refused: unsupported: unsupported operators: Det")
    assert "with_noise: it runs, but expects the numbers of another" in lines[2]
    assert (status, lines[3:]) == (1, ["1 passed, 2 refused, 1 wrong"])


def rule(op, shapes, given, inferred, output, partial=None, **attributes):
    return {
        "op": op,
        "attrs": attributes,
        "mesh_shape": [2],
        "input_shapes": shapes,
        "given_input_dims_mapping": given,
        "inferred_input_dims_mapping": inferred,
        "output_dims_mapping": [output],
        "output_partial_mesh_dims": [partial],
    }


def test_sharding_cases(tmp_path):
    product = ("matmul", [[4, 6], [6, 4]], [[-1, 0], [0, -1]], [[-1, 0], [0, -1]], [-1, -1])
    rules = [
        rule(*product, partial=[0]),
        rule("concat", [[4, 2], [4, 3]], [[0, -1], [-1, -1]], [[0, -1]] * 2, [0, -1], axis=1),
        rule(*product, partial=[]),  # No compiler can sum the parts for nothing.
        rule("mystery", [[4]], [[0]], [[0]], [0]),
    ]
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    status, lines = conformance(tmp_path / "rules.json")
    assert lines[0].startswith("wrong: rules[2] matmul: it moves")
    assert (status, lines[-1]) == (1, "2 passed, 1 refused, 1 wrong")


def test_a_folder_without_cases_fails(tmp_path):
    status, lines = conformance(tmp_path)
    assert status == 1
    assert "no cases" in lines[0]


def test_traffic_of_collectives():
    mesh, rows, columns, whole = Mesh([4]), [(0,), ()], [(), (0,)], [(), ()]
    assert mesh.least_to_reshard([8, 8], whole, rows) == 0
    assert mesh.least_to_reshard([8, 8], rows, whole) == 3 * 64
    assert mesh.least_to_reshard([8, 8], rows, columns) == 64 * 3 // 4
    assert mesh.plain_reshard([8, 8], rows, columns) == 3 * 64
    assert mesh.all_reduce([8, 8], whole, [0]) == 2 * 3 * 64
