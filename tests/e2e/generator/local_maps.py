"""Steps whose layouts are a dist.local_map, with a body whose global meaning is known."""

import math
from dataclasses import dataclass

import torch

from generator.graph import type_text
from generator.layouts import Factor, Sharding


@dataclass
class Piece:
    name: str
    shape: list
    element: str

    @property
    def type(self):
        return type_text(self.shape, self.element)


class Body:
    """What a rank does, as one of `members` along `axis`. With no axis it holds everything."""

    def __init__(self, prefix, axis=None, members=1):
        self.prefix, self.axis, self.members, self.lines = prefix, axis, members, []

    def emit(self, text, shape, element):
        piece = Piece(f"{self.prefix}_{len(self.lines)}", list(shape), element)
        self.lines.append(f"{piece.name} = {text.replace('TYPE', piece.type)}")
        return piece

    def elementwise(self, name, x, y=None, attributes=""):
        if isinstance(y, int | float):
            y = self.emit(f"nn.fill {y} : TYPE", x.shape, x.element)
        names = f"{x.name}, {y.name}" if y else x.name
        return self.emit(f"nn.{name} {names} {attributes} : TYPE", x.shape, x.element)

    def change(self, name, x, attributes, shape, element=None):
        return self.emit(
            f"{name} {x.name} {attributes} : {x.type} -> TYPE", shape, element or x.element
        )

    def collective(self, name, x, attributes, sizes=None):
        """`sizes` has the result's sizes that differ from the operand's, by dimension."""
        if not self.axis:
            return x
        shape = [(sizes or {}).get(dim, size) for dim, size in enumerate(x.shape)]
        return self.change(f"dist.group_{name}", x, f'{attributes} over "{self.axis}"', shape)

    def reduce(self, kind, x, dim):
        return self.change(f"nn.reduce {kind}", x, f"over [{dim}]", without(x.shape, dim))


def without(items, dim):
    return [*items[:dim], *items[dim + 1 :]]


class Region:
    """A function of a tensor that is split along `dim`, and whole along `other` if that is set."""

    other = None
    takes_any_blocks = True

    def __init__(self, g, x):
        self.shape, self.dim = x.shape, g.some_dim(x)

    def fits(self, members):
        return True

    def expected(self, x):
        return x

    def build(self, body, x):
        return x

    def result(self, dims, axis):
        """The result's layout, from the operand's, and how it is partial."""
        return dims, ""


class Total(Region):
    def __init__(self, g, x):
        super().__init__(g, x)
        self.kind = g.random.choice(["sum", "avg", "max", "min", "prod"])
        self.is_left_partial = g.chance(0.5)

    def expected(self, x):
        if self.kind == "prod":
            return (x * 0.125 + 1).prod(self.dim)
        return {"max": torch.amax, "min": torch.amin}.get(self.kind, torch.sum)(x, self.dim)

    def build(self, body, x):
        if self.kind == "prod":
            x = body.elementwise("add", body.elementwise("mul", x, 0.125), 1)
        if self.kind == "avg":
            x = body.elementwise("mul", x, body.members)
        total = body.reduce(self.kind.replace("avg", "sum"), x, self.dim)
        return (
            total if self.is_left_partial else body.collective("reduce", total, f"by {self.kind}")
        )

    def result(self, dims, axis):
        return without(dims, self.dim), f"{self.kind} {axis}" if self.is_left_partial else ""


class Gathered(Region):
    def expected(self, x):
        return x.cumsum(self.dim)

    def build(self, body, x):
        whole = body.collective("gather", x, f"along {self.dim}", {self.dim: self.shape[self.dim]})
        return body.elementwise("cumsum", whole, attributes=f"along {self.dim}")

    def result(self, dims, axis):
        return [*dims[: self.dim], [Factor(self.shape[self.dim])], *dims[self.dim + 1 :]], ""


class Dealt(Region):
    """Ends with the split on `other`."""

    def __init__(self, g, x):
        self.shape = x.shape
        self.other, self.dim = sorted(g.shuffled(range(x.rank)), key=lambda d: x.shape[d] % 2)[:2]

    def fits(self, members):
        return self.shape[self.other] % members == 0

    def result(self, dims, axis):
        dims = list(dims)
        dims[self.dim] = [Factor(self.shape[self.dim])]
        dims[self.other] = [Factor(self.shape[self.other], [axis])]
        return dims, ""


class Exchanged(Dealt):
    def expected(self, x):
        return x.cumsum(self.dim)

    def build(self, body, x):
        sizes = {self.dim: self.shape[self.dim], self.other: x.shape[self.other] // body.members}
        moved = body.collective("exchange", x, f"split {self.other} join {self.dim}", sizes)
        return body.elementwise("cumsum", moved, attributes=f"along {self.dim}")


class Scattered(Dealt):
    def expected(self, x):
        return x.sum(self.dim)

    def build(self, body, x):
        total, along = body.reduce("sum", x, self.dim), self.other - (self.other > self.dim)
        sizes = {along: total.shape[along] // body.members}
        return body.collective("scatter", total, f"along {along}", sizes)

    def result(self, dims, axis):
        return without(super().result(dims, axis)[0], self.dim), ""


class Shifted(Region):
    takes_any_blocks = False

    def __init__(self, g, x):
        super().__init__(g, x)
        size = self.shape[self.dim]
        parts = g.random.choice([n for n in (2, 3, 4) if size % n == 0] or [1])
        self.shift = g.random.choice([-1, 1]) * size // parts

    def fits(self, members):
        size = self.shape[self.dim]
        return size % members == 0 and self.shift % (size // members) == 0

    def expected(self, x):
        return x.roll(self.shift, self.dim)

    def build(self, body, x):
        if not body.axis:
            return body.elementwise("roll", x, attributes=f"by {self.shift} along {self.dim}")
        return body.collective("shift", x, f"by {self.shift // x.shape[self.dim]}")


class Positioned(Region):
    takes_any_blocks = False

    def expected(self, x):
        trailing = [1] * (x.dim() - self.dim - 1)
        return x * torch.arange(self.shape[self.dim]).reshape(-1, *trailing)

    def build(self, body, x):
        places = body.emit("nn.iota : TYPE", [x.shape[self.dim]], "i64")
        if body.axis:
            member = body.emit(f'dist.coordinate "{body.axis}" : TYPE', [], "i64")
            start = body.elementwise("mul", member, math.ceil(self.shape[self.dim] / body.members))
            start = body.change("nn.broadcast", start, "[]", places.shape)
            places = body.elementwise("add", places, start)
        places = body.change("nn.convert", places, "", places.shape, x.element)
        return body.elementwise("mul", x, body.change("nn.broadcast", places, [self.dim], x.shape))


def build_body(region, body, x, weight):
    """Every region starts with a replicated weight, whose gradient must be summed."""
    spread = body.change("nn.broadcast", weight, "[]", x.shape)
    return region.build(body, body.elementwise("mul", body.elementwise("sin", x), spread))


def some_split(layout, region, mesh, axis):
    free = layout.shuffled([each for each in mesh.axes if each != axis])
    dims = [[Factor(size)] for size in region.shape]
    for dim in layout.shuffled(range(len(dims))):
        if dim not in (region.dim, region.other):
            dims[dim] = layout.some_dim(mesh, region.shape[dim], free)
    split = dims[region.dim][0]
    split.axes = [axis]
    if region.takes_any_blocks and layout.chance(0.2):
        split.blocks = layout.some_blocks(split.size, mesh.axes[axis])
    return Sharding(mesh, dims)


def local_map_lines(layout, region, result, x, weight):
    mesh = layout.some_mesh() if layout.meshes else None
    axes = [axis for axis, members in mesh.axes.items() if region.fits(members)] if mesh else []
    if not axes:
        body = Body(result.name)
        whole = build_body(region, body, x, weight)
        return [
            *body.lines,
            f"{result.name} = nn.reshape {whole.name} : {whole.type} -> {result.type}",
        ]

    axis = layout.random.choice(axes)
    split = some_split(layout, region, mesh, axis)
    shardings = {x: split, weight: Sharding(mesh, [])}
    declared = f"in [{', '.join(map(str, shardings.values()))}]"
    declared = layout.random.choice(["", declared, f"{declared} reshard_inputs"])
    lines, names = [], [x.name, weight.name]
    if "reshard_inputs" not in declared:
        names = [layout.new_name() for _ in names]
        for name, (value, sharding) in zip(names, shardings.items(), strict=True):
            lines.append(f"{name} = dist.reshard {value.name} : {value.type} to {sharding}")

    bodies = []
    for shape in dict.fromkeys(split.local_shape(place) for place in mesh.coordinates()):
        body = Body(result.name, axis, mesh.axes[axis])
        mine, scalar = Piece("%mine", list(shape), x.element), Piece("%scalar", [], x.element)
        piece = build_body(region, body, mine, scalar)
        statements = [*body.lines, f"dist.yield {piece.name} : {piece.type}"]
        bodies.append(
            f"{{\n  ^piece(%mine: {mine.type}, %scalar: {scalar.type}):\n    "
            + "\n    ".join(statements)
            + "\n  }"
        )
    out = Sharding(mesh, *region.result(split.dims, axis))
    return [
        *lines,
        f"{result.name} = dist.local_map {', '.join(names)} : {x.type}, {weight.type} {declared} "
        f"out [{out}] -> {result.type} {', '.join(bodies)}",
    ]


def local_map(g, x):
    if not x.rank:
        return None
    kinds = [Region, Total, Total, Total, Gathered, Shifted, Positioned]
    region = g.random.choice(kinds + [Exchanged, Scattered] * (x.rank > 1))(g, x)
    if isinstance(region, Total) and region.kind in ("max", "min"):
        x = g.untied(x)
    weight = g.floats([])
    result = g.declare(region.expected(x.tensor.sin() * weight.tensor), [x, weight])
    g.statements.append(lambda layout: local_map_lines(layout, region, result, x, weight))
    return result


STEPS = [local_map] * 4
