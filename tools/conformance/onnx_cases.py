"""ONNX's backend tests: a folder with model.onnx and test_data_set_N/{input,output}_K.pb."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import helper, numpy_helper

from conformance.verdict import (
    Array,
    Case,
    RefusedError,
    call,
    check_form,
    check_output,
    run_program,
)

RTOL, ATOL = 1e-3, 1e-7
NEEDS_A_CONSTANT = re.compile(r"its input '(.*?)' must follow from constants")
# Their results hold nothing of their operands' values.
READ_ONLY_SHAPES = {"Shape", "Size"}
DRAW = re.compile(r"\bnn\.(random|dropout)\b")


def under(root: Path) -> list[Case]:
    models = sorted(root.rglob("model.onnx"))
    return [Case(model.parent.name, partial(check_case, model.parent)) for model in models]


def read_tensors(data_set: Path, kind: str, values: list[onnx.ValueInfoProto]) -> dict[str, Array]:
    tensors = {}
    for number, value in enumerate(values):
        if not value.type.HasField("tensor_type"):
            raise RefusedError(f"its {kind} '{value.name}' is not a tensor")
        stored = onnx.load_tensor(data_set / f"{kind}_{number}.pb")
        tensors[value.name] = numpy_helper.to_array(stored)
    return tensors


def sources_of(graph: onnx.GraphProto, name: str) -> set[str]:
    """The names whose values decide that of `name`."""
    needed = {name}
    for node in reversed(graph.node):
        if node.op_type not in READ_ONLY_SHAPES and needed.intersection(node.output):
            needed.update(node.input)
    return needed


def with_constants(model: onnx.ModelProto, constants: dict[str, Array]) -> onnx.ModelProto:
    bound = onnx.ModelProto()
    bound.CopyFrom(model)
    del bound.graph.input[:]
    bound.graph.input.extend(value for value in model.graph.input if value.name not in constants)
    for name, value in constants.items():
        node = helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))
        bound.graph.node.insert(0, node)
    return bound


def compile_model(model: onnx.ModelProto, inputs: dict[str, Array], work: Path) -> set[str]:
    """Binds just the inputs that the compiler says that it must know. Returns the others."""
    constants: dict[str, Array] = {}
    path, plan = work / "model.onnx", work / "plan.txtpb"
    while True:
        bound = with_constants(model, constants)
        onnx.save(bound, path)
        plan.write_text(
            "".join(
                f'input {{ name: "{value.name}" shape: {list(inputs[value.name].shape)} }}\n'
                for value in bound.graph.input
                if value.name in inputs
                and not all(dim.HasField("dim_value") for dim in value.type.tensor_type.shape.dim)
            )
        )
        try:
            call("dist-compile", path, "--plan", plan, "-o", work / "program")
        except RefusedError as error:
            asked = NEEDS_A_CONSTANT.search(str(error))
            names = sources_of(bound.graph, asked[1]) if asked else set()
            more = (names & inputs.keys()) - constants.keys()
            if not more:
                raise RefusedError(str(error).split(f"{path}: ", 1)[-1]) from None
            constants |= {name: inputs[name] for name in more}
        else:
            return inputs.keys() - constants.keys()


def draws_random_numbers(model: onnx.ModelProto, work: Path) -> bool:
    if not re.search(b"Random|Bernoulli|Dropout", model.SerializeToString()):
        return False
    call("dist-import", work / "model.onnx", "-o", work / "model.mlir")
    return DRAW.search((work / "model.mlir").read_text()) is not None


def check_case(folder: Path, work: Path) -> None:
    try:
        model = onnx.load(folder / "model.onnx")
        stored = {tensor.name for tensor in model.graph.initializer}
        fed = [value for value in model.graph.input if value.name not in stored]
        data_sets = [
            (read_tensors(path, "input", fed), read_tensors(path, "output", [*model.graph.output]))
            for path in sorted(folder.glob("test_data_set_*"))
        ]
    except (DecodeError, OSError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        raise RefusedError(f"the case cannot be read: {error}") from None
    if not data_sets:
        raise RefusedError("the case has no test_data_set_0")
    for inputs, expected in data_sets:
        free = compile_model(model, inputs, work)
        outputs = run_program(work / "program", {name: inputs[name] for name in free})
        for name, value in expected.items():
            check_form(name, outputs, value)
        if draws_random_numbers(model, work):
            raise RefusedError("it runs, but expects the numbers of another random generator")
        for name, value in expected.items():
            check_output(name, outputs, value, RTOL, ATOL)
