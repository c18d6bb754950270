"""Tensors and layers of 16-bit types, and the loss scale."""

import numpy as np
import pytest
import torch

import meshwright as mw
from manual import examples
from meshwright import nn
from meshwright.nn import functional
from precision_support import EPSILONS, TORCH_TYPES, distance, updates
from support import full, normal, run_script

BOTH_TARGETS = pytest.mark.parametrize("target", ["cpu", "cuda"], indirect=True)


def _hard_numbers():
    """Ties and their neighbours for both types, the ends of their ranges, and some of all sorts."""
    bits = np.random.default_rng(0).integers(1 << 32, size=500, dtype=np.uint32)
    ties = np.concatenate([bits >> 16 << 16 | 0x8000, bits >> 13 << 13 | 0x1000])
    ends = [
        0,
        -0.0,
        65504,
        65519.99,
        65520,
        2.0**-25,
        3 * 2.0**-25,
        3.4e38,
        np.inf,
        -np.inf,
        np.nan,
    ]
    nans = np.array([0x7F800001, 0xFFFFFFFF], np.uint32)
    patterns = np.concatenate([bits, ties, ties + 1, ties - 1, nans])
    return np.concatenate([patterns.view(np.float32), np.array(ends, np.float32)])


@BOTH_TARGETS
def test_conversions_round_as_pytorchs_do(target):
    x = _hard_numbers()
    listed = x[-11:]

    def convert(x):
        return [
            (x.astype(dtype), x.astype(dtype).float() * 1, mw.tensor(listed).astype(dtype).float())
            for dtype in (mw.bfloat16, mw.float16)
        ]

    for found, dtype in zip(mw.run(convert, x, target=target), TORCH_TYPES.values(), strict=True):
        expected = torch.tensor(x).to(dtype).float().numpy()
        assert found[0].dtype == (np.float16 if dtype is torch.float16 else np.float32)
        for actual, wanted in zip(found, (expected, expected, expected[-11:]), strict=True):
            np.testing.assert_array_equal(actual, wanted)
            np.testing.assert_array_equal(
                np.signbit(actual[wanted == 0]), np.signbit(wanted[wanted == 0])
            )


def _formulas(library, functions, x, rows):
    """Counts and epsilons that 16 bits cannot hold, and ops that only move elements."""
    wide = x.reshape(-1)[:, None].expand(x.numel(), 61)
    return {
        "mean": wide.mean(),
        "sum": x.abs().sum(1),
        "variance": x.var(1),
        "scaled": x * 1e-8 * 1e8 * 1.003,
        "softmax": x.softmax(1),
        "norm": functions.layer_norm(x, (37,)),
        "zeros": functions.normalize(x * 0 + x, dim=1),
        "product": x @ x.T,
        "picked": x[rows],
        "joined": library.cat([x.T, x.T[3:20] * 2]).roll(5, 0),
        "padded": functions.pad(x, (1, 2)),
        "largest": library.where(x > 0, x, x.amax(0)),
    }


@BOTH_TARGETS
@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_formulas_are_computed_in_float32(precision, target):
    x = (torch.tensor(normal(33, 37)) + 1).to(TORCH_TYPES[precision])
    rows = torch.tensor([3, 0, 32])

    def formulas(x, rows):
        results = _formulas(mw, functional, x, rows)
        assert all(value.dtype == x.dtype for value in results.values())
        assert str(x.dtype) in str(TORCH_TYPES[precision])
        return results

    layout = {"mesh": mw.ProcessMesh("dp=2"), "plan": 'shard { match: "x" spec: "dp" }'}
    found = mw.run(formulas, x, rows, target=target, **layout)
    for name, wanted in _formulas(torch, torch.nn.functional, x.double(), rows).items():
        np.testing.assert_allclose(
            found[name], wanted, 0.51 * EPSILONS[precision], 2e-6, err_msg=name
        )


def _mlp():
    return nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 16))


@pytest.mark.parametrize("precision", ["f16", full("bf16")])
def test_a_layer_of_its_own_type_trains_through_its_masters(precision):
    dtype = TORCH_TYPES[precision]
    x = torch.tensor(normal(8, 16)).to(dtype)
    weights = {}
    for has_masters in (True, False):
        model = nn.Linear(16, 1, bias=False)
        model.weight.set_value(np.ones((1, 16), np.float32))
        assert model.to(dtype).weight.dtype == getattr(mw, str(dtype).removeprefix("torch."))
        # Each step is too small to move a 16-bit number.
        optimizer = mw.optim.SGD(lr=EPSILONS[precision] / 8, multi_precision=has_masters)
        scaler = mw.amp.GradScaler(enable=False)
        trainer = mw.Trainer(
            lambda x, model=model: model(x * 0 + 1).mean(), optimizer, scaler=scaler, model=model
        )
        trainer.train_steps(x, steps=16)
        weights[has_masters] = model.weight.numpy()
    np.testing.assert_array_equal(weights[True], 1 - 2 * EPSILONS[precision])
    np.testing.assert_array_equal(weights[False], 1)


def test_decorating_is_the_option_with_parameters_of_that_type():
    x = normal(64, 16, dtype=np.float32)
    model, twin = _mlp(), _mlp()
    assert mw.amp.decorate(models=model, optimizers=None, level="O2", dtype="float16") is model
    assert {value.dtype for value in model.state_dict().values()} == {np.dtype("float16")}
    twin.load_state_dict(model.state_dict())
    np.testing.assert_array_equal(mw.run(model, x), mw.run(twin, x, precision="f16"))
    exact = mw.run(model, x, precision="f32")
    assert 0 < np.abs(mw.run(model, x) - exact).max() < EPSILONS["f16"]
    first, second = (
        torch.tensor(value) for value in (twin[0].weight.numpy(), twin[2].weight.numpy())
    )
    hidden = (torch.tensor(x) @ first.T + torch.tensor(twin[0].bias.numpy())).tanh()
    np.testing.assert_allclose(
        exact, hidden @ second.T + torch.tensor(twin[2].bias.numpy()), atol=1e-6
    )


def _scaled_model(**options):
    """Its loss has a factor for each row and column of the output."""
    model = _mlp()
    trainer = mw.Trainer(
        lambda x, factors: (model(x) * factors).sum(),
        mw.optim.SGD(lr=1e-3, momentum=0.5),
        model=model,
        precision="f16",
        **options,
    )
    return model, trainer


def test_small_gradients_need_the_scale():
    batch = normal(8, 16, dtype=np.float32), np.full((8, 16), 1e-8, np.float32)
    model, trainer = _scaled_model(scaler=mw.amp.GradScaler(enabled=False))
    model[2].weight.set_value(np.zeros((16, 32), np.float32))
    assert not updates(trainer, batch)["2.weight"].any()
    trainer.scaler = mw.amp.GradScaler()
    hidden = np.tanh(batch[0] @ model[0].weight.numpy().T + model[0].bias.numpy())
    expected = {"2.weight": 1e-3 * batch[1].T.astype(np.float64) @ hidden}
    assert distance(updates(trainer, batch), expected) < 4 * EPSILONS["f16"]
    assert trainer.metrics["loss_scale"] == 65536


def _layout(mesh, plan="", **options):
    return {"mesh": mw.ProcessMesh(mesh), "plan": plan, **options}


@pytest.mark.parametrize(
    ("layout", "target"),
    [
        (_layout("dp=2", 'shard { match: "x" spec: "dp" }'), "cuda"),
        (_layout("tp=2", 'shard { match: "2.weight" spec: "tp, _" }'), "cpu"),
        (_layout("pp=2", pipeline=mw.Pipeline("pp", 2)), "cpu"),
        full(_layout("dp=2", 'shard { match: "x" spec: "dp" }'), "cpu"),
        full(_layout("dp=2", 'shard { match: "x" spec: "dp" }', zero=mw.Zero("dp", 2)), "cpu"),
    ],
    indirect=["target"],
)
def test_one_ranks_overflow_skips_the_step_everywhere(layout, target):
    settings = {"init_scale": 1024, "growth_interval": 2, "growth_factor": 4}
    scaler = mw.amp.GradScaler(**settings)
    model, trainer = _scaled_model(scaler=scaler, target=target, **layout)
    module = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 16))
    with torch.no_grad():
        module[2].weight *= 64
    model.load_state_dict(module.state_dict())
    first = trainer.state_dict()
    optimizer = torch.optim.SGD(module.parameters(), lr=1e-3, momentum=0.5)
    peer = torch.amp.GradScaler("cpu", **settings)
    x = normal(8, 16, dtype=np.float32)
    skipped = []
    # One element, in the last row and column, overflows. At 30, it does only in the first layer.
    for spike in (0, 100, 0, 0, 30, 0, 1000):
        factors = np.full((8, 16), 0.01, np.float32)
        factors[-1, -1] += spike
        moved = updates(trainer, (x, factors))
        assert trainer.metrics["loss_scale"] == peer.get_scale()
        with torch.autocast("cpu", torch.float16):
            loss = (module(torch.tensor(x)).float() * torch.tensor(factors)).sum()
        optimizer.zero_grad()
        peer.scale(loss).backward()
        peer.step(optimizer)
        peer.update()
        assert scaler.get_scale() == peer.get_scale()
        (is_skipped,) = {not value.any() for value in moved.values()}
        skipped.append(is_skipped)
    assert skipped == [False, True, False, False, True, False, True]
    expected = {name: value.numpy() - first[name] for name, value in module.state_dict().items()}
    found = {name: value - first[name] for name, value in trainer.state_dict().items()}
    assert distance(found, expected) < 8 * EPSILONS["f16"]


def test_a_scaler_may_be_changed_and_resumed(tmp_path):
    batch = normal(8, 16, dtype=np.float32), np.full((8, 16), 0.01, np.float32)
    _, trainer = _scaled_model()
    trainer.train_batch(*batch)
    trainer.scaler = mw.amp.GradScaler(init_loss_scaling=256, incr_every_n_steps=1, incr_ratio=4)
    trainer.train_steps(*batch, steps=2)
    assert (trainer.metrics["loss_scale"], trainer.scaler.get_scale()) == (1024, 4096)
    trainer.save(tmp_path)
    _, resumed = _scaled_model()
    resumed.load(tmp_path)
    resumed.scaler = mw.amp.GradScaler(init_scale=256, growth_interval=1, growth_factor=4)
    assert distance(updates(resumed, batch), updates(trainer, batch)) == 0
    assert resumed.metrics["loss_scale"] == 4096


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mw.Trainer(_mlp(), precision="fp8"), "no precision 'fp8'"),
        (lambda: mw.amp.decorate(_mlp(), dtype="float32"), "float16 or bfloat16"),
        (lambda: mw.amp.GradScaler(1024), "by keyword"),
        (lambda: mw.amp.GradScaler(decr_every_n_nan_or_inf=2), "every overflow"),
        (lambda: mw.Trainer(_mlp(), scaler=mw.amp.GradScaler()), "needs an optimizer"),
        (lambda: mw.run(_mlp().double(), normal(2, 16), precision="bf16"), "'0.weight' is float64"),
        (lambda: mw.run(_mlp(), normal(2, 16), plan='precision: "half"'), 'no precision "half"'),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(mw.Error, match=message):
        mistake()


@pytest.mark.full
def test_processes_exchange_halves(workspace):
    script = """
        import numpy as np, meshwright as mw
        x = np.arange(35, dtype=np.float32).reshape(5, 7)
        rows = np.array([4, 0, 2])
        layout = {"mesh": mw.ProcessMesh("dp=2"), "plan": 'shard { match: "x" spec: "dp" }'}
        for dtype in (mw.float16, mw.bfloat16):
            def move(x, rows):
                half = x.astype(dtype)
                return half[rows], half.roll(1, 0), half @ half.T
            picked, rolled, product = mw.run(move, x, rows, **layout)
            assert (picked == x[rows]).all() and (rolled == np.roll(x, 1, 0)).all()
            np.testing.assert_allclose(product, x @ x.T, 2.0**-8)
    """
    result = run_script(workspace, script, processes=2)
    assert result.returncode == 0, result.stderr


def test_the_guides_example():
    (example,) = examples("docs/precision.md")
    exec(example, {})


def test_an_overflow_in_the_forward_pass_spares_the_statistics():
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))
    trainer = mw.Trainer(lambda x: model(x).square().mean(), mw.optim.SGD(lr=0.1), precision="f16")
    x = np.arange(8, dtype=np.float32).reshape(4, 2)
    trainer.train_batch(x)
    before = trainer.state_dict()
    assert before["1.running_mean"].all()
    with pytest.warns(RuntimeWarning, match="step 2 is nan"):
        assert not np.isfinite(trainer.train_batch(1e6 * x))
    for name in ("1.running_mean", "1.running_var", "0.weight"):
        np.testing.assert_array_equal(trainer.state_dict()[name], before[name])
