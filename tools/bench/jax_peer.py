"""Usage: jax_peer [COMPILATION_CACHE].  JAX, with a host device per rank."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from safetensors.numpy import load_file

from bench import jax_models, jax_pretrained
from bench.jax_models import Parameters
from bench.serving import Step, serve
from bench.workloads import DATA_FILE, FINE_TUNED, LEARNING_RATE, RANKS, WEIGHTS_FILE, Workload

LOSSES = jax_models.LOSSES | jax_pretrained.LOSSES
AS_STORED, TRANSPOSED = "as stored", "transposed"
# PyTorch's defaults.
BETA1, BETA2, EPSILON, WEIGHT_DECAY = 0.9, 0.999, 1e-8, 0.01
EMBEDDINGS = ("tok.weight", "pos.weight")
# The parameters, AdamW's two moments, and the number of steps taken.
State = tuple[Parameters, Parameters, Parameters, Array]


def train_step(
    workload: Workload, model: Callable[..., Array], state: State, x: Array, y: Array
) -> tuple[State, Array]:
    parameters, means, squares, count = state
    used = parameters
    if workload.axis == "zero3":
        used = jax.lax.with_sharding_constraint(parameters, split_along(None))
    loss, gradients = jax.value_and_grad(model)(used, x, y)
    if workload.axis == "zero3":
        splits = {name: zero_split(gradient.shape) for name, gradient in gradients.items()}
        gradients = jax.lax.with_sharding_constraint(gradients, splits)
    if workload.clip_norm:
        norm = jnp.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))
        scale = workload.clip_norm / jnp.maximum(norm, workload.clip_norm)
        gradients = {name: scale * gradient for name, gradient in gradients.items()}
    count += 1
    means = {name: BETA1 * means[name] + (1 - BETA1) * g for name, g in gradients.items()}
    squares = {name: BETA2 * squares[name] + (1 - BETA2) * g * g for name, g in gradients.items()}

    def updated(name: str) -> Array:
        mean, square = means[name] / (1 - BETA1**count), squares[name] / (1 - BETA2**count)
        decayed = parameters[name] * (1 - LEARNING_RATE * WEIGHT_DECAY)
        return decayed - LEARNING_RATE * mean / (jnp.sqrt(square) + EPSILON)

    return ({name: updated(name) for name in parameters}, means, squares, count), loss


def split_along(dimension: int | None) -> NamedSharding:
    spec = [] if dimension is None else [None] * dimension + ["ranks"]
    return NamedSharding(Mesh(np.array(jax.devices()), ("ranks",)), PartitionSpec(*spec))


def zero_split(shape: tuple[int, ...]) -> NamedSharding:
    """Along the first dimension that the ranks divide."""
    return split_along(next((dim for dim, size in enumerate(shape) if size % RANKS == 0), None))


def read_weights(workload: Workload, folder: Path, transposed: bool) -> Parameters:
    weights = {}
    for name, value in load_file(folder / WEIGHTS_FILE).items():
        key, stored, dimension = name, value, workload.split_dimension(name)
        if transposed and value.ndim == 2 and name not in EMBEDDINGS:
            key, stored = name.replace("weight", "kernel"), value.T.copy()
            dimension = None if dimension is None else 1 - dimension
        elif value.ndim == 4:
            stored = value.transpose(2, 3, 1, 0).copy()
        sharding = zero_split(stored.shape) if workload.axis == "zero3" else split_along(dimension)
        if not name.endswith("num_batches_tracked"):
            weights[key] = jax.device_put(stored, sharding)
    return weights


def variants_of(workload: Workload) -> list[str]:
    """Which way round the weights are best stored depends on the workload."""
    storages = [AS_STORED] if workload.model in FINE_TUNED else [AS_STORED, TRANSPOSED]
    return [f"{storage}; {way}" for way in LOSSES[workload.model] for storage in storages]


def make_step(workload: Workload, folder: Path, variant: str) -> Step:
    storage, way = variant.split("; ")
    parameters = read_weights(workload, folder, storage == TRANSPOSED)
    buffers = {name: parameters.pop(name) for name in list(parameters) if ".running_" in name}
    means, squares = (jax.tree.map(jnp.zeros_like, parameters) for _ in range(2))
    state = parameters, means, squares, jax.device_put(np.float32(0), split_along(None))
    data = load_file(folder / DATA_FILE)
    if "side" in workload.sizes:
        data["x"] = data["x"].transpose(0, 2, 3, 1).copy()
    batches = jax.device_put(
        list(zip(*(np.split(data[name], workload.batches) for name in "xy"), strict=True)),
        split_along(0 if workload.splits_batch else None),
    )

    def model(used: Parameters, x: Array, y: Array) -> Array:
        if workload.bf16:
            used = {name: value.astype(jnp.bfloat16) for name, value in used.items()}
        return LOSSES[workload.model][way](workload.sizes, used | buffers, x, y)

    compiled = jax.jit(
        functools.partial(train_step, workload, model),
        donate_argnums=0,
        out_shardings=(jax.tree.map(lambda array: array.sharding, state), split_along(None)),
    )
    compiled = compiled.lower(state, *batches[0]).compile()
    turns = itertools.cycle(batches)

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(compiled(state, *next(turns)))
        return float(loss)

    return step


def main(compilation_cache: str | None = None) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", RANKS)
    jax.config.update("jax_compilation_cache_dir", compilation_cache)
    serve(variants_of, make_step)


if __name__ == "__main__":
    main(*sys.argv[1:])
