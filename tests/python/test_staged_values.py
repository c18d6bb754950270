"""Small pipelines whose right values are known by hand."""

import numpy as np
import pytest

import meshwright as mw
from meshwright import nn

GRID = mw.ProcessMesh([[0, 1], [2, 3]], dim_names=["pp", "tp"])
TWO = "pipeline { micro_batches: 2 }"


def parameter(values, mesh, spec):
    return mw.shard_tensor(nn.Parameter(np.array(values, np.float64)), mesh, spec)


def test_the_norm_spans_the_stages_and_counts_a_replica_once():
    split, whole = parameter([0, 0], GRID[0], "tp"), parameter([0], GRID[1], "_")

    def loss(x):
        first = (x * split).sum(1) * 1.5 / np.sqrt(2)
        return (mw.reshard(first, GRID[1], "_") + 2 * whole).sum()

    trainer = mw.Trainer(loss, mw.optim.SGD(lr=1, clip_norm=1), plan=TWO)
    trainer.train_batch(np.ones((2, 2)))
    assert trainer.metrics["grad_norm"] == pytest.approx(5)
    np.testing.assert_allclose(split.numpy(), [-0.6 / np.sqrt(2)] * 2)
    np.testing.assert_allclose(whole.numpy(), [-0.8])


def test_a_mean_over_tokens_is_no_mean_of_means():
    mesh = mw.ProcessMesh([0, 1], dim_names=["dp"])
    scale = parameter(1, mesh, "")

    def loss(sums, counts):
        return (scale * mw.shard_tensor(sums, mesh, "dp")).sum() / counts.sum()

    trainer = mw.Trainer(loss, mw.optim.SGD(lr=1), plan=TWO)
    assert trainer.train_batch(np.array([4.0, 6, 4, 0]), np.array([1.0, 3, 4, 0])) == 1.75
    assert scale.numpy() == 1 - 1.75


def test_a_penalty_on_a_weights_gradient_sees_the_whole_batch():
    w = parameter(3, GRID[0], "")

    def penalty(x):
        scaled = w * mw.shard_tensor(x, GRID[0], "tp")
        total = (mw.reshard(scaled, GRID[1], "tp") * mw.reshard(w, GRID[1], "")).sum()
        (slope,) = mw.grad(total, w)
        return slope.square(), slope

    trainer = mw.Trainer(penalty, mw.optim.SGD(lr=1), plan=TWO)
    assert trainer.train_batch(np.array([1.0, 2.0]))[1] == 18
    assert w.numpy() == 3 - 216


def test_batches_of_two_lengths_are_both_learned_or_refused():
    first, second = parameter(2, GRID[0], ""), parameter(3, GRID[1], "")

    def loss(x):
        return (mw.reshard(first * x, GRID[1], "") * second).sum()

    trainer = mw.Trainer(loss, mw.optim.SGD(lr=1 / 64), plan=TWO)
    a, b = 2, 3
    for length in (8, 12, 8):
        assert trainer.train_batch(np.ones((2, length))) == 2 * length * a * b
        a, b = a - 2 * length * b / 64, b - 2 * length * a / 64
        assert (first.numpy(), second.numpy()) == (a, b)

    # Within one step, the lengths must agree.
    model = nn.PipelineLayer([nn.Linear(1, 2), nn.Linear(2, 1)], nn.MSELoss(), num_stages=2)
    parts = [np.ones((1, length, 1), np.float32) for length in (8, 12)]
    with pytest.raises(mw.Error, match=r"\[1, 12, 1\] in micro-batch 1.*\[1, 8, 1\].*pad them"):
        mw.PipelineTrainer(model, mw.optim.SGD(lr=1), micro_batches=2).train_batch((parts, parts))
