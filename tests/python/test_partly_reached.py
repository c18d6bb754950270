"""Steps whose losses reach different parameters."""

import warnings

import numpy as np
import pytest

import meshwright as mw
from meshwright import nn
from support import normal

X = normal(8, 16, dtype=np.float32)


def two_heads(optimizer, **options):
    heads = nn.LayerList([nn.Linear(16, 16), nn.Linear(16, 16)])
    return heads, mw.Trainer(lambda x, k: heads[k](x).sum(), optimizer, model=heads, **options)


@pytest.mark.parametrize("stage", [None, 1, 3])
def test_small_updates_outlast_the_steps_that_do_not_reach_them(stage, tmp_path):
    plan = f'mesh: "dp=2" shard {{ match: "x" spec: "dp" }} zero {{ stage: {stage} }}'
    options = {"precision": "bf16", "plan": plan if stage else None}
    heads, trainer = two_heads(mw.optim.SGD(lr=1e-5), **options)
    before = trainer.state_dict()
    for step in range(6):
        trainer.train_batch(X, step % 2)
    trainer.save(tmp_path)
    _, resumed = two_heads(mw.optim.SGD(lr=1e-5), **options)
    resumed.load(tmp_path)
    for after in (heads.state_dict(), resumed.state_dict()):
        for name in ("0.bias", "1.bias"):
            np.testing.assert_allclose(before[name] - after[name], 3 * 1e-5 * len(X), rtol=1e-3)


def test_adam_warns_when_it_takes_up_a_parameter_that_has_missed_steps():
    _, trainer = two_heads(mw.optim.Adam())
    with warnings.catch_warnings(action="error"):
        trainer.train_batch(X, 0)
        trainer.train_batch(X[:4], 0)
    with pytest.warns(mw.CompilerWarning, match="'1.bias'.*bias correction"):
        trainer.train_batch(X, 1)
