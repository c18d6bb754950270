"""Habits from PyTorch that must work, or else be noticed, rather than give a wrong number."""

import numpy as np
import pytest
import torch

import meshwright as mw
from meshwright import nn
from support import PAIR, assert_all_close, marked_lines, normal


def _like_pytorch(function, *arrays):
    """`function` takes the library, and gives tensors by name. Their gradient is compared too."""

    def results(library, grad, *tensors):
        found = function(library, *tensors)
        return found | {"gradient": grad(sum(y.sin().sum() for y in found.values()), tensors[0])[0]}

    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = results(torch, torch.autograd.grad, *tensors)
    assert_all_close(mw.run(lambda *given: results(mw, mw.grad, *given), *arrays), expected)


def test_a_write_to_a_view_reaches_its_tensor():
    views = {
        "row": lambda y: y[1],
        "column": lambda y: y[:, 0],
        "steps": lambda y: y[::2][1],
        "transpose": lambda y: y.T,
        "flat": lambda y: y[1:].view(-1),
        "units": lambda y: y[:, 2:3].unsqueeze(0).squeeze(),
        "narrow": lambda y: y.narrow(1, 2, 2),
        "diagonal": lambda y: y.diagonal(1),
        "copy": lambda y: y[[0, 2]],
        "contiguous": lambda y: y.T.contiguous().view(-1),
    }

    def written(library, x):
        found = {name: x.clone() for name in views}
        for name, view in views.items():
            view(found[name])[1:] = x[0, 0] * x[2, 1]
        found["chunk"] = y = x.clone()
        # PyTorch refuses to write to a chunk while it records gradients.
        (y.chunk(2, 1)[1] if library is mw else y[:, 2:])[0] = 0
        found["later"] = y = x * 1
        found["kept"] = row = y[0]
        y[0, 0] = 5
        row[1] = 6
        return found

    _like_pytorch(written, normal(3, 4))


def test_further_functions():
    def results(library, x, y):
        functional = library.nn.functional
        return {
            "cross": library.cross(x, y, dim=1),
            "cdist": library.cdist(x, y) + library.cdist(x, y, p=1),
            "cumprod": x.cumprod(2),
            "cosine": functional.cosine_similarity(x, y[:1]),
            "batch": functional.batch_norm(x, None, None, y[0, :, 0], training=True),
            "running": functional.batch_norm(x, y[0, :, 0].detach(), y[1, :, 0].detach().exp()),
            "instance": functional.instance_norm(x, bias=y[0, :, 0]),
        }

    x = normal(2, 3, 5)
    x[0, 1, 2] = 0
    _like_pytorch(results, x, normal(2, 3, 5, seed=1))


def _pairs(x):
    return (x[:, None] - x[None]).square().sum(-1).exp().sum(1)  # here


def test_batch_dims_is_refused_only_if_the_samples_mix():
    norm, attend = nn.BatchNorm1d(3), nn.functional.scaled_dot_product_attention
    mixing = [
        lambda x: norm(x).tanh()[:, 0],
        lambda x: mw.grad(norm(x).sin(), x)[0],
        lambda x: x.softmax(0),
        lambda x: x.cumsum(0),
        lambda x: x.T,
        lambda x: np.ones((3, 3)) @ x,
        lambda x: attend(x[None], x[None], x[None])[0],
        lambda x: x.reshape(-1).sum().expand(3),
        _pairs,
    ]
    apart = [
        lambda x: x.softmax(1).cumsum(1) @ np.ones((3, 3)),
        lambda x: x - x.mean(0).detach(),
        lambda x: mw.grad(x.sin().mean(), x)[0] * x,
        lambda x: mw.hessian(x.prod(1), x, batch_dims=1),
        lambda x: (x @ x.T).diagonal(),
        lambda x: mw.stack([row.sum() for row in x]),
        lambda x: mw.cat([x, x - x.mean(0)], 1)[:, :3],
        lambda x: x.T.reshape(-1).sin().reshape(3, 3).T,
        lambda x: x[mw.arange(3), mw.arange(3)],
        lambda x: attend(*[x[..., None]] * 3),
    ]

    def check(x):
        for model in mixing:
            with pytest.raises(mw.Error, match="mixes them") as caught:
                mw.laplacian(model, x, batch_dims=1)
        assert marked_lines(_pairs)[0] in str(caught.value)
        for model in apart:
            mw.jacobian(model, x, batch_dims=1)
        return x

    mw.run(check, normal(3, 3))


def test_a_changed_setting_or_number_takes_effect_and_the_state_stays():
    class Scaled(nn.Layer):
        def __init__(self):
            self.weight, self.scale = mw.Parameter(normal(3)), 1.0

        def forward(self, x):
            return self.scale * (self.weight * x).square().sum()

    x, layer, factor = normal(3, seed=1), Scaled(), 1.0
    weight = torch.tensor(normal(3), requires_grad=True)
    ours, theirs = mw.optim.SGD(lr=0.1, momentum=0.9), torch.optim.SGD([weight], 0.1, 0.9)
    trainer = mw.Trainer(lambda x: factor * layer(x), ours)
    for lr, factor, layer.scale in [(0.1, 1, 1), (0.03, 1, 1), (0.03, 2, 1), (0.03, 2, 0.25)]:
        ours.lr = theirs.param_groups[0]["lr"] = lr
        trainer.train_batch(x)
        theirs.zero_grad()
        (factor * layer.scale * (weight * torch.tensor(x)).square().sum()).backward()
        theirs.step()
        assert_all_close(trainer.state_dict(), {"weight": weight})
    with pytest.raises(mw.Error, match="no setting 'rate'"):
        ours.rate = 0


def test_pytorchs_tensors_are_read_as_they_are_meant():
    negated = torch.tensor([1 + 2j]).conj().imag
    two = torch.tensor([2.0])
    assert mw.run(lambda x: (two - two * x) / (two**x) + (two > x), negated) == 25


def test_what_is_probably_a_slip_gets_a_warning():
    def slips(x):
        mw.shard_tensor(x, PAIR, "x")  # here
        return nn.functional.mse_loss(x[:, None], x)

    with pytest.warns(UserWarning, match="broadcast|no effect") as caught:
        mw.run(slips, normal(4))
    loss, mark = (str(each.message) for each in caught)
    assert "[4, 1]" in loss
    assert mark.startswith(marked_lines(slips)[0])


def test_a_tuple_as_a_spec_a_sum_over_two_axes_and_the_report():
    mesh = mw.ProcessMesh("a=2, b=2")

    @mw.function
    def total(x):
        assert mw.shard_tensor(x * 1, mesh, (None, ("a", "b"))).local_shapes[0] == (4, 1)
        add = mw.local_map(lambda piece: mw.all_reduce(piece, ("a", "b")), "_")
        return add(mw.shard_tensor(x, mesh, ("a", "b")))

    x = normal(4, 4)
    np.testing.assert_allclose(total(x), x.reshape(2, 2, 2, 2).sum((0, 2)))
    # Two rings of two ranks, in each of which a rank sends its 4 float64s once.
    assert {entry["sent_bytes"] for entry in total.report()["rank_classes"]} == {2 * 32}
    with pytest.raises(mw.Error, match="nothing matches 'nosuch'"):
        total.explain("nosuch")


def test_arguments_by_position_are_pytorchs():
    def results(library, x):
        pool = library.nn.MaxPool1d(2, 2, 0, 1, False, True)
        leaky = library.nn.LeakyReLU(0.1, False)
        leaky.negative_slope = 0.3
        rows = library.nn.Unflatten(dim=0, unflattened_size=(2, 1))
        return {"pool": pool(x), "leaky": leaky(x), "var": x.var(False), "rows": rows(x)}

    _like_pytorch(results, normal(2, 3, 5))
    assert len(mw.TensorDataset([normal(5, 3), normal(5, 3)])) == 5


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda x: mw.jacobian(mw.sin, x, True), "create_graph= by its name"),
        (lambda x: np.sum(x, out=np.zeros(())), "cannot write to out="),
        (lambda _: nn.ELU(slope=1), "ELU: .*'slope'; it takes alpha, inplace"),
    ],
)
def test_an_argument_that_would_be_misread_is_refused(slip, message):
    with pytest.raises(mw.Error, match=message):
        mw.run(slip, normal(3))


def test_a_change_to_a_layer_that_is_never_called_takes_effect():
    model = nn.Layer()
    model.scale, model.parts = 1.0, nn.LayerList([nn.Identity()])
    model.weight = mw.Parameter(np.ones(3))
    call = mw.function(lambda x: model.scale * model.weight * model.parts[0](x))
    x = normal(3)
    np.testing.assert_allclose(call(x), x)
    model.scale = 2.0
    np.testing.assert_allclose(call(x), 2 * x)
    model.parts[0] = nn.Tanh()
    np.testing.assert_allclose(call(x), 2 * np.tanh(x))
    model.weight = mw.Parameter(-np.ones(3))
    np.testing.assert_allclose(call(x), -2 * np.tanh(x))


def test_decorating_takes_effect_after_the_first_call():
    layer, x = nn.Linear(3, 1, bias=False), np.full((1, 3), 1 + 2**-10, np.float32)
    nn.init.ones_(layer.weight)
    call = mw.function(layer)
    assert call(x) == x.sum()
    mw.amp.decorate(layer, level="O1", dtype="bfloat16")
    assert call(x) == 3
