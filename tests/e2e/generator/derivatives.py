"""Steps that differentiate. With the gradient that ends a program, they reach the third order."""

import string

import torch

from generator import ops

MOST_ORDER = 2
MOST_FEATURES = 3


def pulled_back(y, xs, seed):
    return torch.autograd.grad(y, xs, seed, create_graph=True, materialize_grads=True)


def pushed_forward(y, x, tangent):
    """The transpose of the pullback, which is linear in its seed."""
    seed = torch.zeros_like(y, requires_grad=True)
    (gradient,) = pulled_back(y, x, seed)
    return (
        pulled_back(gradient, seed, tangent)[0] if gradient.requires_grad else torch.zeros_like(y)
    )


def some_variable(g, y):
    """Any earlier value that `y` depends on, best one that is a few ops back."""
    candidates = [x for x in y.ancestors.values() if x.tensor.isfinite().all() and x.size > 1]
    if y.order >= MOST_ORDER or not candidates:
        return None
    return g.random.choice(candidates[:-1] or candidates)


def grad(g, y):
    if not (x := some_variable(g, y)):
        return None
    seed = g.like(y) if g.chance(0.7) else None
    (tensor,) = pulled_back(y.tensor, x.tensor, seed.tensor if seed else torch.ones_like(y.tensor))
    seeded = f"seed {seed.name} " if seed else ""
    return g.emit(f"nn.grad {y.name} {seeded}: {y.type} wrt {x.name} : {x.type}", tensor, order=1)


def jvp(g, y):
    if not (x := some_variable(g, y)):
        return None
    along = g.like(x)
    text = f"nn.jvp {y.name} : {y.type} wrt {x.name} along {along.name} : {x.type}"
    return g.emit(text, pushed_forward(y.tensor, x.tensor, along.tensor), order=1)


def features(g, x, batch_dims):
    """Maps each sample to a few numbers."""
    letters = string.ascii_lowercase[: x.rank]
    weight = g.floats([*x.shape[batch_dims:], g.random.randint(1, MOST_FEATURES)])
    equation = f"{letters},{letters[batch_dims:]}z->{letters[:batch_dims]}z"
    return g.tamed(ops.product(g, equation, x, weight))


def per_sample(g, start, grow):
    """A Jacobian or a Laplacian of what `grow` makes, or of a function that keeps samples apart."""
    is_laplacian = g.chance(0.5)
    if start.order + 1 + is_laplacian > MOST_ORDER:
        return None
    batch_dims = g.random.randint(0, min(2, max(0, start.rank - 1)))
    x = y = features(g, start, batch_dims)
    for _ in range(g.random.randint(1, 3)):
        if not batch_dims:
            y = grow(g, y)
            continue
        step = g.random.choice([ops.softmax, ops.normalize, features])
        y = ops.unary(g, g.tamed(step(g, y, batch_dims)))
    y = g.tamed(ops.unary(g, g.tamed(y)))
    if x.name not in y.ancestors or y.rank > 4:
        return y

    directions = [row.expand(x.shape) for row in torch.eye(x.shape[-1], dtype=torch.float64)]
    slopes = [pushed_forward(y.tensor, x.tensor, direction) for direction in directions]
    text = f"{y.name} : {y.type} wrt {x.name} {{batch_dims = {batch_dims}}} : {x.type}"
    if not is_laplacian:
        return g.emit(f"nn.jacobian {text} -> TYPE", torch.stack(slopes, -1), order=1)
    curvatures = (
        pushed_forward(slope.clone().requires_grad_(), x.tensor, direction)
        for slope, direction in zip(slopes, directions, strict=True)
    )
    return g.emit(f"nn.laplacian {text}", sum(curvatures), order=2)
