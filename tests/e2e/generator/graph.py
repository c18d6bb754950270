"""A program that is built as MLIR text and in PyTorch side by side, with no layout yet."""

import math
import random
import re
from dataclasses import dataclass, field

import numpy as np
import torch

import draws

VALUE_NAME = re.compile(r"%v\d+\b")


def type_text(shape, element):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


@dataclass(eq=False)
class Value:
    name: str
    tensor: torch.Tensor
    element: str
    # The values from which gradients can come to this one, by name.
    ancestors: dict = field(default_factory=dict, repr=False)
    # How many times something has been differentiated to get it.
    order: int = 0

    @property
    def shape(self):
        return list(self.tensor.shape)

    @property
    def rank(self):
        return self.tensor.dim()

    @property
    def size(self):
        return self.tensor.numel()

    @property
    def type(self):
        return type_text(self.shape, self.element)

    @property
    def is_float(self):
        return self.element.startswith("f")


@dataclass(frozen=True)
class Scale:
    sizes: tuple
    most_elements: int


class Graph:
    """`statements` are functions from a layout to lines. PyTorch computes in float64."""

    def __init__(self, seed, element, scale, trains):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.seed, self.element, self.scale, self.trains = seed, element, scale, trains
        self.parts, self.statements, self.values = [], [], {}
        self.inputs, self.outputs, self.leaves, self.parameters = {}, {}, [], []

    def chance(self, probability):
        return self.random.random() < probability

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def some_size(self, beside=1):
        """One that a tensor of `beside` elements has room for."""
        room = max(1, self.scale.most_elements // max(1, beside))
        return self.random.choice([size for size in self.scale.sizes if size <= room])

    def some_shape(self):
        shape = []
        for _ in range(self.random.randint(1, 3)):
            shape.append(self.some_size(4 * math.prod(shape)))
        return shape

    def some_dim(self, x):
        return self.random.randrange(x.rank)

    def declare(self, tensor, operands=(), element=None, order=0):
        """A value that no statement defines yet. In PyTorch it is a variable of its own."""
        value = Value(f"%v{len(self.values)}", tensor, element or self.element)
        value.order = order + max((operand.order for operand in operands), default=0)
        if value.is_float:
            value.tensor = tensor.clone().requires_grad_()
            for operand in operands:
                if operand.is_float:
                    value.ancestors |= {**operand.ancestors, operand.name: operand}
        self.values[value.name] = value
        return value

    def operands_in(self, text):
        return [self.values[name] for name in dict.fromkeys(VALUE_NAME.findall(text))]

    def emit(self, text, tensor, element=None, order=0):
        """`text` has TYPE where the result's type goes. A derivative adds to the `order`."""
        operands = self.operands_in(text)
        value = self.declare(tensor, operands, element, order)
        text = text.replace("TYPE", value.type)
        # A derivative is by the very value that it names, so that is not swapped for a copy.
        movable = [] if order else operands
        self.statements.append(lambda layout: layout.op(value, text, movable))
        return value

    def apply(self, name, tensor, *operands, attributes="", element=None):
        """An op that lists its operands' types and its result's."""
        names, types = (", ".join(getattr(x, part) for x in operands) for part in ("name", "type"))
        return self.emit(f"nn.{name} {names} {attributes} : {types} -> TYPE", tensor, element)

    def elementwise(self, name, tensor, *operands, attributes=""):
        """An op that lists only its result's type."""
        names = ", ".join(x.name for x in operands)
        return self.emit(f"nn.{name} {names} {attributes} : TYPE", tensor)

    def fill(self, like, number):
        number = float(np.float32(number))
        value = self.declare(torch.full_like(like.tensor.detach(), number))
        text = f"nn.fill {number:.17e} : {value.type}"
        self.statements.append(lambda layout: layout.op(value, text, []))
        return value

    def add(self, x, y):
        y = y if isinstance(y, Value) else self.fill(x, y)
        return self.elementwise("add", x.tensor + y.tensor, x, y)

    def mul(self, x, y):
        y = y if isinstance(y, Value) else self.fill(x, y)
        return self.elementwise("mul", x.tensor * y.tensor, x, y)

    def reshape(self, x, shape):
        return x if x.shape == list(shape) else self.apply("reshape", x.tensor.reshape(shape), x)

    def tamed(self, x):
        """Scaled down if need be, so that later ops stay well conditioned."""
        largest = x.tensor.abs().max().item()
        return self.mul(x, 2 / largest) if largest > 4 else x

    def untied(self, x):
        """With noise, so that rounding decides no comparison."""
        return self.add(x, self.floats(x.shape))

    def _rounded(self, tensor):
        return tensor.float() if self.element == "f32" else tensor

    def _source(self, text, tensor, element=None):
        value = self.declare(tensor, element=element)
        self.statements.append(lambda layout: layout.source(value, text))
        return value

    def data(self, tensor):
        """An input by which nothing is differentiated at the end."""
        label = f"x{len(self.inputs)}"
        if not tensor.is_floating_point():
            self.inputs[label] = tensor.numpy()
            return self._source(f'nn.input "{label}"', tensor, "i64")
        self.inputs[label] = self._rounded(tensor).numpy()
        return self._source(f'nn.input "{label}"', self._rounded(tensor).double())

    def noise(self, shape):
        return torch.randn(shape, generator=self.generator, dtype=torch.float64)

    def parameter(self, shape):
        label = f"w{len(self.parameters)}"
        first = torch.tensor(draws.normal(shape, label, draws.INITIAL_STEP, self.seed))
        text = f'nn.parameter "{label}" init(#nn.draw<normal 0, 1>)'
        self.parameters.append(self._source(text, self._rounded(first).double()))
        return self.parameters[-1]

    def floats(self, shape):
        """An input or a parameter, whose gradient may be compared."""
        is_parameter = self.chance(0.7 if self.trains else 0.4)
        self.leaves.append(self.parameter(shape) if is_parameter else self.data(self.noise(shape)))
        return self.leaves[-1]

    def indices(self, shape, bound):
        return self.data(torch.randint(bound, shape, generator=self.generator))

    def like(self, x):
        """An earlier value of the same type if there is one, so that the graph is not a chain."""
        others = [y for y in x.ancestors.values() if y.type == x.type and y.tensor.isfinite().all()]
        return self.random.choice(others) if others and self.chance(0.7) else self.floats(x.shape)

    def line(self, text):
        self.statements.append(lambda _: [text])

    def output(self, label, name, tensor):
        if label in self.outputs:
            return
        self.line(f'nn.output "{label}" {name} : {type_text(tensor.shape, self.element)}')
        self.outputs[label] = tensor.numpy(force=True)

    def start_part(self):
        """What follows shares nothing with what came before, so it is a program by itself too."""
        self.statements, self.leaves = [], []
        self.parts.append(self.statements)

    def texts(self, layout):
        """The whole program, and then each of its parts alone, with the same annotations."""
        header = layout.header(f"nn.seed = {self.seed}")
        bodies = [
            "".join(f"  {line}\n" for statement in part for line in statement(layout))
            for part in self.parts
        ]
        return [
            f"{header} {{\nfunc.func @main() {{\n{body}  return\n}}\n}}\n"
            for body in ("".join(bodies), *bodies)
        ]
