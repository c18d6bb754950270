"""Steps whose losses reach different parameters."""

import numpy as np
import pytest
import torch

import meshwright as mw
from meshwright import _idle, _programs, nn
from support import assert_all_close, full, normal, run_script

X = normal(8, 16, dtype=np.float32)
WIDE = normal(8, 16)
DATA_PARALLEL = 'mesh: "dp=2" shard { match: "x" spec: "dp" }'


def two_heads(optimizer, **options):
    heads = nn.LayerList([nn.Linear(16, 16), nn.Linear(16, 16)])
    return heads, mw.Trainer(lambda x, k: heads[k](x).sum(), optimizer, model=heads, **options)


@pytest.mark.parametrize("stage", [None, 1, 3])
def test_small_updates_outlast_the_steps_that_do_not_reach_them(stage, tmp_path):
    plan = f"{DATA_PARALLEL} zero {{ stage: {stage} }}"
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


class Heads(nn.Layer):
    def __init__(self):
        self.trunk = nn.Linear(16, 6, dtype="float64")
        self.heads = nn.LayerList(nn.Linear(6, 4, dtype="float64") for _ in range(2))

    def forward(self, x, k):
        return self.heads[k](self.trunk(x).tanh()).square().mean()


class Twins:
    """A trainer of a Heads, and PyTorch's optimizer of the same weights."""

    def __init__(self, kind="AdamW", settings=(), **options):
        self.make_optimizer = lambda: getattr(mw.optim, kind)(lr=0.05, **dict(settings))
        self.restart(**options)
        weights = self.model.state_dict().items()
        self.weights = {name: torch.tensor(value, requires_grad=True) for name, value in weights}
        self.optimizer = getattr(torch.optim, kind)(self.weights.values(), 0.05, **dict(settings))

    def restart(self, **options):
        self.model = Heads()
        self.trainer = mw.Trainer(self.model, self.make_optimizer(), **options)

    def freeze_trunk(self, frozen):
        self.model.trunk.requires_grad_(not frozen)
        for name in ("trunk.weight", "trunk.bias"):
            self.weights[name].requires_grad_(not frozen)

    def step_pytorch(self, k):
        w = self.weights
        hidden = (torch.tensor(WIDE) @ w["trunk.weight"].T + w["trunk.bias"]).tanh()
        self.optimizer.zero_grad()
        (hidden @ w[f"heads.{k}.weight"].T + w[f"heads.{k}.bias"]).square().mean().backward()
        self.optimizer.step()

    def train(self, *heads):
        for k in heads:
            self.trainer.train_batch(WIDE, k)
            self.step_pytorch(k)
        assert_all_close(self.model.state_dict(), self.weights, 1e-9)


def partitioned(stage):
    return {"plan": DATA_PARALLEL, "zero": mw.Zero(stage=stage, bucket_mib=1, keep_whole=0)}


PIPELINED = {"mesh": mw.ProcessMesh("pp=2"), "pipeline": mw.Pipeline("pp", 2)}


@pytest.mark.parametrize(
    ("optimizer", "first", "second", "target"),
    [
        (("AdamW",), {}, partitioned(1), "cpu"),
        (("Adam",), partitioned(3), {}, "cpu"),
        (("AdamW",), {}, {}, "cuda"),
        (("SGD", {"momentum": 0.9}), {}, {}, "cpu"),
        full(("AdamW",), partitioned(2), PIPELINED, "cpu"),
        full(("AdamW",), partitioned(1), partitioned(3), "cuda"),
    ],
    indirect=["target"],
)
def test_alternating_losses_match_pytorch_across_a_checkpoint(
    optimizer, first, second, target, tmp_path
):
    twins = Twins(*optimizer, target=target, **first)
    twins.train(0, 0, 1, 0)
    twins.trainer.save(tmp_path / "saved")
    twins.restart(target=target, **second)
    twins.trainer.load(tmp_path / "saved")
    twins.train(1, 0)


def test_unfreezing_matches_pytorch_and_so_do_the_powers_of_beta(tmp_path):
    twins = Twins()
    twins.freeze_trunk(True)
    twins.train(0, 0, 0)
    twins.trainer.save(tmp_path)
    twins.restart()
    twins.trainer.load(tmp_path)
    twins.freeze_trunk(False)
    twins.train(0, 0)
    twins.freeze_trunk(True)
    twins.train(0)
    state = twins.trainer.sharded_optimizer_state_dict()
    for name, steps in (("trunk.bias", 2), ("heads.0.bias", 6)):
        assert state[f"{name}.beta1_pow_acc_0"].local_tensor == pytest.approx(0.9 ** (steps + 1))


def test_going_back_to_a_checkpoint_from_before_the_counts_parted(tmp_path):
    twins = Twins()
    twins.train(0, 0)
    twins.trainer.save(tmp_path)
    twins.trainer.train_steps(WIDE, 1, steps=3)
    twins.trainer.load(tmp_path)
    twins.train(0, 1, 0)


def test_alternating_losses_are_soon_all_compiled():
    model, traces = Heads(), []
    trainer = mw.Trainer(lambda x, k: traces.append(k) or model(x, k), mw.optim.Adam())
    for step in range(8):
        trainer.train_batch(WIDE, step % 2)
    assert traces == [0, 1, 0]


def test_a_layer_that_replaces_another_does_not_inherit_its_moments():
    twins = Twins()
    twins.train(0, 0)
    twins.model.heads[0] = nn.Linear(6, 4, dtype="float64")
    for name, value in twins.model.heads[0].state_dict().items():
        twins.weights[f"heads.0.{name}"] = weight = torch.tensor(value, requires_grad=True)
        twins.optimizer.add_param_group({"params": [weight]})
    twins.train(0, 0)


def test_dist_run_carries_on_with_own_counts_or_refuses(workspace):
    twins, folder = Twins(), workspace.folder
    twins.trainer.save_mlir(folder / "early.mlir", WIDE, 1)
    twins.train(0, 0, 1)
    twins.trainer.save(folder / "saved")
    twins.trainer.save_mlir(folder / "late.mlir")
    early, late = (workspace.compile(folder / f"{name}.mlir") for name in ("early", "late"))
    data, load = workspace.write_tensors({"x": WIDE}), ("--load", folder / "saved")
    workspace.refused("dist-run", early, "--data", data, *load, mentions=["'heads.1.", "save_mlir"])
    twins.step_pytorch(1)
    assert_all_close(workspace.train(late, data, *load, steps=1).parameters, twins.weights, 1e-9)


@pytest.mark.full
@pytest.mark.parametrize("target", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("seed", range(3))
def test_random_histories_match_pytorch(seed, target, tmp_path, monkeypatch):
    random = np.random.default_rng([seed, len(target)])
    if seed % 2:
        for module in (_idle, _programs):
            monkeypatch.setattr(module, "SMALL_BYTES", 0)
    layouts = [{}, *map(partitioned, (1, 2, 3)), PIPELINED]
    twins, is_frozen = Twins(target=target, **layouts[seed + 1]), False
    twins.train(0)
    for action in random.integers(7, size=24):
        head = int(random.integers(2))
        if action == 0:
            is_frozen = not is_frozen
        elif action == 1:
            twins.trainer.save(tmp_path)
            twins.restart(target=target, **layouts[random.integers(len(layouts))])
            twins.trainer.load(tmp_path)
        elif action == 2:
            twins.trainer.compile(WIDE, 1 - head)
            twins.trainer.eval_batch(WIDE, 1 - head)
        twins.freeze_trunk(is_frozen)
        twins.train(head)


def test_a_step_that_overflows_is_not_among_a_parameters_own():
    options = {"precision": "f16", "scaler": mw.amp.GradScaler(init_scale=1), **partitioned(1)}
    _, trainer = two_heads(mw.optim.Adam(lr=0.01), **options)
    before = trainer.state_dict()
    trainer.train_steps(X, 0, steps=3)
    with pytest.warns(RuntimeWarning):
        trainer.train_batch(X * np.inf, 1)
    trainer.train_batch(X, 1)
    # Adam's first update is the learning rate.
    np.testing.assert_allclose(before["1.bias"] - trainer.state_dict()["1.bias"], 0.01, 1e-4)


ALTERNATING = """
    import numpy as np
    import meshwright as mw

    def start():
        heads = mw.nn.LayerList(mw.nn.Linear(4, 4) for _ in range(2))
        plan = 'mesh: "dp=2" shard { match: "x" spec: "dp" } zero { stage: 2 }'
        return mw.Trainer(lambda x, k: heads[k](x).sum(), mw.optim.Adam(lr=0.01), plan=plan)

    x, trainer = np.ones((2, 4), np.float32), start()
    before = trainer.state_dict()
    for k in (0, 0, 1, 0):
        trainer.train_batch(x, k)
    trainer.save("saved")
    trainer = start()
    trainer.load("saved")
    trainer.train_batch(x, 1)
    # Under a constant gradient, each of Adam's updates is the learning rate.
    for name, value in trainer.state_dict().items():
        np.testing.assert_allclose(before[name] - value, 0.03 if name[0] == "0" else 0.02, 1e-4)
"""


def test_alternating_losses_under_mpirun(workspace):
    result = run_script(workspace, ALTERNATING, processes=2)
    assert result.returncode == 0, result.stderr
