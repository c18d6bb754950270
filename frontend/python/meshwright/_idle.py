"""Takes the memory back from a function's programs that are not in use."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from meshwright import _clock, _native
from meshwright._arrays import Array
from meshwright._programs import SMALL_BYTES, Program, release_unused

if TYPE_CHECKING:
    from meshwright._steps import Step


def unload_idle(steps: Iterable[Step], current: Step) -> None:
    """Leaves the programs that some state needs, and as many of the first others as are small."""
    room, has_unloaded = SMALL_BYTES, False
    for step in steps:
        if step is current or step.program is None:
            continue
        if step.program.holds_state() or (not current.trains and step.program.places_state()):
            continue
        if step.program.store.size <= room:
            room -= step.program.store.size
            continue
        step.program.withdraw()
        step.program, has_unloaded = None, True
    if has_unloaded:
        if current.trains and current.program is not None:
            current.program.place_variables()
        release_unused()


class Parked:
    """State on the host, on its way from one program to the next."""

    def __init__(self, value: Array) -> None:
        self._value = value
        self.stamp = _clock.tick()

    def read(self, name: str) -> Array:
        return self._value.copy()

    def send(self, name: str, runner: _native.Runner, as_name: str) -> None:
        runner.write(as_name, self._value)


def park(program: Program) -> None:
    """For a GPU, which has to find room for all of the next program's arena at once."""
    if program.store.size <= SMALL_BYTES:
        return
    for name, variable in program.variables.items():
        if variable._home is not None and variable._home[0] is program.store:
            variable._hold(home=(Parked(program.store.read(name)), name))
