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
