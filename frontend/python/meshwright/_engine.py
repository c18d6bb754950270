"""Compiles a function's steps, and runs them on shared state."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from meshwright import _clock, _gathering, _native
from meshwright._arrays import Array
from meshwright._batches import Batch, Input, Signature
from meshwright._errors import Error, error, warn, with_source
from meshwright._idle import park, unload_idle
from meshwright._interruptible import interruptibly
from meshwright._optimizer_state import OptimizerState
from meshwright._optimizers import Optimizer
from meshwright._options import Options
from meshwright._programs import Program, release_unused
from meshwright._state import lack_of_values
from meshwright._steps import Mode, Step, Steps
from meshwright._tracer import Tracer
from meshwright._tracing import located
from meshwright.nn._module import Layer

_STEP_NUMBER = re.compile(r"\bstep \d+(?= failed on rank )|(?<=\()step \d+(?=\))")


class Engine:
    def __init__(
        self, function: Callable[..., Any], options: Options, optimizer: Optimizer | None = None
    ) -> None:
        self.options = options
        self.tracer = Tracer(function, options, optimizer)
        self.signature = Signature(function)
        self.own_state = OptimizerState()
        self._steps = Steps()
        # Those that have been loaded, of which the last used comes first.
        self._loaded: list[Step] = []
        # Where the last compilation has cut the pipeline.
        self.segment = ""

    @property
    def title(self) -> str:
        model = self.options.model
        named = model if isinstance(model, Layer) else self.tracer.function
        return getattr(named, "__name__", type(named).__name__)

    def find(self, mode: Mode, batch: Batch) -> Step | None:
        return self._steps.find((mode, batch.key), self.tracer.settings(mode))

    def step(self, mode: Mode, batch: Batch) -> Step:
        if (step := self.find(mode, batch)) is None:
            step = self.tracer.trace(mode, batch)
            if step.trains:
                self.own_state.mark(step, self.tracer.is_trained, bool(self._betas(step)))
            if (dropped := self._steps.add((mode, batch.key), step)) is not None:
                self._loaded = [other for other in self._loaded if other is not dropped]
        return step

    def _betas(self, step: Step) -> Sequence[float]:
        """Empty unless the optimizer is a kind of Adam."""
        return getattr(self.tracer.optimizer, "betas", None) or step.trace.graph.plan_betas()

    def prepare(self, step: Step) -> None:
        """Compiles, and loads too unless weights or this machine's memory are lacking."""
        with located():
            compiled = self._compiled(step)
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        is_here = _native.process_count() == 1 and not step.for_cuda
        if not _lacking(step) and not (is_here and compiled.arena_bytes() > memory):
            self.program(step)

    def _compiled(self, step: Step) -> _native.Program:
        graph = step.planned()
        if step.compiled is None:
            step.compiled = interruptibly(lambda: graph.compile(step.trains, step.for_cuda))
            step.updated = frozenset(graph.updated())
        warn(graph.take_warnings())
        self.segment = graph.segment()
        return step.compiled

    def program(self, step: Step) -> Program:
        """Compiled, loaded, and holding the present value of all its state."""
        try:
            _gathering.release_all()
            if is_new := step.program is None or not self._loaded or self._loaded[0] is not step:
                others = (s for s in self._loaded if s is not step and s.program is not None)
                self._loaded = [step, *others]
            if step.program is None:
                self._make_room(step)
                step.program = self._load(step)
            if step.trains:
                self.own_state.check_checkpoint(step)
            step.program.sync()
            if is_new:
                unload_idle(self._loaded, step)
        except Error as failure:
            raise with_source(failure) from None
        return step.program

    def _make_room(self, step: Step) -> None:
        # Under a launcher no process may need the whole model.
        if step.trains and step.for_cuda and _native.process_count() == 1:
            for other in self._loaded:
                if other.program is not None:
                    park(other.program)
        unload_idle(self._loaded, step)

    def _load(self, step: Step) -> Program:
        trace, options = step.trace, self.options
        if lacking := _lacking(step):
            raise lack_of_values(lacking)
        compiled = self._compiled(step).copy()
        _check_rows(compiled, step.inputs)
        variables = dict(trace.labels)
        starts = {name: variable._native_start() for name, variable in variables.items()}
        compiled.set_starts({name: start for name, start in starts.items() if start is not None})
        release_unused()
        runner = _native.Runner(compiled, options.threads, options.timeout, options.tf32)
        self.own_state.adopt(step, runner)
        changed = step.own_state + [
            name
            for name, variable in variables.items()
            if variable in trace.assigned or (step.trains and self.tracer.is_trained(variable))
        ]
        variables = self.own_state.variables | variables
        held = {name: variables[name] for name, _, _, _ in runner.state()}
        program = Program(runner, held, filter(held.__contains__, changed))
        if step.trains:
            program.betas = self._betas(step)
            program.place_variables()
        return program

    def run(
        self, step: Step, arrays: dict[str, Array], count: int, changes: bool
    ) -> tuple[list[str], list[float], float]:
        """The metrics' names, their values step by step, and the seconds that all took."""
        program = step.program
        assert program is not None
        if len(arrays) < len(step.inputs):
            raise error("a step cannot run on a tensor of the meta device; give it real data")
        lasts = changes and step.mode is not Mode.DIFFERENTIATE
        if lasts:
            program.claim()
            step.checked_at = _clock.now
        elif changes:
            program.disown()
        try:
            names, values, seconds = program.store.runner.run(changes, count, arrays)
        except Error as failure:
            if program.store.runner.has_failed():
                program.store.is_spoilt = changes
                step.program = None
                program.withdraw()
                if lasts:
                    # With weights that are loaded again, the optimizer starts afresh.
                    self.own_state.restart()
            raise with_source(failure) from None
        return names.split(), values, seconds

    def once(self, step: Step, batch: Batch, changes: bool, call: str) -> Any:
        """For what is no training step. An error names it as `call`."""
        self.program(step)
        try:
            names, values, _ = self.run(step, batch.arrays, 1, changes)
        except Error as failure:
            # The runtime counts the runs of this one program, which mean nothing to the user.
            failure.args = (_STEP_NUMBER.sub(lambda _: call, str(failure)),)
            raise
        return step.results(dict(zip(names, values, strict=True)))


def _lacking(step: Step) -> list[str]:
    return [repr(name) for name, variable in step.trace.labels.items() if not variable._has_value()]


def _check_rows(compiled: _native.Program, inputs: list[Input]) -> None:
    for entry in inputs:
        if entry.rows is None:
            continue
        rank = _native.process_rank() if compiled.world_size > 1 else 0
        for start, stop in compiled.held_rows(entry.name, rank):
            if start < entry.rows.start or stop > entry.rows.stop:
                raise error(
                    f"the plan splits '{entry.name}' otherwise than shard_dataloader, which read "
                    "only this rank's rows; remove the plan's rule for it"
                )
