"""Exports a PyTorch module to ONNX, and keeps what the exporter alone would lose.

Importing this file imports PyTorch.
"""

from __future__ import annotations

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnx_ir
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from meshwright._errors import Error, error
from meshwright._trees import leaves

# The first with Attention and RMSNormalization, which then arrive whole.
_OPSET = 23


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)


def _state_types(graph: torch.fx.Graph) -> None:
    """The translation takes a new tensor with no `dtype` for float32, whatever the default is."""
    for node in graph.nodes:
        schema = getattr(node.target, "_schema", None)
        if schema is None or node.all_input_nodes or node.kwargs.get("dtype") is not None:
            continue
        if any(entry.name == "dtype" and entry.kwarg_only for entry in schema.arguments):
            node.update_kwarg("dtype", node.meta["val"].dtype)


def _python_number(cast: Any) -> float | None:
    """The number of which `cast` reads a rounded copy."""
    stored = onnx_ir.convenience.get_const_tensor(cast.inputs[0])
    if stored is None or stored.shape.rank() > 0 or stored.dtype != onnx_ir.DataType.FLOAT:
        return None
    # An attribute is rounded only when it is saved.
    source = cast.inputs[0].producer()
    if source is not None and "value_float" in source.attributes:
        return float(source.attributes["value_float"].value)
    call = cast.meta.get("node")
    given = [] if call is None else leaves((tuple(call.args), dict(call.kwargs)))
    with np.errstate(over="ignore"):
        fitting = {x for x in given if isinstance(x, float) and np.float32(x) == stored.numpy()}
    return fitting.pop() if len(fitting) == 1 else None


def _widen_numbers(graph: Any) -> None:
    """The translation writes a Python float as a float32 and a cast, even beside a float64."""
    double = onnx_ir.DataType.DOUBLE
    has_doubles = any(value.dtype == double for node in graph for value in node.outputs)
    for node in list(graph):
        # What a CastLike gives is often unknown here, and a narrow one rounds as before.
        may_widen = node.op_type == "CastLike" and has_doubles
        widens = node.op_type == "Cast" and node.attributes["to"].value == double
        if (widens or may_widen) and (number := _python_number(node)) is not None:
            constant = onnx_ir.node("Constant", [], {"value": onnx_ir.tensor(number, dtype=double)})
            constant.outputs[0].name = f"number for {node.outputs[0].name}"
            graph.insert_before(node, constant)
            node.replace_input_with(0, constant.outputs[0])


def _name_boundary(graph: Any, outputs: list[str]) -> None:
    """Each output gets a node of its own, since it may also be an input or another output."""
    for number, value in enumerate(graph.inputs):
        value.name = f"input {number}"
    for number, (value, name) in enumerate(zip(list(graph.outputs), outputs, strict=True)):
        node = onnx_ir.node("Identity", [value], name=name)
        node.outputs[0].name = name
        node.outputs[0].type, node.outputs[0].shape = value.type, value.shape
        graph.append(node)
        graph.outputs[number] = node.outputs[0]


def write_onnx(
    module: torch.nn.Module,
    inputs: tuple[Any, ...],
    outputs: list[str],
    path: str,
    unsaved: set[str],
) -> None:
    """`outputs` are the names of what the module returns. It may fill that list as it runs. Of the
    weights that `unsaved` names, only the shapes are written."""

    # With a trained mask, the exporter's stages would pick kernels whose results differ in strides.
    @sdpa_kernel(SDPBackend.MATH)
    def export() -> Any:
        program = torch.export.export(module, inputs, strict=False)
        for part in program.graph_module.modules():
            _state_types(part.graph)
        return torch.onnx.export(program, opset_version=_OPSET, optimize=False, verbose=False)

    # The exporter records the whole stack, in which the import would take our callers' `forward`
    # for part of the module. A thread has a stack of its own.
    with _quietly(), ThreadPoolExecutor(1) as thread:
        try:
            program = thread.submit(export).result()
        except Error:
            raise
        except Exception as failure:
            cause = failure.__cause__ or failure
            raise error(f"PyTorch cannot export this call: {cause}") from failure
    _widen_numbers(program.model.graph)
    _name_boundary(program.model.graph, outputs)
    for name in sorted(unsaved & program.model.graph.initializers.keys()):
        weight = program.model.graph.initializers.pop(name)
        weight.const_value = None
        program.model.graph.inputs.append(weight)
    program.save(path)
