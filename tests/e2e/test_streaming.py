"""No reader keeps the parts of a file that it has passed in memory.

Touching a byte maps at least 64 KiB around it. So with tensors of that size, a reader that only
skips from header to header would hold the whole file, on any kernel.
"""

import struct
import zipfile

import numpy as np
import onnx
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from paddle_cases import paddle_model, paddle_op
from state_models import stack, stack_data
from test_onnx_large_files import chain
from usage import cache_in_huge_pages, usage_of

MANY_SMALL, FEW_LARGE, ONE_HUGE = (1024, 128), (16, 1031), (1, 4099)


def matrix(width):
    """No two elements are equal."""
    return np.arange(width**2, dtype=np.int32).view(np.float32).reshape(width, width)


def write_onnx(folder, layers, weight):
    model = chain(layers, len(weight))
    for n in range(layers):
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"onnx::MatMul_{n}"))
    onnx.save(model, folder / "chain.onnx")
    cache_in_huge_pages(folder / "chain.onnx")
    return "chain.onnx", f"l.{layers - 1}.weight", weight.T


def write_paddle(folder, layers, weight):
    ops, width = [], len(weight)
    for n in range(layers):
        result = paddle_op("p", [], 2 * n + 2, weight.shape)["O"][0]
        ops.append({"#": "p", "A": [0, 1, 1, f"w{n:04}"], "O": result, "OA": [1, 0, 1]})
        ops.append(paddle_op("1.matmul", [2 * n + 1, 2 * n + 2], 2 * n + 3, [1, width]))
    (folder / "chain.json").write_text(paddle_model(*ops, shape=(1, width)))
    size = bytes([16, width & 127 | 128, width >> 7])
    description = bytes([8, 5]) + 2 * size
    header = struct.pack("<IQII", 0, 0, 0, len(description)) + description
    (folder / "chain.pdiparams").write_bytes(layers * (header + weight.tobytes()))
    cache_in_huge_pages(folder / "chain.pdiparams")
    return "chain.json", f"w{layers - 1:04}", weight


@pytest.mark.parametrize(("layers", "width"), [MANY_SMALL, FEW_LARGE, ONE_HUGE])
@pytest.mark.parametrize("write", [write_onnx, write_paddle])
def test_weights_inside_a_models_file(workspace, write, layers, width):
    def peak_of(width):
        model, last, expected = write(workspace.folder, layers, matrix(width))
        used = usage_of(workspace, "dist-import", model, "-o", f"{width}.mlir")
        with safe_open(workspace.folder / f"{width}.safetensors", "numpy") as weights:
            np.testing.assert_array_equal(weights.get_tensor(last), expected)
        return used.peak_bytes

    assert peak_of(width) - peak_of(8) < layers * width**2 * 4 / 3


def import_with_heads(workspace, table, heads):
    """An embedding, and products with unnamed weights. Returns what is stored, and the peak."""
    model = chain(len(heads), table.shape[1])
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("ids", 7, [1]))
    element = onnx.helper.np_dtype_to_tensor_dtype(table.dtype)
    model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(element, None))
    model.graph.node.insert(0, onnx.helper.make_node("Gather", ["table", "ids"], ["h0"]))
    weights = {"table": table} | {f"onnx::MatMul_{n}": head for n, head in enumerate(heads)}
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
    path = workspace.new_path("model", ".onnx")
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    used = usage_of(workspace, "dist-import", path, "-o", path.with_suffix(".mlir"))
    return load_file(path.with_suffix(".safetensors")), used.peak_bytes


@pytest.mark.parametrize(
    ("heads", "width", "make", "stored"),
    [(*FEW_LARGE, lambda n: np.ones((n, n), np.float32), 17), (*ONE_HUGE, matrix, 1)],
    ids=["all values are equal", "tied"],
)
def test_weights_that_are_searched_for_a_tie(workspace, heads, width, make, stored):
    def peak_of(width):
        weights, peak = import_with_heads(workspace, make(width), heads * [make(width).T])
        assert len(weights) == stored
        return peak

    assert peak_of(width) - peak_of(8) < heads * width**2 * 4 / 3


@pytest.mark.parametrize("temporary", [".", "missing"])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((3, 2500), "f8"), ((2500, 3), "f4"), ((1025, 2049), "f2")]
)
def test_transposes_in_tiles_are_exact(workspace, monkeypatch, temporary, shape, dtype):
    monkeypatch.setenv("TMPDIR", str(workspace.folder / temporary))
    table = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    assert list(import_with_heads(workspace, table, [table.T])[0]) == ["table"]
    other = table.copy()
    other[-1, -1] += 1
    weights, _ = import_with_heads(workspace, table, [other.T])
    np.testing.assert_array_equal(weights["l.0.weight"], other)


@pytest.mark.parametrize(
    ("count", "width", "compression", "order"),
    [
        (*MANY_SMALL, zipfile.ZIP_STORED, "C"),
        (1, 4096, zipfile.ZIP_STORED, "F"),
        (1, 4096, zipfile.ZIP_DEFLATED, "C"),
    ],
    ids=["in place", "reordered", "inflated"],
)
def test_arrays_of_an_archive(workspace, count, width, compression, order):
    program = workspace.compile(workspace.write("model", ".mlir", stack(1, 4, 4, 2)))

    def peak_of(width):
        path = workspace.new_path("data", ".npz")
        others = {f"other{n}": np.asarray(matrix(width), order=order) for n in range(count)}
        with zipfile.ZipFile(path, "w", compression, compresslevel=0) as archive:
            for name, array in (stack_data(4, 2) | others).items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, array)
        cache_in_huge_pages(path)
        return usage_of(workspace, "dist-run", program, "--data", path).peak_bytes

    copies = 0 if (compression, order) == (zipfile.ZIP_STORED, "C") else 1
    assert peak_of(width) - peak_of(2) < (copies + 1 / 3) * count * width**2 * 4
