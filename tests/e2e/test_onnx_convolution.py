"""ONNX's convolutions and pools, against PyTorch's functions with the padding spelled out."""

import onnx
import pytest
import torch
from torch.nn import functional as fn

import oracle

SHAPES = {"x": (2, 4, 7, 6), "w": (6, 2, 3, 2), "b": (6,), "t": (4, 3, 3, 2), "line": (2, 3, 9)}


def column_major(indices, rows, columns):
    return indices % columns * rows + indices // columns


def in_whole_input(indices):
    return indices + torch.arange(8).view(2, 4, 1, 1) * 42


def max_pool_indices(x):
    return fn.max_pool2d(x, (3, 2), (2, 1), (1, 0), return_indices=True)[1]


POOL = "kernel_shape = [3, 2], strides = [2, 2]"
INDEXED = "kernel_shape = [3, 2], strides = [2, 1], pads = [1, 0, 1, 0]"
NODES = {
    "Conv <group = 2, pads = [0, 2, 1, 1], dilations = [1, 2]> (x, w, b)": lambda x, w, b, **_: (
        fn.conv2d(fn.pad(x, (2, 1, 0, 1)), w, b, dilation=(1, 2), groups=2)
    ),
    'Conv <group = 2, auto_pad = "SAME_UPPER"> (x, w)': lambda x, w, **_: fn.conv2d(
        fn.pad(x, (0, 1, 1, 1)), w, groups=2
    ),
    'Conv <group = 2, auto_pad = "SAME_LOWER", strides = [2, 1]> (x, w)': lambda x, w, **_: (
        fn.conv2d(fn.pad(x, (1, 0, 1, 1)), w, stride=(2, 1), groups=2)
    ),
    "ConvTranspose <group = 2, strides = [2, 3], pads = [1, 0, 1, 0], output_padding = [1, 2]> "
    "(x, t, b)": lambda x, t, b, **_: fn.conv_transpose2d(x, t, b, (2, 3), (1, 0), (1, 2), 2),
    'ConvTranspose <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, t)': lambda x, t, **_: (
        fn.conv_transpose2d(x, t, stride=2)[:, :, :-1]
    ),
    "ConvTranspose <strides = [2, 2], output_shape = [12, 13]> (x, t)": lambda x, t, **_: (
        fn.conv_transpose2d(x, t, stride=2, output_padding=(0, 1))[:, :, 2:-1]
    ),
    f"MaxPool <{POOL}, pads = [1, 1, 1, 1], dilations = [1, 2], ceil_mode = 1> (x)": (
        lambda x, **_: fn.max_pool2d(x, (3, 2), 2, 1, (1, 2), ceil_mode=True)
    ),
    # The last window would start in the padding.
    "MaxPool <kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1> (line)": (
        lambda line, **_: fn.max_pool1d(line, 2, 2, 1, ceil_mode=True)
    ),
    f"MaxPool <{INDEXED}> (x)": lambda x, **_: in_whole_input(max_pool_indices(x)),
    f"MaxPool <{INDEXED}, storage_order = 1> (x)": lambda x, **_: in_whole_input(
        column_major(max_pool_indices(x), 7, 6)
    ),
    f"AveragePool <{POOL}, pads = [1, 1, 1, 1]> (x)": lambda x, **_: fn.avg_pool2d(
        x, (3, 2), 2, 1, count_include_pad=False
    ),
    "AveragePool <kernel_shape = [4, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1, "
    "count_include_pad = 1> (x)": lambda x, **_: fn.avg_pool2d(x, (4, 3), 2, 1, ceil_mode=True),
    f"LpPool <{POOL}, p = 3> (x)": lambda x, **_: fn.lp_pool2d(x.abs(), 3, (3, 2), 2),
    "GlobalAveragePool (x)": lambda x, **_: x.mean((2, 3), keepdim=True),
    "GlobalMaxPool (x)": lambda x, **_: x.amax((2, 3), keepdim=True),
    "GlobalLpPool (line)": lambda line, **_: line.norm(dim=2, keepdim=True),
}


def write_model(workspace, nodes):
    signature = ", ".join(f"float{list(shape)} {name}" for name, shape in SHAPES.items())
    lines = [
        f"{f'unused{number}, ' if INDEXED in node else ''}out{number} = {node}"
        for number, node in enumerate(nodes)
    ]
    graph = f"main ({signature}) => () {{ {' '.join(lines)} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 22]> {graph}')
    names = [f"out{number}" for number in range(len(nodes))]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    path = workspace.new_path("model", ".onnx")
    onnx.save(model, path)
    return path


def test_operators_follow_the_standard(workspace):
    torch.manual_seed(0)
    inputs = {name: torch.randn(shape) for name, shape in SHAPES.items()}
    program = workspace.compile(write_model(workspace, NODES))
    outputs = workspace.run(program, {name: x.numpy() for name, x in inputs.items()}).outputs
    for number, (node, function) in enumerate(NODES.items()):
        expected = function(**{name: x.double() for name, x in inputs.items()})
        oracle.assert_close(outputs[f"out{number}"], expected.numpy(), node, 1e-6)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Conv (x, w)", "has 4 channels, but the weight [6, 2, 3, 2] with groups = 1 takes 2"),
        ("Conv <group = 4> (x, w)", "does not make 4 groups"),
        ("Conv <group = 2> (x, w, line)", "one value for each of 6 channels"),
        ("Conv <group = 2, strides = [0, 1]> (x, w)", "the stride is [0, 1]"),
        ("Conv (line, w)", "a kernel of [3, 2]"),
        ("ConvTranspose <pads = [9, 0, 0, 0]> (x, t)", "would have 0 of 9 elements"),
        ("MaxPool <kernel_shape = [8, 1]> (x)", "reaches over 8 elements"),
        ("AveragePool <kernel_shape = [2], pads = [1]> (line)", "its pads [1]"),
        ("GlobalMaxPool (b)", "1 to 3 spatial dimensions"),
    ],
)
def test_a_bad_node_is_refused(workspace, node, message):
    path = write_model(workspace, [node])
    workspace.refused("dist-compile", path, "-o", "program", mentions=[message])
