"""Programs for one rank that reach each kind of GPU kernel, at sizes beyond a warp and a block."""

import torch
from torch.nn import functional

from generator.graph import Value


class KernelProgram:
    """Has `text`, its `inputs`, and the `outputs` that PyTorch gives in float64."""

    def __init__(self, name, element):
        self.element = element
        self.generator = torch.Generator().manual_seed(0)
        self.lines, self.inputs, self.outputs = [], {}, {}
        BUILDERS[name](self)
        body = "\n".join(f"  {line}" for line in self.lines)
        self.text = f"func.func @main() {{\n{body}\n  return\n}}\n"

    def emit(self, text, tensor, element=None):
        """`text` has TYPE where the result's type goes."""
        value = Value(f"%v{len(self.lines)}", tensor, element or self.element)
        self.lines.append(f"{value.name} = {text.replace('TYPE', value.type)}")
        return value

    def input(self, data, element=None):
        label = f"x{len(self.inputs)}"
        self.inputs[label] = data.numpy()
        tensor = data.double() if data.is_floating_point() else data
        return self.emit(f'nn.input "{label}" : TYPE', tensor, element)

    def floats(self, *shape, low=-1.0, high=1.0):
        data = low + (high - low) * torch.rand(shape, generator=self.generator, dtype=torch.float64)
        return self.input(data.float() if self.element == "f32" else data)

    def integers(self, *shape, low=0, high, bits=64):
        data = torch.randint(low, high, shape, generator=self.generator)
        return self.input(data.to(getattr(torch, f"int{bits}")), f"i{bits}")

    def binary(self, name, a, b, keep=False):
        add = self.output if keep else self.emit
        return add(f"nn.{name} {a.name}, {b.name} : TYPE", getattr(torch, name)(a.tensor, b.tensor))

    def reduce(self, kind, x, dim, keep=True):
        add = self.output if keep else self.emit
        tensor = getattr(x.tensor, kind if kind == "sum" else f"a{kind}")(dim)
        return add(f"nn.reduce {kind} {x.name} over [{dim}] : {x.type} -> TYPE", tensor)

    def repeat(self, vector, dim, like):
        """A matrix in which `vector` runs along `dim`."""
        text = f"nn.broadcast {vector.name} [{dim}] : {vector.type} -> TYPE"
        return self.emit(text, vector.tensor.unsqueeze(1 - dim).expand(like.shape))

    def dot(self, equation, a, b, keep=True):
        text = f'nn.dot "{equation}" {a.name}, {b.name} : {a.type}, {b.type} -> TYPE'
        return (self.output if keep else self.emit)(
            text, torch.einsum(equation, a.tensor, b.tensor)
        )

    def output(self, text, tensor, element=None):
        value = self.emit(text, tensor, element)
        label = f"{text.split()[0].removeprefix('nn.')}_{value.name[1:]}"
        self.lines.append(f'nn.output "{label}" {value.name} : {value.type}')
        self.outputs[label] = tensor.numpy()
        return value


def maths(p):
    """The large arguments of sin and cos take libdevice's slow paths."""
    angles = [(-7, 7), (-1e18, 1e18)]
    ranges = {"sin": angles, "cos": angles, "exp": [(-3, 3), (70, 71)], "floor": [(-9, 9)]}
    ranges |= {name: [(-6, 6)] for name in ("tanh", "erf", "sigmoid", "atan")}
    ranges |= {name: [(1e-3, 50)] for name in ("log", "log1p", "sqrt", "rsqrt")}
    for name, bounds in ranges.items():
        for low, high in bounds:
            x = p.floats(77, low=low, high=high)
            p.output(f"nn.{name} {x.name} : TYPE", getattr(torch, name)(x.tensor))
    base, exponent = p.floats(77, low=0.5, high=3), p.floats(77, low=-3, high=3)
    p.output(f"nn.pow {base.name}, {exponent.name} : TYPE", base.tensor**exponent.tensor)


def rows(p):
    for count, length in ((70, 3), (9, 100), (5, 384), (3, 1025), (2, 9000)):
        x = p.floats(count, length, low=-4, high=4)
        p.output(f"nn.softmax {x.name} along 1 : TYPE", x.tensor.softmax(1))
        normed = functional.layer_norm(x.tensor, [length], eps=0.5)
        p.output(f"nn.layer_norm {x.name} from 1 epsilon 0.5 : TYPE", normed)
        p.output(f"nn.reduce max {x.name} over [1] : {x.type} -> TYPE", x.tensor.amax(1))


def columns(p):
    for shape, dims in (
        ((1000, 36), [0]),
        ((7, 1031), [0]),
        ((3, 300, 5), [1]),
        ((40, 6, 50), [0, 2]),
        ((301, 233), [0, 1]),
    ):
        x = p.floats(*shape)
        p.output(f"nn.reduce sum {x.name} over {dims} : {x.type} -> TYPE", x.tensor.sum(dims))
        p.output(f"nn.reduce min {x.name} over {dims} : {x.type} -> TYPE", x.tensor.amin(dims))


def sums(p):
    """Columns are summed by the kernel that makes them: a map, or one that reduces rows."""
    for shape in ((1040, 12), (1056, 33), (1040, 261), (90, 20)):
        x, y = p.floats(*shape), p.floats(*shape)
        p.reduce("sum", p.binary("mul", x, y), 0)
        centred = p.binary("sub", x, p.repeat(p.reduce("sum", y, 1, keep=False), 0, x), keep=True)
        p.reduce("sum", centred, 0)
        p.reduce("max", x, 0)
    for shape in ((1040, 12), (77, 9)):
        product = p.binary("mul", p.floats(*shape), p.floats(*shape), keep=True)
        p.reduce("sum", product, 0)
        p.reduce("min", product, 0)
    # Scatters that add to another tensor: in place, and to one that is still needed.
    for in_place in (True, False):
        table, ids, x = p.floats(50, 36), p.integers(70, high=50), p.floats(70, 36)
        if in_place:
            table = p.dot("mk,kn->mn", table, p.floats(36, 36), keep=False)
        text = f"nn.scatter_add {x.name} at {ids.name} along 0 : {x.type}, {ids.type} -> TYPE"
        hits = p.emit(text, torch.zeros_like(table.tensor).index_add(0, ids.tensor, x.tensor))
        p.reduce("max", p.binary("add", hits, table, keep=not in_place), 1)


def odd_rows(p):
    """Products whose rows are padded, and each kind of op that may follow."""
    for rows, classes in ((9, 259), (2, 16387)):
        x, w = p.floats(rows, 8), p.floats(classes, 8)
        y = p.dot("mk,nk->mn", x, w, keep=False)
        y = p.binary("mul", y, p.repeat(p.floats(classes), 1, y))
        chances = p.emit(f"nn.softmax {y.name} along 1 : TYPE", y.tensor.softmax(1))
        p.dot("mn,nk->mk", chances, w)
        p.dot("mn,mk->nk", chances, x)
        p.reduce("sum", chances, 0)
        p.reduce("min", chances, 1)
        p.binary("add", y, p.floats(rows, classes), keep=True)
    y, bias = p.dot("mk,nk->mn", p.floats(5, 8), p.floats(263, 8), keep=False), p.floats(263)
    p.binary("add", y, p.repeat(bias, 1, y), keep=True)


def transposes(p):
    for shape, order in (
        ((64, 96), [1, 0]),
        ((67, 131), [1, 0]),
        ((3, 33, 40), [0, 2, 1]),
        ((35, 4, 36), [2, 1, 0]),
        ((9, 5, 8), [1, 0, 2]),
    ):
        x = p.floats(*shape)
        p.output(f"nn.transpose {x.name} {order} : {x.type} -> TYPE", x.tensor.permute(order))


def indexing(p):
    for length, width, count in ((50, 36, 300), (7, 301, 40), (600, 1, 90), (30, 128, 75)):
        table, ids = p.floats(length, width), p.integers(count, high=length)
        text = f"nn.gather {table.name}[{ids.name}] along 0 : {table.type}, {ids.type} -> TYPE"
        x = p.output(text, table.tensor[ids.tensor])
        text = f"nn.scatter_add {x.name} at {ids.name} along 0 : {x.type}, {ids.type} -> TYPE"
        p.output(text, torch.zeros_like(table.tensor).index_add(0, ids.tensor, x.tensor))
        for dim in (0, 1):
            p.output(f"nn.cumsum {table.name} along {dim} : TYPE", table.tensor.cumsum(dim))


def matmuls(p):
    for name, activation in (
        ("relu", torch.relu),
        ("gelu", functional.gelu),
        ("gelu_tanh", lambda x: functional.gelu(x, approximate="tanh")),
    ):
        y, bias = p.dot("mk,nk->mn", p.floats(37, 20), p.floats(44, 20), keep=False), p.floats(44)
        y = p.binary("add", y, p.repeat(bias, 1, y))
        p.output(f"nn.{name} {y.name} : TYPE", activation(y.tensor))
    p.dot("km,kn->mn", p.floats(70, 33), p.floats(70, 17))
    p.dot("bmhk,bnhk->bhmn", p.floats(2, 19, 3, 18), p.floats(2, 21, 3, 18))


def integers(p):
    for bits in (8, 16, 32, 64):
        element = f"i{bits}"
        a = p.integers(5, 68, low=-99, high=99, bits=bits)
        b = p.integers(5, 68, low=1, high=9, bits=bits)
        quotient = torch.div(a.tensor, b.tensor, rounding_mode="trunc")
        p.output(f"nn.div {a.name}, {b.name} : TYPE", quotient, element)
        p.output(f"nn.mul {a.name}, {b.name} : TYPE", a.tensor * b.tensor, element)
        p.output(f"nn.compare lt {a.name}, {b.name} : {a.type}", a.tensor < b.tensor, "i1")
        p.output(f"nn.reduce max {a.name} over [1] : {a.type} -> TYPE", a.tensor.amax(1), element)
        p.output(f"nn.convert {a.name} : {a.type} -> TYPE", a.tensor.double())
        x = p.floats(67, low=-99, high=99)
        p.output(f"nn.convert {x.name} : {x.type} -> TYPE", x.tensor.trunc(), element)


BUILDERS = {
    builder.__name__: builder
    for builder in (maths, rows, columns, sums, odd_rows, transposes, indexing, matmuls, integers)
}
