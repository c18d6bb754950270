"""Steps with sliding windows: convolutions and pooling."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch.nn import functional


@dataclass
class Window:
    """Along one dimension. No window lies wholly in the padding."""

    wide: int
    narrow: int
    taps: int
    stride: int
    dilation: int
    padding: int

    def places(self, tap):
        return torch.arange(self.narrow) * self.stride + tap * self.dilation - self.padding


def some_window(g, wide=None, narrow=None):
    taps, stride = g.random.choice([1, 2, 3, 3]), g.random.choice([1, 1, 2, 3])
    dilation = g.random.choice([1, 1, 2]) if (wide or narrow) > 1 else 1
    reach = (taps - 1) * dilation
    padding = g.random.randint(0, reach)
    if wide:
        most = (wide - 1 + padding) // stride + 1
        narrow = max(1, most - g.random.randint(0, reach // stride))
    else:
        least = max(dilation, (narrow - 1) * stride - padding + 1)
        wide = least + g.random.randint(0, reach)
    return Window(wide, narrow, taps, stride, dilation, padding)


def window_text(windows, with_sizes):
    parts = {"window": "taps", "strides": "stride", "dilations": "dilation", "padding": "padding"}
    listed = [f"{word} {[getattr(w, part) for w in windows]}" for word, part in parts.items()]
    return " ".join(listed if with_sizes else listed[1:])


def unfolded(x, windows, outside=0.0):
    """[..., narrow..., taps], with the taps in row-major order."""
    taps = []
    for tap in itertools.product(*(range(window.taps) for window in windows)):
        picked = x
        for dim, window, own in zip(range(-len(windows), 0), windows, tap, strict=True):
            places = window.places(own)
            places[(places < 0) | (places >= window.wide)] = window.wide
            extended = functional.pad(picked, [0, 0] * (-1 - dim) + [0, 1], value=outside)
            picked = extended.index_select(dim, places)
        taps.append(picked)
    return torch.stack(taps, -1)


def convolved(x, w, windows):
    groups = x.shape[1] // w.shape[1]
    patches = unfolded(x, windows).unflatten(1, (groups, -1))
    filters = w.flatten(2).unflatten(0, (groups, -1))
    return torch.einsum("ngc...k,gock->ngo...", patches, filters).flatten(1, 2)


def transposed(linear, shape, y):
    """The transpose of a linear function of a tensor of `shape`, applied to `y`."""
    x = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
    return torch.autograd.grad(linear(x), x, y, create_graph=True)[0]


def as_images(g, x):
    """With a batch, channels, and one or two spatial dimensions, the longest ones."""
    if not x.rank or 4 * x.size > g.scale.most_elements:
        return None
    if x.rank in (3, 4) and min(x.shape[2:]) > 1:
        return x
    sizes = sorted([math.prod(x.shape[:-2]), *x.shape[-2:], 1, 1])
    return g.reshape(x, sizes[-4:] if sizes[-2] > 2 and g.chance(0.5) else sizes[-3:])


def convolution(g, x):
    if not (x := as_images(g, x)):
        return None
    batch, channels, *space = x.shape
    groups = g.random.choice([1, *(n for n in (1, 2, 3, channels) if channels % n == 0)])
    others = groups * g.random.randint(1, 3)
    if g.chance(0.7):
        windows = [some_window(g, wide=size) for size in space]
        w = g.floats([others, channels // groups, *(window.taps for window in windows)])
        name, tensor = "conv", convolved(x.tensor, w.tensor, windows)
    else:
        windows = [some_window(g, narrow=size) for size in space]
        w = g.floats([channels, others // groups, *(window.taps for window in windows)])
        shape = [batch, others, *(window.wide for window in windows)]
        name = "conv_transpose"
        tensor = transposed(lambda wide: convolved(wide, w.tensor, windows), shape, x.tensor)
    return g.apply(name, tensor, x, w, attributes=window_text(windows, with_sizes=False))


def pooling(g, x):
    if not x.rank or 4 * x.size > g.scale.most_elements:
        return None
    first = g.random.randint(max(0, x.rank - 2), x.rank - 1)
    kind = g.random.choice(["sum", "spread", "max", "max"])
    side = "narrow" if kind == "spread" else "wide"
    windows = [some_window(g, **{side: size}) for size in x.shape[first:]]
    text = window_text(windows, with_sizes=True)
    if kind == "sum":
        return g.apply("window_sum", unfolded(x.tensor, windows).sum(-1), x, attributes=text)
    if kind == "spread":
        shape = [*x.shape[:first], *(window.wide for window in windows)]
        tensor = transposed(lambda wide: unfolded(wide, windows).sum(-1), shape, x.tensor)
        return g.apply("window_spread", tensor, x, attributes=text)
    x = g.untied(x)
    largest, taps = unfolded(x.tensor, windows, -math.inf).max(-1)
    taps = g.apply("window_argmax", taps, x, attributes=text, element="i32")
    return g.emit(
        f"nn.window_pick {x.name} at {taps.name} {text} : {x.type}, {taps.type} -> TYPE", largest
    )


STEPS = [convolution, convolution, pooling, pooling]
