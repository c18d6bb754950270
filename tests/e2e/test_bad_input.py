"""Faulty plans and data. Each message must give the place, the cause and the way out."""

import numpy as np
import pytest

from cases import LOSS, OPTIMIZERS
from harness import Workspace

SGD = OPTIMIZERS["sgd"]
OUTPUT_FLAGS = ("--outputs", "outputs.safetensors", "--save", "checkpoint")

# The plan, the line of its fault (None where no one line is at fault), and what must be named.
BAD_PLANS = {
    "field": ('mesh: "dp=2"\nshrad { match: "x" spec: "dp" }', 2, ["shrad", "shard"]),
    "nested field": (
        LOSS + "optimizer {\nsgd { lr: 1 momentun: 1 } }",
        3,
        ["momentun", "momentum"],
    ),
    "axis": ('mesh: "data=2"\nshard { match: "x" spec: "dtaa" }', 2, ["dtaa", "data"]),
    "axis twice": ('mesh: "tp=2"\nshard { match: "up.weight" spec: "tp, tp" }', 2, ["tp, tp"]),
    "axis size": ('\nmesh: "dp=0"', 2, ["dp=0"]),
    "long spec": (
        'mesh: "tp=2"\nshard { match: "up.bias" spec: "_, tp" }',
        2,
        ["up.bias", "_, tp"],
    ),
    "no match": (
        'mesh: "tp=2"\nshard { match: "up.wieght" spec: "tp" }',
        2,
        ["up.wieght", "up.weight"],
    ),
    "no match to freeze": ('\nfreeze: "haed.bias"', 2, ["haed.bias", "head.bias"]),
    "loss output": ('\nloss { output: "lsos" }', 2, ["lsos", "loss"]),
    "input name": ('\ninput { name: "pixels" shape: [6, 24] }', None, ["pixels"]),
    "input shape": ('\ninput { name: "x" shape: [6, 25] }', None, ["25", "24"]),
    "unclosed": ('mesh: "dp=2"\nshard { match: "x"', 2, []),
}


@pytest.mark.parametrize("fault", BAD_PLANS)
def test_bad_plan(workspace, exported, fault):
    text, line, mentions = BAD_PLANS[fault]
    plan = workspace.write_plan(text)
    workspace.refused(
        "dist-compile",
        *(exported("wide").onnx, "--plan", plan, "-o", "program", "--report", "report.json"),
        mentions=[f"{plan.name}:{line}" if line else plan.name, *mentions],
    )


def test_mistyped_field_in_a_json_plan(workspace, exported):
    plan = workspace.write_plan({"mesh": "dp=2", "shrad": []})
    arguments = (exported("wide").onnx, "--plan", plan, "-o", "program")
    workspace.refused("dist-compile", *arguments, mentions=[plan.name, "shrad", "shard"])


def test_missing_plan(workspace, exported):
    arguments = (exported("wide").onnx, "--plan", "absent.txtpb", "-o", "program")
    workspace.refused("dist-compile", *arguments, mentions=["absent.txtpb"])


def test_unbound_symbolic_dimension(workspace, exported):
    model = exported("tiny-symbolic").onnx
    workspace.refused("dist-compile", model, "-o", "program", mentions=["batch", "input {"])


def test_failure_keeps_the_previous_program(workspace, exported):
    model = exported("tiny").onnx
    program = workspace.compile(model)
    before = program.read_bytes()
    plan = workspace.write_plan('freeze: "nothing"')
    workspace.refused("dist-compile", model, "--plan", plan, "-o", program, mentions=["nothing"])
    assert program.read_bytes() == before


@pytest.fixture(scope="module")
def gpt(exported, tmp_path_factory):
    """A program for four ranks that reads batches of [4, 16] tokens below 128, and its data."""
    case = exported("gpt-even")
    workspace = Workspace(tmp_path_factory.mktemp("gpt"))
    return workspace.compile(case.onnx, case.plan("dp=2, tp=2", SGD)), case.data


BAD_DATA = {
    "name": (lambda data: {"tokens": data["x"], "y": data["y"]}, ["'x'", "tokens"]),
    "shape": (lambda data: {**data, "x": data["x"][:, :15]}, ["'x'", "[40, 15]", "16]"]),
    "rank": (lambda data: {**data, "x": data["x"].ravel()}, ["'x'", "[640]", "16]"]),
    "less than a batch": (lambda data: {name: data[name][:3] for name in data}, ["[3, 16]"]),
    "type": (lambda data: {**data, "y": data["y"].astype(np.float32) + 0.5}, ["'y'", "32", "64"]),
}


@pytest.mark.parametrize("fault", BAD_DATA)
def test_bad_data(workspace, gpt, fault):
    program, data = gpt
    spoil, mentions = BAD_DATA[fault]
    path = workspace.write_tensors(spoil(data))
    arguments = (program, "--data", path, "--metrics", "metrics.jsonl", *OUTPUT_FLAGS)
    workspace.refused("dist-run", *arguments, mentions=[path.name, *mentions])


@pytest.mark.parametrize(("name", "token"), [("x", 128), ("x", -777), ("y", 4321)])
def test_token_outside_the_vocabulary(workspace, gpt, name, token):
    program, data = gpt
    tokens = data[name].copy()
    # In the second batch, and in rows that only two of the four ranks read.
    tokens[7, 5] = token
    path = workspace.write_tensors({**data, name: tokens})
    arguments = (program, "--data", path, "--steps", 3, *OUTPUT_FLAGS)
    workspace.refused("dist-run", *arguments, mentions=[f"'{name}'", token, 128, "step"])


def test_missing_and_truncated_files(workspace, gpt):
    program, data = gpt
    path = workspace.write_tensors(data)
    short_data, short_program = workspace.folder / "short.safetensors", workspace.folder / "cut"
    short_data.write_bytes(path.read_bytes()[:-100])
    short_program.write_bytes(program.read_bytes()[:1000])
    for arguments, culprit in (
        ((program, "--data", "absent.safetensors"), "absent.safetensors"),
        ((program, "--data", short_data), short_data.name),
        ((short_program, "--data", path), short_program),
        ((program, "--data", path, "--load", "nowhere"), "nowhere"),
    ):
        workspace.refused("dist-run", *arguments, *OUTPUT_FLAGS, mentions=[culprit])
