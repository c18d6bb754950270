"""The trainer: its optimizers, its state, and what it shares with the command-line tools."""

import threading
import time
import tracemalloc

import numpy as np
import pytest
import torch

import meshwright as mw
from meshwright import nn, optim
from support import PAIR, assert_all_close, full, normal

X, Y = normal(12, 3), normal(12, 2)
schedules = torch.optim.lr_scheduler


class Regression(nn.Layer):
    def __init__(self, spec=None):
        self.linear = nn.Linear(3, 2, dtype="float64")
        self.spec = spec
        self.traces = 0

    def forward(self, x, y):
        self.traces += 1
        if self.spec:
            mw.shard_tensor(self.linear.weight, PAIR, self.spec)
        return nn.functional.mse_loss(self.linear(x), y)


def _twin(model):
    twin = torch.nn.Linear(3, 2).double()
    twin.load_state_dict({k: torch.tensor(v) for k, v in model.linear.state_dict().items()})
    return twin


def _torch_step(twin, optimizer, x, y):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(twin(torch.tensor(x)), torch.tensor(y))
    loss.backward()
    optimizer.step()
    return loss.item()


@pytest.mark.parametrize(
    ("kind", "settings", "schedule", "theirs"),
    [
        ("Adam", {"weight_decay": 0.3}, optim.StepDecay(2, 0.5), lambda t: 0.5 ** (t // 2)),
        (
            "AdamW",
            {"betas": (0.8, 0.9)},
            optim.MultiStepDecay([3, 5], warmup=2),
            lambda t: [0, 0.5, 1, 0.1, 0.1, 0.01, 0.01][t],
        ),
        full("SGD", {"momentum": 0.9}, optim.ExponentialDecay(0.7), lambda t: 0.7**t),
        full("SGD", {}, optim.LinearWarmup(4), lambda t: min(t / 4, 1)),
        full("SGD", {}, optim.LinearDecay(4, 0.02), lambda t: 1 - 0.8 * min(t / 4, 1)),
        full("SGD", {}, optim.CosineDecay(6), lambda t: (1 + np.cos(np.pi * t / 6)) / 2),
    ],
)
def test_optimizers_and_schedules_are_pytorchs(kind, settings, schedule, theirs):
    model = Regression()
    twin = _twin(model)
    optimizer = getattr(torch.optim, kind)(twin.parameters(), lr=0.1, **settings)
    scheduler, expected = schedules.LambdaLR(optimizer, theirs), []
    for step in range(6):
        rows = slice(step % 3 * 4, step % 3 * 4 + 4)
        expected.append(_torch_step(twin, optimizer, X[rows], Y[rows]))
        scheduler.step()
    trainer = mw.Trainer(model, getattr(optim, kind)(lr=0.1, schedule=schedule, **settings))
    np.testing.assert_allclose(trainer.train_steps(X, Y, steps=6, batch_size=4), expected, 1e-10)
    assert_all_close(model.linear.state_dict(), twin.state_dict())
    assert (trainer.steps, model.traces) == (6, 1)


def test_the_state_follows_other_shapes_other_programs_and_the_host():
    model = Regression("x")
    twin = _twin(model)
    optimizer = torch.optim.Adam(twin.parameters(), lr=0.1)
    trainer, predict = mw.Trainer(model, optim.Adam(lr=0.1)), mw.function(model.linear)
    for rows in (5, 5, 2, 5, 2):
        expected = _torch_step(twin, optimizer, X[:rows], Y[:rows])
        assert trainer.train_batch(X[:rows], Y[:rows]) == pytest.approx(expected, 1e-10)
        np.testing.assert_allclose(predict(X), twin(torch.tensor(X)).detach(), 1e-10)
        model.linear.bias.set_value(twin.bias.data.mul_(0.5))
    loss = ((predict(X) - Y) ** 2).mean()
    assert trainer.eval_batch(X, Y) == pytest.approx(loss, 1e-10)
    assert (trainer.steps, model.traces) == (5, 3)


def test_results_gradients_buffers_modes_and_frozen_parameters():
    class Model(nn.Layer):
        def __init__(self):
            self.scale, self.shift = mw.Parameter([2.0]), mw.Parameter([1.0])
            self.dropout = nn.Dropout(0.5)
            self.register_buffer("seen", np.array(0))

        def forward(self, x, weight):
            self.seen += len(x)
            kept = self.dropout(x)
            loss = weight * (self.scale * kept + self.shift)
            return {"loss": loss, "kept": kept, "extra": (self.seen, self.training)}

    model, x = Model(), np.ones(40, np.float32)
    trainer = mw.Trainer(model, optim.SGD([model.scale], lr=0.125))
    gradients = trainer.gradients(x, 0.5)
    result = trainer.train_batch(x, 0.5)
    assert set(result["kept"]) == {0, 2}
    np.testing.assert_array_equal(result["loss"], result["kept"] + 0.5)
    assert gradients == {"scale": result["kept"].sum() / 2}
    assert trainer.state_dict() == {"scale": 2 - gradients["scale"] / 8, "shift": 1, "seen": 40}
    evaluated = trainer.eval_batch(x, 0.5)
    assert (set(evaluated["kept"]), evaluated["extra"]) == ({1}, (80, False))
    again = trainer.train_batch(x, 0.0)
    assert (again["extra"], again["loss"].any()) == ((80, True), False)
    assert not np.array_equal(again["kept"], result["kept"])
    model.eval()
    assert set(trainer.train_batch(x, 0.0)["kept"]) == {1}


def test_names_come_from_the_layers_or_from_the_variables_that_hold_them():
    encoder, decoder, gain = nn.Linear(2, 2), nn.Linear(2, 2, bias=False), mw.Parameter(1.0)
    decoder.weight = encoder.weight
    decoder.offset = mw.Parameter(0.0)

    def encode(x):
        return encoder(x)

    for function, options, names in [
        (lambda x: encode(x).sum(), {}, "weight bias"),
        (lambda x: x, {"model": {"net": encoder}}, "net.weight net.bias"),
        (
            lambda x: gain * decoder(encoder(x)),
            {},
            "encoder.weight encoder.bias decoder.weight decoder.offset gain",
        ),
    ]:
        assert set(mw.Trainer(function, **options).state_dict()) == set(names.split())


def test_models_and_checkpoints_pass_to_and_from_the_tools(workspace):
    def trainer(spec):
        return mw.Trainer(Regression(spec), optim.AdamW(lr=0.1, clip_norm=1))

    first, model = trainer("x"), workspace.new_path("model", ".mlir")
    saved, carried_on = workspace.new_path("python"), workspace.new_path("tools")
    first.save_mlir(model, X[:4], Y[:4])
    losses = list(first.train_steps(X, Y, steps=2, batch_size=4))
    first.save(saved)
    losses += list(first.train_steps(X, Y, steps=4, batch_size=4))

    program, data = workspace.compile(model), {"x": X, "y": Y}
    assert workspace.run(program, data, steps=2).losses == pytest.approx(losses[:2], 1e-12)
    run = workspace.run(program, data, "--load", saved, steps=2, save=carried_on)
    assert run.losses == pytest.approx(losses[2:4], 1e-12)

    second = trainer("_, x")
    second.load(carried_on)
    assert_all_close(second.state_dict(), run.parameters, tolerance=0)
    assert second.train_steps(X, Y, steps=2, batch_size=4) == pytest.approx(losses[4:], 1e-12)
    assert_all_close(second.state_dict(), first.state_dict())
    second.load(model.with_suffix(".safetensors"))
    assert second.eval_batch(X[:4], Y[:4]) == pytest.approx(losses[0], 1e-12)

    other = mw.Trainer(Regression(), optim.SGD(momentum=0.9))
    other.load(saved)
    with pytest.raises(mw.Error, match="lacks the optimizer's"):
        other.train_batch(X, Y)
    with pytest.raises(mw.Error, match="does not fit"):
        mw.Trainer(nn.Linear(3, 2)).load(saved)


def test_dlpack_tensors_are_read_in_place_and_without_the_gil():
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    def turns(x):
        for _ in range(8):
            x = (x @ x).sin()
        return x.sum()

    compute, x = mw.function(turns, threads=1), torch.rand(700, 700) / 700
    expected = turns(x.double()).item()
    for given in (x.clone().requires_grad_(), x.T.contiguous().T, Foreign(x)):
        assert compute(given) == pytest.approx(expected, 1e-4)
    tracemalloc.start()
    compute(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10

    worker, ticks = threading.Thread(target=compute, args=(x,)), 0
    worker.start()
    while worker.is_alive():
        time.sleep(1e-4)
        ticks += 1
    assert ticks > 10


def test_loaders_shuffle_by_epoch_and_mark_their_batches():
    def epochs():
        dataset = [{"x": np.float32([row]), "y": row} for row in range(7)]
        return mw.shard_dataloader(mw.DataLoader(dataset, 4, shuffle=True, seed=1), PAIR, "x")

    def order(loader):
        return [int(row) for batch in loader for row in np.asarray(batch["y"])]

    loader, resumed = epochs(), epochs()
    first, second = order(loader), order(loader)
    resumed.set_epoch(1)
    assert sorted(first) == sorted(second) == list(range(7))
    assert first != second == order(resumed)
    describe = mw.function(lambda batch: (batch["x"], batch["x"].local_shapes[1]))
    *_, last = loader
    values, shape = describe(last)
    assert (values.dtype, values.shape, shape) == (np.float32, (3, 1), (1, 1))
