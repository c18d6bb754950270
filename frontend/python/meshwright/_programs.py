"""Running programs, and the way in which state moves between them, the host and checkpoints."""

from __future__ import annotations

import atexit
import gc
import os
import sys
import weakref
from collections.abc import Iterable, Sequence

from meshwright import _clock, _native
from meshwright._arrays import Array
from meshwright._blocks import Block, Held
from meshwright._errors import Error, error
from meshwright._state import Variable

# Programs that take no more memory than this, together, stay loaded when they are not in use.
SMALL_BYTES = 64 << 20
# In the order of their creation, which is the same in every process.
_stores: weakref.WeakValueDictionary[int, Store] = weakref.WeakValueDictionary()
# Unloading may wait for the other processes, so it cannot be left to the garbage collector.
_shared: dict[int, _native.Runner] = {}


def release_unused() -> None:
    """Unloads, in all processes at once, the programs that nothing refers to."""
    if _shared:
        gc.collect()
    for key in [key for key in _shared if key not in _stores]:
        _shared.pop(key).close()


class Store:
    """A loaded program's state. It lives for as long as some variable's value is in it."""

    def __init__(self, runner: _native.Runner) -> None:
        self.runner = runner
        self.stamp = _clock.tick()
        self.is_spoilt = False
        self.size = runner.arena_bytes()
        _stores[self.stamp] = self
        if _native.process_count() > 1:
            _shared[self.stamp] = runner

    def _check(self, name: str) -> None:
        if self.is_spoilt:
            raise error(
                f"'{name}' was lost when a training step failed; call load() with a checkpoint, "
                "or load_state_dict()"
            )

    def read(self, name: str) -> Array:
        self._check(name)
        return self.runner.read(name)

    def send(self, name: str, runner: _native.Runner, as_name: str) -> None:
        self._check(name)
        if not runner.copy(as_name, self.runner, name):
            runner.write(as_name, self.read(name))


# The one whose save is under way in the background, and which is kept loaded for that.
_saving: list[Store] = []


def keep_until_saved(store: Store) -> None:
    _saving.append(store)


def finish_saving() -> None:
    if _saving:
        _saving.pop().runner.finish_save()


class Program:
    """A traced function, compiled for one kind of batch."""

    def __init__(
        self,
        runner: _native.Runner,
        variables: dict[str, Variable],
        changed: Iterable[str],
    ) -> None:
        self.store = Store(runner)
        self.variables = variables
        self._changed = {name: variables[name] for name in changed}
        # The stamp of the value that the program has of each. It has made the first ones itself.
        self._loaded = {
            name: variable._stamp()
            for name, variable in variables.items()
            if variable._native_start() is not None
        }
        self._has_claimed = False
        self.synced_at = -1
        # Of partitioned parameters, on request: the whole blocks of this process's ranks.
        self.gathered: dict[str, dict[Block, Array]] = {}
        self.betas: Sequence[float] = ()
        self._trains = False

    def unchanged(self) -> list[str]:
        """The names of the variables that its steps leave as they are."""
        return [name for name in self.variables if name not in self._changed]

    def local_ranks(self) -> range:
        count = self.store.runner.world_size()
        if count == 1 or _native.process_count() == 1:
            return range(count)
        return range(_native.process_rank(), _native.process_rank() + 1)

    def held(self, name: str, rank: int) -> Held | None:
        if (found := self.store.runner.held(name, rank)) is None:
            return None
        dtype, ranges, is_flat, begin, end = found
        return Held(dtype, Block.from_native(ranges), is_flat, slice(begin, end))

    def place_variables(self) -> None:
        """Makes this training program the one that describes what it trains, and what no other
        does."""
        self._trains = True
        for name, variable in self.variables.items():
            if name in self._changed or variable._placed is None:
                variable._placed = self, name

    def withdraw(self) -> None:
        """After a failure, or before it is unloaded."""
        for variable in self.variables.values():
            if variable._placed is not None and variable._placed[0] is self:
                variable._placed = None

    def holds_state(self) -> bool:
        return any(v._home and v._home[0] is self.store for v in self.variables.values())

    def places_state(self) -> bool:
        return any(v._placed and v._placed[0] is self for v in self.variables.values())

    def has_latest(self, name: str) -> bool:
        variable = self.variables[name]
        is_home = variable._home is not None and variable._home[0] is self.store
        return is_home or self._loaded.get(name) == variable._stamp()

    def _take_over(self, name: str, variable: Variable) -> None:
        """So that a large program's memory shrinks as this one's fills, and it can be unloaded."""
        source, source_name = variable._home or (None, "")
        if not isinstance(source, Store) or source.size <= SMALL_BYTES:
            return
        variable._hold(home=(self.store, name))
        variable._placed = self, name
        if not source.runner.has_failed():
            source.runner.discard(source_name)

    def sync(self) -> None:
        """Fetches what has changed elsewhere."""
        if self.synced_at == _clock.now:
            return
        now = _clock.now
        for name, variable in self.variables.items():
            if variable._home is not None and variable._home[0] is self.store:
                continue
            self._has_claimed &= name not in self._changed
            if self._loaded.get(name) != (stamp := variable._stamp()):
                variable._send(self.store.runner, name)
                self._loaded[name] = stamp
                self.gathered.pop(name, None)
            if self._trains and name in self._changed:
                self._take_over(name, variable)
        self.synced_at = now

    def claim(self) -> None:
        """Before a step that changes state, so that an interruption finds the books in order."""
        if not self._changed:
            return
        if not self._has_claimed:
            for name, variable in self._changed.items():
                variable._hold(home=(self.store, name))
            self._has_claimed = True
            if self._trains:
                self.place_variables()
        self.synced_at = self.store.stamp = _clock.tick()

    def disown(self) -> None:
        """Before a step whose changes are not to last."""
        for name in self._changed:
            self._loaded.pop(name, None)
        self.synced_at = -1


@atexit.register
def _shut_down() -> None:
    """Ends MPI in order, or else tells the other processes why not, so that none waits."""
    failure = getattr(sys, "last_value", None) if not hasattr(sys, "ps1") else None
    try:
        if failure is None:
            finish_saving()
        if _native.process_count() > 1:
            _native.leave("" if failure is None else f"{type(failure).__name__}: {failure}")
        for runner in _shared.values() or [store.runner for store in _stores.values()]:
            runner.close()
        if failure is None:
            _native.disconnect()
    except Error as cause:
        sys.stdout.flush()
        print(f"meshwright: {cause}", file=sys.stderr, flush=True)
        os._exit(1)
