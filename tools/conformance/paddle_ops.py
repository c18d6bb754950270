"""The operators of the sharding cases, with PaddlePaddle's attributes, as ONNX nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Attributes = dict[str, Any]


class Graph:
    """A model of the inputs x0, x1, ..., which hold floats unless an operator says otherwise."""

    def __init__(self, shapes: Sequence[Sequence[int]]) -> None:
        self.shapes = [list(shape) for shape in shapes]
        self.inputs = [f"x{i}" for i in range(len(shapes))]
        self.types: list[np.dtype[Any]] = [np.dtype("float32") for _ in shapes]
        # The values of an integer input lie below this.
        self.bound = 0
        # How many numbers for each row the ranks must combine if this dimension of x0 is split.
        self.row_statistics: tuple[int, int] | None = None
        self.nodes: list[onnx.NodeProto] = []

    def several(self, count: int, op: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [f"v{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, op, *inputs, **attributes)[0]

    def constant(self, value: Any, dtype: str = "int64") -> str:
        return self.node("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", x, self.constant(shape))

    def reduce(self, op: str, x: str, axes: Sequence[int], keep: bool = False) -> str:
        return self.node(op, x, self.constant(axes), keepdims=int(keep))

    def holds_indices(self, position: int, bound: int) -> None:
        self.types[position] = np.dtype("int64")
        self.bound = bound

    def model(self, outputs: Sequence[str]) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
            for name, dtype, shape in zip(self.inputs, self.types, self.shapes, strict=True)
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "case", inputs, results)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])


def listed(axes: int | Sequence[int] | None) -> list[int]:
    return [axes] if isinstance(axes, int) else list(axes or [])


def matmul(g: Graph, a: Attributes) -> list[str]:
    operands = []
    for x, shape, flag in zip(g.inputs, g.shapes, ("trans_x", "trans_y"), strict=True):
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        operands.append(g.node("Transpose", x, perm=order) if a.get(flag) and shape[1:] else x)
    return [g.node("MatMul", *operands)]


def reduction(op: str) -> Callable[[Graph, Attributes], list[str]]:
    return lambda g, a: [g.reduce(op, "x0", listed(a.get("axis")), bool(a.get("keep_dim")))]


def p_norm(g: Graph, a: Attributes) -> list[str]:
    axes, keep = [] if a.get("asvector") else listed(a.get("axis", -1)), bool(a.get("keepdims"))
    p, sizes = float(a.get("porder", 2)), g.node("Abs", "x0")
    if math.isinf(p):
        return [g.reduce("ReduceMax" if p > 0 else "ReduceMin", sizes, axes, keep)]
    if p == 0:
        return [g.reduce("ReduceSum", g.node("Sign", sizes), axes, keep)]
    total = g.reduce("ReduceSum", g.node("Pow", sizes, g.constant(p, "float32")), axes, keep)
    return [g.node("Pow", total, g.constant(1 / p, "float32"))]


def squeeze(g: Graph, a: Attributes) -> list[str]:
    shape = g.shapes[0]
    dims = {axis % len(shape) for axis in listed(a.get("axis"))} or range(len(shape))
    return [g.reshape("x0", [n for dim, n in enumerate(shape) if n != 1 or dim not in dims])]


def unsqueeze(g: Graph, a: Attributes) -> list[str]:
    shape = list(g.shapes[0])
    for axis in listed(a["axis"]):
        shape.insert(axis % (len(shape) + 1), 1)
    return [g.reshape("x0", shape)]


def softmax(g: Graph, a: Attributes) -> list[str]:
    g.row_statistics = (a.get("axis", -1), 2)
    return [g.node("Softmax", "x0", axis=a.get("axis", -1))]


def layer_norm(g: Graph, a: Attributes) -> list[str]:
    first = a.get("begin_norm_axis", 1) % len(g.shapes[0])
    axes = range(first, len(g.shapes[0]))
    affine = [g.reshape(x, g.shapes[0][first:]) for x in g.inputs[1:]]
    y = g.node("LayerNormalization", "x0", *affine, axis=first, epsilon=a.get("epsilon", 1e-5))
    centered = g.node("Sub", "x0", g.reduce("ReduceMean", "x0", axes, keep=True))
    variance = g.reduce("ReduceMean", g.node("Mul", centered, centered), axes)
    return [y, g.reduce("ReduceMean", "x0", axes), variance]


def embedding(g: Graph, a: Attributes) -> list[str]:
    g.holds_indices(0, g.shapes[1][0])
    rows = g.node("Gather", "x1", "x0")
    if a.get("padding_idx", -1) < 0:
        return [rows]
    is_padding = g.node("Equal", g.reshape("x0", [*g.shapes[0], 1]), g.constant(a["padding_idx"]))
    return [g.node("Where", is_padding, g.constant(0, "float32"), rows)]


def cross_entropy(g: Graph, a: Attributes) -> list[str]:
    rank = len(g.shapes[0])
    axis = a.get("axis", -1) % rank
    g.row_statistics = (axis, 3)  # The maximum, the sum of exponentials and the label's score.
    if a.get("use_softmax", True):
        chances, logarithms = (g.node(op, "x0", axis=axis) for op in ("Softmax", "LogSoftmax"))
    else:
        chances, logarithms = g.node("Identity", "x0"), g.node("Log", g.node("Abs", "x0"))
    if a.get("soft_label"):
        terms = g.node("Mul", logarithms, "x1")
        return [chances, g.node("Neg", g.reduce("ReduceSum", terms, [axis], keep=True))]
    g.holds_indices(1, g.shapes[0][axis])
    others = [dim for dim in range(rank) if dim != axis]
    labels = g.reshape("x1", [g.shapes[0][dim] for dim in others])
    classes_second = [others[0], axis, *others[1:]]
    losses = g.node(
        "SoftmaxCrossEntropyLoss" if a.get("use_softmax", True) else "NegativeLogLikelihoodLoss",
        g.node(
            "Transpose", "x0" if a.get("use_softmax", True) else logarithms, perm=classes_second
        ),
        labels,
        reduction="none",
        ignore_index=a.get("ignore_index", -100),
    )
    return [chances, g.reshape(losses, g.shapes[1])]


def stack(g: Graph, a: Attributes) -> list[str]:
    layers = [g.node("Unsqueeze", x, g.constant([a.get("axis", 0)])) for x in g.inputs]
    return [g.node("Concat", *layers, axis=a.get("axis", 0))]


def where(g: Graph, a: Attributes) -> list[str]:
    g.types[0] = np.dtype("bool")
    return [g.node("Where", *g.inputs)]


def split(g: Graph, a: Attributes) -> list[str]:
    size = g.shapes[0][a.get("axis", 0)]
    sizes = a["sections"] if "sections" in a else [size // a["num"]] * a["num"]
    sizes = [size - sum(sizes) - 1 if part == -1 else part for part in sizes]
    return g.several(len(sizes), "Split", "x0", g.constant(sizes), axis=a.get("axis", 0))


def conv2d(g: Graph, a: Attributes) -> list[str]:
    last = a.get("data_format") == "NHWC"
    pads = list(a.get("paddings", [0, 0]))
    y = g.node(
        "Conv",
        g.node("Transpose", "x0", perm=[0, 3, 1, 2]) if last else "x0",
        "x1",
        strides=a.get("strides", [1, 1]),
        pads=pads * 2 if len(pads) == 2 else pads[::2] + pads[1::2],
        dilations=a.get("dilations", [1, 1]),
        group=a.get("groups", 1),
    )
    return [g.node("Transpose", y, perm=[0, 2, 3, 1]) if last else y]


def flash_attention(g: Graph, a: Attributes) -> list[str]:
    by_heads = [0, 2, 1, 3]
    q, k, v = (g.node("Transpose", x, perm=by_heads) for x in g.inputs[:3])
    mixed = g.node("Attention", q, k, v, is_causal=int(bool(a.get("causal"))))
    (_, queries, heads, features), (batch, keys, key_heads, _) = g.shapes[:2]
    if key_heads != heads:
        copies = g.constant([batch, key_heads, heads // key_heads, keys, features])
        k = g.node("Expand", g.node("Unsqueeze", k, g.constant([2])), copies)
        k = g.reshape(k, [batch, heads, keys, features])
    scores = g.node("MatMul", q, g.node("Transpose", k, perm=[0, 1, 3, 2]))
    scores = g.node("Mul", scores, g.constant(features**-0.5, "float32"))
    if a.get("causal"):
        visible = g.constant(np.tri(queries, keys), "bool")
        scores = g.node("Where", visible, scores, g.constant(-math.inf, "float32"))
    return [g.node("Transpose", mixed, perm=by_heads), g.reduce("ReduceLogSumExp", scores, [-1])]


OPERATORS: dict[str, Callable[[Graph, Attributes], list[str]]] = {
    "concat": lambda g, a: [g.node("Concat", *g.inputs, axis=a.get("axis", 0))],
    "conv2d": conv2d,
    "cross_entropy_with_softmax": cross_entropy,
    "elementwise_binary": lambda g, a: [g.node("Add", *g.inputs)],
    "elementwise_unary": lambda g, a: [g.node("Relu", "x0")],
    "embedding": embedding,
    "flash_attention": flash_attention,
    "layer_norm": layer_norm,
    "matmul": matmul,
    "max": reduction("ReduceMax"),
    "mean": reduction("ReduceMean"),
    "min": reduction("ReduceMin"),
    "p_norm": p_norm,
    "reshape": lambda g, a: [g.reshape("x0", a["shape"])],
    "slice": lambda g, a: [
        g.node("Slice", "x0", *(g.constant(a[key]) for key in ("starts", "ends", "axes")))
    ],
    "softmax": softmax,
    "split": split,
    "split_with_num": split,
    "squeeze": squeeze,
    "stack": stack,
    "sum": reduction("ReduceSum"),
    "transpose": lambda g, a: [
        g.node("Transpose", "x0", perm=[axis % len(a["perm"]) for axis in a["perm"]])
    ],
    "unsqueeze": unsqueeze,
    "where": where,
}

# Their attributes or their other operands hold sizes, so they cannot be run on smaller tensors.
TIED_TO_SIZES = {"conv2d", "layer_norm", "reshape", "slice", "split", "split_with_num"}
