"""Sharding rules: an op, its inputs' shardings, and the shardings that a reference chooses.

A `dims_mapping` has, for each dimension, a mesh axis or -1. `null` asserts nothing.
"""

from __future__ import annotations

import json
import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from conformance.paddle_ops import OPERATORS, TIED_TO_SIZES, Graph
from conformance.traffic import Layout, Mesh
from conformance.verdict import (
    Array,
    Case,
    RefusedError,
    WrongError,
    call,
    check_output,
    run_program,
)
from devtool.host import DevError

Rule = dict[str, Any]
RTOL, ATOL = 1e-3, 1e-4
# Beyond this many elements in an input, values are checked on shorter dimensions.
MOST_ELEMENTS = 1 << 22
FLOAT_BYTES = 4


def listed_in(path: Path) -> list[Case]:
    try:
        rules = json.loads(path.read_text())
        return [
            Case(f"{path.stem}[{number}] {rule['op']}", partial(check_rule, rule))
            for number, rule in enumerate(rules)
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise DevError(f"{path} is not a list of sharding cases: {error!r}") from None


def layout_of(mapping: list[Any]) -> Layout:
    entries = (entry if isinstance(entry, list) else [entry] for entry in mapping)
    return [tuple(axis for axis in axes if axis >= 0) for axes in entries]


def spec_of(layout: Layout) -> list[str]:
    return ["*".join(f"m{axis}" for axis in axes) or "_" for axes in layout]


@dataclass
class Build:
    """A case's op at some sizes, as files in a folder."""

    graph: Graph
    outputs: list[str]
    model: onnx.ModelProto
    folder: Path

    @staticmethod
    def of(rule: Rule, shapes: list[list[int]], folder: Path) -> Build:
        graph = Graph(shapes)
        outputs = OPERATORS[rule["op"]](graph, rule.get("attrs") or {})
        model = graph.model(outputs)
        folder.mkdir()
        onnx.save(model, folder / "model.onnx")
        plan = {
            "mesh": ", ".join(f"m{axis}={size}" for axis, size in enumerate(rule["mesh_shape"])),
            "shard": [
                {"match": name, "spec": ", ".join(spec_of(layout_of(mapping)))}
                for name, mapping in zip(
                    graph.inputs, rule["given_input_dims_mapping"], strict=True
                )
                if mapping
            ],
        }
        (folder / "plan.json").write_text(json.dumps(plan))
        return Build(graph, outputs, model, folder)

    def compile(self) -> int:
        """Returns the bytes that all the ranks together send in a step."""
        model, plan, report = (self.folder / n for n in ("model.onnx", "plan.json", "report.json"))
        call(
            "dist-compile", model, "--plan", plan, "-o", self.folder / "program", "--report", report
        )
        classes = json.loads(report.read_text())["rank_classes"]
        return sum(len(each["ranks"]) * each["sent_bytes"] for each in classes)

    def check_values(self) -> None:
        random = np.random.default_rng(0)
        inputs: dict[str, Array] = {}
        graph = self.graph
        for name, dtype, shape in zip(graph.inputs, graph.types, graph.shapes, strict=True):
            if dtype.kind == "f":
                inputs[name] = random.standard_normal(shape).astype(dtype)
            else:
                inputs[name] = random.integers(0, graph.bound or 2, shape).astype(dtype)
        outputs = run_program(self.folder / "program", inputs)
        expected = ReferenceEvaluator(self.model).run(None, inputs)
        for name, value in zip(self.outputs, expected, strict=True):
            check_output(name, outputs, np.asarray(value), RTOL, ATOL)

    def output_shapes(self) -> list[list[int]]:
        inferred = onnx.shape_inference.infer_shapes(self.model, data_prop=True).graph.output
        return [[dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in inferred]

    def output_specs(self) -> dict[str, list[str]]:
        """The shardings that the compiler chose, without the whole dimensions at their ends."""
        imported = self.folder / "model.mlir"
        call("dist-import", self.folder / "model.onnx", "-o", imported)
        passes = call("dist-compile", "--list-passes").split()
        passes = [flag for flag in passes[: passes.index("--partition") + 1] if "plan" not in flag]
        text = call("dist-opt", imported, f"--apply-plan=file={self.folder / 'plan.json'}", *passes)
        found = re.findall(r'exec\.tensor output "(\w+)" in #dist\.sharding<[^\[]*\[(.*?)\]', text)
        return {name: trimmed(spec.split(", ") if spec else []) for name, spec in found}


def trimmed(spec: list[str]) -> list[str]:
    return trimmed(spec[:-1]) if spec[-1:] == ["_"] else spec


def reference_bytes(rule: Rule, build: Build) -> tuple[int, int]:
    """What the reference's choice moves at the least, and with plain gathers for its reshards.

    A program's outputs are never partial, so both include the all-reduce that ends a partial one.
    """
    mesh, graph = Mesh(rule["mesh_shape"]), build.graph
    least = plain = 0
    operands = []
    mappings = rule["given_input_dims_mapping"], rule["inferred_input_dims_mapping"]
    for shape, dtype, given, inferred in zip(graph.shapes, graph.types, *mappings, strict=True):
        source = layout_of(given)
        operands.append(source if inferred is None else layout_of(inferred))
        least += mesh.least_to_reshard(shape, source, operands[-1]) * dtype.itemsize
        target: Layout = [()] * len(shape) if inferred is None else operands[-1]
        plain += mesh.plain_reshard(shape, source, target) * dtype.itemsize

    combined = 0
    if graph.row_statistics:
        dim, count = graph.row_statistics
        rows, layout = list(graph.shapes[0]), list(operands[0])
        del rows[dim]
        axes = layout.pop(dim)
        combined += count * mesh.all_reduce(rows, layout, axes)
    results = rule["output_dims_mapping"], rule.get("output_partial_mesh_dims") or []
    for shape, mapping, partial_axes in zip(build.output_shapes(), *results, strict=False):
        if mapping is not None and partial_axes:
            combined += mesh.all_reduce(shape, layout_of(mapping), partial_axes)
    return least + combined * FLOAT_BYTES, plain + combined * FLOAT_BYTES


def check_traffic(rule: Rule, build: Build, sent: int) -> None:
    least, plain = reference_bytes(rule, build)
    if sent <= least:
        return
    ours = build.output_specs()
    theirs = {
        name: trimmed(spec_of(layout_of(mapping)))
        for name, mapping in zip(build.outputs, rule["output_dims_mapping"], strict=False)
        if mapping is not None
    }
    is_equal = all(ours.get(name) == spec for name, spec in theirs.items())
    if not is_equal or sent > plain:
        raise WrongError(
            f"it moves {sent} bytes and gives {list(ours.values())}; the reference moves "
            f"{plain if is_equal else least} and gives {list(theirs.values())}"
        )


def shortened(shapes: list[list[int]], ranks: int) -> list[list[int]]:
    """Equal sizes stay equal, and each is as even or uneven over any mesh axes as it was."""
    longest = 8 * ranks
    return [[n if n <= longest else longest + n % ranks for n in shape] for shape in shapes]


def check_rule(rule: Rule, work: Path) -> None:
    if rule["op"] not in OPERATORS:
        raise RefusedError(f"the runner has no operator '{rule['op']}'")
    try:
        ranks = math.prod(rule["mesh_shape"])
        # A negative size is one that the case leaves open.
        shapes = [[2 * ranks if n < 0 else n for n in shape] for shape in rule["input_shapes"]]
        build = Build.of(rule, shapes, work / "whole")
        check_traffic(rule, build, build.compile())
    except (LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        raise RefusedError(f"the case cannot be read: {error!r}") from None
    if max(map(math.prod, shapes)) > MOST_ELEMENTS and rule["op"] not in TIED_TO_SIZES:
        build = Build.of(rule, shortened(shapes, ranks), work / "short")
        build.compile()
    build.check_values()
