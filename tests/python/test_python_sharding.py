"""Meshes, placements and local_map."""

import numpy as np
import pytest

import meshwright as mw
from meshwright import Partial, Replicate, Shard, nn
from support import PAIR, assert_all_close, full, normal

SQUARE = mw.ProcessMesh([[0, 1], [2, 3]], ["dp", "tp"])
TRIO = mw.ProcessMesh("x=3")


def test_meshes_are_indexed_as_in_paddle():
    mesh = mw.ProcessMesh([[2, 4, 5], [0, 1, 3]], dim_names=["x", "y"])
    assert (mesh.shape, mesh.process_ids, mesh.get_dim_size("y")) == ([2, 3], [2, 4, 5, 0, 1, 3], 3)
    for part, ranks, names in [
        (mesh[1], [0, 1, 3], ["y"]),
        (mesh[:1], [[2, 4, 5]], ["x", "y"]),
        (mesh[:, 2], [5, 3], ["x"]),
        (mesh[1][2], [3], ["d0"]),
        (mesh["x"], [2, 0], ["x"]),
        (mesh.get_mesh_with_dim("y"), [[2, 0], [4, 1], [5, 3]], ["y", "x"]),
        (mesh.get_mesh_with_dim("y", 1), [4, 1], ["x"]),
    ]:
        assert (part.mesh.tolist(), part.dim_names) == (ranks, names)
    assert PAIR == mw.ProcessMesh(shape=[2], process_ids=[0, 1]) != mw.ProcessMesh([1, 0])


def test_placements_say_which_rows_a_rank_holds():
    def held(x, placements):
        marked = mw.reshard(x, SQUARE, placements)
        assert marked.placements == placements
        return mw.local_map(lambda piece: piece, [Shard(0), Shard(0)])(marked)

    def compute(x):
        return (
            held(x, [Shard(0), Shard(0)]),
            held(x, [Shard(0, shard_order=1), Shard(0, shard_order=0)]),
            held(x, [Replicate(), Shard(0, split_factor=2)]),
        )

    expected = [[0, 1, 2, 3], [0, 2, 1, 3], [0, 2, 1, 3] * 2]
    assert [list(rows) for rows in mw.run(compute, np.arange(4.0))] == expected


def test_a_plan_counts_while_tracing_and_explains_itself():
    model = nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 4))

    def loss(x):
        hidden = model[0](x)
        assert (hidden.process_mesh, hidden.placements) == (SQUARE, [Shard(0), Shard(1)])
        assert hidden.local_shapes == {0: (2, 3), 1: (2, 2), 2: (1, 3), 3: (1, 2)}
        return model[1](hidden.named("hidden")).sum()

    plan = """mesh: "dp=2, tp=2"  optimizer { sgd {} }
              shard { match: "x" spec: "dp" }  shard { match: "0.w*" spec: "tp" }"""
    trainer = mw.Trainer(loss, plan=plan)
    trainer.compile(np.ones((3, 4), np.float32))
    assert "[dp, tp]" in trainer.explain("hidden")
    assert "tp comes from the annotation at plan:2" in trainer.explain("hidden")


def test_values_cross_between_meshes():
    first, second = nn.Linear(3, 4, dtype="float64"), nn.Linear(4, 2, dtype="float64")

    def compute(x, spread):
        if spread:
            mw.shard_tensor(first.weight, SQUARE[0], [Shard(0)])
            mw.shard_tensor(second.weight, SQUARE[1], [Shard(1)])
        hidden = first(x).tanh()
        y = second(mw.reshard(hidden, SQUARE[1], [Shard(1)]) if spread else hidden)
        return dict(zip("yab", [y, *mw.grad(y.sin(), [first.weight, second.weight])], strict=True))

    assert_all_close(mw.run(compute, normal(5, 3), True), mw.run(compute, normal(5, 3), False))


@pytest.mark.parametrize("target", ["cpu", "cuda"], indirect=True)
def test_known_faults_of_partial_values_and_local_tensors(target):
    w, unit = mw.Parameter(np.array(3.0)), mw.Parameter(np.array([1.0]))

    def compute(x, four, addends):
        x, four = (mw.shard_tensor(value, PAIR, [Shard(0)]) for value in (x, four))
        total = mw.reshard(x.sum(), PAIR, [Partial()])
        passed = mw.local_map(lambda y: y, [Partial()], [[Partial()]], PAIR)(total)
        scaled = mw.local_map(mw.mul, [Shard(0)], [[Replicate()], [Shard(0)]], PAIR)(unit, four)
        captured = mw.local_map(lambda piece: unit * piece, [Shard(0)])(four)
        summed = mw.local_map(lambda row: row[0], Partial(), ["x"], PAIR, True)(addends)
        mean = mw.local_map(lambda piece: (unit * piece).sum(), Partial("avg"))(four)
        (slope,) = mw.grad((w**2 * x).sum(), w)
        return {
            "through an identity": mw.grad(passed, x)[0],
            "of a replicated input": mw.grad(scaled, unit)[0],
            "of a captured parameter": mw.grad(captured, unit)[0],
            "of a mean": mw.grad(mean, unit)[0],
            "not linear": mw.stack([summed.max(), summed.min(), *summed.relu()]),
            "penalty": mw.stack([slope, *mw.grad(slope**2, w)]),
        }

    addends = np.array([[5.0, -4.0], [-5.0, 6.0]])
    results = mw.run(compute, np.array([1.0, 2.0]), np.arange(1.0, 5.0), addends, target=target)
    assert {name: list(value) for name, value in results.items()} == {
        "through an identity": [1, 1],
        "of a replicated input": [10],
        "of a captured parameter": [10],
        "of a mean": [5],
        "not linear": [2, 0, 0, 2],
        "penalty": [18, 216],
    }


def test_an_odd_width_survives_local_tensors():
    widths = []

    def compute(x, up, down):
        up, down = mw.shard_tensor(up, PAIR, [Shard(1)]), mw.shard_tensor(down, PAIR, [Shard(0)])

        @mw.local_map(out_placements=[Shard(1)])
        def activate(piece):
            widths.append(piece.shape[1])
            return piece.tanh()

        hidden = activate(x @ up)
        y = mw.local_map(mw.matmul, [Partial()])(hidden, down)
        return {"hidden": hidden, "y": y, "up": mw.grad(y, up)[0]}

    x, up, down = normal(2, 3), normal(3, 5), normal(5, 4)
    hidden = np.tanh(x @ up)
    expected = {"hidden": hidden, "y": hidden @ down, "up": x.T @ ((1 - hidden**2) * down.sum(1))}
    assert_all_close(mw.run(compute, x, up, down), expected)
    assert widths == [3, 2]


@pytest.mark.parametrize(("rows", "target"), [(4, "cpu"), full(9, "cuda")], indirect=["target"])
def test_collectives_and_their_second_derivatives(rows, target):
    """Four rows on three ranks are 2, 2 and 0, so the bodies must be traced side by side."""
    blocks = np.cumsum([-(-rows // 3)] * 2)

    def by_rank(piece):
        whole, sums = mw.all_gather(piece.sin()), piece.sum(0, keepdim=True)
        return [
            whole * (mw.get_rank() + mw.axis_size()),
            mw.all_reduce(sums.exp(), op="avg") * mw.all_reduce(sums, "x", "max"),
            mw.reduce_scatter(whole * sums, dim=1),
            mw.all_to_all(piece.cos(), split_dim=1, concat_dim=0),
            mw.ring_shift(sums) ** 2 * mw.axis_index("x"),
        ]

    def as_a_whole(x):
        sums = mw.stack([x[a:b].sum(0) for a, b in zip([0, *blocks], [*blocks, rows], strict=True)])
        return [
            mw.cat([x.sin() * (rank + 3) for rank in range(3)]),
            (sums.exp().mean(0) * sums.amax(0))[None],
            x.sin() * sums.sum(0),
            x.cos(),
            sums.roll(1, 0) ** 2 * mw.arange(3)[:, None],
        ]

    def compute(x, is_local):
        out = [[Shard(0)], [Replicate()], [Shard(1)], [Shard(1)], [Shard(0)]]
        results = (mw.local_map(by_rank, out, ["x"], TRIO, True) if is_local else as_a_whole)(x)
        (first,) = mw.grad([result.square() for result in results], x)
        return dict(enumerate([*results, first, *mw.grad(first.square(), x)]))

    x = normal(rows, 3) / 2
    assert_all_close(mw.run(compute, x, True, target=target), mw.run(compute, x, False))
