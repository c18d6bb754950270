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
