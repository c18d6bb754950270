"""ZeRO and recomputation where other systems went wrong, against PyTorch."""

import numpy as np
import pytest
import torch

import meshwright as mw
from meshwright import nn
from support import assert_all_close, full, normal

GRID = mw.ProcessMesh([[0, 1], [2, 3]], dim_names=["pp", "dp"])
PAIR = mw.ProcessMesh([0, 1], dim_names=["dp"])


def after_sgd(loss, weights, steps, lr, clip_norm=None):
    """PyTorch's weights, and its last gradients' norm."""
    weights = {name: torch.tensor(value, requires_grad=True) for name, value in weights.items()}
    optimizer = torch.optim.SGD(weights.values(), lr, momentum=0.5)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(weights).backward()
        norm = torch.cat([each.grad.flatten() for each in weights.values()]).norm().item()
        for each in weights.values():
            each.grad *= 1 if clip_norm is None else clip_norm / max(norm, clip_norm)
        optimizer.step()
    return weights, norm


def holder(weights):
    layer = nn.Layer()
    for name, value in weights.items():
        setattr(layer, name, nn.Parameter(value))
    return layer


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_a_table_that_the_first_and_last_stage_share(stage):
    weights = {"table": normal(10, 4), "first": normal(4, 4), "last": normal(4, 4, seed=1)}
    tokens = np.arange(8) * 3 % 10
    model = holder(weights)
    for name, mesh in (("table", GRID[0]), ("first", GRID[0]), ("last", GRID[1])):
        mw.shard_tensor(getattr(model, name), mesh, "_")

    def loss(x):
        hidden = (model.table[mw.shard_tensor(x, GRID[0], "dp")] @ model.first).tanh()
        hidden = mw.reshard(hidden, GRID[1], "dp") @ model.last
        return (hidden @ mw.reshard(model.table, GRID[1], "_").T).sin().sum()

    def reference(w):
        return ((w["table"][tokens] @ w["first"]).tanh() @ w["last"] @ w["table"].T).sin().sum()

    plan = f'pipeline {{ micro_batches: 2 }} zero {{ axis: "dp" stage: {stage} }}'
    optimizer = mw.optim.SGD(lr=0.1, momentum=0.5, clip_norm=1)
    trainer = mw.Trainer(loss, optimizer, model=model, plan=plan)
    for _ in range(3):
        trainer.train_batch(tokens)
    expected, norm = after_sgd(reference, weights, 3, 0.1, clip_norm=1)
    assert trainer.metrics["grad_norm"] == pytest.approx(norm, rel=1e-10)
    assert_all_close(trainer.state_dict(), expected)


def test_ranks_gather_an_expert_that_gets_none_of_their_tokens():
    weights = {"left": normal(3, 3), "right": normal(3, 3, seed=1)}
    x = normal(4, 3)
    x[:, 0] = [1, 2, -1, 3]
    model = holder(weights)

    def loss(x):
        x = mw.shard_tensor(x, PAIR, "dp")
        return mw.where(x[:, :1] > 0, x @ model.left, x @ model.right).square().sum()

    def reference(w):
        rows = torch.tensor(x)
        chosen = rows[:, 0] > 0
        return (rows[chosen] @ w["left"]).square().sum() + (
            rows[~chosen] @ w["right"]
        ).square().sum()

    optimizer = mw.optim.SGD(lr=0.01, momentum=0.5)
    trainer = mw.Trainer(loss, optimizer, model=model, plan="zero { stage: 3 }", timeout=20)
    trainer.train_batch(x)
    assert_all_close(trainer.state_dict(), after_sgd(reference, weights, 1, 0.01)[0])


@pytest.mark.parametrize(
    "plan",
    [
        "zero { stage: 3 }",
        'zero { stage: 3 } recompute: "*" pipeline { axis: "pp" micro_batches: 3 }',
        full('zero { stage: 2 } pipeline { axis: "pp" micro_batches: 2 schedule: "zb-h1" }'),
    ],
)
def test_the_gradient_of_an_input_is_differentiated_again(plan):
    def build(library):
        block = lambda: library.Sequential(library.Linear(10, 10), library.Tanh())  # noqa: E731
        return library.Sequential(*(block() for _ in range(4))).double()

    ours, theirs, x = build(nn), build(torch.nn), normal(6, 10)
    weights = ours.state_dict()

    def loss(x):
        (slope,) = mw.grad(ours(x).square(), x)
        return slope.square().sum()

    def reference(w):
        rows = torch.tensor(x, requires_grad=True)
        total = torch.func.functional_call(theirs, w, rows).square().sum()
        return torch.autograd.grad(total, rows, create_graph=True)[0].square().sum()

    mesh = 'mesh: "pp=2, dp=2"' if "pp" in plan else 'mesh: "dp=2"'
    plan = f'{mesh} shard {{ match: "x" spec: "dp" }} {plan}'
    trainer = mw.Trainer(loss, mw.optim.SGD(lr=0.1, momentum=0.5), plan=plan)
    for _ in range(2):
        trainer.train_batch(x)
    assert_all_close(trainer.state_dict(), after_sgd(reference, weights, 2, 0.1)[0])
