"""local_map against PyTorch, which computes the same pieces in a loop over the ranks."""

import numpy as np
import pytest
import torch

import meshwright as mw

# The mesh's shape, and the rows, which leave some ranks short or empty.
MESHES = [((2, 2), 8), ((3, 2), 7), ((4, 1), 3), ((1, 2), 5)]


def blocks(size, count):
    each = -(-size // count)
    return [slice(i * each, min(size, (i + 1) * each)) for i in range(count)]


def third_order(grad, loss, x, w):
    (first,) = grad(loss, [x])
    (second,) = grad((first * first).sum(), [w])
    return (loss, first, second, *grad((second * second).sum(), [x, w]))


def torch_grad(output, inputs):
    return torch.autograd.grad(output, inputs, create_graph=True)


def compare(ours, theirs, shapes, target="cpu"):
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(shape) / 2 for shape in shapes]
    found = mw.run(lambda x, w: third_order(mw.grad, ours(x, w), x, w), *arrays, target=target)
    x, w = (torch.tensor(array, requires_grad=True) for array in arrays)
    for actual, expected in zip(found, third_order(torch_grad, theirs(x, w), x, w), strict=True):
        np.testing.assert_allclose(actual, expected.detach(), rtol=1e-9, atol=1e-12)


def mesh_of(shape):
    return mw.ProcessMesh(np.arange(np.prod(shape)).reshape(shape).tolist(), dim_names=["a", "b"])


@pytest.mark.parametrize(
    ("shape", "rows", "target"),
    [*((*case, "cpu") for case in MESHES), ((3, 2), 7, "cuda")],
    indirect=["target"],
)
def test_reductions_gathers_and_coordinates(shape, rows, target):
    mesh = mesh_of(shape)

    @mw.local_map(out_placements=[[mw.Partial("avg"), mw.Partial("avg")]], process_mesh=mesh)
    def body(x, w):
        hidden = mw.all_reduce(x @ w, "b").tanh()
        everyone = mw.all_gather(hidden, "a")
        place = (1 + mw.axis_index("a") + 3 * mw.axis_index("b")).astype("float64")
        return (hidden @ everyone.T).sin().sum() * place + x.shape[0]

    def ours(x, w):
        return body(mw.shard_tensor(x, mesh, "a, b"), mw.shard_tensor(w, mesh, "b"))

    def theirs(x, w):
        hidden = (x @ w).tanh()
        terms = [
            (hidden[part] @ hidden.T).sin().sum() * (1 + a + 3 * b) + len(hidden[part])
            for a, part in enumerate(blocks(rows, shape[0]))
            for b in range(shape[1])
        ]
        return torch.stack(terms).mean()

    compare(ours, theirs, [(rows, 5), (5, 3)], target)


@pytest.mark.parametrize(("shape", "rows"), MESHES[:2])
def test_scatters_exchanges_and_shifts(shape, rows):
    mesh = mesh_of(shape)

    @mw.local_map(out_placements=[[mw.Shard(0), mw.Shard(1)]], process_mesh=mesh)
    def body(x, w):
        mine = mw.reduce_scatter(x @ w, "b", dim=1).sin()
        swapped = mw.all_to_all(mine, "b", split_dim=1, concat_dim=1)
        return mine * mw.ring_shift(swapped, "b").exp()

    def ours(x, w):
        return body(mw.shard_tensor(x, mesh, "a, b"), mw.shard_tensor(w, mesh, "b")).square().sum()

    def theirs(x, w):
        whole = (x @ w).sin()
        swapped = whole.view(rows, 2, 2, 3).transpose(1, 2).roll(1, 1).reshape(rows, 12)
        return (whole * swapped.exp()).square().sum()

    compare(ours, theirs, [(rows, 6), (6, 12)])


@pytest.mark.parametrize(("shape", "rows"), MESHES[:2])
def test_a_derivative_inside_is_the_ranks_own(shape, rows):
    mesh = mesh_of(shape)

    @mw.local_map(out_placements=[[mw.Partial("sum"), mw.Partial("sum")]], process_mesh=mesh)
    def body(x, w):
        return mw.grad((x @ w).sin().sum(), w)[0].square().sum()

    def theirs(x, w):
        parts = blocks(rows, shape[0] * shape[1])
        return sum(torch_grad((x[part] @ w).sin().sum(), w)[0].square().sum() for part in parts)

    compare(lambda x, w: body(mw.shard_tensor(x, mesh, "b*a"), w), theirs, [(rows, 4), (4, 2)])


def test_one_region_hands_its_addends_to_the_next():
    mesh = mesh_of((3, 1))
    partial = [[mw.Partial("sum"), mw.Replicate()]]
    first = mw.local_map(lambda x, w: (x @ w).sum(0), partial, process_mesh=mesh)
    second = mw.local_map(lambda addend: addend.sin().sum(), partial, process_mesh=mesh)
    compare(
        lambda x, w: second(first(mw.shard_tensor(x, mesh, "a"), w)),
        lambda x, w: sum((x[part] @ w).sum(0).sin().sum() for part in blocks(5, 3)),
        [(5, 4), (4, 2)],
    )
