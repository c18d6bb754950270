"""The tensor's operators and functions, against NumPy and PyTorch. Each test is one program."""

import numpy as np
import pytest
import torch

import meshwright as mw
from support import assert_all_close, normal

ROWS = np.array([2, -1, 0])
GRID = np.array([[0, 1], [3, 2], [1, 1]])
INDICES = [
    1,
    (-1, 2, 3),
    np.s_[1:, ::2, ::-1],
    np.s_[..., None, 3:0:-2],
    np.s_[None, :, -2],
    np.s_[5:, :, 1:1:-1],
    np.s_[:, ROWS],
    np.s_[:, :, GRID],
    np.s_[[0, 2], [1, 3]],
    np.s_[:, ROWS[:, None], GRID],
    np.s_[ROWS, :, ROWS],
    np.s_[0, :, ROWS],
    np.s_[:, 0, ROWS],
    np.s_[ROWS, None, 1],
    np.s_[:, np.array([True, False, True, True])],
]


def test_indexing_and_assignment_are_numpys():
    def compute(x, rows, copy):
        results = {f"get {index}": x[index] for index in INDICES}
        results["traced"] = x[rows, :, rows[0]]
        for index in (np.s_[1:, 2], np.s_[::2, ::-1], np.s_[:, [0, 3]], np.s_[0, None, :2]):
            changed = copy(x)
            changed[index] = x[0, 0] * 2
            results[f"set {index}"] = changed
        results["masked"] = changed = copy(x)
        changed[x > 0] = 7
        return results

    x = normal(3, 4, 5)
    ours = mw.run(lambda x, rows: compute(x, rows, mw.Tensor.clone), x, ROWS)
    assert_all_close(ours, compute(x, ROWS, np.copy))


def test_operators_broadcast_and_promote():
    def compute(a, b, i, narrow):
        return {
            "arithmetic": (a + b) * 2 - 1 / (b**2 + 1) + 2**a - (-a) % 0.7 + abs(a) // 0.3,
            "integers": i * 3 // 2 - i % 4 + i**2,
            "logic": ((a > b) & ~(a == 0)) | ((b <= 0) ^ (a != b)),
            "product": a @ a.T + np.ones((3, 4)) @ a.T,
            "array on the left": np.arange(4.0) - a,
            "ufunc": np.maximum(np.sin(a), np.exp(b)),
            "methods": np.sum(a, axis=1) + a.mean() + a.max(axis=1) + a.transpose([1, 0])[0],
            "narrow": narrow * 0.5 + 1,
            "widened": narrow + a,
            "small integers": i.astype(np.int8) + 1,
        }

    arrays = normal(3, 4), normal(4), np.arange(-3, 3), normal(4, dtype=np.float32)
    assert_all_close(mw.run(compute, *arrays), compute(*arrays))


def _like_torch(t, x, y, ids):
    """`t` is the package, meshwright or torch."""
    values, places = x.topk(2, dim=1)
    return {
        "sum": x.sum((0, 2), keepdim=True),
        "mean": t.mean(x, dim=-1),
        "max": x.max(1).values * x.min(dim=1)[0] + x.amax(1) + x.max(),
        "argmax": x.argmax(2) + x.argmin(),
        "spread": x.var(1) + x.std(1, unbiased=False) + x.logsumexp(1) + x.prod(1),
        "norm": x.norm(3, 1) + x.norm(),
        "any": (x > 1).any(0) | (x > -1).all(0),
        "cumsum": x.cumsum(1),
        "topk": values * places,
        "sort": x.sort(-1, descending=True)[0] + x.argsort(1),
        "softmax": x.softmax(1) + t.log_softmax(x, dim=0),
        "einsum": t.einsum("abc,cd->dab", x, y),
        "outer": t.outer(y[0], y[:, 1]) + t.dot(y[0], y[1]) + y[:2].trace(),
        "diagonal": x.diagonal(1, 2, 0),
        "reshape": x.view(-1, 4).unflatten(0, (5, 3)).flatten(1).unsqueeze(0).squeeze(),
        "permute": x.permute(2, 0, 1).transpose(0, 2).movedim(0, -1).mT,
        "expand": y[None, :, :1].expand(2, -1, 3).repeat(2, 1, 1).repeat_interleave(2, dim=1),
        "flip": x.flip(0, 2).roll((1, -2), (1, 2)).roll(3).tril(1) + x.triu(),
        "cat": t.cat([*x.split(3, 2)[::-1], *x.chunk(2, dim=2)], -1).narrow(2, -7, 4),
        "stack": t.stack(x.unbind(1), dim=2),
        "meshgrid": t.stack(t.meshgrid(y[0], y[:, 0], indexing="xy")),
        "where": t.where(x > 0, x, 0.5).clamp(max=1).masked_fill(x < -1, 3).lerp(x, 0.25),
        "gather": x.gather(1, ids.reshape(3, 2, 1)) + x.take_along_dim(ids[..., None], 1)[..., :1],
        "index_select": x.index_select(2, ids[:, 0]),
        "scatter": x[0, :3].scatter_add(1, ids, y[:3]) + x[1, :3].scatter(1, ids[:, :1], 2.0),
        "index_add": y.index_add(0, ids[:, 1], y[:3]).index_put((ids[:, 0],), y[0], True),
        "creation": t.eye(2, 3, dtype=x.dtype) * t.linspace(-1, 2, 3, dtype=x.dtype),
        "arange": t.arange(7, 1, -2) + t.full((2, 3), 4) + t.ones_like(ids).T,
        "casts": (x * 3).long().float().double() + t.zeros(5) + (ids / 2).sum(),
    }


def test_functions_and_their_gradients_are_pytorchs():
    def compute(t, grad, x, y, ids):
        results = _like_torch(t, x, y, ids)
        total = sum(v.sin().sum() for name, v in results.items() if v.is_floating_point())
        results["dx"], results["dy"] = grad(total, [x, y])
        return results

    arrays = normal(3, 4, 5), normal(5, 2), GRID
    tensors = [torch.tensor(array, requires_grad=array.dtype.kind == "f") for array in arrays]
    ours = mw.run(lambda *inputs: compute(mw, mw.grad, *inputs), *arrays)
    assert_all_close(ours, compute(torch, torch.autograd.grad, *tensors))


def test_paddles_spellings():
    def compute(x):
        return {
            "sum": mw.sum(x, axis=[0], keepdim=True),
            "split": mw.concat(mw.split(x, 2, axis=1)[::-1], axis=1),
            "sections": mw.split(x, num_or_sections=[1, -1], axis=0)[1],
            "gather": mw.gather(x, mw.to_tensor([1, 1]), axis=1),
            "matmul": mw.matmul(x, x, transpose_y=True).cast("float32").astype(mw.float64) * 0,
            "flatten": x.unsqueeze(axis=[0, 3]).flatten(start_axis=1, stop_axis=2),
        }

    x = normal(3, 6)
    expected = {
        "sum": x.sum(0, keepdims=True),
        "split": np.roll(x, 3, 1),
        "sections": x[1:],
        "gather": x[:, [1, 1]],
        "matmul": np.zeros((3, 3)),
        "flatten": x.reshape(1, 18, 1),
    }
    assert_all_close(mw.run(compute, x), expected)


def test_derivative_operators_are_pytorchs():
    def field(x, w):
        return (x @ w).tanh() * x.sum(-1, keepdim=True)

    def energy(x, w):
        return field(x, w).square().sum()

    x, w, v, seed = normal(3, 2), normal(2, 4), normal(3, 2, seed=1), normal(3, 4)

    def compute(x, w):
        y = field(x, w)
        blocks = mw.hessian(energy, (x, w))
        return {
            "seeded": mw.grad([y, y.exp().sum(), w], [x, w], [seed, None, None])[1],
            "jvp": mw.jvp(y, x, v),
            "vjp": mw.vjp(lambda x: field(x, w), x, seed)[1],
            "jacobian": mw.jacobian(y, w),
            "per sample": mw.jacobian(y, x, batch_dims=1),
            "mixed": blocks[0][1],
            "hvp": mw.hvp(energy(x, w), x, v),
            "laplacian": mw.laplacian(y.square().sum(1), x, batch_dims=1),
            "unused": mw.grad(w.sum(), x, allow_unused=True)[0],
        }

    ours = mw.run(compute, x, w)
    x, w, v, seed = (torch.tensor(array, requires_grad=True) for array in (x, w, v, seed))
    functional, y = torch.autograd.functional, field(x, w)
    blocks, by_x = functional.hessian(energy, (x, w)), lambda x: field(x, w)
    expected = {
        "seeded": torch.autograd.grad((y * seed).sum() + y.exp().sum() + w.sum(), w)[0],
        "jvp": functional.jvp(by_x, x, v)[1],
        "vjp": functional.vjp(by_x, x, seed)[1],
        "jacobian": functional.jacobian(field, (x, w))[1],
        "per sample": torch.einsum("aiaj->aij", functional.jacobian(by_x, x)),
        "mixed": blocks[0][1],
        "hvp": functional.hvp(lambda x: energy(x, w), x, v)[1],
        "laplacian": torch.einsum("aiai->a", blocks[0][0]),
        "unused": torch.zeros_like(x),
    }
    assert_all_close(ours, expected)


def test_what_gradients_flow_through():
    weight = mw.Parameter(np.array(3.0))

    def compute(x):
        same, again = x.reshape(x.shape), x[...]
        with mw.no_grad():
            fixed = x * x
        (constant,) = mw.grad(x**3, x, create_graph=False)
        return {
            "equal values stay apart": mw.grad(2 * x + 3 * same + 5 * again, [same, again, x]),
            "no_grad": mw.grad(fixed * x + x.detach(), x),
            "create_graph": mw.grad(constant * x + mw.grad(x**3, x)[0], x),
            "a parameter is one value": mw.grad(weight * x + weight * weight, weight),
        }

    assert mw.run(compute, np.array(2.0)) == {
        "equal values stay apart": (3, 5, 10),
        "no_grad": (4,),
        "create_graph": (12 + 12,),
        "a parameter is one value": (2 + 6,),
    }


def test_random_numbers_follow_the_seed_and_the_step_but_not_the_layout():
    def draw(spec):
        noise = mw.shard_tensor(mw.randn(50, 40), mw.ProcessMesh("x=2"), spec)
        return noise, mw.rand_like(noise), mw.randint(-2, 3, [200])

    first, second = mw.function(draw, seed=5), mw.function(draw, seed=5)
    noise, uniform, whole = first("x")
    np.testing.assert_array_equal(noise, second("_, x")[0])
    assert not np.array_equal(noise, first("x")[0])
    assert (noise.mean(), noise.std(), uniform.mean()) == pytest.approx((0, 1, 0.5), abs=0.08)
    assert set(whole) == {-2, -1, 0, 1, 2}


def test_log2_is_exact_for_powers_of_two():
    exponents = np.arange(-126, 128, dtype=np.float32)
    assert mw.run(mw.log2, 2**exponents).tolist() == exponents.tolist()
