"""State on its way into files, out of them, and from one program to the next."""

import copy

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import meshwright as mw
from meshwright import nn
from support import marked_lines, normal, run_script

X = normal(6, 5, dtype=np.float32) * 3 + 2


def test_a_saved_batch_norm_evaluates_with_its_running_statistics(workspace):
    norm, twin = nn.BatchNorm1d(5), torch.nn.BatchNorm1d(5)

    def loss(x):
        scale = 1 if norm.training else 1.0  # here
        return norm(norm(x).sin()).square().mean() * scale

    trainer = mw.Trainer(loss, mw.optim.SGD(lr=0.0))
    with pytest.warns(mw.CompilerWarning, match=marked_lines(loss)[0]):
        trainer.save_mlir(workspace.folder / "model.mlir", X)
    program, saved = workspace.compile(workspace.folder / "model.mlir"), workspace.folder / "saved"
    losses = workspace.run(program, {"x": X}, save=saved).losses
    losses += workspace.run(program, {"x": X}, "--load", saved, "--eval").losses
    expected = [
        twin.train(mode)(twin(torch.tensor(X)).sin()).square().mean().item()
        for mode in (True, False)
    ]
    np.testing.assert_allclose(losses, expected, 1e-5)


def test_tied_copies_must_agree_and_a_prefix_may_differ(tmp_path):
    untied = nn.Sequential(nn.Linear(5, 5), nn.Linear(5, 5))
    tied = copy.deepcopy(untied)
    tied[1].weight = tied[0].weight
    source = mw.Trainer(lambda x: untied(x).sum(), mw.optim.SGD(lr=0.1))
    source.compile(X)
    plain = mw.Trainer(lambda x: tied(x).sum())
    source.save(tmp_path / "saved")
    save_file(untied.state_dict(), file := tmp_path / "weights.safetensors")
    for load, state in (
        (plain.load, tmp_path / "saved"),
        (plain.load, file),
        (tied.load_state_dict, untied.state_dict()),
    ):
        with pytest.raises(mw.Error, match=r"'0\.weight' and '1\.weight' differ"):
            load(state)

    for layer in untied:
        layer.weight.set_value(X[:5])
    source.save(tmp_path / "saved")
    plain.load(tmp_path / "saved")
    assert np.array_equal(tied[1].weight.numpy(), X[:5])
    save_file(untied.state_dict(), file)
    tied[0].weight.set_value(X[1:])
    wrapper = nn.Sequential(tied)
    with pytest.warns(mw.CompilerWarning, match=r"with the prefix '0\.'"):
        mw.Trainer(lambda x: wrapper(x).sum()).load(file)
    assert np.array_equal(tied[1].weight.numpy(), X[:5])


RECOMPILING = """
    import sys
    import numpy as np
    import meshwright as mw
    from meshwright import _idle, _programs, nn

    def resident(field):
        return int(open("/proc/self/status").read().split(field)[1].split()[0]) << 10

    target, width = sys.argv[1], int(sys.argv[2])
    if target == "cuda":
        _idle.SMALL_BYTES = _programs.SMALL_BYTES = 0
    weights = nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(8)))
    for layer in weights:
        nn.init.zeros_(layer.weight)
    optimizer = mw.optim.SGD(lr=1.0, momentum=0.5)
    loss = lambda x: sum(layer(x).mean(0).sum() for layer in weights)
    trainer = mw.Trainer(loss, optimizer, model=weights, target=target)
    weight = velocity = 0
    for step, (lr, rows) in enumerate([(1.0, 2), (2.0, 2), (1.0, 2)]):
        optimizer.lr = lr
        assert trainer.train_batch(np.ones((rows, width), np.float32)) == 8 * width**2 * weight
        velocity = velocity / 2 + 1
        weight -= lr * velocity
        first = resident("VmRSS:") if step == 0 else first
    assert len(_programs._stores) == 1
    print((resident("VmHWM:") - first) / trainer.report()["rank_classes"][0]["peak_bytes"])
    assert all((value == weight).all() for value in trainer.state_dict().values())
"""


@pytest.mark.parametrize(
    ("kind", "target", "width"), [("workspace", "cpu", 2048), ("gpu", "cuda", 4)]
)
def test_a_program_that_is_not_in_use_gives_its_memory_back(request, kind, target, width):
    result = run_script(request.getfixturevalue(kind), RECOMPILING, target, width)
    assert result.returncode == 0, result.stderr
    assert target == "cuda" or float(result.stdout) < 0.4
