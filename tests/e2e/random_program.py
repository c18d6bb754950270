"""Random programs with random shardings, built as MLIR text and in PyTorch side by side."""

import itertools
import math
import random
import string
from dataclasses import dataclass

import torch
from torch.nn import functional

MESHES = ["a=1", "a=2", "a=3", "a=2, b=2", "a=3, b=2", "a=2, b=2, c=2", "a=4, ranks [2, 0, 3, 1]"]
SIZES = [1, 2, 3, 4, 5, 6, 8, 12, 17, 33]
MOST_ELEMENTS = 40_000
UNARY = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "erf": torch.erf,
    "sin": torch.sin,
    "neg": torch.neg,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
}
BINARY = {"add": torch.add, "sub": torch.sub, "mul": torch.mul}


@dataclass
class Value:
    name: str
    tensor: torch.Tensor
    element: str

    @property
    def shape(self):
        return list(self.tensor.shape)

    @property
    def type(self):
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}{self.element}>"


class RandomProgram:
    """Has `text`, its `inputs`, and the `outputs` that PyTorch gives in float64."""

    def __init__(self, seed, element, length=12):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.element = element
        self.mesh = self.random.choice(MESHES)
        self.axes = {part[0]: int(part[2]) for part in self.mesh.split(", ") if "=" in part}
        self.lines, self.inputs, self.outputs, self.leaves = [], {}, {}, []
        self.values = [self.input(self.some_shape())]
        while len(self.values) <= length:
            self.grow()
        self.finish()
        body = "\n".join(f"  {line}" for line in self.lines)
        self.text = f"#mesh = #dist.mesh<{self.mesh}>\nfunc.func @main() {{\n{body}\n  return\n}}\n"

    def some_shape(self):
        return [self.random.choice(SIZES) for _ in range(self.random.randint(1, 3))]

    def some_split(self, size, free):
        axes = [free.pop() for _ in range(self.random.randint(1, len(free)))]
        text = "*".join(axes)
        if self.random.random() < 0.3:
            count = math.prod(self.axes[axis] for axis in axes)
            cuts = [0, *sorted(self.random.randint(0, size) for _ in range(count - 1)), size]
            text += "{" + ", ".join(str(b - a) for a, b in itertools.pairwise(cuts)) + "}"
        return text

    def some_dim(self, size, free):
        if not free or self.random.random() < 0.4:
            return self.random.choice("__?")
        divisors = [each for each in range(2, size) if size % each == 0]
        if not divisors or self.random.random() < 0.7:
            return self.some_split(size, free)
        outer = self.random.choice(divisors)
        inner = f"{size // outer}:{self.some_split(size // outer, free)}"
        if free and self.random.random() < 0.5:
            return f"({outer}:{self.some_split(outer, free)}, {inner})"
        return f"({outer}, {inner})"

    def some_sharding(self, shape, partial):
        free = self.random.sample(list(self.axes), len(self.axes))
        dims = {dim: self.some_dim(shape[dim], free) for dim in self.shuffled(range(len(shape)))}
        text = f"#dist.sharding<#mesh, [{', '.join(dims[dim] for dim in sorted(dims))}]"
        if partial and free and self.random.random() < 0.3:
            text += f", partial {self.random.choice(['sum', 'sum', 'max', 'prod'])} {free[0]}"
        return text + ">"

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def emit(self, text, tensor, element=None):
        """`text` has TYPE where the result's type goes."""
        value = Value(f"%v{len(self.lines)}", tensor, element or self.element)
        self.lines.append(f"{value.name} = {text.replace('TYPE', value.type)}")
        return value

    def input(self, shape, bound=None):
        """Floats, or indices below `bound`."""
        label = f"x{len(self.inputs)}"
        if bound:
            data = tensor = torch.randint(bound, shape, generator=self.generator)
        else:
            data = torch.randn(shape, generator=self.generator)
            data = data if self.element == "f32" else data.double()
            tensor = data.double().clone().requires_grad_()
        self.inputs[label] = data.numpy()
        mark = f"{{dist.sharding = {self.some_sharding(shape, partial=False)}}}"
        text = f'nn.input "{label}" {mark if self.random.random() < 0.7 else ""} : TYPE'
        value = self.emit(text, tensor, "i64" if bound else None)
        if not bound:
            self.leaves.append(value)
        return value

    def like(self, x):
        others = [value for value in self.values if value.shape == x.shape and value is not x]
        return self.random.choice(others) if others else self.input(x.shape)

    def grow(self):
        x = self.random.choice(self.values[-3:])
        steps = [self.unary, self.binary, self.mark, self.mark, self.broadcast, self.dot, self.dot]
        if x.shape:
            steps += [self.reshape, self.reshape, self.transpose, self.reduce, self.slice]
            steps += [self.concat, self.gather, self.cumsum, self.normalize, self.cross_entropy]
        if x.tensor.numel() > MOST_ELEMENTS // 8:
            steps = [self.unary, self.mark, self.reshape, self.transpose, self.reduce, self.slice]
        self.values.append(self.random.choice(steps)(x))

    def unary(self, x):
        name = self.random.choice(list(UNARY))
        return self.emit(f"nn.{name} {x.name} : TYPE", UNARY[name](x.tensor))

    def binary(self, x):
        name, y = self.random.choice(list(BINARY)), self.like(x)
        return self.emit(f"nn.{name} {x.name}, {y.name} : TYPE", BINARY[name](x.tensor, y.tensor))

    def mark(self, x):
        op, sharding = self.random.choice(["shard", "reshard"]), self.some_sharding(x.shape, True)
        return self.emit(f"dist.{op} {x.name} : TYPE to {sharding}", x.tensor)

    def view(self, name, x, attributes, tensor):
        return self.emit(f"nn.{name} {x.name} {attributes} : {x.type} -> TYPE", tensor)

    def reshape(self, x):
        shape, left = [], x.tensor.numel()
        for _ in range(self.random.randint(0, 3)):
            shape.append(self.random.choice([n for n in range(1, left + 1) if left % n == 0]))
            left //= shape[-1]
        return self.view("reshape", x, "", x.tensor.reshape([*shape, left]))

    def transpose(self, x):
        order = self.shuffled(range(len(x.shape)))
        return self.view("transpose", x, order, x.tensor.permute(order))

    def broadcast(self, x):
        dim = self.random.randint(0, len(x.shape))
        shape = [*x.shape[:dim], self.random.choice(SIZES[:6]), *x.shape[dim:]]
        kept = [each for each in range(len(shape)) if each != dim]
        return self.view("broadcast", x, kept, x.tensor.unsqueeze(dim).expand(shape))

    def slice(self, x):
        dim, step = self.random.randrange(len(x.shape)), self.random.choice([1, 1, 2, -1])
        start = self.random.randrange(x.shape[dim])
        picked = torch.arange(start, x.shape[dim] if step > 0 else -1, step)
        starts, steps = [0] * len(x.shape), [1] * len(x.shape)
        starts[dim], steps[dim] = start, step
        return self.view(
            "slice", x, f"from {starts} by {steps}", x.tensor.index_select(dim, picked)
        )

    def concat(self, x):
        dim, y = self.random.randrange(len(x.shape)), self.like(x)
        text = f"nn.concat {x.name}, {y.name} along {dim} : {x.type}, {y.type} -> TYPE"
        return self.emit(text, torch.cat([x.tensor, y.tensor], dim))

    def reduce(self, x):
        dims = sorted(self.shuffled(range(len(x.shape)))[: self.random.randint(1, 2)])
        # Only in an input are a maximum's ties sure to be the same at either precision.
        kinds = {"max": torch.amax, "min": torch.amin} if x is self.values[0] else {}
        kind, function = self.random.choice([("sum", torch.sum), *kinds.items()])
        return self.view(f"reduce {kind}", x, f"over {dims}", function(x.tensor, dims))

    def cumsum(self, x):
        dim = self.random.randrange(len(x.shape))
        return self.emit(f"nn.cumsum {x.name} along {dim} : TYPE", x.tensor.cumsum(dim))

    def normalize(self, x):
        dim = self.random.randrange(len(x.shape))
        if self.random.random() < 0.5:
            return self.emit(f"nn.softmax {x.name} along {dim} : TYPE", x.tensor.softmax(dim))
        result = functional.layer_norm(x.tensor, x.shape[dim:], eps=0.5)
        return self.emit(f"nn.layer_norm {x.name} from {dim} epsilon 0.5 : TYPE", result)

    def cross_entropy(self, x):
        labels = self.input(x.shape[:-1], bound=x.shape[-1])
        losses = -x.tensor.log_softmax(-1).gather(-1, labels.tensor.unsqueeze(-1)).squeeze(-1)
        text = (
            f"nn.cross_entropy {x.name}, {labels.name} ignore 1 : {x.type}, {labels.type} -> TYPE"
        )
        return self.emit(text, losses * (labels.tensor != 1))

    def gather(self, x):
        dim = self.random.randrange(len(x.shape))
        indices = self.input([self.random.randint(1, 3), 2], bound=x.shape[dim])
        text = f"nn.gather {x.name}[{indices.name}] along {dim} : {x.type}, {indices.type} -> TYPE"
        return self.emit(text, x.tensor[(slice(None),) * dim + (indices.tensor,)])

    def dot(self, x):
        left = string.ascii_lowercase[: len(x.shape)]
        sizes = dict(zip(left, x.shape, strict=True))
        shared = [letter for letter in left if self.random.random() < 0.6]
        summed = [letter for letter in shared if self.random.random() < 0.7]
        kept = [letter for letter in left if letter not in summed]
        room = MOST_ELEMENTS // math.prod(sizes[letter] for letter in kept)
        sizes["z"] = min(room, self.random.choice(SIZES))
        right, result = ("".join(self.shuffled([*part, "z"])) for part in (shared, kept))
        y = self.input([sizes[letter] for letter in right])
        equation = f"{left},{right}->{result}"
        text = f'nn.dot "{equation}" {x.name}, {y.name} : {x.type}, {y.type} -> TYPE'
        # Squashed, so that later ops stay well conditioned.
        product = self.emit(text, torch.einsum(equation, x.tensor, y.tensor))
        scale = 1 / math.sqrt(math.prod(sizes[letter] for letter in summed))
        factor = self.emit(f"nn.fill {scale:.17e} : TYPE", torch.full_like(product.tensor, scale))
        return self.emit(f"nn.mul {product.name}, {factor.name} : TYPE", product.tensor * scale)

    def output(self, label, value):
        self.lines.append(f'nn.output "{label}" {value.name} : {value.type}')
        self.outputs[label] = value.tensor.detach().numpy()

    def finish(self):
        last, leaves = self.values[-1], list(self.leaves)
        seed = self.input(last.shape)
        self.output("last", last)
        self.output("other", self.random.choice(self.values))
        gradients = torch.autograd.grad(
            last.tensor, [leaf.tensor for leaf in leaves], seed.tensor, materialize_grads=True
        )
        names = ", ".join(f"%d{leaf.name[1:]}" for leaf in leaves)
        inputs = ", ".join(leaf.name for leaf in leaves)
        types = ", ".join(leaf.type for leaf in leaves)
        self.lines.append(
            f"{names} = nn.grad {last.name} seed {seed.name} : {last.type} wrt {inputs} : {types}"
        )
        for leaf, gradient in zip(leaves, gradients, strict=True):
            self.output(f"d{leaf.name[1:]}", Value(f"%d{leaf.name[1:]}", gradient, self.element))
