"""Random meshes, and random annotations for the statements of a Graph."""

import itertools
import math
import random
import re
from dataclasses import dataclass, field

# Compile time follows the number of ranks whose shapes differ, so large meshes are the fewest.
GRIDS = [*[[2], [2], [3], [2, 2]] * 3, [4], [1, 2], [3, 2], [2, 3], [2, 2, 2], [2, 1, 2]]
REDUCTIONS = ["sum", "sum", "avg", "max", "min", "prod"]


@dataclass
class Mesh:
    name: str
    axes: dict
    ranks: list

    def text(self):
        parts = [f"{axis}={size}" for axis, size in self.axes.items()]
        if self.ranks != list(range(len(self.ranks))):
            parts.append(f"ranks {self.ranks}")
        return f"{self.name} = #dist.mesh<{', '.join(parts)}>\n"

    def coordinates(self):
        for place in itertools.product(*map(range, self.axes.values())):
            yield dict(zip(self.axes, place, strict=True))


@dataclass
class Factor:
    """No `blocks` are the default ones."""

    size: int
    axes: list = field(default_factory=list)
    blocks: list | None = None

    def text(self):
        blocks = f"{{{', '.join(map(str, self.blocks))}}}" if self.blocks else ""
        return "*".join(self.axes) + blocks

    def held(self, mesh, coordinates):
        index, count = 0, 1
        for axis in self.axes:
            index, count = index * mesh.axes[axis] + coordinates[axis], count * mesh.axes[axis]
        if self.blocks:
            return self.blocks[index]
        length = math.ceil(self.size / count)
        return max(0, min(length, self.size - index * length))


@dataclass
class Sharding:
    """A dimension is a list of factors, or None if it is open."""

    mesh: Mesh
    dims: list
    partial: str = ""

    def __str__(self):
        partial = f", partial {self.partial}" if self.partial else ""
        return f"#dist.sharding<{self.mesh.name}, [{', '.join(map(dim_text, self.dims))}]{partial}>"

    def local_shape(self, coordinates):
        return tuple(math.prod(f.held(self.mesh, coordinates) for f in dim) for dim in self.dims)


def dim_text(factors):
    if factors is None:
        return "?"
    if len(factors) == 1:
        return factors[0].text() or "_"
    return f"({', '.join(f'{f.size}:{f.text()}' if f.axes else str(f.size) for f in factors)})"


class Unsharded:
    """The layout of one rank, with no annotations."""

    meshes = ()
    world_size = 1

    def header(self, attributes):
        return f"module attributes {{{attributes}}}"

    def source(self, value, text):
        return [f"{value.name} = {text} : {value.type}"]

    def op(self, value, text, movable):
        return [f"{value.name} = {text}"]


class Layout:
    """Draws annotations as it is asked for lines, so it serves for one text."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.meshes = []
        sizes = self.random.choice(GRIDS)
        self.world_size = math.prod(sizes)
        self.mesh = self.add_mesh(sizes, range(self.world_size))
        if self.chance(0.25):
            if self.chance(0.5):
                self.add_other_mesh(may_add_ranks=False)
            self.add_other_mesh(may_add_ranks=True)
        self.density = self.random.choice([0.05, 0.15, 0.3, 0.5])
        self.copies = itertools.count()

    def chance(self, probability):
        return self.random.random() < probability

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def add_mesh(self, sizes, ranks):
        ranks = self.shuffled(ranks) if self.chance(0.3) else list(ranks)
        axes = dict(zip("abc", sizes, strict=False))
        self.meshes.append(Mesh(f"#mesh{len(self.meshes)}", axes, ranks))
        return self.meshes[-1]

    def add_other_mesh(self, may_add_ranks):
        """Only the last may add ranks, so that none is left out if a mesh goes unused."""
        grids = [[1], [2], [2], [3], [2, 2]]
        sizes = self.random.choice(
            [grid for grid in grids if may_add_ranks or math.prod(grid) <= self.world_size]
        )
        count = math.prod(sizes)
        least = max(0, count - self.world_size)
        new = self.random.choice([least, least, self.random.randint(least, count * may_add_ranks)])
        old = self.random.sample(range(self.world_size), count - new)
        self.add_mesh(sizes, [*sorted(old), *range(self.world_size, self.world_size + new)])
        self.world_size += new

    def some_mesh(self):
        """Mostly the last one, as with the stages of a pipeline."""
        if self.chance(0.25):
            self.mesh = self.random.choice(self.meshes)
        return self.mesh

    def some_blocks(self, size, count):
        cuts = [0, *sorted(self.random.randint(0, size) for _ in range(count - 1)), size]
        return [end - begin for begin, end in itertools.pairwise(cuts)]

    def some_factor(self, mesh, size, free):
        axes = [
            free.pop() for _ in range(self.random.choice([1, self.random.randint(1, len(free))]))
        ]
        count = math.prod(mesh.axes[axis] for axis in axes)
        return Factor(size, axes, self.some_blocks(size, count) if self.chance(0.2) else None)

    def some_dim(self, mesh, size, free):
        """Takes the axes that it uses out of `free`."""
        if not free or self.chance(0.35):
            return [Factor(size)]
        divisors = [each for each in range(2, size) if size % each == 0]
        if not divisors or self.chance(0.7):
            return [self.some_factor(mesh, size, free)]
        outer = self.random.choice(divisors)
        inner = self.some_factor(mesh, size // outer, free)
        splits_both = free and self.chance(0.5)
        return [self.some_factor(mesh, outer, free) if splits_both else Factor(outer), inner]

    def some_sharding(self, value, may_be_partial=True):
        mesh = self.some_mesh()
        free, partial = self.shuffled(mesh.axes), ""
        if may_be_partial and value.is_float and self.chance(0.25):
            axes = [free.pop() for _ in range(self.random.randint(1, len(free)))]
            partial = f"{self.random.choice(REDUCTIONS)} {'*'.join(axes)}"
        dims = [None] * value.rank
        for dim in self.shuffled(range(value.rank)):
            dims[dim] = None if self.chance(0.15) else self.some_dim(mesh, value.shape[dim], free)
        return Sharding(mesh, dims, partial)

    def header(self, attributes):
        aliases = "".join(mesh.text() for mesh in self.meshes)
        return f"{aliases}module attributes {{dist.mesh = {self.meshes[0].name}, {attributes}}}"

    def new_name(self):
        return f"%c{next(self.copies)}"

    def _defined(self, value, text, marks):
        """Defines the value as `text`, and passes it through ops of the `dist` dialect."""
        names = [*(self.new_name() for _ in marks), value.name]
        lines = [f"{names[0]} = {text}"]
        for mark, (before, after) in zip(marks, itertools.pairwise(names), strict=True):
            sharding = self.some_sharding(value)
            lines.append(f"{after} = dist.{mark} {before} : {value.type} to {sharding}")
        return lines

    def source(self, value, text):
        if self.chance(0.7):
            text += f" {{dist.sharding = {self.some_sharding(value, may_be_partial=False)}}}"
        return [f"{value.name} = {text} : {value.type}"]

    def op(self, value, text, movable):
        lines = []
        for operand in movable:
            if self.chance(self.density / 3):
                copy, sharding = self.new_name(), self.some_sharding(operand)
                lines.append(f"{copy} = dist.reshard {operand.name} : {operand.type} to {sharding}")
                text = re.sub(rf"{operand.name}\b", copy, text)
        marks = []
        if self.chance(self.density):
            marks = self.random.choice([["shard"], ["reshard"]] * 3 + [["shard", "reshard"]])
        return lines + self._defined(value, text, marks)


class StagedLayout(Layout):
    """Has one mesh, with an axis `pp` that no annotation uses."""

    def __init__(self, seed, stages):
        self.random = random.Random(seed)
        axes = dict(zip("ab", self.random.choice([[1], [2], [2], [3], [2, 2]]), strict=False))
        self.world_size = stages * math.prod(axes.values())
        self.mesh = Mesh("#mesh0", axes, list(range(self.world_size)))
        self.meshes = [self.mesh]
        self.whole = Mesh("#mesh0", dict(self.shuffled([("pp", stages), *axes.items()])), [])
        self.density = self.random.choice([0.05, 0.15, 0.3])
        self.copies = itertools.count()

    def header(self, attributes):
        return super().header(attributes).replace(self.mesh.text(), self.whole.text())
