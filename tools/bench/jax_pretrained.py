"""Hugging Face's GPT-2 and ResNet in JAX, under their names for the weights."""

from __future__ import annotations

import itertools

import jax
from jax import Array
from jax import numpy as jnp

from bench.jax_models import (
    NORM_EPSILON,
    Loss,
    Parameters,
    Sizes,
    causal_attention,
    cross_entropy,
    layer_norm,
    linear,
)

RESNET_STAGES = 4


def gpt2(sizes: Sizes, p: Parameters, x: Array, y: Array) -> Array:
    def dense(name: str, value: Array) -> Array:
        return value @ p[f"{name}.weight"] + p[f"{name}.bias"]

    table = p["model.transformer.wte.weight"]
    hidden = table[x] + p["model.transformer.wpe.weight"][: x.shape[1]]
    for index in range(sizes["layers"]):
        name = f"model.transformer.h.{index}"
        fused = dense(f"{name}.attn.c_attn", layer_norm(p, f"{name}.ln_1", hidden))
        q, k, v = (part.reshape(*x.shape, sizes["heads"], -1) for part in jnp.split(fused, 3, -1))
        hidden += dense(f"{name}.attn.c_proj", causal_attention(q, k, v).reshape(hidden.shape))
        inner = dense(f"{name}.mlp.c_fc", layer_norm(p, f"{name}.ln_2", hidden))
        hidden += dense(f"{name}.mlp.c_proj", jax.nn.gelu(inner, approximate=True))
    normed = layer_norm(p, "model.transformer.ln_f", hidden)
    return cross_entropy(normed[:, :-1] @ table.T, y[:, 1:])


def normed_convolution(p: Parameters, name: str, x: Array, stride: int = 1) -> Array:
    """Channels come last, as XLA likes them on the CPU."""
    kernel = p[f"{name}.convolution.weight"]
    padding = [(kernel.shape[0] // 2,) * 2] * 2
    y = jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    mean, variance, weight, bias = (
        p[f"{name}.normalization.{part}"]
        for part in ("running_mean", "running_var", "weight", "bias")
    )
    return (y - mean) * (jax.lax.rsqrt(variance + NORM_EPSILON) * weight) + bias


def bottleneck(p: Parameters, name: str, x: Array, stride: int) -> Array:
    y = jax.nn.relu(normed_convolution(p, f"{name}.layer.0", x))
    y = jax.nn.relu(normed_convolution(p, f"{name}.layer.1", y, stride))
    if f"{name}.shortcut.convolution.weight" in p:
        x = normed_convolution(p, f"{name}.shortcut", x, stride)
    return jax.nn.relu(x + normed_convolution(p, f"{name}.layer.2", y))


def resnet(sizes: Sizes, p: Parameters, x: Array, y: Array) -> Array:
    x = jax.nn.relu(normed_convolution(p, "model.resnet.embedder.embedder", x, stride=2))
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for stage in range(RESNET_STAGES):
        for index in itertools.count():
            name = f"model.resnet.encoder.stages.{stage}.layers.{index}"
            if f"{name}.layer.0.convolution.weight" not in p:
                break
            x = bottleneck(p, name, x, stride=2 if stage > 0 and index == 0 else 1)
    return cross_entropy(linear(p, "model.classifier.1", x.mean((1, 2))), y)


LOSSES: dict[str, dict[str, Loss]] = {"gpt2": {"plain": gpt2}, "resnet": {"plain": resnet}}
