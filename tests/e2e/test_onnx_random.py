"""Models that were exported in training mode, against PyTorch with the same masks."""

import math
from unittest import mock

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import draws
import models
import oracle
from cases import OPTIMIZERS, gpt

SEED = 2025
STEPS = 3
ATTENTION = functional.scaled_dot_product_attention


class Masks:
    """Stands in for PyTorch's dropout. Streams are numbered in the order of the calls."""

    def __init__(self, per_step):
        self.per_step, self.calls = per_step, 0

    def dropout(self, x, p, training=True, inplace=False):
        step, stream = divmod(self.calls, self.per_step)
        self.calls += 1
        return x * torch.from_numpy(draws.dropout_factors(x.shape, p, f"#{stream}", step, SEED))

    def attention(self, q, k, v, is_causal):
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        return self.dropout(scores.masked_fill(later, -math.inf).softmax(-1), 0.2) @ v


def patched(**functions):
    return mock.patch.multiple(functional, **functions)


@pytest.fixture(scope="module")
def noisy_gpt(tmp_path_factory):
    """Drops embeddings, attention weights and both branches of its block."""
    torch.manual_seed(0)
    case = gpt(layers=1, width=24, heads=3, vocabulary=37, batch=3, length=7)
    block = case.module.blocks[0]
    for owner, name in ((case.module, "tok"), (block, "proj"), (block, "down")):
        layer = getattr(owner, name)
        layer.drop = nn.Dropout(0.1)
        layer.register_forward_hook(lambda layer, _, result: layer.drop(result))
    inputs = {name: torch.from_numpy(value) for name, value in case.batches[0].items()}
    with patched(scaled_dot_product_attention=lambda *a, **k: ATTENTION(*a, **k, dropout_p=0.2)):
        case.onnx = models.export(case.module, inputs, tmp_path_factory.mktemp("gpt") / "gpt.onnx")
    masks = Masks(per_step=4)
    with patched(dropout=masks.dropout, scaled_dot_product_attention=masks.attention):
        return case, case.reference(OPTIMIZERS["sgd"], steps=STEPS)


@pytest.mark.parametrize(
    ("target", "mesh"),
    [("workspace", ""), ("workspace", "dp=2"), ("workspace", "dp=2, tp=2"), ("gpu", "tp=2")],
)
def test_a_gpt_with_dropout_trains_as_pytorch_does(request, noisy_gpt, target, mesh):
    workspace, (case, reference) = request.getfixturevalue(target), noisy_gpt
    program = workspace.compile(case.onnx, case.plan(mesh, OPTIMIZERS["sgd"]) + f"seed: {SEED}")
    oracle.assert_matches(workspace.train(program, case.data, steps=STEPS), reference)

    evaluation = workspace.run(program, case.data, "--eval")
    with patched(dropout=lambda x, *_: x):
        oracle.assert_losses_match(
            evaluation.losses, [oracle.forward(case.module, case.batches[0])]
        )


def test_the_random_operators(workspace):
    graph = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20]>
        random (float[4, 50] x) => (float[4, 50] y, bool[4, 50] mask, double[3, 5] u,
                float[7] n, float[4, 50] ul, double[4, 50] nl, int64[4, 50] b,
                float[9] s, float[9] same, float[9] other) {
          ratio = Constant <value_float = 0.25> ()
          training = Constant <value = bool {1}> ()
          y, mask = Dropout (x, ratio, training)
          u = RandomUniform <shape = [3, 5], dtype = 11, low = -2.0, high = 6.0> ()
          n = RandomNormal <shape = [7], mean = 3.0, scale = 0.5> ()
          ul = RandomUniformLike (x)
          nl = RandomNormalLike <dtype = 11> (x)
          b = Bernoulli <dtype = 7> (x)
          s = RandomUniform <shape = [9], seed = 1.0> ()
          same = RandomUniform <shape = [9], seed = 1.0> ()
          other = RandomUniform <shape = [9], seed = 2.0> ()
        }""")
    path = workspace.new_path("model", ".onnx")
    onnx.save(graph, path)
    x = np.linspace(0, 1, 200, dtype=np.float32).reshape(4, 50)
    program = workspace.compile(path, 'mesh: "a=3" shard { match: "x" spec: "_, a" }')
    outputs = workspace.run(program, {"x": x}).outputs
    factors = draws.dropout_factors(x.shape, 0.25, "#0")
    expected = {
        "y": x * factors,
        "mask": factors > 0,
        "u": 8 * draws.uniform((3, 5), "#1") - 2,
        "n": 0.5 * draws.normal((7,), "#2") + 3,
        "ul": draws.uniform(x.shape, "#3"),
        "nl": draws.normal(x.shape, "#4"),
        "b": draws.uniform(x.shape, "#5", digits=24) < x,
        "same": outputs["s"],
    }
    for name, value in expected.items():
        oracle.assert_close(outputs[name], value, name, 1e-6)
    assert not (outputs["other"] == outputs["s"]).any()

    evaluation = workspace.run(program, {"x": x}, "--eval").outputs
    assert np.array_equal(evaluation["y"], x)
    assert evaluation["mask"].all()
