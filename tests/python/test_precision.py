"""Training in bfloat16 and float16, against PyTorch and across layouts."""

import copy

import numpy as np
import pytest
import torch

import meshwright as mw
from meshwright import nn
from meshwright.nn import functional
from precision_support import (
    BY_HEADS,
    BY_ROWS,
    EPSILONS,
    TORCH_TYPES,
    Gpt,
    distance,
    gpt_like,
    models,
    tokens,
    torch_gpt,
    torch_gradients,
    updates,
)
from support import full, normal


def _sgd_trainer(loss, precision, **options):
    scaler = mw.amp.GradScaler(init_scale=1024) if precision == "f16" else None
    optimizer = mw.optim.SGD(lr=1, clip_norm=1e9)
    return mw.Trainer(loss, optimizer, scaler=scaler, precision=precision, **options)


def _assert_as_good_as_autocast(found, module, batch, precision):
    """Autocast leaves some weights in float32, so here all hold 16-bit numbers."""
    exact = torch_gradients(module, batch)
    error = distance(found, exact)
    assert error < 2 * distance(torch_gradients(module, batch, precision), exact)
    assert error > EPSILONS[precision] / 100, "nothing was rounded"
    largest = max(np.abs(value).max() for value in exact.values())
    for name, value in exact.items():
        bound = 8 * EPSILONS[precision] * max(np.abs(value).max(), largest / 100)
        assert np.abs(found[name] - value).max() < bound, name


@pytest.mark.parametrize(
    ("precision", "target"),
    [("bf16", "cpu"), ("f16", "cuda"), full("f16", "cpu"), full("bf16", "cuda")],
    indirect=["target"],
)
def test_gradients_are_as_good_as_autocasts(precision, target):
    module = torch_gpt(layers=1).to(TORCH_TYPES[precision]).float()
    (batch,) = tokens(1, rows=4)
    found = updates(_sgd_trainer(gpt_like(module, layers=1), precision, target=target), batch)
    _assert_as_good_as_autocast(found, module, batch, precision)
    # They come out of their products unrounded.
    gradient = torch.tensor(found["blocks.0.up.weight"])
    assert (gradient != gradient.to(TORCH_TYPES[precision])).double().mean() > 0.9


class _Images(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Conv2d(3, 8, 3, padding=1)
        self.second = torch.nn.Conv2d(8, 8, 4, 2, padding=1, groups=2)
        self.head = torch.nn.Linear(8 * 3 * 3, 5)

    def forward(self, x, y):
        hidden = self.second(self.first(x).tanh()).tanh()
        logits = self.head(torch.nn.functional.avg_pool2d(hidden, 2).flatten(1))
        return torch.nn.functional.cross_entropy(logits, y)


@pytest.mark.parametrize(
    ("precision", "target"),
    [("f16", "cpu"), ("bf16", "cuda"), full("bf16", "cpu"), full("f16", "cuda")],
    indirect=["target"],
)
def test_convolutions(precision, target):
    torch.manual_seed(0)
    module = _Images().to(TORCH_TYPES[precision]).float()
    layers = {
        "first": nn.Conv2d(3, 8, 3, padding=1),
        "second": nn.Conv2d(8, 8, 4, 2, padding=1, groups=2),
        "head": nn.Linear(8 * 3 * 3, 5),
    }

    def loss(x, y):
        hidden = layers["second"](layers["first"](x).tanh()).tanh()
        return functional.cross_entropy(
            layers["head"](functional.avg_pool2d(hidden, 2).flatten(1)), y
        )

    trainer = _sgd_trainer(loss, precision, model=layers, target=target)
    trainer.load_state_dict(module.state_dict())
    batch = normal(4, 3, 12, 12, dtype=np.float32), np.arange(4)
    _assert_as_good_as_autocast(updates(trainer, batch), module, batch, precision)


@pytest.mark.parametrize("precision", ["bf16", full("f16")])
def test_a_loss_with_second_derivatives(precision):
    torch.manual_seed(0)
    module = models.Pinn(2, 32, 2).to(TORCH_TYPES[precision]).float()
    layers = nn.ModuleList([nn.Linear(2, 32), nn.Linear(32, 32), nn.Linear(32, 1)])

    def loss(x, y):
        (slopes,) = mw.grad(
            layers[2](layers[1](layers[0](x).tanh()).tanh()), [x], create_graph=True
        )
        parts = [mw.grad(slopes[:, i], [x], create_graph=True)[0][:, i] for i in range(2)]
        return functional.mse_loss(parts[0] + parts[1], y[:, 0])

    trainer = _sgd_trainer(loss, precision, model={"layers": layers})
    trainer.load_state_dict(module.state_dict())
    batch = normal(64, 2, dtype=np.float32), normal(64, 1, dtype=np.float32)
    _assert_as_good_as_autocast(updates(trainer, batch), module, batch, precision)


def _pipelined(mesh, plan, **pipeline):
    return {
        "mesh": mw.ProcessMesh(mesh),
        "plan": plan,
        "pipeline": mw.Pipeline("pp", 2, **pipeline),
    }


@pytest.mark.parametrize(
    ("layout", "target"),
    [
        (_pipelined("pp=2, dp=2", BY_ROWS), "cpu"),
        full(_pipelined("pp=2, dp=2", BY_ROWS), "cuda"),
        full({"mesh": mw.ProcessMesh("dp=3"), "plan": BY_ROWS, "recompute": "blocks.*"}, "cpu"),
        full({"mesh": mw.ProcessMesh("dp=2"), "plan": BY_ROWS, "zero": mw.Zero("dp", 3)}, "cpu"),
        full({"mesh": mw.ProcessMesh("tp=2"), "plan": BY_HEADS}, "cpu"),
        full(_pipelined("pp=2, dp=2, tp=2", BY_ROWS + BY_HEADS, schedule="zb-h1"), "cpu"),
    ],
    indirect=["target"],
)
def test_layouts_agree_on_the_norm_to_float32s_rounding(layout, target):
    module, (batch,) = torch_gpt(), tokens(1)
    one = _sgd_trainer(gpt_like(module), "bf16", target=target)
    many = _sgd_trainer(gpt_like(module), "bf16", target=target, **layout)
    expected, found = updates(one, batch), updates(many, batch)
    # Where a sum is split, its last bit may differ and tip a later rounding.
    tolerance = 1e-4 if "tp" in layout["mesh"].dim_names else 1e-6
    norm = np.sqrt(sum(np.square(value).sum() for value in expected.values()))
    assert many.metrics["grad_norm"] == pytest.approx(norm, rel=tolerance)
    assert many.metrics["loss"] == pytest.approx(one.metrics["loss"], rel=tolerance)
    assert distance(found, expected) < 10 * tolerance


@pytest.mark.parametrize("layout", [{}, full(_pipelined("pp=2", "", schedule="fthenb"))])
def test_activations_take_half_the_memory(layout):
    sizes = {"layers": 4, "width": 32, "heads": 2, "vocabulary": 48, "length": 64}
    batch = (np.zeros((32, 64), np.int64),) * 2
    peaks = {}
    for precision in ("f32", "bf16"):
        trainer = mw.Trainer(Gpt(**sizes), mw.optim.SGD(), precision=precision, **layout)
        trainer.compile(*batch)
        peaks[precision] = max(ranks["peak_bytes"] for ranks in trainer.report()["rank_classes"])
    assert peaks["bf16"] < 0.62 * peaks["f32"]


def _torch_losses(module, batches, precision):
    module = copy.deepcopy(module)
    optimizer = torch.optim.AdamW(module.parameters(), lr=3e-3)
    scaler = torch.amp.GradScaler("cpu", enabled=precision == "f16")
    losses = []
    for batch in batches:
        with torch.autocast("cpu", TORCH_TYPES.get(precision), enabled=precision != "f32"):
            loss = module(*map(torch.tensor, batch))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize(("steps", "seeds", "layers"), [(20, 1, 1), full(200, 5, 2)])
def test_losses_stray_at_most_three_times_as_far_as_autocasts(steps, seeds, layers):
    ours, theirs = ({name: [] for name in ("f32", "bf16", "f16")} for _ in range(2))
    for seed in range(seeds):
        module, batches = torch_gpt(seed, layers=layers), tokens(steps, seed)
        for precision in ours:
            model = gpt_like(module, layers=layers)
            trainer = mw.Trainer(model, mw.optim.AdamW(lr=3e-3), precision=precision)
            ours[precision] += [trainer.train_batch(*batch) for batch in batches]
            theirs[precision] += _torch_losses(module, batches, precision)

    def deviation(losses, precision):
        return np.sqrt(np.mean(np.square(np.subtract(losses[precision], losses["f32"]))))

    assert theirs["f32"][-1] < 0.9 * theirs["f32"][0]
    np.testing.assert_allclose(ours["f32"][:20], theirs["f32"][:20], rtol=1e-4)
    for precision in ("bf16", "f16"):
        print(precision, deviation(ours, precision), deviation(theirs, precision))
        assert 0 < deviation(ours, precision) <= 3 * deviation(theirs, precision)
