"""A trainer's metrics in TensorBoard's files."""

import numpy as np
import pytest

import meshwright as mw
from event_files import read_events, read_with_tensorboard
from meshwright import nn


def trainer_for(folder):
    model = nn.Linear(3, 1)

    def loss(x):
        return (model(x) ** 2).mean()

    return mw.Trainer(loss, mw.optim.SGD(lr=0.125), tensorboard=folder)


@pytest.mark.parametrize(
    "read", [read_events, pytest.param(read_with_tensorboard, marks=pytest.mark.full)]
)
def test_each_step_is_written_and_undone_ones_are_dropped(tmp_path, read):
    trainer, x = trainer_for(tmp_path / "run"), np.ones((4, 3), np.float32)
    losses = [trainer.train_batch(x), *trainer.train_steps(x, steps=4)]
    trainer.save(tmp_path / "saved")
    trainer.train_steps(x, steps=3)
    trainer.load(tmp_path / "saved")
    losses.append(trainer.train_batch(2 * x))
    assert read(tmp_path / "run") == {
        "loss": [[step, float(loss)] for step, loss in enumerate(losses, 1)],
        "lr": [[step, 0.125] for step in range(1, 7)],
    }


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(mw.Error, match="not a folder"):
        trainer_for(tmp_path / "taken" / "run")
