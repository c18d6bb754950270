"""Nested gradients by a few coordinates are taken in forward mode only where that is the same."""

import numpy as np
import pytest
import torch

import meshwright as mw
import oracle
from harness import Workspace
from support import normal, trained

SGD = oracle.Optimizer("sgd", 0.01)


def second(grad, u, x, i, j=None):
    return grad(grad(u, x)[:, i], x)[:, i if j is None else j]


def poisson(lib, grad, net, x):
    u = net(x)[:, 0]
    slopes = grad(u, x)
    return sum(grad(slopes[:, i], x)[:, i] for i in range(3)) - x[:, 0].sin()


def wave(lib, grad, net, x):
    u = net(x).sum()
    return (
        2 * (x[:, 1] - second(grad, u, x, 0))
        + (second(grad, u, x, 1) - second(grad, u, x, 2, 0)) / 4
    )


def flow(lib, grad, net, x):
    out = net(x)
    u, v = out[:, 0], out[:, 1]
    viscous = lib.stack([second(grad, u, x, i) for i in range(2)], 1).sum(1)
    return (
        u * grad(u, x)[:, 0] + grad(v, x).square().sum(1) - 0.1 * (viscous - second(grad, v, x, 0))
    )


def separate(lib, grad, net, x):
    columns = [x[:, i : i + 1] for i in range(3)]
    u = net(lib.cat(columns, 1))[:, :1]
    return sum(grad(grad(u, column), column) for column in columns[:2])


def reused(lib, grad, net, x):
    u = net(x)[:, 0]
    along = second(grad, u, x, 0)
    return (
        (along + second(grad, u, x, 1)) * along + second(grad, u, x, 2) + second(grad, u, x, 0, 1)
    )


def mixed_samples(lib, grad, net, x):
    return poisson(lib, grad, lambda x: net(x - x.mean(0)), x)


def reversed_samples(lib, grad, net, x):
    return poisson(lib, grad, lambda x: net(x + x.flip(0) * 0.5), x)


def shifted_samples(lib, grad, net, x):
    return poisson(lib, grad, lambda x: net(x + lib.cat([x[1:], x[:1]], 0)), x)


def infinite_slope(lib, grad, net, x):
    """Forward mode would multiply a root's slope, which may be infinite, by zero."""
    roots = lib.cat([x[:, :2], x[:, 2:].abs().sqrt()], 1)
    u = net(roots)[:, 0]
    return second(grad, u, x, 0) + second(grad, u, x, 1)


# The passes through the network: its value, each coordinate, and each sum. None: reverse mode.
PASSES = {
    poisson: 5,
    wave: 5,
    flow: 6,
    separate: 4,
    reused: 7,
    mixed_samples: None,
    reversed_samples: None,
    shifted_samples: None,
    infinite_slope: None,
}


def network(nn):
    return nn.Sequential(nn.Linear(3, 9), nn.Tanh(), nn.Linear(9, 11), nn.SiLU(), nn.Linear(11, 2))


class Reference(torch.nn.Module):
    def __init__(self, residual):
        super().__init__()
        self.net, self.residual = network(torch.nn), residual

    def forward(self, x):
        def grad(y, x):
            return torch.autograd.grad(y.sum(), x, create_graph=True)[0]

        x = x.requires_grad_()
        return self.residual(torch, grad, self.net, x).square().mean() + self.net(x).mean()


def check(residual, target, folder):
    torch.manual_seed(0)
    reference = Reference(residual)
    net = network(mw.nn)
    net.load_state_dict(reference.net.state_dict())
    batches = [{"x": normal(7, 3, seed=step, dtype=np.float32)} for step in range(2)]

    def loss(x):
        return residual(mw, lambda y, x: mw.grad(y, x)[0], net, x).square().mean() + net(x).mean()

    plan = 'mesh: "dp=2" shard { match: "x" spec: "dp" }'
    trainer = mw.Trainer(
        loss, mw.optim.SGD(lr=SGD.lr), model={"net": net}, plan=plan, target=target
    )
    trainer.save_mlir(folder / "model.mlir", **batches[0])
    oracle.assert_matches(trained(trainer, batches), oracle.train(reference, batches, SGD))
    expanded = Workspace(folder).tool("dist-opt", "model.mlir", "--expand-gradients", "--cse")
    dots = [line for line in expanded.splitlines() if "nn.dot" in line and "11x9xf32" in line]
    if PASSES[residual]:
        # The loss's other term is a pass of its own, unless it is merged with the first.
        assert len(dots) - PASSES[residual] in (0, 1)
    return sum(line.endswith("-> tensor<7x9xf32>") for line in dots)


@pytest.mark.parametrize("residual", PASSES, ids=lambda residual: residual.__name__)
def test_training_matches_pytorch(residual, tmp_path):
    backward_passes = check(residual, "cpu", tmp_path)
    assert (backward_passes == 0) == bool(PASSES[residual])


@pytest.mark.parametrize("target", ["cuda"], indirect=True)
def test_it_does_on_the_gpu(target, tmp_path):
    assert check(flow, target, tmp_path) == 0
