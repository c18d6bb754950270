"""An index from the data never reaches outside its tensor, and integer arithmetic never traps."""

import numpy as np
import pytest
import torch

import meshwright as mw
from meshwright import nn
from meshwright.nn import functional

pytestmark = pytest.mark.parametrize("target", ["cpu", "cuda"], indirect=True)

SIZE, COUNT = 7, 37
TRIO = mw.ProcessMesh([0, 1, 2], ["x"])
LOWEST = {bits: -(2 ** (bits - 1)) for bits in (8, 16, 32, 64)}


def ones(*shape):
    return mw.ones([COUNT, *shape])


def columns(indices):
    return indices[:, None].expand(COUNT, SIZE)


# Each takes a table of SIZE x SIZE, and COUNT indices. Those of WRAPPING count back from the end.
WRAPPING = {
    "subscript": lambda t, i: t[i],
    "index_select": lambda t, i: mw.index_select(t, 1, i),
    "gather": lambda t, i: mw.gather(t, 0, columns(i)),
    "take_along_dim": lambda t, i: mw.take_along_dim(t, i[None], 1),
    "first_coordinate": lambda t, i: t[i, i * 0],
    "last_coordinate": lambda t, i: t[i * 0, i],
    "scatter": lambda t, i: mw.scatter(t, 0, columns(i), ones(SIZE)),
    "scatter_add": lambda t, i: mw.scatter_add(t, 0, columns(i), ones(SIZE)),
    "index_add": lambda t, i: mw.index_add(t, 0, i, ones(SIZE)),
    "index_put": lambda t, i: mw.index_put(t, (i * 0, i), ones(), accumulate=True),
    "gradient_alone": lambda t, i: mw.grad(t[i].sum(), t),
}
STRICT = {
    "embedding": lambda t, i: functional.embedding(i, t),
    "one_hot": lambda t, i: functional.one_hot(i, SIZE).float() @ t,
    "cross_entropy": lambda t, i: functional.cross_entropy(ones(SIZE) @ t, i),
    "weighted_classes": lambda t, i: functional.cross_entropy(ones(SIZE) @ t, i, weight=t[0]),
    "nll_loss": lambda t, i: functional.nll_loss(ones(SIZE) @ t, i),
    "loss_gradient_alone": lambda t, i: mw.grad(functional.cross_entropy(ones(SIZE) @ t, i), t),
}
USES = WRAPPING | STRICT
# The last two would be in range without their upper half, or times a row's length.
WILD = [SIZE, -SIZE - 1, 2**63 - 1, LOWEST[64], 2**32 + 1, pow(SIZE, -1, 2**64)]


def layouts(target):
    """The GPUs of one process cannot communicate."""
    return [None] if target == "cuda" else [None, 0, 1]


def assert_each_is_refused(target, use, dtype, wild, split=None):
    def step(table, indices):
        if split is not None:
            table = mw.shard_tensor(table, TRIO, [mw.Shard(split)])
        return use(table, indices)

    function = mw.function(step, target=target)
    table, sound = np.ones((SIZE, SIZE), np.float32), (np.arange(COUNT) % SIZE).astype(dtype)
    expected = function(table, sound)
    for number, (value, shown) in enumerate(wild):
        indices = sound.copy()
        # In a whole vector, and in the tail.
        indices[-(number % 2)] = value
        with pytest.raises(mw.Error) as caught:
            function(table, indices)
        for text in (f"index {shown} ", "'indices'", f"less than {SIZE}", "test_indices.py:"):
            assert text in str(caught.value)
    np.testing.assert_array_equal(function(table, sound), expected)


@pytest.mark.parametrize("name", USES)
def test_an_index_out_of_range_is_named(target, name):
    wild = [(value, value) for value in WILD + ([-1] if name in STRICT else [])]
    for split in layouts(target):
        assert_each_is_refused(target, USES[name], np.int64, wild, split)


@pytest.mark.parametrize("name", ["subscript", "index_add", "cross_entropy"])
def test_narrow_indices_keep_their_sign(target, name):
    wild = [(value, value) for value in (SIZE, 2**31 - 1, LOWEST[32])]
    assert_each_is_refused(target, USES[name], np.int32, wild)


@pytest.mark.parametrize("name", ["subscript", "index_add"])
def test_a_float_that_is_no_integer_is_no_index(target, name):
    wild = [(value, LOWEST[64]) for value in (np.nan, np.inf, -np.inf, 1e30)]
    assert_each_is_refused(target, lambda t, i: USES[name](t, i.long()), np.float32, wild)


def test_nor_is_one_that_the_compiler_knows(target):
    def step(table):
        return mw.index_add(table, 0, mw.full([COUNT], float("nan")).long(), ones(SIZE))

    with pytest.raises(mw.Error, match=f"index {LOWEST[64]} "):
        mw.run(step, np.ones((SIZE, SIZE), np.float32), target=target)


def test_the_update_of_a_failed_step_cannot_be_saved(target, tmp_path):
    model = nn.Embedding(SIZE, 4)
    trainer = mw.Trainer(lambda ids: model(ids).sum(), mw.optim.SGD(lr=1), target=target)
    trainer.train_batch(np.arange(SIZE))
    with pytest.raises(mw.Error, match=f"index {SIZE} .* rows of 'weight'"):
        trainer.train_batch(np.arange(SIZE) + 1)
    with pytest.raises(mw.Error):
        trainer.save(tmp_path / "spoilt")
    assert not list(tmp_path.rglob("*.safetensors"))


def test_indices_of_extremes_stay_in_range_among_nans(target):
    def step(x):
        pooled = functional.max_pool1d(x[None], 3, padding=1)
        return mw.topk(x, 3)[1], mw.argmax(x, 1), mw.argsort(x, 1), *mw.grad(pooled.sum(), x)

    x = np.array([[np.nan] * SIZE, [-np.inf] * SIZE, [np.nan, np.inf] * 3 + [0]], np.float32)
    top, largest, order, gradient = mw.run(step, x, target=target)
    np.testing.assert_array_equal(np.sort(order, 1), np.tile(np.arange(SIZE), (3, 1)))
    assert all(len(set(row) & set(range(SIZE))) == 3 for row in top)
    np.testing.assert_array_equal(largest, torch.tensor(x).argmax(1))
    np.testing.assert_array_equal(gradient.sum(1), 3)


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_floats_become_the_same_integers_everywhere(target, source):
    values = [np.nan, np.inf, -np.inf, 2.0**63, -(2.0**63), 2.0**31, -(2.0**31), 300.9, -2.9]

    def expected(value, bits):
        wide = max(bits, 32)
        whole = int(value) if abs(value) < 2 ** (wide - 1) else LOWEST[wide]
        return (whole - LOWEST[bits]) % 2**bits + LOWEST[bits]

    def step(x):
        known = mw.to_tensor(np.array(values, source))
        return {bits: mw.stack([x, known]).astype(f"int{bits}") for bits in map(str, LOWEST)}

    for bits, found in mw.run(step, np.array(values, source), target=target).items():
        assert found.tolist() == [[expected(value, int(bits)) for value in values]] * 2, bits


@pytest.mark.parametrize("bits", LOWEST)
def test_integer_division_does_not_trap(target, bits):
    a = np.array([LOWEST[bits], LOWEST[bits], 5, 0, -7], f"int{bits}")
    b = np.array([-1, 0, 0, 0, 2], f"int{bits}")
    quotient, remainder = mw.run(lambda a, b: (a // b, a % b), a, b, target=target)
    assert quotient[[0, 4]].tolist() == [LOWEST[bits], -4]
    assert remainder[[0, 4]].tolist() == [0, 1]
    np.testing.assert_array_equal(quotient * b + remainder, a)
