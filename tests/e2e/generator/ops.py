"""Steps that grow a Graph `g` from its value `x`. One that does not apply returns None."""

import math
import string

import torch

import draws

SMOOTH = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "erf": torch.erf,
    "sin": torch.sin,
    "cos": torch.cos,
    "atan": torch.atan,
    "exp": torch.exp,
    "neg": torch.neg,
    "gelu": lambda x: x * torch.special.ndtr(x),
    "gelu_tanh": lambda x: x * torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
}
OF_POSITIVES = {"sqrt": torch.sqrt, "rsqrt": torch.rsqrt, "log": torch.log, "log1p": torch.log1p}
BINARY = {"add": torch.add, "sub": torch.sub, "mul": torch.mul}


def positive(g, x):
    return g.add(g.mul(x, x), 1)


def unary(g, x):
    name = g.random.choice([*SMOOTH, *OF_POSITIVES])
    x = positive(g, x) if name in OF_POSITIVES else x
    return g.elementwise(name, (SMOOTH | OF_POSITIVES)[name](x.tensor), x)


def binary(g, x):
    name, y = g.random.choice([*BINARY, *BINARY, "div", "pow"]), g.like(x)
    if name == "div":
        y = positive(g, y)
        return g.elementwise(name, x.tensor / y.tensor, x, y)
    if name == "pow":
        x, y = positive(g, x), g.elementwise("tanh", y.tensor.tanh(), y)
        return g.elementwise(name, x.tensor**y.tensor, x, y)
    x, y = g.shuffled([x, y])
    return g.elementwise(name, BINARY[name](x.tensor, y.tensor), x, y)


def kinked(g, x):
    name = g.random.choice(["relu", "abs", "maximum", "minimum", "select"])
    if name in ("relu", "abs"):
        x = g.untied(x)
        return g.elementwise(name, getattr(torch, name)(x.tensor), x)
    y = g.floats(x.shape)
    if name != "select":
        return g.elementwise(name, getattr(torch, name)(x.tensor, y.tensor), x, y)
    less = g.emit(f"nn.compare lt {x.name}, {y.name} : {x.type}", x.tensor < y.tensor, "i1")
    z = g.like(x)
    return g.elementwise(name, torch.where(less.tensor, x.tensor, z.tensor), less, x, z)


def detached(g, x):
    constant = g.elementwise("stop_gradient", x.tensor.detach(), x)
    constant.ancestors = {}
    return g.mul(x, constant)


def positions(g, x):
    """Adds a vector that is made from nothing."""
    if not x.rank:
        return None
    dim = g.some_dim(x)
    numbers = torch.arange(x.shape[dim])
    if g.chance(0.5):
        indices = g.emit("nn.iota : TYPE", numbers, "i64")
    else:
        numbers = numbers * 5 % 3
        indices = g.emit(f"nn.constant dense<{numbers.tolist()}> : TYPE", numbers, "i64")
    vector = g.apply("convert", numbers.double(), indices)
    lifted = vector.tensor.reshape([-1] + [1] * (x.rank - dim - 1)).expand(x.shape)
    return g.add(x, g.apply("broadcast", lifted, vector, attributes=[dim]))


def randomized(g, x):
    stream = f"s{len(g.values)}"
    kind = g.random.choice(["dropout", "dropout", "uniform", "normal"])
    if kind == "dropout":
        factors = torch.tensor(draws.dropout_factors(x.shape, 0.25, stream, seed=g.seed))
        return g.elementwise(kind, x.tensor * factors, x, attributes=f'rate 0.25 stream "{stream}"')
    numbers = torch.tensor(getattr(draws, kind)(x.shape, stream, seed=g.seed))
    return g.mul(x, g.emit(f'nn.random {kind} stream "{stream}" : TYPE', numbers))


def some_factors(g, count, parts):
    """`parts` sizes whose product is `count`."""
    shape = []
    for _ in range(parts - 1):
        shape.append(g.random.choice([n for n in range(1, count + 1) if count % n == 0]))
        count //= shape[-1]
    return g.shuffled([*shape, count])


def reshape(g, x):
    if x.rank > 1 and g.chance(0.4):
        dim = g.random.randrange(x.rank - 1)
        return g.reshape(x, x.tensor.flatten(dim, dim + 1).shape)
    if 0 < x.rank < 4 and g.chance(0.5):
        dim = g.some_dim(x)
        return g.reshape(x, x.tensor.unflatten(dim, some_factors(g, x.shape[dim], 2)).shape)
    return g.reshape(x, some_factors(g, x.size, g.random.randint(1, 4)))


def transpose(g, x):
    order = g.shuffled(range(x.rank))
    return g.apply("transpose", x.tensor.permute(order), x, attributes=order) if order else None


def broadcast(g, x):
    if x.rank > 3:
        return None
    dim = g.random.randint(0, x.rank)
    shape = [*x.shape[:dim], g.some_size(x.size), *x.shape[dim:]]
    kept = [each for each in range(len(shape)) if each != dim]
    return g.apply("broadcast", x.tensor.unsqueeze(dim).expand(shape), x, attributes=kept)


def some_dims(g, x):
    return sorted(g.shuffled(range(x.rank))[: g.random.randint(1, 2)])


def sliced(g, x):
    if not x.rank:
        return None
    starts, steps, tensor = [0] * x.rank, [1] * x.rank, x.tensor
    for dim in some_dims(g, x):
        size, step = x.shape[dim], g.random.choice([1, 1, 2, 3, -1, -2])
        picked = list(range(size) if step > 0 else range(size)[::-1])
        picked = picked[g.random.randint(0, size // 3) : size - g.random.randint(0, size // 3)]
        picked = picked[:: abs(step)]
        starts[dim], steps[dim] = picked[0], step
        tensor = tensor.index_select(dim, torch.tensor(picked))
    return g.apply("slice", tensor, x, attributes=f"from {starts} by {steps}")


def padded(g, x):
    if not x.rank or 3 * x.size > g.scale.most_elements:
        return None
    starts, steps, shape, dim = [0] * x.rank, [1] * x.rank, x.shape, g.some_dim(x)
    steps[dim] = g.random.choice([1, 1, 2, -1])
    places = g.random.randint(0, 3) + abs(steps[dim]) * torch.arange(shape[dim])
    shape[dim] = int(places[-1]) + g.random.randint(1, 3)
    places = places if steps[dim] > 0 else places.flip(0)
    starts[dim] = int(places[0])
    tensor = x.tensor.new_zeros(shape).index_add(dim, places, x.tensor)
    return g.apply("pad", tensor, x, attributes=f"from {starts} by {steps}")


def concat(g, x):
    if not x.rank or 3 * x.size > g.scale.most_elements:
        return None
    dim, shape = g.some_dim(x), x.shape
    shape[dim] = g.random.randint(1, shape[dim])
    parts = [
        x,
        *(g.like(x) if g.chance(0.5) else g.floats(shape) for _ in range(g.random.randint(1, 2))),
    ]
    parts = g.shuffled(parts)
    tensor = torch.cat([part.tensor for part in parts], dim)
    return g.apply("concat", tensor, *parts, attributes=f"along {dim}")


def roll(g, x):
    if not x.rank:
        return None
    dim = g.some_dim(x)
    shift = g.random.randint(-x.shape[dim] - 1, x.shape[dim] + 1)
    return g.elementwise("roll", x.tensor.roll(shift, dim), x, attributes=f"by {shift} along {dim}")


def reduce(g, x):
    if not x.rank:
        return None
    dims, kind = some_dims(g, x), g.random.choice(["sum", "sum", "sum", "max", "min", "prod"])
    if kind == "prod":
        count = math.prod(x.shape[dim] for dim in dims)
        x = g.add(g.mul(x, 0.2 / math.sqrt(count)), 1)
        tensor = x.tensor
        for dim in reversed(dims):
            tensor = tensor.prod(dim)
    else:
        x = x if kind == "sum" else g.untied(x)
        tensor = {"sum": torch.sum, "max": torch.amax, "min": torch.amin}[kind](x.tensor, dims)
    return g.apply(f"reduce {kind}", tensor, x, attributes=f"over {dims}")


def tied_maximum(g, x):
    """Only in an input are ties sure to be the same at any precision and in any layout."""
    ties = g.data(g.noise([*x.shape, g.some_size(x.size)]).round())
    g.leaves.append(ties)
    return g.add(
        x, g.apply("reduce max", ties.tensor.amax(-1), ties, attributes=f"over [{x.rank}]")
    )


def cumsum(g, x):
    if not x.rank:
        return None
    dim = g.some_dim(x)
    return g.elementwise("cumsum", x.tensor.cumsum(dim), x, attributes=f"along {dim}")


def table_places(table_shape, indices, dim, batch_dims):
    """For each element of a gather's result, the row-major place in the table that it is from."""
    places = torch.arange(math.prod(table_shape)).reshape(table_shape)
    if batch_dims:
        rest = table_shape[1:]
        return torch.stack(
            [
                first + table_places(rest, own, dim - 1, batch_dims - 1)
                for first, own in zip(places.flatten(1)[:, 0], indices, strict=True)
            ]
        )
    return places[(slice(None),) * dim + (indices, ...)]


def gather(g, x):
    if not 0 < x.rank < 5:
        return None
    dim = g.some_dim(x)
    batch_dims = g.random.choice([0, g.random.randint(0, dim)])
    own = g.random.choice([[], [2, 2], *[[g.some_size(x.size // x.shape[dim])]] * 3])
    indices = g.indices(x.shape[:batch_dims] + own, x.shape[dim])
    tensor = x.tensor.flatten()[table_places(x.shape, indices.tensor, dim, batch_dims).flatten()]
    return g.emit(
        f"nn.gather {x.name}[{indices.name}] along {dim} {{batch_dims = {batch_dims}}} : "
        f"{x.type}, {indices.type} -> TYPE",
        tensor.reshape(x.shape[:dim] + own + x.shape[dim + 1 :]),
    )


def scatter(g, x):
    if not x.rank:
        return None
    dim, shape = g.some_dim(x), x.shape
    batch_dims = g.random.choice([0, g.random.randint(0, dim)])
    shape[dim] = g.some_size(x.size // shape[dim])
    indices = g.indices([*x.shape[:batch_dims], x.shape[dim]], shape[dim])
    places = table_places(shape, indices.tensor, dim, batch_dims).flatten()
    tensor = x.tensor.new_zeros(math.prod(shape)).index_add(0, places, x.tensor.flatten())
    return g.emit(
        f"nn.scatter_add {x.name} at {indices.name} along {dim} {{batch_dims = {batch_dims}}} : "
        f"{x.type}, {indices.type} -> TYPE",
        tensor.reshape(shape),
    )


def product(g, equation, x, y):
    return g.apply(f'dot "{equation}"', torch.einsum(equation, x.tensor, y.tensor), x, y)


def dot(g, x):
    left = string.ascii_lowercase[: x.rank]
    sizes = dict(zip(left, x.shape, strict=True))
    shared = [letter for letter in left if g.chance(0.6)]
    summed = [letter for letter in shared if g.chance(0.7)]
    kept = [letter for letter in left if letter not in summed]
    sizes["z"] = g.some_size(max(math.prod(sizes[c] for c in part) for part in (kept, shared)))
    new = ["z"] if len(kept) < 4 else []
    right, result = ("".join(g.shuffled(part + new)) for part in (shared, kept))
    y = g.floats([sizes[letter] for letter in right])
    if g.chance(0.3):
        return product(g, f"{right},{left}->{result}", y, x)
    return product(g, f"{left},{right}->{result}", x, y)


def softmax(g, x, dim=None):
    if not x.rank:
        return None
    name, dim = g.random.choice(["softmax", "log_softmax"]), dim or g.some_dim(x)
    return g.elementwise(name, getattr(torch, name)(x.tensor, dim), x, attributes=f"along {dim}")


def normalize(g, x, dim=None):
    """PyTorch's own layer norm has no third derivative."""
    if not x.rank:
        return None
    name, dim = g.random.choice(["layer_norm", "rms_norm"]), dim or g.some_dim(x)
    dims = list(range(dim, x.rank))
    centred = x.tensor - x.tensor.mean(dims, keepdim=True) if name == "layer_norm" else x.tensor
    tensor = centred / (centred.square().mean(dims, keepdim=True) + 0.5).sqrt()
    return g.elementwise(name, tensor, x, attributes=f"from {dim} epsilon 0.5")


def cross_entropy(g, x):
    if not x.rank:
        return None
    labels = g.indices(x.shape[:-1], x.shape[-1])
    losses = -x.tensor.log_softmax(-1).gather(-1, labels.tensor.unsqueeze(-1)).squeeze(-1)
    return g.apply("cross_entropy", losses * (labels.tensor != 1), x, labels, attributes="ignore 1")


def attention(g, x):
    if x.rank < 2:
        return None
    *batch, length, width = x.shape
    if g.chance(0.5) and x.size // width * length <= g.scale.most_elements:
        query, key, value = g.shuffled([x, g.like(x), g.like(x)])
    else:
        keys = g.some_size(math.prod(batch) * max(length, width))
        query, key, value = x, g.floats([*batch, keys, width]), g.floats([*batch, keys, width])
    scale = 1 / width
    scores, masks, causal = query.tensor @ key.tensor.mT * scale, [], g.chance(0.5)
    if g.chance(0.5):
        hidden = g.noise(scores.shape) > 0.5
        hidden[..., 0] = False
        masks = [g.data(g.noise(scores.shape).masked_fill(hidden, -math.inf))]
        scores = scores + masks[0].tensor
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:]).triu(1) > 0, -math.inf)
    attributes = f"scale {scale:.17e} {'causal' if causal else ''}"
    tensor = scores.softmax(-1) @ value.tensor
    return g.apply("attention", tensor, query, key, value, *masks, attributes=attributes)


STEPS = [
    *(unary, unary, binary, binary, binary, kinked, detached, positions, randomized),
    *(reshape, reshape, reshape, transpose, broadcast, broadcast, sliced, sliced, padded),
    *(concat, roll, reduce, reduce, tied_maximum, cumsum, gather, scatter, dot, dot, dot),
    *(softmax, normalize, cross_entropy, attention, attention),
]
