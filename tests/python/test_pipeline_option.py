"""The option `pipeline=`: stages that are placed by hand or cut along an axis."""

import functools
import itertools

import numpy as np
import pytest
import torch

import meshwright as mw
import oracle
from meshwright import nn
from support import assert_all_close, full, marked_lines, normal, paddles

# Eight layers on four ranks, of which the last has the weight of the first.

RATES = {"adamw": 1e-3, "sgd": 0.02}


def _chain_data(method):
    generator = np.random.default_rng(5)
    x, y = generator.random((2, 20, 8, 8), np.float32)
    weights = generator.uniform(-0.6, 0.6, (7, 8, 8)).astype(np.float32)
    return {"x": x, "y": y, "weights": weights, "lr": RATES[method]}


@functools.cache
def _chain(method, schedule):
    """Each step's loss, summed over its samples, and the weights at the end."""
    data, mesh = _chain_data(method), mw.ProcessMesh("pp=4")
    places = {"vpp": [0, 1, 2, 3] * 2, "zb-v": [0, 1, 2, 3, 3, 2, 1, 0]}
    meshes = [mesh[place] for place in places.get(schedule, [0, 0, 1, 1, 2, 2, 3, 3])]
    weights = nn.ParameterList(data["weights"])
    for weight, own in zip(weights, meshes, strict=False):
        mw.shard_tensor(weight, own, [mw.Replicate()])

    def loss(x, y):
        tied = mw.reshard(weights[0], meshes[7], [mw.Replicate()])
        for weight, own in zip([*weights, tied], meshes, strict=True):
            x = mw.reshard(x, own, [mw.Replicate()]) @ weight.T
        return nn.functional.mse_loss(x, y) if schedule else (x - y).square().mean(1).sum()

    pipeline = mw.Pipeline(micro_batches=8, schedule=schedule, loss="sum") if schedule else None
    optimizer = (mw.optim.AdamW if method == "adamw" else mw.optim.SGD)(lr=data["lr"])
    trainer = mw.Trainer(loss, optimizer, pipeline=pipeline)
    losses = [trainer.train_batch(x, y) for x, y in zip(data["x"], data["y"], strict=True)]
    return np.array(losses), np.stack([weight.numpy() for weight in weights])


def _assert_chains_match(method, actual, expected):
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-5)
    first = _chain_data(method)["weights"]
    for layer, (weight, wanted) in enumerate(zip(actual[1], expected[1], strict=True)):
        oracle.assert_close(weight, wanted, f"weight {layer}", 1e-5)
        oracle.assert_close(weight - first[layer], wanted - first[layer], f"update {layer}", 1e-3)


@pytest.mark.parametrize(
    ("method", "schedule"),
    [
        (method, schedule) if (method, schedule) in (("sgd", "1f1b"), ("sgd", "vpp")) else
        full(method, schedule)
        for method in RATES
        for schedule in ("fthenb", "1f1b", "vpp", "zb-h1", "zb-h2", "zb-v")
    ],
)  # fmt: skip
def test_schedules_match_the_unscheduled_chain(method, schedule):
    _assert_chains_match(method, _chain(method, schedule), _chain(method, None))


def test_the_unscheduled_chain_matches_pytorch():
    data = _chain_data("sgd")
    weights = torch.tensor(data["weights"], dtype=torch.float64, requires_grad=True)
    losses = []
    for x, y in zip(torch.tensor(data["x"]).double(), torch.tensor(data["y"]), strict=True):
        hidden = functools.reduce(torch.nn.functional.linear, [*weights, weights[0]], x)
        losses.append((hidden - y).square().mean(1).sum())
        weights.data -= data["lr"] * torch.autograd.grad(losses[-1], weights)[0]
    expected = torch.stack(losses).detach().numpy(), weights.detach().numpy()
    _assert_chains_match("sgd", _chain("sgd", None), expected)


@pytest.mark.full
@pytest.mark.parametrize("method", RATES)
def test_the_chain_matches_paddle(tmp_path, method):
    losses, weights = np.split(paddles(tmp_path, method, _chain_data(method)), [20])
    for schedule in (None, "fthenb", "1f1b", "vpp", "zb-h1", "zb-h2", "zb-v"):
        _assert_chains_match(method, _chain(method, schedule), (losses, weights.reshape(7, 8, 8)))


# Stages along an axis.


def _twins(*sizes):
    torch.manual_seed(0)
    pairs = [*itertools.pairwise(sizes)]
    theirs = torch.nn.Sequential(
        *(part for pair in pairs for part in (torch.nn.Linear(*pair), torch.nn.Tanh()))
    ).double()
    ours = nn.Sequential(*(part for pair in pairs for part in (nn.Linear(*pair), nn.Tanh())))
    ours.double().load_state_dict(theirs.state_dict())
    return ours, theirs


def _gradients_of(loss, module):
    loss.backward()
    return {name: value.grad for name, value in module.named_parameters()}


@pytest.mark.parametrize(("stages", "micro_batches"), [(2, 3), full(4, 1), full(4, 6)])
def test_a_loss_of_second_derivatives_and_of_a_second_call(stages, micro_batches):
    ours, theirs = _twins(2, 5, 5, 5, 1)
    x, edge = normal(6, 2), normal(6, 2, seed=1)

    def loss(x, edge):
        u = ours(x)
        (slope,) = mw.grad(u, x)
        residual = mw.laplacian(u, x, batch_dims=1) + u * slope[:, :1] - x.sum(1, keepdim=True)
        return residual.square().mean() + ours(edge).square().mean()

    point = torch.tensor(x, requires_grad=True)
    u = theirs(point)
    (slope,) = torch.autograd.grad(u.sum(), point, create_graph=True)
    bends = [torch.autograd.grad(s.sum(), point, create_graph=True)[0] for s in slope.unbind(1)]
    residual = bends[0][:, 0] + bends[1][:, 1] + u[:, 0] * slope[:, 0] - point.sum(1)
    expected = _gradients_of(
        residual.square().mean() + theirs(torch.tensor(edge)).square().mean(), theirs
    )
    before, mesh = ours.state_dict(), mw.ProcessMesh(f"pp={stages}")
    pipeline = mw.Pipeline("pp", micro_batches)
    mw.Trainer(loss, mw.optim.SGD(lr=1), mesh=mesh, pipeline=pipeline).train_batch(x, edge)
    assert_all_close({n: before[n] - value for n, value in ours.state_dict().items()}, expected)


@pytest.mark.parametrize("target", ["cpu", "cuda"], indirect=True)
def test_each_micro_batch_has_its_own_statistics_and_derivatives(target):
    ours, theirs = _twins(3, 4, 2)
    x = normal(12, 3)

    def loss(x):
        own = (ours(x - x.mean(0)).square().sum() + 1).log()
        (slope,) = mw.grad(own, ours[0].weight)
        total = own + slope.square().sum()
        return total, total

    parts = []
    for rows in torch.tensor(x).chunk(3):
        own = (theirs(rows - rows.mean(0)).square().sum() + 1).log()
        (slope,) = torch.autograd.grad(own, theirs[0].weight, create_graph=True)
        parts.append(own + slope.square().sum())
    parts = torch.stack(parts)
    before = ours.state_dict()
    options = {"mesh": mw.ProcessMesh("pp=2"), "pipeline": mw.Pipeline("pp", 3, loss="mean")}
    mean, each = mw.Trainer(loss, mw.optim.SGD(lr=1), target=target, **options).train_batch(x)
    assert_all_close({"mean": mean, "each": each}, {"mean": parts.mean(), "each": parts})
    steps = {name: before[name] - value for name, value in ours.state_dict().items()}
    assert_all_close(steps, _gradients_of(parts.mean(), theirs))


def test_dropout_is_that_of_one_device():
    model = nn.Sequential(nn.Linear(4, 6), nn.Dropout(0.5), nn.Linear(6, 6), nn.Dropout(0.5))
    pipeline, x = mw.Pipeline("pp", 2, segment=[0, 2]), normal(4, 4)
    staged = mw.function(model.double(), mesh=mw.ProcessMesh("pp=2"), pipeline=pipeline)
    alone = mw.function(model)
    for _ in range(2):
        expected = alone(x)
        assert 0 < np.count_nonzero(expected) < expected.size
        np.testing.assert_allclose(staged(x), expected, rtol=1e-10)


def test_own_losses_cut_only_the_batch_and_draw_its_numbers():
    def noisy(shift, x, weights):
        return nn.functional.dropout(x + shift, 0.5) * weights + mw.randn_like(x)

    arrays = normal(1, 3), normal(6, 3), normal(3)
    parts = mw.run(noisy, *arrays, seed=1, pipeline=mw.Pipeline(micro_batches=3, loss="mean"))
    np.testing.assert_allclose(parts.reshape(6, 3), mw.run(noisy, *arrays, seed=1), rtol=1e-10)


def test_a_longer_argument_after_the_batch_is_pointed_out():
    pipeline = mw.Pipeline(micro_batches=3, loss="mean")
    with pytest.warns(mw.CompilerWarning, match="cut 'weights', .* all 6 of 'x'; put the batch"):
        mw.run(lambda weights, x: x * weights, normal(3), normal(6, 3), pipeline=pipeline)


class _Chain(nn.Layer):
    def __init__(self, block):
        self.block = block
        self.layers = nn.LayerList(nn.Linear(3, 3) for _ in range(2))

    def forward(self, h):
        for layer in self.layers:
            h = self.block(layer, h)
        return h.square().mean()


def _with_table(model, *table):
    pipeline = mw.Pipeline("pp", 2, "table", table=table)
    return mw.Trainer(model, mw.optim.SGD(lr=1), mesh=mw.ProcessMesh("pp=2"), pipeline=pipeline)


def _centered(layer, h):
    return ((h := layer(h).tanh()) - h.mean(0)).exp()


@pytest.mark.parametrize(
    "block",
    [_centered, lambda layer, h: layer(h).tanh() + h.sum(1, keepdim=True) / 7],
    ids=["several sweeps", "a stage's op after the next stage's"],
)
def test_an_ordinary_table_fits(block):
    model, x = _Chain(block).double(), normal(4, 3)
    before = model.state_dict()
    layers = torch.nn.ModuleList(torch.nn.Linear(3, 3) for _ in range(2))
    theirs = torch.nn.ModuleDict({"layers": layers}).double()
    theirs.load_state_dict({name: torch.tensor(value) for name, value in before.items()})
    hidden = functools.reduce(lambda h, layer: block(layer, h), layers, torch.tensor(x))
    _with_table(model, "F0 F1 B1 B0", "F0 B0 F1 B1 W1 W0").train_batch(x)
    steps = {name: before[name] - value for name, value in model.state_dict().items()}
    assert_all_close(steps, _gradients_of(hidden.square().mean(), theirs))


def test_a_tables_errors_explain_sweeps():
    model, x = _Chain(_centered).double(), normal(4, 3)
    with pytest.raises(mw.Error, match=r"(?s)stage 1 lacks B1;.* sweep \d of \d.*whole batch"):
        _with_table(model, "F0 F1 B0 B1", "F0 F1 B0").compile(x)
    with pytest.raises(mw.Error, match="a row for each stage, which is 2, and has 1"):
        _with_table(model, "F0 F1 B0 B1").compile(x)


def test_stages_that_a_sweep_skips_are_idle():
    """A stage's costly work waits for the other's whole batch, so about half the time is lost."""
    model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64)) for _ in range(2)))
    options = {"mesh": mw.ProcessMesh("pp=2"), "pipeline": mw.Pipeline("pp", 8)}
    trainer = mw.Trainer(model, mw.optim.SGD(), **options)
    trainer.compile(np.ones((4096, 64), np.float32))
    assert 0.3 < trainer.report()["bubble_rate"] < 0.6


def test_a_forgotten_axis_is_pointed_out():
    with pytest.warns(mw.CompilerWarning, match='give the pipeline axis: "pp"'):
        mw.run(mw.sin, normal(4), plan='mesh: "pp=2" pipeline { micro_batches: 2 }')


@pytest.mark.full
def test_a_pytorch_module_is_cut_between_its_own_layers():
    _, theirs = _twins(3, 4, 4, 2)
    x = torch.tensor(normal(4, 3))
    layer = mw.from_torch(theirs, x)
    expected = _gradients_of(theirs(x).sum(), theirs)
    options = {"mesh": mw.ProcessMesh("pp=3"), "model": layer}
    trainer = mw.Trainer(layer, pipeline=mw.Pipeline("pp", 2, segment="layer:Tanh"), **options)
    assert_all_close(trainer.gradients(x), expected)


def test_a_scalar_buffer_follows_its_layer_to_another_stage():
    """Evaluation is a program of its own here, in which nothing uses the count of batches."""
    pair = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    model, x = nn.Sequential(nn.Linear(4, 4), pair).double(), normal(4, 4)
    options = {"mesh": mw.ProcessMesh("pp=2"), "pipeline": mw.Pipeline("pp", 2)}
    trainer = mw.Trainer(model, mw.optim.SGD(), **options)
    trainer.train_batch(x)
    np.testing.assert_allclose(trainer.eval_batch(x), mw.Trainer(model).eval_batch(x), rtol=1e-10)


def test_errors_name_the_line():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), np.ones((4, 2), np.float32)
    wrong_axis = mw.Pipeline("pq")  # here
    too_many = mw.Pipeline(micro_batches=5000)  # here
    lines = marked_lines(test_errors_name_the_line)
    with pytest.raises(mw.Error, match=f"{lines[0]}: the pipeline's axis is 'pq'"):
        mw.run(model, x, mesh=mw.ProcessMesh("pp=2"), pipeline=wrong_axis)
    with pytest.raises(mw.Error, match=f"{lines[1]}: .* must be from 1 to 4096"):
        mw.function(model, pipeline=too_many)
    with pytest.raises(mw.Error, match="the plan has a pipeline too"):
        mw.function(model, pipeline=mw.Pipeline(), plan="pipeline { micro_batches: 2 }")
    with pytest.raises(mw.Error, match="assign one parameter to the other"):
        mw.function(model, plan='tie { parameters: ["0.bias", "1.bias"] }')
    with pytest.raises(mw.Error, match="'x' has 4 rows, which do not make 3 equal"):
        mw.run(model, x, pipeline=mw.Pipeline(micro_batches=3, loss="mean"))
    with pytest.raises(mw.Error, match=r'batch normalization, needs the whole batch.*loss="exact"'):
        mw.run(model, x, pipeline=mw.Pipeline(micro_batches=2, loss="mean"))
