"""Layers against PyTorch's of the same name: their state, their outputs and their gradients."""

import copy

import numpy as np
import pytest
import torch

import meshwright as mw
import oracle
from meshwright import nn
from support import assert_all_close, full, normal

IDS = np.array([[1, 0, 4], [2, 2, 1]])
LABELS = np.array([2, -100, 0])
SEQUENCE, IMAGE = normal(2, 3, 4), normal(2, 4, 5, 6)
HIDDEN = np.array([[False, False, True], [False, True, False]])
SHARES = 1 / (1 + np.exp(normal(3, 4)))
# A class, its arguments and keywords, and what it is called with.
DENSE = [
    ("Linear", (4, 3), {}, [SEQUENCE]),
    ("Embedding", (5, 3, 2), {}, [IDS]),
    ("LayerNorm", ((3, 4),), {}, [SEQUENCE]),
    ("RMSNorm", (4,), {}, [SEQUENCE]),
    ("GroupNorm", (2, 4), {}, [IMAGE]),
    ("BatchNorm2d", (4,), {}, [IMAGE]),
    ("PReLU", (3,), {}, [SEQUENCE]),
    ("Flatten", (), {}, [SEQUENCE]),
    ("MultiheadAttention", (4, 2), {"batch_first": True}, [SEQUENCE] * 3 + [HIDDEN]),
    ("GELU", ("tanh",), {}, [SEQUENCE]),
    ("LeakyReLU", (0.2, False), {}, [SEQUENCE]),
    ("Softplus", (2, 1), {}, [SEQUENCE]),
    ("Softmax", (), {"dim": 1}, [SEQUENCE]),
    ("CrossEntropyLoss", (), {"label_smoothing": 0.1}, [normal(3, 4), LABELS]),
    ("MSELoss", (), {"reduction": "sum"}, [normal(3, 4), SHARES]),
]
WINDOWS = [
    ("Conv1d", (3, 2, 2), {"padding": "same", "padding_mode": "reflect"}, [SEQUENCE]),
    ("Conv2d", (4, 6, (3, 2), 2, 1), {"groups": 2}, [IMAGE]),
    ("ConvTranspose2d", (4, 2, 3, 2, 1, 1), {"groups": 2}, [IMAGE]),
    ("MaxPool2d", (3, 2, 1), {"ceil_mode": True}, [IMAGE]),
    ("AvgPool1d", (2, 1, 1), {"count_include_pad": False}, [SEQUENCE]),
    ("AdaptiveAvgPool2d", ((None, 4),), {}, [IMAGE]),
]
PLAIN = "CELU ELU GELU GLU Hardshrink Hardswish Hardtanh LogSigmoid Mish ReLU ReLU6 SELU SiLU"
PLAIN += " Sigmoid Softshrink Softsign Tanh Tanhshrink Identity"
PAIRED = "L1Loss SmoothL1Loss HuberLoss BCEWithLogitsLoss"
REST = [
    *((name, (), {}, [SEQUENCE * 2]) for name in PLAIN.split()),
    *((name, (), {}, [normal(3, 4), SHARES]) for name in PAIRED.split()),
    ("BCELoss", (), {}, [SHARES, SHARES[::-1].copy()]),
    ("KLDivLoss", (), {"reduction": "batchmean"}, [normal(3, 4), SHARES]),
    ("NLLLoss", (), {}, [normal(3, 4), LABELS]),
    ("Threshold", (0.1, 5), {}, [SEQUENCE]),
    ("Unflatten", (2, (2, 2)), {}, [SEQUENCE]),
    ("Conv3d", (2, 3, 2), {"dilation": (1, 2, 1), "bias": False}, [IMAGE[None]]),
    ("ConvTranspose1d", (3, 2, 3, 2), {}, [SEQUENCE]),
    ("MaxPool1d", (2,), {"return_indices": True}, [SEQUENCE]),
    ("LPPool2d", (2, 2), {}, [IMAGE]),
    ("AdaptiveMaxPool2d", (2,), {}, [IMAGE]),
    (
        "MultiheadAttention",
        (4, 2),
        {"kdim": 6, "vdim": 6},
        [SEQUENCE, normal(5, 3, 6), normal(5, 3, 6, seed=1), None, True, normal(6, 2, 5)],
    ),
    ("MultiheadAttention", (4, 1), {}, [normal(2, 4), normal(3, 4), SHARES, None, False, HIDDEN]),
]


def _results(layers, cases, tensor, grad):
    """Every output, and the gradients of a function of them all."""
    results, variables = {}, dict(layers.named_parameters())
    for number, (layer, (kind, _, _, arrays)) in enumerate(zip(layers, cases, strict=True)):
        made = {id(a): tensor(a) if isinstance(a, np.ndarray) else a for a in arrays}
        name, outputs = f"{number} {kind}", layer(*(made[id(a)] for a in arrays))
        for place, output in enumerate(outputs if isinstance(outputs, tuple) else [outputs]):
            if output is not None:
                results[f"{name} output {place}"] = output
        if arrays[0].dtype.kind == "f":
            variables[f"{name} input"] = made[id(arrays[0])]
    total = sum(value.sin().sum() for value in results.values() if value.is_floating_point())
    return results | dict(zip(variables, grad(total, list(variables.values())), strict=True))


@pytest.mark.parametrize("cases", [DENSE, WINDOWS, full(REST)], ids=["dense", "windows", "rest"])
def test_layers_match_pytorchs(cases):
    torch.manual_seed(0)
    ours, theirs = (
        package.ModuleList(getattr(package, name)(*a, **k) for name, a, k, _ in cases).double()
        for package in (nn, torch.nn)
    )
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())

    def variable(array):
        return torch.tensor(array, requires_grad=array.dtype.kind == "f")

    assert_all_close(
        mw.run(lambda: _results(ours, cases, mw.to_tensor, mw.grad)),
        _results(theirs, cases, variable, torch.autograd.grad),
    )
    assert_all_close(ours.state_dict(), theirs.state_dict())


def test_first_values_are_the_same_on_the_host_and_on_the_ranks():
    def make():
        mw.manual_seed(7)
        return nn.Sequential(nn.Linear(100, 51), nn.LayerNorm(51), nn.Embedding(60, 50))

    before, model = make().state_dict(), make()
    mw.shard_tensor(model[0].weight, mw.ProcessMesh("x=2"), [mw.Shard(0)])
    seen = mw.run(lambda: dict(model.named_parameters()), seed=123)
    assert_all_close(seen, before, tolerance=0)
    assert abs(seen["0.weight"]).max() == pytest.approx(0.1, rel=0.01)
    assert seen["2.weight"].std() == pytest.approx(1, rel=0.05)
    assert (seen["1.weight"] == 1).all()
    assert not np.array_equal(nn.Linear(100, 51).weight.numpy(), before["0.weight"])


def test_a_copy_has_state_of_its_own():
    layer = nn.Linear(2, 2)
    twin = copy.deepcopy(layer)
    assert_all_close(twin.state_dict(), layer.state_dict(), tolerance=0)
    twin.bias.set_value([5.0, 6.0])
    assert (twin.bias.numpy() != layer.bias.numpy()).all()


@pytest.mark.parametrize("sequence_parallel", [False, True])
@pytest.mark.parametrize(
    ("mesh", "target"), [("dp=2, mp=2", "cpu"), full("dp=1, mp=3", "cuda")], indirect=["target"]
)
def test_parallel_layers_match_pytorch(mesh, target, sequence_parallel):
    mw.set_mesh(mw.ProcessMesh(mesh))
    layers = [nn.VocabParallelEmbedding(11, 6)]
    if sequence_parallel:
        column, row = nn.ColumnSequenceParallelLinear, nn.RowSequenceParallelLinear
    else:
        column, row = nn.ColumnParallelLinear, nn.RowParallelLinear
    layers += [column(6, 7, gather_output=False), nn.Tanh(), row(7, 6, input_is_parallel=True)]
    model = nn.Sequential(*layers, nn.Tanh(), column(6, 5, gather_output=True))
    placements = []

    def loss(ids):
        x = mw.shard_tensor(ids, None, "_, dp")
        for layer in model:
            x = layer(x)
            placements.append(x.placements[1])
        return x.sin().mean()

    class Plain(torch.nn.Sequential):
        def forward(self, ids):
            return super().forward(ids).sin().mean()

    linear, tanh = torch.nn.Linear, torch.nn.Tanh()
    plain = Plain(torch.nn.Embedding(11, 6), linear(6, 7), tanh, linear(7, 6), tanh, linear(6, 5))

    def turned(state):
        return {name: value if name == "0.weight" else value.T for name, value in state.items()}

    model.load_state_dict(turned({name: v.numpy() for name, v in plain.state_dict().items()}))
    batches = [{"ids": np.random.default_rng(step).integers(11, size=(5, 4))} for step in range(3)]
    trainer = mw.Trainer(loss, mw.optim.SGD(lr=0.5), target=target)
    losses = [trainer.train_batch(**batch) for batch in batches]
    run = oracle.Run(
        [{"loss": x} for x in losses], {"loss": losses[-1]}, turned(model.state_dict())
    )
    oracle.assert_matches(run, oracle.train(plain, batches, oracle.Optimizer("sgd", 0.5)))
    whole, between = mw.Replicate(), mw.Shard(0) if sequence_parallel else mw.Replicate()
    assert placements == [whole, mw.Shard(2), mw.Shard(2), between, between, whole]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("xavier_uniform_", (2.0,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (0.5,)),
        ("kaiming_normal_", (0, "fan_out", "tanh")),
    ],
)
def test_first_values_are_spread_as_pytorchs(name, settings):
    torch.manual_seed(0)
    ours = getattr(nn.init, name)(mw.Parameter.zeros([200, 50, 5]), *settings).numpy()
    theirs = getattr(torch.nn.init, name)(torch.empty(200, 50, 5), *settings).numpy()
    shares = [0.5, 0.9, 0.99]
    np.testing.assert_allclose(*(np.quantile(abs(x), shares) for x in (ours, theirs)), rtol=0.03)
