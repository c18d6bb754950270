"""The parts of a plan, and the report that says what came of it."""

import json
import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import oracle
from cases import LOSS, OPTIMIZERS, STEPS, Case

SGD = OPTIMIZERS["sgd"]
ADAMW = OPTIMIZERS["adamw"]


@pytest.mark.parametrize("mesh", ["", "dp=2, tp=2"])
def test_without_an_optimizer_only_the_forward_pass_runs(workspace, exported, mesh):
    case = exported("predictor")
    run = workspace.train(workspace.compile(case.onnx, case.layout(mesh)), case.data, steps=3)
    expected = oracle.forward(case.module, case.batches[2])
    oracle.assert_close(run.outputs["prediction"], expected, "the last step's prediction")
    for name, value in case.module.named_parameters():
        assert np.array_equal(run.parameters[name], value.detach().numpy()), name


def test_frozen_parameters_stay_and_do_not_count_in_the_norm(workspace, exported):
    case = exported("gpt-even")
    globs = ["pos*", "blocks.0.up.*"]
    optimizer = OPTIMIZERS["cosine"]
    plan = case.plan("dp=2, tp=2", optimizer) + "".join(f'freeze: "{glob}"\n' for glob in globs)
    run = workspace.train(workspace.compile(case.onnx, plan), case.data, steps=STEPS)
    expected = case.reference(optimizer, freeze=globs)
    assert expected.frozen == {"pos.weight", "blocks.0.up.weight", "blocks.0.up.bias"}
    oracle.assert_matches(run, expected)


class Supervised(torch.nn.Module):
    """The predictor with a loss, under the predictor's own parameter names."""

    def __init__(self, predictor, loss):
        super().__init__()
        self.up, self.down, self.loss = predictor.up, predictor.down, loss

    def forward(self, x, y):
        return self.loss(self.down(self.up(x).tanh()), y)


@pytest.mark.parametrize("mesh", ["", "dp=2, tp=2"])
@pytest.mark.parametrize("kind", ["cross_entropy", "mse"])
def test_the_plan_adds_a_loss(workspace, exported, kind, mesh):
    predictor = exported("predictor")
    random = np.random.default_rng(0)
    if kind == "mse":
        loss, labels = functional.mse_loss, random.standard_normal((STEPS, 7, 5), np.float32)
    else:
        loss, labels = functional.cross_entropy, random.integers(5, size=(STEPS, 7))
    batches = [{**batch, "y": y} for batch, y in zip(predictor.batches, labels, strict=True)]
    case = Case(Supervised(predictor.module, loss), batches, "")
    plan = predictor.layout(mesh) + SGD.plan()
    plan += f'loss {{ {kind} {{ prediction: "prediction" label: "y" }} }}'

    run = workspace.train(workspace.compile(predictor.onnx, plan), case.data, steps=STEPS)
    expected = case.reference(SGD)
    oracle.assert_metrics_match(run, expected)
    oracle.assert_parameters_match(run, expected)


def test_json_plan(workspace, exported, reference):
    case = exported("wide")
    plan = {
        "mesh": "tp=2",
        "shard": [{"match": "up.weight", "spec": "tp, _"}],
        "loss": {"output": "loss"},
        "optimizer": {"adamw": {"lr": ADAMW.lr}, "clip_norm": ADAMW.clip_norm},
    }
    report = workspace.folder / "report.json"
    program = workspace.compile(case.onnx, plan, "--report", report)
    oracle.assert_matches(
        workspace.train(program, case.data, steps=STEPS), reference("wide", "adamw")
    )
    assert local_shapes(json.loads(report.read_text()), "up.weight") == {0: [151, 24], 1: [150, 24]}


@pytest.mark.parametrize("rows", [5, 16])
def test_input_binds_a_symbolic_batch(workspace, exported, rows):
    symbolic = exported("tiny-symbolic")
    data = {name: value[: 4 * rows] for name, value in symbolic.data.items()}
    batches = [{name: np.split(value, 4)[k] for name, value in data.items()} for k in range(4)]
    plan = symbolic.plan("dp=2", SGD)
    plan += "".join(f'input {{ name: "{name}" shape: [{rows}, 8] }}\n' for name in data)
    run = workspace.train(workspace.compile(symbolic.onnx, plan), data, steps=4)
    oracle.assert_matches(run, oracle.train(symbolic.module, batches, SGD))


def local_shapes(report, name):
    """A parameter's local shape by rank."""
    return {
        rank: parameter["local_shape"]
        for rank_class in report["rank_classes"]
        for parameter in rank_class["parameters"]
        if parameter["name"] == name
        for rank in rank_class["ranks"]
    }


def test_a_later_rule_overrides_an_earlier_one(workspace, exported):
    plan = """
        mesh: "tp=2"
        shard { match: "*.weight"    spec: "tp, _" }
        shard { match: "down.weight" spec: "_, tp" }
    """
    report = workspace.report(exported("predictor").onnx, plan)
    assert local_shapes(report, "up.weight") == {0: [11, 6], 1: [11, 6]}
    assert local_shapes(report, "down.weight") == {0: [5, 11], 1: [5, 11]}


def test_report_describes_each_class_of_ranks(workspace, exported):
    case = exported("wide")
    report = workspace.report(case.onnx, case.plan("dp=2, tp=2", ADAMW))
    # The 301 hidden units split into 151 and 150.
    assert sorted(entry["ranks"] for entry in report["rank_classes"]) == [[0, 2], [1, 3]]
    shapes = {name: list(value.shape) for name, value in case.module.named_parameters()}
    for entry in report["rank_classes"]:
        hidden = 151 if 0 in entry["ranks"] else 150
        parameters = {parameter["name"]: parameter for parameter in entry["parameters"]}
        local = {**shapes, "up.weight": [hidden, 24], "up.bias": [hidden]}
        local["down.weight"] = [24, hidden]
        assert {name: value["global_shape"] for name, value in parameters.items()} == shapes
        assert {name: value["local_shape"] for name, value in parameters.items()} == local
        assert parameters["up.weight"]["spec"] == "tp, _"

        # Values, gradients and two moments, and a few bytes for counting steps.
        weight_bytes = 4 * sum(map(math.prod, local.values()))
        assert 4 * weight_bytes <= entry["state_bytes"] <= 4 * weight_bytes + 64
        assert entry["peak_bytes"] >= 3 * weight_bytes
        assert entry["sent_bytes"] > 0


def test_one_rank_sends_nothing(workspace, exported):
    case = exported("tiny")
    (entry,) = workspace.report(case.onnx, LOSS + SGD.plan())["rank_classes"]
    assert (entry["ranks"], entry["sent_bytes"]) == ([0], 0)


@pytest.mark.parametrize("name", ["gpt-even", "gpt-uneven"])
def test_the_reported_plan_compiles_to_the_same_program(workspace, exported, name):
    case = exported(name)
    first = workspace.report(case.onnx, case.plan("dp=2, tp=2", ADAMW))
    second = workspace.report(case.onnx, first["plan"])
    original, again = workspace.folder.glob("program-*")
    assert again.read_bytes() == original.read_bytes()
    assert "blocks.0.up.bias" in first["plan"], "the inferred choices are not filled in"
    assert second["plan"] == first["plan"]
    assert second["rank_classes"] == first["rank_classes"]


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_plan_with_other_line_ends(workspace, exported, newline):
    plan = newline.join(["\ufeff# Three ranks.", 'mesh: "dp=3"', ""])
    (entry,) = workspace.report(exported("predictor").onnx, plan)["rank_classes"]
    assert entry["ranks"] == [0, 1, 2]
