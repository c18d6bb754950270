"""Programs that reshard a tensor in many ways, and show what every rank then holds."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

TYPES = {"f32": np.float32, "f64": np.float64, "i64": np.int64, "i8": np.int8, "i1": np.bool_}
REDUCERS = {"sum": np.sum, "max": np.max, "min": np.min, "prod": np.prod}


@dataclass(frozen=True)
class Mesh:
    sizes: tuple
    ranks: tuple = ()

    @property
    def axes(self):
        return "xyz"[: len(self.sizes)]

    def extent(self, axes):
        return math.prod(self.sizes[self.axes.index(axis)] for axis in axes)

    def __str__(self):
        entries = [f"{axis}={size}" for axis, size in zip(self.axes, self.sizes, strict=True)]
        return ", ".join(entries + ([f"ranks {list(self.ranks)}"] if self.ranks else []))


@dataclass(frozen=True)
class Sharding:
    mesh: Mesh
    dims: tuple
    partial: str = ""
    kind: str = "sum"

    @property
    def replicas(self):
        """The axes that split nothing."""
        return "".join(axis for axis in self.mesh.axes if axis not in "".join(self.dims))

    def stacked(self, axes):
        """With a leading dimension that has an index per coordinate over `axes`."""
        return Sharding(self.mesh, ("*".join(axes), *self.dims))

    def __str__(self):
        partial = f", partial {self.kind} {'*'.join(self.partial)}" if self.partial else ""
        return f"#dist.sharding<#dist.mesh<{self.mesh}>, [{', '.join(self.dims)}]{partial}>"


def plain_shardings(mesh, rank):
    """Each axis is unused, a partial sum, or on any dimension, in any order."""
    for places in itertools.product(range(rank + 2), repeat=len(mesh.axes)):
        on = [
            [axis for axis, place in zip(mesh.axes, places, strict=True) if place == wanted]
            for wanted in range(rank + 1)
        ]
        for orders in itertools.product(*map(itertools.permutations, on[:rank])):
            dims = tuple("*".join(axes) or "_" for axes in orders)
            yield Sharding(mesh, dims, "".join(on[rank]))


def unusual_shardings(mesh, shape):
    """Explicit and empty blocks, strides and other reductions. The last size is a multiple of 6."""
    first, last = mesh.axes[0], mesh.axes[-1]
    other = last if last != first else ""
    whole = Sharding(mesh, ("_",) * len(shape))
    rest = whole.dims[1:]
    rows, columns = shape[0], shape[-1]
    lopsided = ", ".join(map(str, [1, *[0] * (mesh.sizes[0] - 2), rows - 1]))
    lonely = ", ".join(map(str, [*[0] * (mesh.sizes[-1] - 1), columns]))
    yield Sharding(mesh, (f"{first}{{{lopsided}}}", *rest))
    yield Sharding(mesh, (*rest, f"{last}{{{lonely}}}"), first if other else "")
    yield Sharding(mesh, (*rest, f"(3, {columns // 3}:{last})"))
    yield Sharding(mesh, (*rest, f"(2, {columns // 2}:{first})"), other)
    if other:
        yield Sharding(mesh, (*rest, f"(3:{last}, {columns // 3}:{first})"))
        yield Sharding(mesh, (first, *rest), last, "avg")
        yield Sharding(mesh, (*rest, last), first, "max")
    for kind in ("avg", "max", "min", "prod"):
        yield replace(whole, partial=mesh.axes, kind=kind)


def all_shardings(mesh, shape):
    unusual = unusual_shardings(mesh, shape) if shape and min(mesh.sizes) > 1 else ()
    return [*plain_shardings(mesh, len(shape)), *unusual]


class ReshardProgram:
    """Takes a tensor from the first sharding of each pair to the second.

    An output stacks the replicas, so that each rank's copy is seen. A partial result is reduced.
    """

    def __init__(self, shape, pairs, element="f32"):
        self.shape = shape
        self.element = element
        self.inputs = {}
        self.expected = {}
        self._lines = []
        self._random = np.random.default_rng(0)
        sources = {source: None for source, _ in pairs}
        sources = {source: self._source(source) for source in sources}
        for source, target in pairs:
            name, value = sources[source]
            self._observe(f"{source} to {target}", self._reshard(name, target), target, value)

    @property
    def text(self):
        return "\n".join(["func.func @main() {", *self._lines, "return", "}"])

    def check(self, outputs):
        assert set(outputs) == set(self.expected)
        for name, (pair, value) in self.expected.items():
            assert outputs[name].shape == value.shape, pair
            np.testing.assert_allclose(outputs[name], value, rtol=1e-5, atol=1e-5, err_msg=pair)

    def _type(self, *lead):
        return f"tensor<{'x'.join(map(str, [*lead, *self.shape, self.element]))}>"

    def _op(self, text):
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {text}")
        return name

    def _reshard(self, name, target):
        return self._op(f"dist.reshard {name} : {self._type()} to {target}")

    def _input(self, sharding, *lead):
        shape = (*lead, *self.shape)
        if self.element.startswith("f"):
            value = self._random.uniform(0.5, 2, shape) * self._random.choice([-1, 1], shape)
        else:
            value = self._random.integers(-2, 3, shape) * (1 if lead else 63)
        label = f"in{len(self.inputs)}"
        self.inputs[label] = np.asarray(value).astype(TYPES[self.element])
        text = f'nn.input "{label}" {{dist.sharding = {sharding}}} : {self._type(*lead)}'
        return self._op(text), self.inputs[label]

    def _source(self, sharding):
        if not sharding.partial:
            return self._input(sharding)
        count = sharding.mesh.extent(sharding.partial)
        name, addends = self._input(sharding.stacked(sharding.partial), count)
        made = replace(sharding, kind="sum") if sharding.kind == "avg" else sharding
        name = self._op(
            f"nn.reduce {made.kind} {name} over [0] {{dist.sharding = {made}}}"
            f" : {self._type(count)} -> {self._type()}"
        )
        value = REDUCERS[made.kind](addends, axis=0)
        return (name if made == sharding else self._reshard(name, sharding)), value

    def _observe(self, pair, name, sharding, value):
        if sharding.partial:
            name = self._reshard(name, replace(sharding, partial=""))
        lead = [sharding.mesh.extent(sharding.replicas)] if sharding.replicas else []
        if lead:
            name = self._op(
                f"nn.broadcast {name} {list(range(1, len(self.shape) + 1))}"
                f" {{dist.sharding = {sharding.stacked(sharding.replicas)}}}"
                f" : {self._type()} -> {self._type(*lead)}"
            )
        label = f"out{len(self.expected)}"
        self._lines.append(f'nn.output "{label}" {name} : {self._type(*lead)}')
        self.expected[label] = pair, np.broadcast_to(value, (*lead, *self.shape))
