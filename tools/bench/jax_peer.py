"""Usage: jax_peer WORKLOAD FOLDER RESULT.  A turn of JAX: a host device per rank."""

from __future__ import annotations

import functools
import sys
import time
from pathlib import Path

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from safetensors.numpy import load_file

from bench.jax_models import LOSSES, Loss, Parameters
from bench.workloads import (
    DATA_FILE,
    LEARNING_RATE,
    RANKS,
    WEIGHTS_FILE,
    WORKLOADS,
    Turn,
    Workload,
)

# PyTorch's defaults.
BETA1, BETA2, EPSILON, WEIGHT_DECAY = 0.9, 0.999, 1e-8, 0.01
EMBEDDINGS = ("tok.weight", "pos.weight")
# The parameters, AdamW's two moments, and the number of steps taken.
State = tuple[Parameters, Parameters, Parameters, Array]


def train_step(
    workload: Workload, model: Loss, state: State, x: Array, y: Array
) -> tuple[State, Array]:
    parameters, means, squares, count = state
    used = parameters
    if workload.axis == "zero3":
        used = jax.lax.with_sharding_constraint(parameters, split_along(None))
    loss, gradients = jax.value_and_grad(model)(used, x, y)
    if workload.axis == "zero3":
        gradients = jax.lax.with_sharding_constraint(gradients, split_along(0))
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


def initial_state(workload: Workload, folder: Path, transposed: bool) -> State:
    parameters = {}
    for name, value in load_file(folder / WEIGHTS_FILE).items():
        key, stored, dimension = name, value, workload.split_dimension(name)
        if transposed and value.ndim == 2 and name not in EMBEDDINGS:
            key, stored = name.replace("weight", "kernel"), value.T.copy()
            dimension = None if dimension is None else 1 - dimension
        sharding = split_along(0 if workload.axis == "zero3" else dimension)
        parameters[key] = jax.device_put(stored, sharding)
    means, squares = (jax.tree.map(jnp.zeros_like, parameters) for _ in range(2))
    return parameters, means, squares, jax.device_put(np.float32(0), split_along(None))


def train(workload: Workload, model: Loss, folder: Path, transposed: bool) -> Turn:
    state = initial_state(workload, folder, transposed)
    data = load_file(folder / DATA_FILE)
    batches = jax.device_put(
        list(zip(*(np.split(data[name], workload.batches) for name in "xy"), strict=True)),
        split_along(0 if workload.splits_batch else None),
    )
    step = jax.jit(
        functools.partial(train_step, workload, model),
        donate_argnums=0,
        out_shardings=(jax.tree.map(lambda array: array.sharding, state), split_along(None)),
    )

    turn = Turn()
    previous = time.perf_counter()
    for index in range(workload.steps):
        state, loss = step(state, *batches[index % len(batches)])
        turn.losses.append(float(loss))
        now = time.perf_counter()
        turn.step_ms.append(1000 * (now - previous))
        previous = now
    return turn


def main(name: str, folder: str, result: str) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", RANKS)
    workload = WORKLOADS[name]
    # Which way round the weights are best stored depends on the workload.
    turns = [
        train(workload, model, Path(folder), transposed)
        for model in LOSSES[workload.model]
        for transposed in (False, True)
    ]
    min(turns, key=lambda turn: turn.median_ms(workload)).write(Path(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
