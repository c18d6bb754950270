"""Programs of convolutions and pools with two orders of derivatives, and PyTorch's results."""

import math
import random
from dataclasses import dataclass

import torch
from torch.nn import functional

from generator.graph import type_text

CONVOLUTIONS = ("conv", "conv_transpose", "conv_weight")
POOLS = ("window_sum", "window_spread", "window_pick", "window_place")


@dataclass
class Problem:
    """`wide` and `narrow` are spatial sizes. `specs` shard the operands, as "a, _, b" does."""

    op: str
    wide: list[int]
    narrow: list[int]
    window: list[int]
    strides: list[int]
    dilations: list[int]
    padding: list[int]
    batch: int = 2
    groups: int = 1
    inputs: int = 2
    outputs: int = 3
    specs: tuple[str, ...] = ()

    def shape(self, role):
        channels = self.groups * (self.outputs if self.op in CONVOLUTIONS else self.inputs)
        return {
            "x": [self.batch, self.groups * self.inputs, *self.wide],
            "w": [channels, self.inputs, *self.window],
            "y": [self.batch, channels, *self.narrow],
        }[role]

    @property
    def attributes(self):
        text = f"strides {self.strides} dilations {self.dilations} padding {self.padding}"
        return text if self.op in CONVOLUTIONS else f"window {self.window} {text}"

    def covered(self, x, filler=0.0):
        """What the windows cover of `x`, from the first one's start to the last one's end."""
        for dim, (count, size, stride, dilation, padding) in enumerate(
            zip(self.narrow, self.window, self.strides, self.dilations, self.padding, strict=True),
            start=2,
        ):
            positions = torch.arange((count - 1) * stride + (size - 1) * dilation + 1) - padding
            kept = positions.clamp(0, x.shape[dim] - 1)
            inside = (kept == positions).view(-1, *[1] * (x.dim() - dim - 1))
            x = x.index_select(dim, kept).where(inside, filler)
        return x

    def conv(self, x, w, groups=None):
        function = getattr(functional, f"conv{len(self.wide)}d")
        return function(
            self.covered(x), w, None, self.strides, 0, self.dilations, groups or self.groups
        )

    def window_sum(self, x):
        return self.conv(x, x.new_ones(x.shape[1], 1, *self.window), x.shape[1])

    def pick(self, x, chooser):
        """The elements of `x` at the maxima of `chooser`."""
        function = getattr(functional, f"max_pool{len(self.wide)}d")
        covered = self.covered(chooser.detach(), -math.inf)
        _, at = function(covered, self.window, self.strides, 0, self.dilations, return_indices=True)
        return self.covered(x).flatten(2).gather(2, at.flatten(2)).view(at.shape)

    def transposed(self, function, role, cotangent):
        origin = torch.zeros(self.shape(role), dtype=torch.float64, requires_grad=True)
        return torch.autograd.grad(function(origin), origin, cotangent, create_graph=True)[0]

    def compute(self, a, b=None):
        return {
            "conv": lambda: self.conv(a, b),
            "conv_transpose": lambda: self.transposed(lambda x: self.conv(x, b), "x", a),
            "conv_weight": lambda: self.transposed(lambda w: self.conv(a, w), "w", b),
            "window_sum": lambda: self.window_sum(a),
            "window_spread": lambda: self.transposed(self.window_sum, "x", a),
            "window_pick": lambda: self.pick(a, b),
            "window_place": lambda: self.transposed(lambda x: self.pick(x, b), "x", a),
        }[self.op]()


# Of the operands. For a pick and its transpose, the second one's maxima give the taps.
ROLES = {
    "conv": "xw",
    "conv_transpose": "yw",
    "conv_weight": "xy",
    "window_sum": "x",
    "window_spread": "y",
    "window_pick": "xx",
    "window_place": "yx",
}


def draw_problem(draw, op):
    """Sizes on both sides of the libraries' threshold, and windows that overhang or fall short."""
    rank = draw.choice([1, 2, 2, 3])
    longest = {1: 40, 2: 13, 3: 6}[rank]
    dims = []
    for _ in range(rank):
        wide, window = draw.randint(2, longest), draw.randint(1, longest // 3 + 1)
        stride, dilation = draw.choice([1, 1, 2, 3]), draw.choice([1, 1, 2])
        reach = dilation * (window - 1) + 1
        padding = draw.choice([0, reach // 2, reach // 2, draw.randint(-2, reach + 1)])
        usual = (wide + 2 * padding - reach) // stride + 1
        narrow = max(1, usual + draw.choice([0, 0, 0, -2, -1, 1, 2]))
        dims.append((wide, narrow, window, stride, dilation, padding))
    channels = [draw.randint(1, 3), draw.choice([1, 1, 2, 3]), *draw.choices([1, 2, 5, 9], k=2)]
    return Problem(op, *map(list, zip(*dims, strict=True)), *channels)


def draw_specs(draw, problem, axes):
    """Puts each axis on some dimension of some operands."""
    specs = [["_"] * len(problem.shape(role)) for role in ROLES[problem.op]]
    for axis in axes:
        dim = draw.randrange(len(specs[0]))
        for spec in draw.sample(specs, draw.randint(1, len(specs))):
            if spec[dim] == "_":
                spec[dim] = axis
    return tuple(", ".join(spec) for spec in specs)


class WindowProgram:
    """Has `text`, its `inputs`, and the `outputs` that PyTorch gives in float64."""

    def __init__(self, problems, element, mesh=""):
        self.element, self.mesh = element, mesh
        self.generator = torch.Generator().manual_seed(0)
        self.lines, self.inputs, self.outputs = [], {}, {}
        for problem in problems:
            self.add(problem)
        body = "\n".join(f"  {line}" for line in self.lines)
        self.text = f"func.func @main() {{\n{body}\n  return\n}}\n"

    @classmethod
    def drawn(cls, seed, element, ops=CONVOLUTIONS + POOLS, mesh=""):
        draw = random.Random(seed)
        problems = [draw_problem(draw, op) for op in ops]
        for problem in problems if mesh else ():
            axes = [axis.split("=")[0] for axis in mesh.split(", ")]
            problem.specs = draw_specs(draw, problem, axes)
        return cls(problems, element, mesh)

    def type(self, tensor):
        return type_text(tensor.shape, self.element)

    def emit(self, text):
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name

    def input(self, shape, spec, scale):
        label = f"x{len(self.inputs)}"
        data = torch.randn(shape, generator=self.generator, dtype=torch.float64) * scale
        self.inputs[label] = (data.float() if self.element == "f32" else data).numpy()
        sharding = f"#dist.sharding<#dist.mesh<{self.mesh}>, [{spec}]>"
        mark = f"{{dist.sharding = {sharding}}} " if spec else ""
        tensor = torch.tensor(self.inputs[label], dtype=torch.float64, requires_grad=True)
        return self.emit(f'nn.input "{label}" {mark}: {self.type(tensor)}'), tensor

    def output(self, what, name, tensor):
        label = f"{what}_{name[1:]}"
        self.lines.append(f'nn.output "{label}" {name} : {self.type(tensor)}')
        self.outputs[label] = tensor.detach().numpy()

    def add(self, problem):
        roles = ROLES[problem.op]
        specs = [*problem.specs, "", ""]
        # Keeps the sums near 1, so that their sines are well conditioned.
        terms = math.prod(problem.shape("y" if problem.op == "conv_weight" else "w"))
        scales = [1, (terms / problem.shape("y")[1]) ** -0.5]
        operands = [
            self.input(problem.shape(role), spec, scale)
            for role, spec, scale in zip(roles, specs, scales, strict=False)
        ]
        result = problem.compute(*(tensor for _, tensor in operands))
        names = ", ".join(name for name, _ in operands)
        types = ", ".join(self.type(tensor) for _, tensor in operands)
        if problem.op in ("window_pick", "window_place"):
            chooser, wide = operands.pop()
            narrow = type_text(problem.shape("y"), "i32")
            taps = self.emit(
                f"nn.window_argmax {chooser} {problem.attributes} : {self.type(wide)} -> {narrow}"
            )
            names, types = f"{operands[0][0]} at {taps}", f"{self.type(operands[0][1])}, {narrow}"
        name = self.emit(
            f"nn.{problem.op} {names} {problem.attributes} : {types} -> {self.type(result)}"
        )
        self.output(problem.op, name, result)
        for order in ("first", "second"):
            name, result = self.differentiate(f"{problem.op}_{order}", name, result, operands)

    def differentiate(self, what, name, tensor, variables):
        """Outputs the gradients of the sine of `tensor`, and returns the first."""
        sine = self.emit(f"nn.sin {name} : {self.type(tensor)}")
        wanted = torch.autograd.grad(
            tensor.sin().sum(), [v for _, v in variables], create_graph=True
        )
        found = []
        for (variable, _), gradient in zip(variables, wanted, strict=True):
            text = f"nn.grad {sine} : {self.type(tensor)} wrt {variable} : {self.type(gradient)}"
            found.append(self.emit(text))
            self.output(what, found[-1], gradient)
        return found[0], wanted[0]
