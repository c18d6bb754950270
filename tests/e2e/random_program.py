"""Random programs over all families of ops, with random layouts and with PyTorch's results."""

import functools

import torch

from generator import derivatives, local_maps, ops, windows
from generator.graph import Graph, Scale
from generator.layouts import Layout

SMALL = Scale(sizes=(1, 2, 3, 4, 4, 5, 6, 6, 8), most_elements=400)
# Fills vectors and warps, and reaches the libraries.
LARGE = Scale(sizes=(1, 2, 3, 4, 5, 6, 8, 12, 17, 33), most_elements=20_000)
PLAIN_STEPS = ops.STEPS + windows.STEPS + local_maps.STEPS
LENGTH = 5
LEAST_VALUE = 1e-6
RATE = 0.125
MOST_GRADIENTS = 3


def grown(g, x, steps=PLAIN_STEPS):
    """Zeros would hide every fault that comes before them."""
    while True:
        y = g.random.choice(steps)(g, x)
        if y is not None and y.tensor.abs().max() > LEAST_VALUE:
            return g.tamed(y)


ALL_STEPS = [
    *PLAIN_STEPS,
    *[derivatives.grad, derivatives.jvp] * 3,
    *[functools.partial(derivatives.per_sample, grow=grown)] * 2,
]


class RandomProgram:
    """Has `inputs`, and the `outputs` that PyTorch gives in float64 after `steps` steps.

    One that trains runs two steps. PyTorch then gives only the parameters that the second sees.
    """

    def __init__(self, seed, element, scale=LARGE, trains=False, parts=1, steps=ALL_STEPS):
        self.seed, self.element, self.steps = seed, element, 2 if trains else 1
        self.graph = g = Graph(seed, element, scale, trains)
        for _ in range(parts):
            g.start_part()
            chain = [g.floats(g.some_shape())]
            for _ in range(LENGTH):
                chain.append(grown(g, chain[-1], steps))
            for value in (g.random.choice(chain[1:-1]), chain[-1]):
                g.output(value.name[1:], value.name, value.tensor)
            (self._train if trains else self._differentiate)(chain[-1])
        self.inputs, self.outputs = g.inputs, g.outputs
        layout = self.layout(0)
        self.text, self.world_size = g.texts(layout)[0], layout.world_size

    def layout(self, number):
        return Layout(f"{self.seed}/{number}")

    def _differentiate(self, last):
        g = self.graph
        seed = g.data(g.noise(last.shape))
        leaves = [g.leaves[0], *g.shuffled(g.leaves[1:])]
        every = derivatives.pulled_back(last.tensor, [x.tensor for x in leaves], seed.tensor)
        zeros_last = sorted(zip(leaves, every, strict=True), key=lambda pair: not pair[1].any())
        leaves, gradients = zip(*zeros_last[:MOST_GRADIENTS], strict=True)
        results = [f"%d{leaf.name[1:]}" for leaf in leaves]
        names, types = (", ".join(getattr(x, part) for x in leaves) for part in ("name", "type"))
        g.line(
            f"{', '.join(results)} = nn.grad {last.name} seed {seed.name} : {last.type} "
            f"wrt {names} {{allow_unused}} : {types}"
        )
        for name, gradient in zip(results, gradients, strict=True):
            g.output(name[1:], name, gradient)

    def _train(self, last):
        g = self.graph
        loss = g.mul(last, g.parameter(last.shape))
        if loss.rank:
            every = list(range(loss.rank))
            loss = g.apply("reduce sum", loss.tensor.sum(), loss, attributes=f"over {every}")
        gradients = derivatives.pulled_back(loss.tensor, [w.tensor for w in g.parameters], None)
        norm = torch.cat([gradient.flatten() for gradient in gradients]).norm().item()
        clips = g.chance(0.5) or norm > 8
        optimizer = f"sgd {{ lr: {RATE} momentum: 0.5 }} {'clip_norm: 1' if clips else ''}"
        g.line(f'nn.minimize {loss.name} "{optimizer}" : {loss.type}')
        g.outputs.clear()
        rate = RATE / max(1, norm) if clips else RATE
        for w, gradient in zip(g.parameters, gradients, strict=True):
            g.output(f"next_{w.name[1:]}", w.name, w.tensor - rate * gradient)


def sampled(seed):
    """The property test's program. Starting a tool is dear, so most have several parts."""
    element, scale = ("f32", LARGE) if seed % 7 == 6 else ("f64", SMALL)
    trains = seed % 5 == 4
    return RandomProgram(seed, element, scale, trains, parts=1 if trains else 3)


def staged(seed):
    """Has no local_map, which would span the stages. Every other one trains."""
    steps = [*ops.STEPS, *windows.STEPS, *[derivatives.grad, derivatives.jvp] * 3]
    return RandomProgram(seed, "f64", SMALL, trains=seed % 2 == 0, steps=steps)
