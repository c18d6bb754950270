"""Where a pipeline cuts a model, what each rank then holds, and that it trains as on one device."""

import copy
import re

import pytest
import torch
from torch import nn

import oracle
from cases import GPU_STEPS, LOSS, OPTIMIZERS, STEPS, Case, random_batches


def pipeline(**fields):
    text = " ".join(
        f'{name}: "{value}"' if isinstance(value, str) else f"{name}: {value}"
        for name, value in fields.items()
    )
    return f'pipeline {{ axis: "pp" {text} }}\n'


def held_by_rank(report):
    return {
        rank: {parameter["name"] for parameter in ranks["parameters"]}
        for ranks in report["rank_classes"]
        for rank in ranks["ranks"]
    }


def cuts_of(report):
    return re.search(r'segment: "(.*?)"', report["plan"])[1]


@pytest.mark.parametrize(
    ("name", "mesh", "fields", "optimizer"),
    [
        ("gpt-even", "pp=2", {}, "sgd"),
        ("gpt-uneven", "pp=2, dp=2, tp=2", {}, "adamw"),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                ("gpt-even", "dp=2, pp=2, tp=2", {"segment": "layer:block"}, "sgd"),
                ("gpt-uneven", "tp=2, pp=2", {"schedule": "zb-v"}, "cosine"),
                ("gpt-even", "pp=3", {"schedule": "vpp", "segment": "uniform"}, "momentum"),
                ("gpt-even", "pp=1, dp=2", {}, "sgd"),
                ("cnn", "pp=3, dp=2", {}, "sgd"),
                ("masked", "pp=2", {}, "sgd"),
                ("experts", "pp=2, dp=2", {}, "sgd"),
                # The middle stage has nothing to do.
                ("tiny", "pp=3", {"segment": "0,4,4"}, "adamw"),
            ]
        ),
    ],
)
def test_stages_match_pytorch(workspace, exported, reference, name, mesh, fields, optimizer):
    case = exported(name)
    plan = case.plan(mesh, OPTIMIZERS[optimizer]) + pipeline(**fields)
    run = workspace.train(workspace.compile(case.onnx, plan), case.data, steps=STEPS)
    oracle.assert_matches(run, reference(name, optimizer))


def test_stages_on_the_gpu(gpu, exported):
    case, optimizer = exported("tiny"), OPTIMIZERS["adamw"]
    program = gpu.compile(case.onnx, case.plan("pp=2, dp=2", optimizer) + pipeline())
    run = gpu.train(program, case.data, steps=GPU_STEPS)
    oracle.assert_matches(run, case.reference(optimizer, GPU_STEPS))


def test_a_rank_holds_only_its_stage_and_the_report_can_be_compiled(workspace, exported):
    case = exported("gpt-even")
    plan = case.plan("pp=2, tp=2", OPTIMIZERS["sgd"]) + pipeline(segment="layer:Block")
    report = workspace.report(case.onnx, plan)
    names = {name for name, _ in case.module.named_parameters()}
    first = {name for name in names if name.startswith(("tok.", "pos.", "blocks.0."))}
    assert held_by_rank(report) == {0: first, 1: first, 2: names - first, 3: names - first}
    assert cuts_of(report) == "0,3,5"
    assert workspace.report(case.onnx, report["plan"]) == report


@pytest.mark.parametrize(
    ("fields", "cuts", "layers_by_rank"),
    [
        ({"segment": "uniform"}, "0,2,5,8", ["01", "234", "567"]),
        ({"segment": "0,1,7"}, "0,1,7,8", ["0", "123456", "7"]),
        ({"segment": "layer:linear", "schedule": "vpp"}, "0,2,4,6,8", ["0145", "2367"]),
        ({"segment": "uniform", "schedule": "zb-v"}, "0,2,4,6,8", ["0167", "2345"]),
    ],
)
def test_segments(workspace, exported, fields, cuts, layers_by_rank):
    plan = f'mesh: "pp={len(layers_by_rank)}"\n' + pipeline(**fields)
    report = workspace.report(exported("tiny").onnx, plan)
    assert cuts_of(report) == cuts
    assert held_by_rank(report) == {
        rank: {f"layers.{layer}.{kind}" for layer in layers for kind in ("weight", "bias")}
        for rank, layers in enumerate(layers_by_rank)
    }


class Skips(nn.Module):
    """Has a mask that every layer uses, a skip connection, an identity and a penalty."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(5, 5), nn.Identity(), nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 5)
        )

    def forward(self, x, y):
        mask = (y > -1).to(x.dtype)
        hidden = skipped = self.body[0](x)
        for layer in self.body[1:]:
            hidden = layer(hidden) * mask
        penalty = sum(weight.square().sum() for weight in self.parameters())
        return ((hidden + skipped - y) * mask).square().sum() / mask.sum() + 0.01 * penalty


@pytest.mark.full
def test_only_activations_are_sent(workspace):
    torch.manual_seed(0)
    case = Case(Skips(), random_batches(x=(64, 5), y=(64, 5)), "")
    case.export(workspace.new_path("skips", ".onnx"))
    plan = case.plan("pp=2", OPTIMIZERS["sgd"]) + pipeline(segment="0,3")
    report = workspace.report(case.onnx, plan)
    assert held_by_rank(report)[1] == {"body.4.weight", "body.4.bias"}
    # Two activations or their gradients, and the penalty's scalar.
    for ranks in report["rank_classes"]:
        assert 0 <= ranks["sent_bytes"] - 2 * 64 * 5 * 4 <= 16
    run = workspace.train(workspace.compile(case.onnx, plan), case.data, steps=STEPS)
    oracle.assert_matches(run, case.reference(OPTIMIZERS["sgd"]))


def test_tied_parameters_are_one(workspace, exported):
    untied = exported("tiny")
    tied = Case(copy.deepcopy(untied.module), untied.batches, "")
    tied.module.layers[7].weight = tied.module.layers[0].weight
    tie = 'tie { parameters: ["layers.0.weight", "layers.7.weight"] }\n'
    # A rule may use either name.
    rule = 'shard { match: "layers.7.weight" spec: "tp" }\n'
    optimizer = OPTIMIZERS["cosine"]
    plan = 'mesh: "pp=2, tp=2"\n' + tie + rule + LOSS + optimizer.plan() + pipeline()
    run = workspace.train(workspace.compile(untied.onnx, plan), untied.data, steps=STEPS)
    assert (run.parameters["layers.7.weight"] == run.parameters["layers.0.weight"]).all()
    oracle.assert_matches(run, tied.reference(optimizer))
