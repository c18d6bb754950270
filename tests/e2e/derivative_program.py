"""Writes programs whose outputs are derivatives, and checks those against finite differences.

Each input of a case is `base + t[0] * v + t[1] * u`, so a program is run at five values of `t`. A
derivative of any order is then compared with the central difference of the order below it.
"""

import math
import re

import numpy as np

STEP = 1e-5
TOLERANCE = 1e-6


def sizes_of(shape):
    return [int(size) for size in shape.split("x") if size]


def joined(*shapes):
    return "x".join(shape for shape in shapes if shape)


def with_types(text):
    return re.sub(r"(?<![\w\]])<([\dx]*)>", lambda m: f"tensor<{joined(m[1], 'f64')}>", text)


class Differences:
    """The outputs at t = 0, and how they change along each of the two directions."""

    def __init__(self, run):
        self.at = run([0, 0])
        self._around = [(run(step), run(-step)) for step in np.eye(2) * STEP]

    def slope(self, name, direction=0):
        ahead, behind = self._around[direction]
        return (ahead[name] - behind[name]) / (2 * STEP)


class Program:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.lines = ['%t = nn.input "t" : <2>']
        self.inputs = {}
        # For each label, a function from Differences to what was found and what was expected.
        self.checks = {}
        self.shapes = {"%t": "2"}

    def value(self, shape, text):
        name = f"%v{len(self.shapes)}"
        self.lines.append(f"{name} = {text}")
        self.shapes[name] = shape
        return name

    def input(self, shape, low=-1, high=1):
        label = f"%v{len(self.shapes)}"
        self.inputs[label] = self.random.uniform(low, high, sizes_of(shape))
        return self.value(shape, f'nn.input "{label}" : <{shape}>')

    def output(self, *values):
        for value in values:
            line = f'nn.output "out{value}" {value} : <{self.shapes[value]}>'
            if line not in self.lines:
                self.lines.append(line)

    def apply(self, op, *operands):
        shape = self.shapes[operands[0]]
        return self.value(shape, f"nn.{op} {', '.join(operands)} : <{shape}>")

    def reduce(self, value, dims, result):
        text = f"nn.reduce sum {value} over {list(dims)} : <{self.shapes[value]}> -> <{result}>"
        return self.value(result, text)

    def broadcast(self, value, dims, result):
        text = f"nn.broadcast {value} {list(dims)} : <{self.shapes[value]}> -> <{result}>"
        return self.value(result, text)

    def inner_product(self, values, others):
        total = None
        for value, other in zip(values, others, strict=True):
            dims = range(len(sizes_of(self.shapes[value])))
            term = self.reduce(self.apply("mul", value, other), dims, "")
            total = self.apply("add", total, term) if total else term
        return total

    def types(self, values):
        return ", ".join(f"<{self.shapes[value]}>" for value in values)

    def grad(self, output, inputs):
        names = [f"%v{len(self.shapes) + i}" for i in range(len(inputs))]
        self.shapes |= {name: self.shapes[x] for name, x in zip(names, inputs, strict=True)}
        self.lines.append(
            f"{', '.join(names)} = nn.grad {output} : <{self.shapes[output]}> "
            f"wrt {', '.join(inputs)} {{allow_unused}} : {self.types(inputs)}"
        )
        return names

    def jvp(self, output, inputs, tangents):
        return self.value(
            self.shapes[output],
            f"nn.jvp {output} : <{self.shapes[output]}> wrt {', '.join(inputs)} "
            f"along {', '.join(tangents)} {{allow_unused}} : {self.types(inputs)}",
        )

    def jacobian(self, output, x):
        shape = joined(self.shapes[output], self.shapes[x])
        return self.value(
            shape,
            f"nn.jacobian {output} : <{self.shapes[output]}> wrt {x} {{allow_unused}} "
            f": <{self.shapes[x]}> -> <{shape}>",
        )

    def text(self):
        return with_types("func.func @main() {\n" + "\n".join(self.lines) + "\nreturn\n}\n")

    def faults(self, workspace):
        """Runs the program, and describes each check that fails."""
        program = workspace.compile(workspace.write("model", ".mlir", self.text()))

        def run(t):
            outputs = workspace.run(program, {**self.inputs, "t": np.array(t, float)}).outputs
            return {name.removeprefix("out"): value for name, value in outputs.items()}

        differences = Differences(run)
        faults = []
        for label, check in self.checks.items():
            found, expected = map(np.ravel, check(differences))
            error = np.linalg.norm(found - expected)
            if not error <= TOLERANCE * (math.sqrt(expected.size) + np.linalg.norm(expected)):
                faults.append(f"{label}: {found} is not {expected}")
        return faults


class Subject:
    """One case within a program. Each public method adds the checks of a mode."""

    def __init__(self, program, name, case):
        self.program, self.name = program, name
        self.xs, self.vs = [], []
        for shape in case.shapes:
            x, v, u = program.input(shape, case.low, case.high), *map(program.input, [shape] * 2)
            for i, direction in enumerate((v, u)):
                entry = program.value("1", f"nn.slice %t from [{i}] by [1] : <2> -> <1>")
                step = program.broadcast(
                    program.value("", f"nn.reshape {entry} : <1> -> <>"), [], shape
                )
                x = program.apply("add", x, program.apply("mul", step, direction))
            self.xs.append(x)
            self.vs.append(v)
        names = dict(zip("abcd", self.xs, strict=False))
        program.lines.append(
            re.sub(r"%(\w+)", lambda m: names.get(m[1], f"%{name}.{m[1]}"), case.text)
        )
        program.shapes[f"%{name}.y"] = case.result
        # Behind a curved function even a linear op has derivatives of every order.
        self.z = program.apply("sin", f"%{name}.y")
        self.weights = program.input(case.result)
        self.loss = program.inner_product([self.z], [self.weights])

    def _expect_slopes(self, label, derivatives, values):
        self.program.output(*derivatives, *values)
        self.program.checks[f"{self.name}, {label}"] = lambda d: (
            np.concatenate([d.at[name].ravel() for name in derivatives]),
            np.concatenate([d.slope(name).ravel() for name in values]),
        )

    def _expect_gradients(self, label, gradients, value):
        """Their last dimensions are the inputs'."""
        self.program.output(*gradients, value)
        directions = [self.program.inputs[v] for v in self.vs]
        self.program.checks[f"{self.name}, {label}"] = lambda d: (
            sum(
                np.tensordot(d.at[g], v, v.ndim) for g, v in zip(gradients, directions, strict=True)
            ),
            d.slope(value),
        )

    def reverse(self):
        gradients = self.program.grad(self.loss, self.xs)
        self._expect_gradients("reverse 1", gradients, self.loss)
        for order in (2, 3):
            higher = self.program.grad(self.program.inner_product(gradients, self.vs), self.xs)
            self._expect_slopes(f"reverse {order}", higher, gradients)
            gradients = higher

    def forward(self):
        value = self.z
        for order in (1, 2, 3):
            tangent = self.program.jvp(value, self.xs, self.vs)
            self._expect_slopes(f"forward {order}", [tangent], [value])
            value = tangent

    def mixed(self):
        program = self.program
        tangent = program.jvp(self.loss, self.xs, self.vs)
        second = program.grad(tangent, self.xs)
        self._expect_gradients("reverse over forward", second, tangent)
        third = [program.jvp(value, self.xs, self.vs) for value in second]
        self._expect_slopes("forward over reverse over forward", third, second)

    def batched(self):
        program, shape = self.program, self.program.shapes[self.z]
        # The jacobian takes the mode with fewer directions: two outputs here, two inputs below.
        dims = range(1, 1 + len(sizes_of(shape)))
        wide = joined("2", shape)
        terms = program.apply("mul", program.broadcast(self.z, dims, wide), program.input(wide))
        pair = program.reduce(terms, dims, "2")
        self._expect_gradients(
            "reverse jacobian", [program.jacobian(pair, x) for x in self.xs], pair
        )

        jacobian = program.jacobian(self.z, "%t")
        laplacian = program.value(
            shape, f"nn.laplacian {self.z} : <{shape}> wrt %t {{allow_unused}} : <2>"
        )
        program.output(self.z, jacobian, laplacian)
        program.checks[f"{self.name}, forward jacobian"] = lambda d: (
            d.at[jacobian],
            np.stack([d.slope(self.z, i) for i in range(2)], -1),
        )
        program.checks[f"{self.name}, laplacian"] = lambda d: (
            d.at[laplacian],
            sum(d.slope(jacobian, i)[..., i] for i in range(2)),
        )
