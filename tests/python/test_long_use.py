"""A trainer that is used for long, and in many ways, loses nothing and hoards nothing."""

import gc
import json
import warnings
import weakref

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import meshwright as mw
from meshwright import _steps, _torch, nn
from support import assert_all_close, normal

X = normal(4, 3, dtype=np.float32)


def linear(optimizer=None, width=2, **options):
    mw.manual_seed(0)
    layer = nn.Linear(3, width)
    optimizer = optimizer or mw.optim.Adam(lr=0.1)
    return layer, mw.Trainer(lambda x: layer(x).square().mean(), optimizer, **options)


def steps_in(folder):
    return sorted(json.loads(path.read_text())["step"] for path in folder.glob("checkpoint*.json"))


def train_and_save(trainer, folder, times, **options):
    for _ in range(times):
        trainer.train_batch(X)
        trainer.save(folder, **options)


def test_a_save_prunes_only_its_own_run(tmp_path):
    train_and_save(linear()[1], tmp_path, 5, keep=2)
    assert steps_in(tmp_path) == [4, 5]
    _, resumed = linear()
    resumed.load(tmp_path)
    with warnings.catch_warnings(action="error"):
        train_and_save(resumed, tmp_path, 2, keep=2, wait=False)
        resumed.wait_for_save()
    assert steps_in(tmp_path) == [6, 7]
    with pytest.warns(UserWarning, match="steps 6, 7 of another run") as caught:
        train_and_save(linear()[1], tmp_path, 9, keep=1)
    assert len(caught) == 1
    assert steps_in(tmp_path) == [6, 7, 9]
    resumed.load(tmp_path / "checkpoint-6.json")


@pytest.mark.parametrize(("width", "steps"), [(2, 1), (5, 3)], ids=["earlier", "another model"])
def test_a_plain_save_replaces_neither_a_later_step_nor_another_model(tmp_path, width, steps):
    train_and_save(linear()[1], tmp_path, 2)
    _, other = linear(width=width)
    other.train_steps(X, steps=steps)
    with pytest.warns(UserWarning, match="step 2 of another run"):
        other.save(tmp_path)
    assert steps_in(tmp_path) == sorted([2, steps])


@pytest.mark.parametrize("saves_before", [0, 1], ids=["started at once", "restarted"])
def test_a_save_notices_that_another_run_has_saved(tmp_path, saves_before):
    (_, stale), (_, other) = linear(), linear()
    assert not stale.resume(tmp_path)
    train_and_save(stale, tmp_path, saves_before, keep=2, wait=False)
    other.resume(tmp_path)
    train_and_save(other, tmp_path, 3, keep=2)
    before = sorted(tmp_path.iterdir())
    with pytest.raises(mw.Error, match="another run has saved"):
        train_and_save(stale, tmp_path, 1, keep=1)
    assert sorted(tmp_path.iterdir()) == before
    assert stale.resume(tmp_path)
    train_and_save(stale, tmp_path, 1, keep=1)
    assert steps_in(tmp_path) == [saves_before + 4]


def test_resume_does_not_fall_back_to_another_run(tmp_path):
    train_and_save(linear()[1], tmp_path, 2, keep=2)
    _, trainer = linear()
    trainer.train_steps(X, steps=4)
    with pytest.warns(UserWarning, match="another run"):
        trainer.save(tmp_path, keep=2)
    with pytest.raises(mw.Error, match="not a folder"):
        trainer.resume(tmp_path / "checkpoint.json")
    (tmp_path / "checkpoint.json").write_text("")
    with pytest.raises(mw.Error, match="another run wrote"):
        trainer.resume(tmp_path)
    for manifest in tmp_path.glob("*.json"):
        manifest.unlink()
    with pytest.warns(RuntimeWarning, match="shards but no manifest"):
        assert not trainer.resume(tmp_path)


@pytest.mark.filterwarnings("ignore:.*loss")
@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_infinities_that_training_makes_do_not_replace_a_checkpoint(tmp_path, precision):
    layer = nn.Linear(3, 2)
    layer.bias.requires_grad = False
    trainer = mw.Trainer(lambda x: layer(x).sum(), mw.optim.SGD(lr=100.0), precision=precision)
    train_and_save(trainer, tmp_path, 1)
    layer.bias.set_value(np.array([0, -np.inf], np.float32))
    train_and_save(trainer, tmp_path, 1)
    good = layer.weight.numpy().copy()
    trainer.train_batch(np.full_like(X, 1e37))
    with pytest.raises(mw.Error, match=r"weight' holds infinities"):
        trainer.save(tmp_path)
    assert trainer.resume(tmp_path)
    assert np.array_equal(layer.weight.numpy(), good)


def test_a_loss_that_is_not_finite_gets_one_warning_with_its_step():
    _, trainer = linear()
    data = np.concatenate([X, X, X * np.nan])
    with pytest.warns(RuntimeWarning, match="loss of step 3 is nan") as caught:
        trainer.train_steps(data, steps=40, batch_size=len(X))
    assert [each.filename for each in caught] == [__file__]


def test_a_bad_index_in_gradients_leaves_the_optimizers_state():
    def run(fails):
        mw.manual_seed(0)
        table, ids = nn.Embedding(4, 2), np.array([1, 3])
        trainer = mw.Trainer(lambda ids: table(ids).square().sum(), mw.optim.Adam(lr=0.1))
        trainer.train_steps(ids, steps=2)
        if fails:
            with pytest.raises(mw.Error, match="9"):
                trainer.gradients(ids * 3)
        trainer.train_batch(ids)
        return trainer.state_dict()

    assert_all_close(run(True), run(False), 0)


def test_the_moments_outlast_a_change_of_type(tmp_path):
    layer, trainer = linear()
    train_and_save(trainer, tmp_path, 2)
    other, loaded = linear()
    other.double()
    loaded.load(tmp_path)
    reference, unchanged = linear()
    unchanged.train_steps(X, steps=4)
    layer.double()
    for model, each in ((layer, trainer), (other, loaded)):
        each.train_steps(X, steps=2)
        np.testing.assert_allclose(model.weight.numpy(), reference.weight.numpy(), 1e-4)


def test_weights_take_the_place_of_another_optimizers_checkpoint(tmp_path):
    layer, source = linear(mw.optim.SGD(lr=0.1))
    train_and_save(source, tmp_path / "saved", 1)
    save_file(layer.state_dict(), file := tmp_path / "weights.safetensors")
    (_, trainer), (_, fresh) = linear(), linear()
    trainer.load(tmp_path / "saved")
    for _ in range(2):
        with pytest.raises(mw.Error, match=r"lacks the optimizer's .*moment1_0"):
            trainer.train_batch(X)
    for each in (trainer, fresh):
        each.load(file)
        each.train_steps(X, steps=2)
    assert trainer.steps == 2
    assert_all_close(trainer.state_dict(), fresh.state_dict(), 0)


def test_random_numbers_carry_on_from_a_checkpoint_that_drew_none(tmp_path):
    def noisy():
        layer, _ = linear()
        return mw.Trainer(lambda x: (layer(x).sum(), mw.rand(3)), mw.optim.Adam())

    train_and_save(linear()[1], tmp_path, 2)
    loaded, whole = noisy(), noisy()
    loaded.load(tmp_path)
    whole.train_steps(X, steps=2)
    assert np.array_equal(loaded.train_batch(X)[1], whole.train_batch(X)[1])


def test_the_schedule_that_was_given_last_holds():
    optimizer = mw.optim.SGD(lr=1.0)
    _, trainer = linear(optimizer, scaler=mw.amp.GradScaler(enabled=False))
    trainer.lr_schedule = mw.optim.ExponentialDecay(0.5)
    trainer.train_steps(X, steps=2)
    assert (trainer.metrics["lr"], optimizer.schedule) == (0.5, None)
    optimizer.schedule = mw.optim.ExponentialDecay(0.25)
    trainer.train_batch(X)
    assert trainer.metrics["lr"] == 0.25**2


def test_a_function_keeps_only_the_traces_that_it_used_last(monkeypatch):
    monkeypatch.setattr(_steps, "_MOST_TRACES", 2)
    traced = []
    scale = mw.function(lambda x, k: traced.append(k) or x * k)
    scale(X, 1), scale(X, 2), scale(X, 1)
    with pytest.warns(mw.CompilerWarning, match="an int or a string"):
        scale(X, 3)
    with warnings.catch_warnings(action="ignore"):
        assert np.array_equal(scale(X, 1) + scale(X, 2), X + X * 2)
    assert traced == [1, 2, 3, 2]


def test_a_trainer_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        _, trainer = linear()
        trainer.train_batch(X)
        step = weakref.ref(trainer._latest_step("testing"))
        del trainer
        assert step() is None
    finally:
        gc.enable()


@pytest.mark.full
def test_a_pytorch_modules_old_exports_leave_the_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(_torch, "_MOST_EXPORTS", 1)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    module = torch.nn.Linear(3, 2)
    call = mw.function(mw.from_torch(module))
    for rows in (2, 3):
        np.testing.assert_allclose(call(X[:rows]), module(torch.tensor(X[:rows])).detach(), 1e-5)
    gc.collect()
    assert len(list(tmp_path.glob("meshwright-*"))) == 1
