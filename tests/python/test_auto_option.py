"""The option `auto=`."""

import numpy as np
import pytest

import meshwright as mw
from meshwright import nn
from support import normal

FEW = "auto { ranks: 2 finalists: 2 }"


def _train(**options):
    mw.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 8192), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8192, 16))
    x = normal(5, 16).astype(np.float32)
    trainer = mw.Trainer(
        lambda x: model(x).square().mean(), mw.optim.SGD(lr=0.1), model=model, **options
    )
    start = model.state_dict()
    trainer.train_batch(x)
    updates = {name: value - start[name] for name, value in model.state_dict().items()}
    return trainer, updates, trainer.eval_batch(x)


def test_training_and_evaluation_match_one_rank():
    _, expected, expected_loss = _train()
    trainer, updates, loss = _train(auto=2)
    report = trainer.report()
    assert 'mesh: "tp=2"' in report["plan"]
    assert report["search"]["finalists"][0]["verdict"] == "is chosen"
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    for name, update in updates.items():
        assert np.linalg.norm(update - expected[name]) <= 1e-3 * np.linalg.norm(expected[name])


def test_a_local_map_keeps_its_layout():
    mesh = mw.ProcessMesh([0, 1], dim_names=["dp"])
    peak = mw.local_map(lambda v: v.max(), out_placements=[[mw.Partial("avg")]], process_mesh=mesh)
    x = np.arange(1 << 20, dtype=np.float32)
    # Split, this would be faster, and give the mean of two peaks.
    assert mw.run(lambda x: peak((x * 2).abs()), x, plan=FEW) == 2 * x[-1]


def test_auto_takes_a_number():
    with pytest.raises(mw.Error, match="number of ranks"):
        mw.function(lambda x: x, auto=True)


def _linear(**options):
    layer = nn.Linear(64, 64)
    trainer = mw.Trainer(lambda x: layer(x).sum(), mw.optim.SGD(), **options)
    trainer.compile(np.zeros((4, 64), np.float32))
    return trainer


def test_the_cluster_and_the_memory_are_options(tmp_path, monkeypatch):
    assert "h100" in _linear(cluster="H100", memory_gib=1).report()["predicted"]["cluster"].lower()
    with pytest.raises(mw.Error, match="more than memory_gib allows"):
        _linear(memory_gib=1e-6)
    (tmp_path / "plans").mkdir()
    (tmp_path / "plans" / "own.txtpb").write_text('base: "a100" name: "ours"')
    (plan := tmp_path / "plans" / "plan.txtpb").write_text('cluster: "own.txtpb"')
    assert _linear(plan=plan).report()["predicted"]["cluster"] == "ours"
    plan.write_text("seed: 1")
    monkeypatch.chdir(tmp_path)
    assert _linear(plan=plan, cluster="plans/own.txtpb").report()["predicted"]["cluster"] == "ours"


def test_an_unknown_option_names_the_nearest():
    with pytest.raises(mw.Error, match=r"no option memory=.*such as memory_gib=") as caught:
        _linear(memory=1)
    assert isinstance(caught.value, TypeError)
