"""A batch norm in training mode uses the whole batch's statistics, and keeps running ones."""

import copy

import pytest
import torch
from torch import nn

import hub_models
import oracle
from cases import GPU_STEPS, OPTIMIZERS, Case, random_batches

SGD = OPTIMIZERS["sgd"]
PIPELINE = 'pipeline { axis: "pp" micro_batches: 2 }'


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 5, 2, bias=False)
        self.norm = nn.BatchNorm2d(5, momentum=0.3)
        self.head = nn.Linear(5, 3, bias=False)
        self.twice = nn.BatchNorm1d(3, affine=False)

    def forward(self, x, y):
        h = self.head(self.norm(self.conv(x) + 3).tanh().mean((2, 3)))
        return nn.functional.mse_loss(self.twice(self.twice(h).exp()), y)


def normed(folder, **options):
    torch.manual_seed(0)
    batches = random_batches(x=(7, 2, 4, 3), y=(7, 3))[:GPU_STEPS]
    case = Case(Normed(), batches, 'shard { match: "conv.weight" spec: "tp" }\n')
    return hub_models.export(case, folder / "normed.onnx", **options)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return normed(tmp_path_factory.mktemp("normed"), optimize=False)


def assert_trains_and_evaluates(workspace, case, plan):
    program = workspace.compile(case.onnx, plan)
    saved = workspace.new_path("checkpoint")
    run = workspace.run(program, case.data, steps=GPU_STEPS, save=saved)
    oracle.assert_matches(run, case.reference(SGD))

    module = copy.deepcopy(case.module).double()
    stepper = SGD.for_torch(module.parameters())
    batches = [[torch.tensor(x).double() for x in batch.values()] for batch in case.batches]
    for batch in batches:
        stepper.zero_grad()
        module(*batch).backward()
        stepper.step()
    for name, expected in module.named_buffers():
        if "running" in name:
            oracle.assert_close(run.parameters[name], expected.numpy(), name)
    evaluated = workspace.run(program, case.batches[0], "--eval", "--load", saved)
    oracle.assert_losses_match(evaluated.losses, [module.eval()(*batches[0]).item()])


@pytest.mark.parametrize(
    ("mesh", "more"), [("", ""), ("dp=2, tp=2", ""), ("pp=2, dp=2", PIPELINE)], ids=str
)
def test_every_layout_has_the_whole_batchs_statistics(workspace, case, mesh, more):
    assert_trains_and_evaluates(workspace, case, case.plan(mesh, SGD) + more)


def test_on_the_gpu(gpu, case):
    assert_trains_and_evaluates(gpu, case, case.plan("dp=2", SGD))


def test_the_older_exporter_in_training_mode(workspace):
    case = normed(workspace.folder, dynamo=False, training=torch.onnx.TrainingMode.TRAINING)
    assert_trains_and_evaluates(workspace, case, case.plan("", SGD))
