"""What each rank holds of layers, models and optimizers."""

import json
import math
import pickle

import numpy as np
import pytest
from safetensors.numpy import save_file

import meshwright as mw
from meshwright import nn
from support import assert_all_close, full, normal, run_script

IDS = np.random.default_rng(0).integers(24, size=(2, 2, 5))
SUFFIXES = (".moment1_0", ".moment2_0", ".w_0")


def assembled(states, key):
    """The whole tensor from the ranks' distinct pieces, which must hold each element once."""
    pieces = {(e.ranges, str(e.flattened_range)): e for s in states if (e := s.get(key))}.values()
    shape = next(iter(pieces)).global_shape
    whole, counts = np.zeros(math.prod(shape)), np.zeros(math.prod(shape), int)
    for entry in pieces:
        corner = zip(entry.global_offset, entry.local_shape, strict=True)
        block = tuple(slice(begin, begin + size) for begin, size in corner)
        positions = np.arange(whole.size).reshape(shape)[block]
        if entry.is_flattened:
            positions = positions.ravel()[entry.flattened_range]
        assert entry.key == key
        assert entry.local_tensor.shape == positions.shape
        assert positions.size
        whole[positions] = entry.local_tensor
        counts[positions] += 1
    assert (counts == 1).all(), key
    return whole.reshape(shape)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(
    ("kind", "shape", "dim"),
    [
        (nn.ColumnParallelLinear, (32, 64), 1),
        (nn.ColumnSequenceParallelLinear, (32, 64), 1),
        (nn.RowParallelLinear, (64, 32), 0),
        (nn.RowSequenceParallelLinear, (64, 32), 0),
        (nn.VocabParallelEmbedding, (24, 32), 0),
    ],
)
def test_a_layer_that_never_ran_follows_its_marks(kind, shape, dim, has_bias):
    mw.set_mesh(mw.ProcessMesh("dp=2, mp=4"))
    is_linear = kind is not nn.VocabParallelEmbedding
    layer = kind(*shape, has_bias=has_bias) if is_linear else kind(*shape)
    states = [layer.sharded_state_dict(rank=rank) for rank in range(8)]
    for rank, state in enumerate(states):
        assert state.keys() == ({"weight", "bias"} if has_bias and is_linear else {"weight"})
        weight, share = state["weight"], shape[dim] // 4
        assert isinstance(weight, mw.ShardedWeight)
        assert (weight.global_shape, weight.is_flattened, weight.flattened_range) == (
            shape,
            False,
            None,
        )
        assert weight.local_shape == (*shape[:dim], share, *shape[dim + 1 :])
        assert weight.global_offset == tuple(rank % 4 * share * (d == dim) for d in (0, 1))
        if bias := state.get("bias"):
            assert bias.global_shape == shape[1:]
            assert bias.local_shape == weight.local_shape[1:]
            assert bias.global_offset == weight.global_offset[1:]
    assert np.array_equal(assembled(states, "weight"), layer.weight.numpy())


def test_uneven_fused_and_empty_blocks():
    layer = nn.Linear(2, 12)
    mesh = mw.ProcessMesh("tp=3")
    mw.shard_tensor(layer.weight, mesh, "(3, 4:tp), _")
    weight = layer.sharded_state_dict("qkv.", rank=1)["qkv.weight"]
    assert weight.ranges == (((2, 4), (6, 8), (10, 12)), ((0, 2),))
    assert np.array_equal(weight.local_tensor, layer.weight.numpy()[[2, 3, 6, 7, 10, 11]])
    assert layer.sharded_state_dict(rank=2).keys() == {"bias"}
    assert pickle.loads(pickle.dumps(layer.sharded_state_dict()))["bias"].global_shape == (12,)


class TiedMlp(nn.Layer):
    def __init__(self, has_bias):
        self.embedding = nn.VocabParallelEmbedding(24, 100)
        self.first = nn.ColumnParallelLinear(100, 100, gather_output=False, has_bias=has_bias)
        self.second = nn.RowParallelLinear(100, 100, input_is_parallel=True, has_bias=has_bias)
        self.head = self.embedding

    def forward(self, ids):
        return (self.second(self.first(self.embedding(ids))) @ self.head.weight.T).mean()


def training(mesh, zero, *, has_bias=True, masters=True, precision="f16", **options):
    mw.manual_seed(0)
    mw.set_mesh(mw.ProcessMesh(mesh))
    model, optimizer = TiedMlp(has_bias), mw.optim.AdamW(lr=0.01, master_weights=masters)
    plan = f'precision: "{precision}" shard {{ match: "ids" spec: "dp" }}'
    return model, optimizer, mw.Trainer(model, optimizer, plan=plan, zero=zero, **options)


E, W1, B1, W2, B2 = "embedding.weight", "first.weight", "first.bias", "second.weight", "second.bias"
SIZES = {E: 2400, W1: 10000, B1: 100, W2: 10000, B2: 100}
# Paddle's partitions on two ranks, worked out from its rules. A name alone is the whole parameter.
PARTITIONS = {
    "none": (None, [*SIZES], [*SIZES]),
    "by-size": (mw.Zero("dp", 1, partition="by-size"), [W1, E], [W2, B1, B2]),
    "in-order": (mw.Zero("dp", 2, partition="in-order"), [E, B1, W2], [W1, B2]),
    "buckets": (
        mw.Zero("dp", 1, partition="buckets"),
        [E, (W1, 0, 9216)],
        [(W1, 9216, 10000), B1, W2, B2],
    ),
    "buckets, no bias": (
        mw.Zero("dp", 1, partition="buckets"),
        [E, (W1, 0, 8960)],
        [(W1, 8960, 10000), W2],
    ),
    "padded": (
        mw.Zero("dp", 3, partition="padded", keep_whole=4096),
        [E, B1, B2, (W1, 0, 5056), (W2, 0, 5056)],
        [E, B1, B2, (W1, 5056, 10000), (W2, 5056, 10000)],
    ),
}


@pytest.mark.parametrize(
    ("partition", "masters"),
    [
        (name, masters) if masters == (n % 2 == 1) else full(name, masters)
        for n, name in enumerate(PARTITIONS)
        for masters in (False, True)
    ],
)
def test_the_optimizers_state_lies_as_in_paddle(partition, masters):
    zero, *expected = PARTITIONS[partition]
    has_bias = "no bias" not in partition
    model, optimizer, trainer = training("dp=2, mp=1", zero, has_bias=has_bias, masters=masters)
    trainer.train_batch(IDS)
    suffixes = SUFFIXES[: 2 + masters]
    models = [model.sharded_state_dict(rank=rank) for rank in (0, 1)]
    states = [optimizer.sharded_state_dict(state) for state in models]
    for weights, state, pieces in zip(models, states, expected, strict=True):
        pieces = [(p, 0, SIZES[p]) if isinstance(p, str) else p for p in pieces]  # noqa: PLW2901
        every = (*suffixes, ".beta1_pow_acc_0", ".beta2_pow_acc_0")
        assert state.keys() == {name + suffix for name, _, _ in pieces for suffix in every}
        assert weights["head.weight"].local_tensor is weights[E].local_tensor
        for name, begin, end in pieces:
            assert weights[name].local_tensor.dtype == np.float16
            assert state[f"{name}.beta1_pow_acc_0"].local_tensor == pytest.approx([0.9**2])
            for entry in (state[name + suffix] for suffix in suffixes):
                assert (entry.flattened_range or slice(0, SIZES[name])) == slice(begin, end)
                assert entry.local_tensor.dtype == np.float32
                for field in ("global_shape", "local_shape", "global_offset"):
                    assert getattr(entry, field) == getattr(weights[name], field)
    for name, parameter in model.named_parameters():
        assert np.array_equal(assembled(models, name), parameter.numpy().astype(np.float16))
        mean, square = (assembled(states, name + suffix) for suffix in suffixes[:2])
        assert mean.any()
        np.testing.assert_allclose((mean / 0.1) ** 2, square / 0.001, 1e-4, 1e-30)
        if masters:
            assert np.array_equal(assembled(states, f"{name}.w_0"), parameter.numpy())


@pytest.mark.parametrize("target", ["cpu", full("cuda")], indirect=True)
def test_flat_ranges_of_split_blocks_hold_the_gradient(target):
    zero = mw.Zero("dp", 3, bucket_mib=0.03)
    model, optimizer, trainer = training("dp=2, mp=3", zero, precision="f32", target=target)
    with pytest.raises(mw.Error, match="no state yet"):
        optimizer.sharded_state_dict(model.sharded_state_dict())
    gradients = mw.Trainer(model, optimizer).gradients(IDS)
    trainer.train_batch(IDS)
    states = [trainer.sharded_optimizer_state_dict(rank) for rank in range(6)]
    for name, _ in model.named_parameters():
        mean = assembled(states, f"{name}.moment1_0")
        np.testing.assert_allclose(mean, 0.1 * gradients[name], 1e-3, 1e-8)
    with pytest.raises(mw.Error, match="ranks 0 to 5"):
        model.sharded_state_dict(rank=6)


def test_stage_3_gathers_and_releases_on_request():
    model, _, trainer = training("dp=2, mp=1", PARTITIONS["padded"][0], precision="bf16")
    before = model.state_dict()
    trainer.compile(IDS)
    assert model.sharded_state_dict()[W1].is_flattened
    for bring in (trainer.gather_parameters, trainer.allocate_parameters):
        bring()
        gathered = model.sharded_state_dict(rank=1)[W1]
        assert (gathered.is_flattened, gathered.dtype) == (False, "bfloat16")
        np.testing.assert_allclose(gathered.local_tensor, before[W1], 2**-8)
        gathered.local_tensor[::7] = before[W1][::7] = normal(
            100, seed=len(bring.__name__), dtype=np.float32
        )
        trainer.release_parameters()
        assert model.sharded_state_dict()[W1].is_flattened
        assert_all_close(model.state_dict(), before, 0)
    trainer.gather_parameters()
    model.sharded_state_dict()[W2].local_tensor[:] = 0
    assert trainer.train_batch(IDS) == 0


@pytest.mark.parametrize("reader", ["recompiled", "evaluation", "another"])
def test_edits_to_gathered_blocks_reach_whichever_program_runs_next(reader):
    model, _, trainer = training("dp=2, mp=1", mw.Zero(stage=3, keep_whole=0), precision="f32")
    trainer.compile(IDS)
    trainer.gather_parameters()
    model.sharded_state_dict()[W2].local_tensor[:] = 0
    if reader == "recompiled":
        assert trainer.train_batch(IDS[:, :, :3]) == 0
    elif reader == "evaluation":
        assert trainer.eval_batch(IDS[:, :, :3]) == 0
    else:
        assert not mw.run(lambda: dict(model.named_parameters())[W2] * 1).any()


def test_state_follows_the_trainer_across_precisions_and_saves(tmp_path):
    model, _, half = training("dp=2, mp=2", mw.Zero(stage=3), recompute="first")
    half.train_steps(IDS, steps=2)
    weights = model.state_dict()
    half.save(tmp_path / "saved", keep=2, wait=False)
    later = half.train_steps(IDS, steps=2)
    half.save(tmp_path / "saved", keep=2, wait=False)
    half.load(tmp_path / "saved" / "checkpoint-2.json")
    assert np.array_equal(half.train_steps(IDS, steps=2), later)

    other, _, plain = training("dp=1, mp=1", None, precision="f32")
    plain.load(tmp_path / "saved" / "checkpoint-2.json")
    assert_all_close(other.state_dict(), weights, 0)
    np.testing.assert_allclose(plain.train_steps(IDS, steps=2), later, 1e-2)
    plain.save(tmp_path / "plain")
    half.load(tmp_path / "plain")
    assert_all_close(model.state_dict(), other.state_dict(), 0)
    half.train_batch(IDS)
    assert half.metrics["loss_scale"] == 65536


def test_the_keywords_join_a_plan_of_either_format():
    mw.set_mesh(mw.ProcessMesh("dp=2, mp=1"))
    model = TiedMlp(has_bias=False)
    plan = json.dumps(
        {"shard": [{"match": "ids", "spec": "dp"}], "optimizer": {"sgd": {"momentum": 0.9}}}
    )
    trainer = mw.Trainer(model, plan=plan, zero=mw.Zero("dp", 2), recompute=["first"])
    trainer.compile(IDS)
    assert 'recompute: "first"' in trainer.report()["plan"]
    state = trainer.sharded_optimizer_state_dict(1)
    assert state
    assert all(key.endswith(".velocity_0") and entry.is_flattened for key, entry in state.items())
    with pytest.raises(mw.Error, match=r"meshwright\.Zero"):
        mw.Trainer(model, zero=3)
    with pytest.raises(mw.Error, match="nowhere"):
        mw.Trainer(model, mw.optim.SGD(), zero=mw.Zero("nowhere")).compile(IDS)


@pytest.mark.filterwarnings("ignore:.*nothing is split")
def test_a_stage_has_only_its_own_layers():
    layers = [nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh()]
    model = nn.PipelineLayer(layers, num_stages=2, loss_fn=nn.MSELoss(), segment="uniform")
    optimizer, mesh = mw.optim.Adam(), mw.ProcessMesh("pp=2, dp=2")
    trainer = mw.PipelineTrainer(model, optimizer, 2, mesh=mesh, zero=mw.Zero("dp", 3))
    trainer.train_batch((normal(8, 4, dtype=np.float32),) * 2)
    weights = [model.sharded_state_dict(rank=rank) for rank in range(4)]
    states = [optimizer.sharded_state_dict(state) for state in weights]
    for index, (name, value) in enumerate(model.state_dict().items()):
        stage = slice(2) if index < 2 else slice(2, 4)
        assert np.array_equal(assembled(weights[stage], name), value)
        assert assembled(states[stage], f"{name}.moment2_0").all()
        assert sum(name in state for state in weights) == sum(name in s for s in weights[stage])
    assert all(entry.is_flattened for state in weights for entry in state.values())


PROCESSES = """
    import pickle
    import numpy as np
    import meshwright as mw

    net = mw.nn.Linear(5, 3)
    optimizer = mw.optim.Adam()
    plan = 'mesh: "dp=2" shard { match: "x" spec: "dp" } precision: "bf16"'
    trainer = mw.Trainer(lambda x: net(x).sum(), optimizer, plan=plan, zero=mw.Zero(stage=3))
    trainer.load("hub")
    trainer.compile(np.ones((2, 5), np.float32))
    held = net.sharded_state_dict()
    held |= optimizer.sharded_state_dict(held)
    trainer.gather_parameters()
    held["gathered"] = net.sharded_state_dict()["weight"].local_tensor.copy()
    net.sharded_state_dict()["weight"].local_tensor[:] = 3
    trainer.save("saved", wait=False)
    trainer.load("saved")
    held["changed"] = net.weight.numpy()
    with open(f"rank{mw.get_rank()}", "wb") as file:
        pickle.dump(held, file)
"""


def test_each_process_has_its_own_pieces_of_sharded_weight_files(workspace):
    weights = {"weight": normal(3, 5, dtype=np.float32), "bias": normal(3, dtype=np.float32)}
    hub = workspace.folder / "hub"
    hub.mkdir()
    for name, value in weights.items():
        save_file({name: value}, hub / f"{name}.safetensors")
    index = {"weight_map": {name: f"{name}.safetensors" for name in weights}}
    (hub / "model.safetensors.index.json").write_text(json.dumps(index))
    layer = nn.Linear(5, 3)
    mw.Trainer(layer).load(hub)
    assert_all_close(layer.state_dict(), weights, 0)

    result = run_script(workspace, PROCESSES, processes=2)
    assert result.returncode == 0, result.stderr
    states = [pickle.loads((workspace.folder / f"rank{rank}").read_bytes()) for rank in (0, 1)]
    for name, value in weights.items():
        assert np.array_equal(assembled(states, f"{name}.w_0"), value)
    for state in states:
        assert np.array_equal(state["gathered"], assembled(states, "weight"))
        assert (state["changed"] == 3).all()


def test_a_large_weights_moments_lie_in_rows_and_outlast_a_new_batch_size():
    class Wide(nn.Module):
        def __init__(self):
            self.layer = nn.Linear(301, 600, dtype="float64")

        def forward(self, x):
            return self.layer(x).tanh().mean()

    batches = [np.random.default_rng(rows).standard_normal((rows, 301)) for rows in (4, 6, 4)]

    def moments(zero):
        mw.manual_seed(0)
        plan = 'mesh: "dp=2" shard { match: "x" spec: "dp" }'
        trainer = mw.Trainer(Wide(), mw.optim.AdamW(lr=0.01), plan=plan, zero=zero)
        for batch in batches:
            trainer.train_batch(batch)
        return [trainer.sharded_optimizer_state_dict(rank) for rank in range(2)]

    key = "layer.weight.moment2_0"
    parts, wholes = moments(None), moments(mw.Zero("dp", stage=0))
    rows = wholes[0][key].local_shape[0]
    assert [state[key].local_shape[0] for state in parts] == [rows - rows // 2, rows // 2]
    np.testing.assert_allclose(assembled(parts, key), wholes[0][key].local_tensor, 1e-7, 1e-20)


def test_moments_that_get_no_gradient_decay_to_zero_and_not_to_subnormal_numbers():
    class Sum(nn.Module):
        def __init__(self):
            self.layer = nn.Linear(1, 1)

        def forward(self, x):
            return self.layer(x).sum()

    trainer = mw.Trainer(Sum(), mw.optim.AdamW(betas=(0.1, 0.1)))
    moments = []
    for step in range(41):
        trainer.train_batch(np.full((1, 1), step == 0, np.float32))
        state = trainer.sharded_optimizer_state_dict(0)
        moments.append([state["layer.weight" + each].local_tensor.item() for each in SUFFIXES[:2]])
    assert moments[37] == pytest.approx([0.9e-37] * 2, rel=1e-4, abs=0)
    assert moments[40] == [0, 0]
