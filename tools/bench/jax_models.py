"""The models of examples/models.py in JAX."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax
from jax import Array
from jax import numpy as jnp

Parameters = dict[str, Array]
Sizes = dict[str, int]
NORM_EPSILON = 1e-5


def linear(p: Parameters, name: str, x: Array) -> Array:
    """The layer has a `kernel` of [in, out], or a `weight` of [out, in]."""
    kernel = p[f"{name}.kernel"] if f"{name}.kernel" in p else p[f"{name}.weight"].T
    return x @ kernel + p[f"{name}.bias"]


def layer_norm(p: Parameters, name: str, x: Array) -> Array:
    wide = x.astype(jnp.float32)
    centered = wide - wide.mean(-1, keepdims=True)
    scale = jax.lax.rsqrt((centered**2).mean(-1, keepdims=True) + NORM_EPSILON)
    return (centered * scale * p[f"{name}.weight"] + p[f"{name}.bias"]).astype(x.dtype)


def causal_attention(q: Array, k: Array, v: Array) -> Array:
    """On the CPU this is a little quicker than jax.nn.dot_product_attention."""
    q, k, v = (array.swapaxes(1, 2) for array in (q, k, v))
    scores = q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5
    scores = jnp.where(jnp.tri(scores.shape[-1], dtype=bool), scores, -jnp.inf)
    return (jax.nn.softmax(scores.astype(jnp.float32)).astype(v.dtype) @ v).swapaxes(1, 2)


def cross_entropy(logits: Array, labels: Array) -> Array:
    logits = logits.astype(jnp.float32)
    chosen = jnp.take_along_axis(logits, labels[..., None], -1)[..., 0]
    return (jax.nn.logsumexp(logits, -1) - chosen).mean()


def block(sizes: Sizes, p: Parameters, name: str, x: Array) -> Array:
    normed = layer_norm(p, f"{name}.norm1", x)
    by_head = (*x.shape[:2], sizes["heads"], -1)
    q, k, v = (linear(p, f"{name}.{part}", normed).reshape(by_head) for part in "qkv")
    x = x + linear(p, f"{name}.proj", causal_attention(q, k, v).reshape(x.shape))
    hidden = linear(p, f"{name}.up", layer_norm(p, f"{name}.norm2", x))
    return x + linear(p, f"{name}.down", jax.nn.gelu(hidden, approximate=True))


def gpt(sizes: Sizes, p: Parameters, x: Array, y: Array) -> Array:
    hidden = p["tok.weight"][x] + p["pos.weight"]
    for index in range(sizes["layers"]):
        hidden = block(sizes, p, f"blocks.{index}", hidden)
    return cross_entropy(layer_norm(p, "norm", hidden) @ p["tok.weight"].T, y)


def wide(sizes: Sizes, p: Parameters, x: Array, y: Array) -> Array:
    hidden = jax.nn.relu(linear(p, "down", jax.nn.relu(linear(p, "up", x))))
    return jnp.abs(linear(p, "head", hidden) - y).mean()


def tiny(sizes: Sizes, p: Parameters, x: Array, y: Array) -> Array:
    for index in range(sizes["layers"]):
        x = linear(p, f"layers.{index}", x)
    return ((x - y) ** 2).mean()


def pinn(forward_only: bool, sizes: Sizes, p: Parameters, x: Array, y: Array) -> Array:
    """Each second derivative is forward over forward, or forward over reverse."""

    def field(points: Array) -> Array:
        for index in range(sizes["layers"]):
            points = jnp.tanh(linear(p, f"layers.{index}", points))
        return linear(p, f"layers.{sizes['layers']}", points)

    def curvature(axis: int) -> Array:
        direction = jnp.zeros_like(x).at[:, axis].set(1)

        def along(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
            return lambda points: jax.jvp(function, (points,), (direction,))[1]

        if forward_only:
            return along(along(field))(x)
        return along(jax.grad(lambda points: field(points).sum()))(x)[:, axis : axis + 1]

    return ((jnp.stack([curvature(axis) for axis in range(x.shape[1])]).sum(0) - y) ** 2).mean()


Loss = Callable[[Sizes, Parameters, Array, Array], Array]
# The ways to write each model, of which the quickest counts.
LOSSES: dict[str, dict[str, Loss]] = {
    "gpt": {"plain": gpt},
    "wide": {"plain": wide},
    "pinn": {
        "over forward": functools.partial(pinn, True),
        "over reverse": functools.partial(pinn, False),
    },
    "tiny": {"plain": tiny},
}
