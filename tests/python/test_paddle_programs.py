"""Two programs in the manner of Paddle's own tests, against formulas and against Paddle."""

import numpy as np
import pytest
import torch

import meshwright as mw
import oracle
from meshwright import nn
from support import PAIR, full, paddles

# A function, plus its first derivative, plus its second as a constant.


def _derivative_data():
    generator = np.random.default_rng(3)
    first, second = generator.uniform(-0.6, 0.6, (2, 8, 8)).astype(np.float32)
    return {"x": generator.random((20, 8), np.float32), "first": first, "second": second}


def _derivative_sums(data, layout, with_norm):
    mesh = mw.ProcessMesh([0, 1], dim_names=[layout])
    first, second = mw.Parameter(data["first"]), mw.Parameter(data["second"])
    if layout == "tp":
        first = mw.shard_tensor(first, mesh, [mw.Shard(1)], stop_gradient=False)
        second = mw.shard_tensor(second, mesh, [mw.Shard(0)], stop_gradient=False)

    def step(x):
        x.stop_gradient = False
        y = mw.cast(mw.tanh(x) @ first @ second, "float32")
        if with_norm:
            y = mw.norm(y.unsqueeze(1), p=2, axis=-1)
        slope = mw.grad(y, x, create_graph=True)[0]
        return y + slope + mw.grad(slope, x, create_graph=False)[0]

    loader = mw.DataLoader(mw.TensorDataset(data["x"]), batch_size=4)
    loader = mw.shard_dataloader(loader, [mesh], shard_dims="dp" if layout == "dp" else None)
    trainer = mw.Trainer(step, mw.optim.SGD(learning_rate=0.1, parameters=[first, second]))
    return [trainer.train_batch(*batch) for batch in loader]


def _closed_form(x, m, with_norm):
    """The sum, and the gradient with respect to m = first @ second of what is minimized."""
    t = np.tanh(x)
    s, z = 1 - t**2, t @ m
    if not with_norm:
        u = m.sum(1)
        return z + s * u - 2 * t * s * u, np.outer((t + s).sum(0), np.ones(8))
    y = np.linalg.norm(z, axis=1, keepdims=True)
    unit, pulled = z / y, s @ m
    turned = (pulled - unit * (unit * pulled).sum(1, keepdims=True)) / y
    slope = unit @ m.T * s
    bend = turned @ m.T * s - 2 * t * slope
    return y + slope + bend, t.T @ (8 * unit + turned) + s.T @ unit


def _closed_forms(data, with_norm):
    first, second, x = (data[name].astype(np.float64) for name in ("first", "second", "x"))
    for batch in np.split(x, 5):
        total, gradient = _closed_form(batch, first @ second, with_norm)
        first, second = first - 0.1 * gradient @ second.T, second - 0.1 * first.T @ gradient
        yield total


@pytest.mark.parametrize("peer", ["formulas", full("paddle")])
@pytest.mark.parametrize("case", ["plain", "norm"])
def test_sums_of_derivatives_agree_across_layouts(tmp_path, case, peer):
    data, with_norm = _derivative_data(), case == "norm"
    expected = (
        _closed_forms(data, with_norm) if peer == "formulas" else paddles(tmp_path, case, data)
    )
    runs = [_derivative_sums(data, layout, with_norm) for layout in ("dp", "tp")]
    for step, (dp, tp, wanted) in enumerate(zip(*runs, expected, strict=True)):
        oracle.assert_close(dp, tp, f"step {step} under dp, against tp,", 1e-5)
        oracle.assert_close(dp, wanted, f"step {step} under dp", 1e-5)
        oracle.assert_close(tp, wanted, f"step {step} under tp", 1e-5)


@pytest.mark.parametrize(
    ("case", "stages", "schedule"),
    [
        ("norm", 2, "1f1b"),
        ("plain", 4, "zb-h1"),
        full("plain", 2, None),
        full("norm", 4, None),
        full("plain", 2, "zb-h2"),
        full("norm", 4, "fthenb"),
    ],
)
def test_sums_of_derivatives_in_a_pipeline(case, stages, schedule):
    """Each stage has one matrix, and the sum takes its terms from the first and the last."""
    generator = np.random.default_rng(4)
    matrices = generator.uniform(-0.5, 0.5, (stages, 8, 8)).astype(np.float32)
    meshes = [mw.ProcessMesh([rank], dim_names=["pp"]) for rank in range(stages)]
    ours = [
        mw.shard_tensor(mw.Parameter(m), at, "") for m, at in zip(matrices, meshes, strict=True)
    ]
    theirs = [torch.tensor(m, dtype=torch.float64, requires_grad=True) for m in matrices]

    def step(x):
        y = mw.tanh(x)
        for weight, mesh in zip(ours, meshes, strict=True):
            y = mw.reshard(y, mesh, "") @ weight
        y = mw.norm(y.unsqueeze(1), p=2, axis=-1) if case == "norm" else y
        slope = mw.grad(y, x, create_graph=True)[0]
        return y + slope + mw.grad(slope, x, create_graph=False)[0]

    pipeline = schedule and mw.Pipeline(micro_batches=4, schedule=schedule)
    trainer = mw.Trainer(step, mw.optim.SGD(lr=0.01, parameters=ours), pipeline=pipeline)
    optimizer = torch.optim.SGD(theirs, lr=0.01)
    for batch in generator.random((5, 4, 8), np.float32):
        x = torch.tensor(batch, dtype=torch.float64, requires_grad=True)
        y = torch.linalg.multi_dot([x.tanh(), *theirs])
        y = y.norm(dim=1, keepdim=True) if case == "norm" else y
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        total = y + slope + torch.autograd.grad(slope.sum(), x, retain_graph=True)[0]
        optimizer.zero_grad()
        total.sum().backward()
        optimizer.step()
        oracle.assert_close(trainer.train_batch(batch), total.detach().numpy(), "the sum", 1e-5)
    for first, weight, expected in zip(matrices, ours, theirs, strict=True):
        oracle.assert_close(weight.numpy() - first, expected.detach().numpy() - first, "an update")


# A loss that each rank masks in its own way.

STEPS, BATCH = 11, 32
SIZES = [(16, 48), full(256, 102400)]


def _masked_data(width):
    generator = np.random.default_rng(2025)
    x = generator.random((STEPS * BATCH, width), np.float32)
    return x, generator.integers(9, size=(STEPS * BATCH, 1))


def _network(width, inner, with_relu):
    mw.manual_seed(1)
    net = nn.Sequential(nn.Linear(width, inner), nn.Linear(inner, width), nn.Linear(width, 10))
    for layer in net:
        nn.init.xavier_uniform_(layer.weight)
        # So that the last ReLU passes gradients at first.
        nn.init.constant_(layer.bias, 0.1)
    return net.append(nn.ReLU()) if with_relu else net


def _masked_loss(prediction, labels):
    first, second = mw.zeros(len(labels)), mw.zeros(len(labels))
    first[:8], second[8:16] = 1, 1
    mask = mw.where(mw.get_rank() == 0, first, second).cast("float64")
    errors = mw.abs(prediction[:, 0:1] - labels.cast("float64")).reshape([-1])
    return (errors * mask).sum() / (mask.sum() + 1e-8)


def _local_losses(net, optimizer, data, **options):
    def both(prediction, labels):
        loss = _masked_loss(prediction, labels)
        return loss, loss.reshape([1])

    out = [[mw.Partial(mw.ReduceType.kRedAvg)], [mw.Shard(0)]]
    loss = mw.local_map(both, out, in_placements=[None, None], process_mesh=PAIR)
    trainer = mw.Trainer(lambda x, labels: loss(net(x), labels), optimizer, **options)
    loader = mw.shard_dataloader(mw.DataLoader(mw.TensorDataset(*data), BATCH), PAIR, "x")
    means, by_rank = zip(*(trainer.train_batch(*batch) for batch in loader), strict=True)
    np.testing.assert_allclose(means, np.mean(by_rank, 1), 1e-14)
    return np.array(by_rank)


def _adamw():
    return mw.optim.AdamW(learning_rate=1e-3, weight_decay=1e-5, clip_norm=1.0)


def _by_hand(net, data):
    """Data parallelism spelt out: each rank's forward and backward pass, and an average."""
    parameters = net.parameters()

    def on_each_rank(x, labels, *weights):
        for weight, bias in zip(weights[::2], weights[1::2], strict=True):
            x = nn.functional.linear(x, weight, bias)
        loss = _masked_loss(x.relu(), labels)
        return loss.reshape([1]), [g[None] for g in mw.grad(loss, weights)]

    def step(x, labels):
        # Each rank has a copy of its own, so that no gradient is reduced unasked.
        copies = [mw.reshard(p.detach().expand(2, *p.shape), PAIR, "x") for p in parameters]
        local = mw.local_map(
            lambda x, labels, *own: on_each_rank(x, labels, *(piece[0] for piece in own)),
            [[mw.Shard(0)]] * (1 + len(parameters)),
        )
        losses, gradients = local(x, labels, *copies)
        pairs = zip(parameters, gradients, strict=True)
        return sum((p * g.mean(0).detach()).sum() for p, g in pairs), losses

    trainer = mw.Trainer(step, _adamw(), model=net, zero=mw.Zero(stage=0))
    loader = mw.shard_dataloader(mw.DataLoader(mw.TensorDataset(*data), BATCH), PAIR, "x")
    return np.array([trainer.train_batch(*batch)[1] for batch in loader])


@pytest.mark.parametrize(("width", "inner"), SIZES)
def test_local_losses_equal_those_of_data_parallelism_by_hand(width, inner):
    data = _masked_data(width)
    # Stage 0 sums as the hand does. A wide layer's gradient is otherwise one product over all rows.
    losses = _local_losses(_network(width, inner, True), _adamw(), data, zero=mw.Zero(stage=0))
    np.testing.assert_allclose(losses, _by_hand(_network(width, inner, True), data), 1e-8)
    # Otherwise the network had no say in them.
    assert losses[0] != pytest.approx([data[1][:8].mean(), data[1][24:32].mean()])


@pytest.mark.full
@pytest.mark.parametrize(("width", "inner"), SIZES)
def test_local_losses_match_paddles(tmp_path, width, inner):
    (x, labels), net = _masked_data(width), _network(width, inner, True)
    expected = paddles(tmp_path, "local", {"x": x, "labels": labels, **net.state_dict()})
    np.testing.assert_allclose(_local_losses(net, _adamw(), (x, labels)), expected, 1e-5)


@pytest.mark.parametrize(("width", "inner"), SIZES)
def test_an_average_of_local_losses_has_the_gradient_of_their_mean(width, inner):
    class Whole(torch.nn.Sequential):
        def forward(self, x, labels):
            errors = (super().forward(x)[:, :1] - labels).abs()
            return (errors[:8].sum() + errors[24:].sum()) / (2 * (8 + 1e-8))

    data, net = _masked_data(width), _network(width, inner, False)
    whole = Whole(*(torch.nn.Linear(layer.in_features, layer.out_features) for layer in net))
    whole.load_state_dict({name: torch.tensor(value) for name, value in net.state_dict().items()})
    columns = (np.split(column, STEPS) for column in data)
    batches = [{"x": x, "labels": labels} for x, labels in zip(*columns, strict=True)]
    losses = _local_losses(net, mw.optim.SGD(lr=1e-3), data).mean(1)
    run = oracle.Run([{"loss": loss} for loss in losses], {"loss": losses[-1]}, net.state_dict())
    oracle.assert_matches(run, oracle.train(whole, batches, oracle.Optimizer("sgd", 1e-3)))
