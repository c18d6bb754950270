"""Losses that hold derivatives train as in PyTorch, whatever the layout and the target."""

import functools

import numpy as np
import pytest
import torch

import meshwright as mw
import oracle
from meshwright import nn
from support import assert_all_close, full, normal, trained

SGD = oracle.Optimizer("sgd", 0.05)


def torch_grad(y, x):
    return torch.autograd.grad(y.sum(), x, create_graph=True)


def wave_net(nn):
    return nn.Sequential(nn.Linear(2, 9), nn.Tanh(), nn.Linear(9, 9), nn.Tanh(), nn.Linear(9, 1))


def wave_residual(net, grad, x):
    """Of the Korteweg-de Vries equation, u_t + 6 u u_x + u_xxx = 0."""
    u = net(x)
    (first,) = grad(u, x)
    (second,) = grad(first[:, 1], x)
    (third,) = grad(second[:, 1], x)
    residual = first[:, 0] + 6 * u[:, 0] * first[:, 1] + third[:, 1]
    return residual.square().mean() + (u[:, 0] - x[:, 1].cos()).square().mean()


def critic(nn):
    convolutions = nn.Conv2d(2, 6, 3, padding=1), nn.SiLU(), nn.Conv2d(6, 4, 3, stride=2)
    return nn.Sequential(
        *convolutions, nn.LeakyReLU(0.2), nn.MaxPool2d(2, 1), nn.Flatten(), nn.Linear(16, 1)
    )


def gradient_penalty(net, grad, x):
    score = net(x)
    (slope,) = grad(score, x)
    return score.square().mean() + 10 * (slope.flatten(1).norm(2, 1) - 1).square().mean()


def transformer(nn):
    layer = nn.TransformerEncoderLayer(8, 2, 12, 0.0, "gelu", batch_first=True, norm_first=True)
    return nn.Sequential(nn.Linear(3, 8), layer, nn.LayerNorm(8), nn.Linear(8, 1))


def force_error(net, grad, x):
    energy = net(x)
    (force,) = grad(energy, x)
    return (force - x.sin()).square().mean() + energy.square().mean()


# The network, the loss, a batch's shape, and the weights that tensor parallelism splits.
CASES = {
    "pinn": (wave_net, wave_residual, (7, 2), {"0.weight": "tp", "2.weight": "_, tp"}),
    "penalty": (critic, gradient_penalty, (3, 2, 7, 7), {"0.weight": "tp", "2.weight": "_, tp"}),
    "transformer": (
        transformer,
        force_error,
        (3, 5, 3),
        {
            "*in_proj_weight": "(3, 8:tp)",
            "*out_proj.weight": "_, tp",
            "*linear1.weight": "tp",
            "*linear2.weight": "_, tp",
        },
    ),
}


@functools.cache
def _reference(name):
    make, loss, shape, _ = CASES[name]
    torch.manual_seed(0)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = make(torch.nn)

        def forward(self, x):
            return loss(self.net, torch_grad, x.requires_grad_())

    model = Model()
    batches = [{"x": normal(*shape, seed=step, dtype=np.float32)} for step in range(3)]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        reference = oracle.train(model, batches, SGD)
    net = mw.from_torch(model.net, batches[0]["x"]) if name == "transformer" else make(nn)
    return net, model.net.state_dict(), batches, reference


QUICK = {("pinn", "dp", "cuda"), ("penalty", "tp", "cpu"), ("transformer", "tp", "cpu")}
EVERY = [(n, m, t) for n in CASES for m in ("one", "dp", "tp") for t in ("cpu", "cuda")]


@pytest.mark.parametrize(
    ("name", "layout", "target"),
    [case if case in QUICK else full(*case) for case in EVERY],
    indirect=["target"],
)
def test_training_matches_pytorch(name, layout, target):
    net, first_weights, batches, reference = _reference(name)
    net.load_state_dict(first_weights)
    _, loss, _, split = CASES[name]
    rules = {"dp": {"x": "dp"}, "tp": {f"net.{key}": spec for key, spec in split.items()}}
    plan = "" if layout == "one" else f'mesh: "{layout}=2"'
    for match, spec in rules.get(layout, {}).items():
        plan += f'\nshard {{ match: "{match}" spec: "{spec}" }}'
    trainer = mw.Trainer(
        lambda x: loss(net, mw.grad, x),
        mw.optim.SGD(lr=SGD.lr),
        model={"net": net},
        plan=plan,
        target=target,
    )
    oracle.assert_matches(trained(trainer, batches), reference)


PIPELINES = [
    ("pinn", 2, "1f1b"),
    full("pinn", 4, "zb-h1"),
    full("penalty", 2, "zb-h2"),
    full("transformer", 2, "1f1b"),
]


@pytest.mark.parametrize(("name", "stages", "schedule"), PIPELINES)
def test_derivatives_cross_stages(name, stages, schedule):
    net, first_weights, batches, reference = _reference(name)
    net.load_state_dict(first_weights)
    plan = f'mesh: "pp={stages}" pipeline {{ axis: "pp" micro_batches: 3 schedule: "{schedule}" }}'
    _, loss, _, _ = CASES[name]
    trainer = mw.Trainer(
        lambda x: loss(net, mw.grad, x), mw.optim.SGD(lr=SGD.lr), model={"net": net}, plan=plan
    )
    oracle.assert_matches(trained(trainer, batches), reference)


def test_batch_norm_sees_the_whole_batch_in_micro_batches():
    def weights_after(plan):
        mw.manual_seed(0)
        net = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Dropout(0.3), nn.Linear(5, 2))
        trainer = mw.Trainer(
            lambda x: net(x).sin().mean().exp(), mw.optim.SGD(lr=0.5), model=net, plan=plan
        )
        trainer.train_steps(normal(7, 3, dtype=np.float32), steps=2)
        return trainer.state_dict()

    staged = weights_after('mesh: "pp=2" pipeline { axis: "pp" micro_batches: 3 }')
    assert_all_close(staged, weights_after(None), 1e-5)


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(6, 4)
        self.frozen = torch.nn.Linear(4, 4).requires_grad_(False)
        self.drop = torch.nn.Dropout(0.5)
        self.head = torch.nn.Linear(4, 6, bias=False)
        self.head.weight = self.table.weight
        self.register_buffer("scale", torch.rand(4))

    def forward(self, ids, power=1):
        hidden = self.frozen(self.table(ids)) * self.scale
        return {"logits": self.head(hidden) ** power, "noise": self.drop(hidden * 0 + 1)}


@pytest.mark.filterwarnings("error::meshwright.CompilerWarning")
def test_a_pytorch_module_keeps_its_state_and_takes_other_shapes():
    def loss(model, few, many):
        small, large = model(few), model(many, power=2)
        return small["logits"].sin().sum() + large["logits"].mean(), large["noise"]

    module = Tied().double()
    layer = mw.from_torch(module)
    mw.shard_tensor(layer.table.weight, mw.ProcessMesh("tp=2"), [mw.Shard(0)])
    trainer = mw.Trainer(functools.partial(loss, layer), mw.optim.SGD(lr=0.1), model=layer)
    ids = np.array([1, 5]), np.arange(30).reshape(3, 10) % 6
    value, noise = trainer.train_batch(*ids)

    expected, _ = loss(module, *map(torch.tensor, ids))
    expected.backward()
    torch.optim.SGD(module.parameters(), lr=0.1).step()
    assert value == pytest.approx(expected.item(), 1e-12)
    assert_all_close(trainer.state_dict(), module.state_dict())
    assert set(noise.flat) == {0, 2}
