"""The state as each rank holds it."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from meshwright import _native
from meshwright._arrays import Array
from meshwright._blocks import Block, Held
from meshwright._errors import error
from meshwright._sharding import marked_block
from meshwright._state import Variable
from meshwright._tracing import active, located

if TYPE_CHECKING:
    from meshwright._programs import Program

# What follows a parameter's name in the names of its optimizer state.
MOMENTS = (".moment1_0", ".moment2_0", ".velocity_0")
OWN_STEPS = ".step_0"
COMMON_STEPS = "optimizer.step"


@dataclass(eq=False)
class ShardedWeight:
    """One rank's piece of a tensor.

    `local_shape` and `global_offset` describe the rank's block. If the entry `is_flattened`, then
    `local_tensor` is a vector: the `flattened_range` of that block in row-major order.
    """

    key: str
    local_tensor: Array
    _: KW_ONLY
    global_shape: tuple[int, ...]
    local_shape: tuple[int, ...]
    global_offset: tuple[int, ...]
    is_flattened: bool = False
    flattened_range: slice | None = None
    #: As the rank stores it. NumPy has no bfloat16, so such a `local_tensor` is float32.
    dtype: str = ""
    #: Each dimension's (begin, end) ranges in the block. A fused q/k/v weight's has several.
    ranges: tuple[tuple[tuple[int, int], ...], ...] = ()
    _origin: tuple[Variable, int | None] | None = field(default=None, init=False, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_origin": None}


class ShardedState(dict[str, ShardedWeight]):
    """Also knows the variables of which the rank holds nothing."""

    def __init__(self, variables: Mapping[str, Variable], rank: int | None) -> None:
        super().__init__()
        self.origins = {key: (variable, rank) for key, variable in variables.items()}

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


def _entry(key: str, shape: tuple[int, ...], held: Held, values: Array) -> ShardedWeight:
    block = held.block
    return ShardedWeight(
        key,
        values if held.is_flat else values.reshape(block.shape),
        global_shape=shape,
        local_shape=block.shape,
        global_offset=block.offset,
        is_flattened=held.is_flat,
        flattened_range=held.range if held.is_flat else None,
        dtype=held.dtype,
        ranges=block.ranges,
    )


def _rank_in(program: Program, rank: int | None) -> int:
    ranks = program.local_ranks()
    if rank is None or (rank == _native.process_rank() and len(ranks) == 1):
        return ranks[0]
    if rank not in ranks:
        own = f"rank {ranks[0]}" if len(ranks) == 1 else f"ranks 0 to {ranks[-1]}"
        raise error(f"rank={rank} is not in this process, which runs {own}")
    return rank


def _running_entry(
    key: str, shape: tuple[int, ...], program: Program, name: str, rank: int
) -> ShardedWeight | None:
    held = program.held(name, rank)
    if held is None:
        return None
    if (gathered := program.gathered.get(name, {}).get(held.block)) is not None:
        return _entry(key, shape, held.whole(), gathered)
    if held.range.start == held.range.stop:
        return None
    return _entry(key, shape, held, program.store.runner.read_on(name, rank))


def _variable_entry(key: str, variable: Variable, rank: int | None) -> ShardedWeight | None:
    if variable._placed is not None:
        program, name = variable._placed
        program.sync()
        return _running_entry(key, variable.shape, program, name, _rank_in(program, rank))
    # Every process reads, even one that holds nothing, since the value may be in a program.
    whole = variable.numpy()
    block: Block | None = Block.whole(variable.shape)
    if variable._mark is not None:
        own = _native.process_rank() if rank is None else rank
        block = marked_block(variable._mark, variable.shape, own)
    if block is None or block.size == 0:
        return None
    held = Held(variable.dtype.name, block, False, slice(0, block.size))
    return _entry(key, variable.shape, held, block.of(whole))


def model_state(variables: Mapping[str, Variable], rank: int | None) -> ShardedState:
    if active() is not None:
        raise error("sharded_state_dict() is for use between steps, not in a traced function")
    if rank is not None and operator.index(rank) < 0:
        raise error(f"there is no rank {rank}; ranks count from 0")
    state = ShardedState(variables, rank)
    entries: dict[Variable, ShardedWeight | None] = {}
    for key, variable in variables.items():
        if variable not in entries:
            with located():
                entries[variable] = _variable_entry(key, variable, rank)
        if (entry := entries[variable]) is not None:
            state[key] = own = copy.copy(entry)
            own.key, own._origin = key, (variable, rank)
    return state


def _origins(model: Mapping[str, ShardedWeight]) -> dict[str, tuple[Variable, int | None]]:
    if isinstance(model, ShardedState):
        return model.origins
    origins = {key: getattr(entry, "_origin", None) for key, entry in model.items()}
    if None in origins.values():
        raise error("give the optimizer what the model's sharded_state_dict() returned")
    return {key: origin for key, origin in origins.items() if origin is not None}


def optimizer_state(
    model: Mapping[str, ShardedWeight], is_trained: Callable[[Variable], bool] = lambda _: True
) -> dict[str, ShardedWeight]:
    """A tied weight's state is there once, under the first of its keys in alphabetical order."""
    origins = _origins(model)
    first_keys = {origins[key][0]: key for key in sorted(origins, reverse=True)}
    if first_keys and all(variable._placed is None for variable in first_keys):
        raise error("the optimizer has no state yet; call the trainer's compile or train_batch")
    state: dict[str, ShardedWeight] = {}
    read_count = functools.cache(lambda program, name: int(program.store.read(name)))
    for key, (variable, asked) in origins.items():
        if first_keys[variable] != key or variable._placed is None or not is_trained(variable):
            continue
        program, name = variable._placed
        with located():
            program.sync()
            counter = name + OWN_STEPS if name + OWN_STEPS in program.variables else COMMON_STEPS
            steps = read_count(program, counter) if program.betas else 0
            rank = _rank_in(program, asked)
            for suffix in (*MOMENTS, ".w_0"):
                entry = _running_entry(key + suffix, variable.shape, program, name + suffix, rank)
                if entry is not None:
                    state[entry.key] = entry
        if key + MOMENTS[0] in state:
            one = Held("float32", Block.whole((1,)), False, slice(0, 1))
            for suffix, power in _beta_powers(program.betas, steps).items():
                state[key + suffix] = _entry(key + suffix, (1,), one, np.array([power], np.float32))
    return state


def _beta_powers(betas: Sequence[float], steps: int) -> dict[str, float]:
    """As Paddle stores them: the powers that the next step will use."""
    return {f".beta{n}_pow_acc_0": beta ** (steps + 1) for n, beta in enumerate(betas, start=1)}
