"""Where an export's nodes alone would train differently from PyTorch."""

import re
import subprocess

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as fn

from harness import TOOLS

ONES = torch.ones(1)
STEP_OF_ONE = "optimizer { sgd { lr: 1 } }"
TIES = [[1, 1, 0], [-2, 3, -2], [4, 4, 4]]
CONSTANT_ROW = [[2, 2, 2, 2], [1, 2, 4, 8]]
LOGITS = [-200, -20, 0, 3, 200]
TOKENS = torch.tensor([[0, 2, 2], [1, 2, 1]])

# A parameter's value, and a function of it.
EDGES = {
    "log_sigmoid": (LOGITS, fn.logsigmoid),
    "binary": (LOGITS, lambda p: fn.binary_cross_entropy_with_logits(p, torch.full_like(p, 0.75))),
    "clamp": ([-1, 0, 0.5, 1, 2], lambda p: p.clamp(0, 1)),
    "clamp_below": ([-1, 0, 1], lambda p: p.clamp(min=0)),
    "clamp_above": ([-1, 0, 1], lambda p: p.clamp(max=0)),
    "clamp_min": ([-1, 0, 1], lambda p: p.clamp_min(0)),
    "clamp_tensors": (TIES, lambda p: p.clamp_min(p.flip(1)) + 2 * p.clamp_max(p.roll(1, 1))),
    "maximum": ([-1, 0, 1], lambda p: torch.maximum(p, torch.zeros_like(p))),
    "relu6": ([-1, 0, 1, 6, 7], fn.relu6),
    "hardtanh": ([-2, -1, 0, 1, 2], fn.hardtanh),
    "max_along": (TIES, lambda p: p.max(1).values),
    "min_along": (TIES, lambda p: p.min(-1, keepdim=True).values),
    "max_of_all": (TIES, lambda p: p.max()),
    "amax": (TIES, lambda p: p.amax(1)),
    "std": (CONSTANT_ROW, lambda p: p.std(1)),
    "std_keepdim": (CONSTANT_ROW, lambda p: p.std(1, keepdim=True)),
    "std_of_all": ([0, 0, 0], lambda p: p.std()),
    "frequency": (TIES, lambda p: fn.embedding(TOKENS, p, scale_grad_by_freq=True)),
    "frequency_padded": (TIES, lambda p: fn.embedding(TOKENS, p, 1, scale_grad_by_freq=True)),
    "batch_statistics": (TIES, lambda p: fn.batch_norm(p, None, None, training=True) ** 3),
}


class Edges(nn.Module):
    def __init__(self):
        super().__init__()
        self.at = nn.ParameterDict(
            {f"of_{name}": torch.tensor(value).float() for name, (value, _) in EDGES.items()}
        )

    def forward(self, x):
        loss = 0
        for name, (_, function) in EDGES.items():
            result = function(self.at[f"of_{name}"]).flatten()
            loss = loss + (x * result * torch.arange(1, len(result) + 1)).sum()
        return loss


def export(workspace, module, *inputs, **options):
    path = workspace.new_path("model", ".onnx")
    names = {"input_names": ["x"], "output_names": ["loss"]}
    torch.onnx.export(module, inputs, path, optimize=False, verbose=False, **names, **options)
    return path


def warnings_of(path):
    command = [TOOLS / "dist-import", path, "-o", path.with_suffix(".mlir")]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_gradients_at_bounds_ties_and_extremes(workspace):
    module = Edges().eval()
    program = workspace.compile(export(workspace, module, ONES), STEP_OF_ONE)
    run = workspace.train(program, {"x": ONES.numpy()}, steps=1)
    loss = module(ONES)
    loss.backward()
    wrong = {}
    for name, parameter in module.named_parameters():
        gradient = parameter.detach().numpy() - run.parameters[name]
        if not np.allclose(gradient, parameter.grad, rtol=1e-4, atol=1e-4):
            wrong[name] = (gradient.tolist(), parameter.grad.tolist())
    assert not wrong
    assert run.metrics[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)


class Averaging(nn.Module):
    def __init__(self, subtracts):
        super().__init__()
        self.subtracts = subtracts
        self.register_buffer("average", torch.zeros(1))

    def forward(self, x):
        self.average.mul_(0.5).add_(x.detach())
        return x - self.average if self.subtracts else x.sin()


def test_an_updated_buffer_is_refused_if_the_loss_reads_it(workspace):
    path = export(workspace, Averaging(subtracts=True).eval(), ONES)
    workspace.refused("dist-import", path, "-o", "out.mlir", mentions=["updates 'average'"])
    path = export(workspace, Averaging(subtracts=False).eval(), ONES)
    assert "updates 'average'" in warnings_of(path)


class Rounding(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.round()

    @staticmethod
    def backward(_, gradient):
        return gradient


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x

    @staticmethod
    def backward(_, gradient):
        return -gradient


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Reversing(nn.Module):
    def forward(self, x):
        return Reversal.apply(x)


class Derived(Calling):
    def forward(self, x):
        return super().forward(x) + nn.Tanh()(x)


@pytest.mark.parametrize("module", [Calling(Rounding.apply), Reversing()])
def test_warns_of_a_custom_backward(workspace, module):
    warnings = warnings_of(export(workspace, nn.Sequential(module, nn.Tanh()).eval(), ONES))
    assert re.search(rf"autograd\.Function, at {re.escape(__file__)}:\d+", warnings)


def test_other_forwards_are_not_taken_for_custom_functions(workspace):
    module = nn.Sequential(Derived(Calling(torch.sin)))
    assert not warnings_of(export(workspace, module.eval(), ONES))


def test_warns_that_the_older_exporter_loses_detach(workspace):
    module = Calling(lambda x: x * x.detach()).eval()
    warnings = warnings_of(export(workspace, module, ONES, dynamo=False))
    assert "detach()" in warnings
    assert "dynamo=True" in warnings


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.wte = nn.Embedding(5, 3)
        self.unused = nn.Embedding(5, 3)
        self.head = nn.Linear(3, 5)
        self.head.weight = self.wte.weight

    def forward(self, x):
        return fn.cross_entropy(self.head(self.wte(x)), x.flip(0))


class MaskedHead(nn.Module):
    """Tied as BERT is. The exporter writes its identity matrix with unsigned integers."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5, 3)
        self.bias = nn.Parameter(torch.randn(5))
        self.decoder = nn.Linear(3, 5)
        self.decoder.weight, self.decoder.bias = self.words.weight, self.bias

    def forward(self, x):
        return (self.decoder(self.words(x)) - torch.eye(4, 5) - torch.eye(4, 300)[:, 1:6]).std()


def test_a_bias_that_is_tied_as_in_bert_and_an_identity_matrix(workspace):
    x = torch.tensor([0, 3, 4, 3])
    module = MaskedHead().eval()
    program = workspace.compile(export(workspace, module, x), STEP_OF_ONE)
    run = workspace.train(program, {"x": x.numpy()}, steps=1)
    module(x).backward()
    assert run.parameters.keys() == module.state_dict().keys()
    torch.testing.assert_close(torch.tensor(run.parameters["bias"]), module.bias - module.bias.grad)


def test_a_tied_weight_keeps_its_other_name_and_loads_back(workspace):
    x = torch.tensor([0, 3, 4, 3])
    module = Tied().eval()
    path = export(workspace, module, x)
    assert not warnings_of(path)
    aliases = r'nn\.parameter "([^"]*)".*nn\.aliases = (\[.*?\])'
    text = path.with_suffix(".mlir").read_text()
    assert re.findall(aliases, text) == [("head.weight", '["wte.weight"]')]

    run = workspace.train(workspace.compile(path, STEP_OF_ONE), {"x": x.numpy()}, steps=1)
    loaded = Tied()
    merged = {name: torch.from_numpy(value) for name, value in run.parameters.items()}
    keys = loaded.load_state_dict(merged, strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["unused.weight"], [])
    module(x).backward()
    torch.testing.assert_close(loaded.wte.weight, module.wte.weight - module.wte.weight.grad)
