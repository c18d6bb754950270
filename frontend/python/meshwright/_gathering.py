"""Gives ranks their whole blocks of partitioned parameters for a while, on the host."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from meshwright import _clock
from meshwright._arrays import Array, as_dtype, converted
from meshwright._blocks import Block, Held
from meshwright._state import Parameter

if TYPE_CHECKING:
    from meshwright._programs import Program

# Those that have blocks out. Any program's next use may read what was written into them.
_gathered: list[Program] = []


def _partitioned(program: Program, name: str) -> dict[int, Held]:
    held = {rank: program.held(name, rank) for rank in program.local_ranks()}
    return {rank: own for rank, own in held.items() if own is not None and own.is_flat}


def gather(program: Program, communicates: bool) -> None:
    """Without `communicates`, what only other processes hold is left as zeros."""
    runner = program.store.runner
    _gathered.append(program)
    for name, variable in program.variables.items():
        if not isinstance(variable, Parameter) or not (pieces := _partitioned(program, name)):
            continue
        whole = program.store.read(name) if communicates else None
        blocks: dict[Block, Array] = {}
        for rank, held in pieces.items():
            if held.block.size == 0:
                continue
            if whole is not None:
                if held.block not in blocks:
                    blocks[held.block] = converted(held.block.of(whole), as_dtype(held.dtype))
                continue
            own = runner.read_on(name, rank)
            block = blocks.setdefault(held.block, np.zeros(held.block.shape, own.dtype))
            block.reshape(-1)[held.range] = own
        program.gathered[name] = blocks


def release_all() -> None:
    while _gathered:
        _release(_gathered.pop())


def _release(program: Program) -> None:
    """Each rank takes back its range. A master keeps its extra digits where nothing has changed."""
    runner = program.store.runner
    gathered, program.gathered = program.gathered, {}
    fresh = {name: blocks for name, blocks in gathered.items() if program.has_latest(name)}
    for name, blocks in fresh.items():
        for rank, held in _partitioned(program, name).items():
            if held.range.start == held.range.stop:
                continue
            values = blocks[held.block].reshape(-1)[held.range]
            changed = values != runner.read_on(name, rank)
            if not changed.any():
                continue
            runner.write_on(name, rank, values)
            if program.held(f"{name}.w_0", rank) is not None:
                master = runner.read_on(f"{name}.w_0", rank)
                runner.write_on(f"{name}.w_0", rank, np.where(changed, values, master))
        program.variables[name]._hold(home=(program.store, name))
    program.store.stamp = _clock.tick()
