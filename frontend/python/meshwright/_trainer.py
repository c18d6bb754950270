"""Trains a traced function."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from meshwright import _gathering, _native, _reports
from meshwright._amp import GradScaler
from meshwright._arrays import Array
from meshwright._batches import Batch
from meshwright._engine import Engine
from meshwright._errors import error, warn
from meshwright._events import EventLog
from meshwright._optimizer_state import check_optimizer_state
from meshwright._optimizers import Optimizer
from meshwright._options import Options, Path
from meshwright._programs import finish_saving
from meshwright._saved import Saved, WeightFiles
from meshwright._saving import Saver
from meshwright._schedules import Schedule
from meshwright._sharded_state import ShardedState, ShardedWeight, model_state, optimizer_state
from meshwright._state import Variable
from meshwright._steps import LOSS, Mode, Step
from meshwright._tracing import located
from meshwright.nn._module import Mismatch, load_variables, read_variables

# How long a run of many steps goes on before it looks for Ctrl-C.
_SECONDS_PER_TURN = 0.1
_LOSS_SCALE, _GOOD_STEPS = "optimizer.loss_scale", "optimizer.good_steps"


class Trainer:
    """Minimizes what `function` returns: the loss, or a tuple that starts with it, or a dictionary
    that has it under "loss". A loss with dimensions is summed.

    The function, which may be a layer, is traced once for each kind of batch, and never runs in a
    step. Under a launcher every process makes the same calls, and gets the same results.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        optimizer: Optimizer | None = None,
        *,
        scaler: GradScaler | None = None,
        tensorboard: Path | None = None,
        **options: Any,
    ) -> None:
        if optimizer is not None and not isinstance(optimizer, Optimizer):
            raise error(f"a {type(optimizer).__qualname__} is not one of meshwright.optim's")
        self._engine = Engine(function, Options.of(options), optimizer)
        self._tracer = self._engine.tracer
        if optimizer is not None and self._tracer.plan_trains:
            raise error("the plan has an optimizer too; give the trainer one of the two")
        self._saver = Saver(self._engine.options.timeout)
        self._events = None if tensorboard is None else EventLog(os.fspath(tensorboard))
        self._progress = [0, 0]
        self._was_finite = True
        self._batch: Batch | None = None
        #: The last training step's `loss` and `lr`, and any `grad_norm` and `loss_scale`.
        self.metrics: dict[str, float] = {}
        self.scaler = scaler

    @property
    def steps(self) -> int:
        """How many steps led to the present state."""
        return self._progress[0]

    @property
    def lr_schedule(self) -> Schedule | None:
        """Can be changed between steps. A schedule counts from the first step of all, and the
        optimizer's state carries over."""
        return self._tracer.schedule

    @lr_schedule.setter
    def lr_schedule(self, schedule: Schedule | None) -> None:
        self._tracer.schedule = schedule

    @property
    def scaler(self) -> GradScaler | None:
        """Can be changed between steps, and the optimizer's state carries over. So does the scale,
        unless the new scaler starts from another and no checkpoint has just been loaded."""
        return self._tracer.scaler

    @scaler.setter
    def scaler(self, scaler: GradScaler | None) -> None:
        before, own = self.scaler, self._engine.own_state.variables
        if scaler is before:
            return
        if not isinstance(scaler, GradScaler | None):
            raise error(f"a {type(scaler).__qualname__} is no meshwright.amp.GradScaler")
        if self._tracer.optimizer is None:
            raise error("a scaler needs an optimizer of the trainer's; in a plan, use loss_scale")
        self._tracer.scaler = scaler
        if scaler is None:
            return
        scaler._read = lambda: float(own[_LOSS_SCALE]) if _LOSS_SCALE in own else None
        starts_anew = scaler.init_scale != (before or GradScaler()).init_scale
        if starts_anew and self._engine.own_state.unchecked is None and _LOSS_SCALE in own:
            own[_LOSS_SCALE].set_value(scaler.init_scale)
            own[_GOOD_STEPS].set_value(0)

    def _training_step(self, batch: Batch) -> Step:
        if self._tracer.optimizer is None and not self._tracer.plan_trains:
            raise error("the trainer has no optimizer; pass one, or use eval_batch or function")
        step = self._engine.step(Mode.TRAIN, batch)
        self._batch = batch._replace(arrays={})
        return step

    def _train(self, step: Step, batch: Batch, count: int) -> tuple[list[str], list[float], float]:
        runner = self._engine.program(step).store.runner
        runner.set_progress(*self._progress)
        try:
            names, values, seconds = self._engine.run(step, batch.arrays, count, changes=True)
        finally:
            self._progress = runner.progress()
        self.metrics = dict(zip(names, values[-len(names) :], strict=True))
        if self._events is not None:
            self._events.write(self.steps - count + 1, names, values)
        self._watch(values[names.index(LOSS) :: len(names)])
        return names, values, seconds

    def _watch(self, losses: list[float]) -> None:
        """Warns once for each stretch of steps whose losses are not finite."""
        if self._was_finite and math.isfinite(sum(losses)):
            return
        for number, loss in enumerate(losses, start=self.steps - len(losses) + 1):
            was_finite, self._was_finite = self._was_finite, math.isfinite(loss)
            if was_finite and not self._was_finite:
                message = (
                    f"the loss of step {number} is {loss}; for the op that caused it, give what "
                    "save_mlir() writes to dist-compile, and the program to dist-run --find-nan"
                )
                warn([message], RuntimeWarning)

    def compile(self, *arguments: Any, **keywords: Any) -> None:
        """Does now what the first training step on such a batch would do first.

        A model that lacks weights, or is too large for this machine, is compiled and not loaded.
        """
        self._engine.prepare(self._training_step(self._engine.signature.bind(arguments, keywords)))

    def train_batch(self, *arguments: Any, **keywords: Any) -> Any:
        """Takes a step, and returns what the function does, as NumPy, from before the update."""
        batch = self._engine.signature.bind(arguments, keywords)
        step = self._training_step(batch)
        self._train(step, batch, 1)
        return step.results(self.metrics)

    def train_steps(
        self, *arguments: Any, steps: int, batch_size: int | None = None, **keywords: Any
    ) -> Array:
        """Takes many steps with no Python in between, and returns their losses.

        With `batch_size`, the arrays hold many batches, of which the trainer's k-th step takes the
        k-th, wrapping around. Without it, every step takes all of the arrays.
        """
        if steps < 0:
            raise error(f"cannot take {steps} steps")
        batch = self._engine.signature.bind(arguments, keywords, batch_size)
        step = self._training_step(batch)
        losses: list[float] = []
        count = 1
        while len(losses) < steps:
            count = min(count, steps - len(losses))
            names, values, seconds = self._train(step, batch, count)
            losses += values[names.index(LOSS) :: len(names)]
            count = max(1, min(8 * count, int(count * _SECONDS_PER_TURN / max(seconds, 1e-9))))
        return np.array(losses)

    def eval_batch(self, *arguments: Any, **keywords: Any) -> Any:
        """What the function returns with its layers in evaluation mode. Nothing changes."""
        batch = self._engine.signature.bind(arguments, keywords)
        step = self._engine.find(Mode.TRAIN, batch)
        if step is None or step.trace.depends_on_mode:
            step = self._engine.step(Mode.EVALUATE, batch)
        return self._engine.once(step, batch, changes=False, call=self._call_name("eval_batch"))

    def gradients(self, *arguments: Any, **keywords: Any) -> dict[str, Array]:
        """What the next step on this batch would give the optimizer, before any clipping."""
        batch = self._engine.signature.bind(arguments, keywords)
        step = self._engine.step(Mode.DIFFERENTIATE, batch)
        call = self._call_name("gradients")
        found: dict[str, Array] = self._engine.once(step, batch, changes=True, call=call)
        return found

    def _call_name(self, method: str) -> str:
        return f"{method} after step {self.steps}" if self.steps else method

    def _variables(self) -> dict[str, Variable]:
        self._tracer.names.refresh()
        return self._tracer.names.all()

    def state_dict(self) -> dict[str, Array]:
        """The whole parameters and buffers."""
        return read_variables(self._variables())

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Mismatch:
        """Sets weights, and leaves the optimizer's state and the step count as they are."""
        mismatch = load_variables(self._variables(), state_dict, strict)
        self._after_new_weights()
        return mismatch

    def _after_new_weights(self) -> None:
        if self._engine.own_state.drop_refused_checkpoint():
            self._progress = [0, 0]

    def _latest_step(self, action: str) -> Step:
        if self._batch is None:
            raise error(f"{action} needs the batch's shapes; call train_batch or compile first")
        return self._training_step(self._batch)

    def sharded_state_dict(self, rank: int | None = None) -> dict[str, ShardedWeight]:
        """A rank's pieces of the parameters and buffers. See `Layer.sharded_state_dict`."""
        return model_state(self._variables(), rank)

    def sharded_optimizer_state_dict(self, rank: int | None = None) -> dict[str, ShardedWeight]:
        """A rank's pieces of the optimizer's state, even if the optimizer is the plan's."""
        return optimizer_state(ShardedState(self._variables(), rank))

    def gather_parameters(self) -> None:
        """Under ZeRO stage 3, gives each rank its whole blocks of the parameters, on the host.

        `sharded_state_dict` then has those blocks themselves. What is written into them counts from
        `release_parameters` on, which the next step or save also does.
        """
        _gathering.gather(self._engine.program(self._latest_step("gathering")), communicates=True)

    def allocate_parameters(self) -> None:
        """The same, for blocks that are to be overwritten: other processes' ranges are zeros."""
        _gathering.gather(self._engine.program(self._latest_step("gathering")), communicates=False)

    def release_parameters(self) -> None:
        """Has each rank take its own range of the gathered blocks, and drop the rest."""
        with located():
            _gathering.release_all()

    def save(self, folder: Path, *, keep: int | None = None, wait: bool = True) -> None:
        """Writes a checkpoint, which any layout can load, here or with `dist-run --load`.

        It replaces the folder's newest, or with `keep` the folder keeps that many; another run's
        stay. Without `wait` it returns once the state is copied, and training may go on.
        """
        if keep is not None and operator.index(keep) < 1:
            raise error(f"keep={keep} would keep no checkpoint; give 1 or more")
        program = self._engine.program(self._latest_step("saving"))
        program.store.runner.set_progress(*self._progress)
        self._saver.save(program, os.fspath(folder), keep or 0, wait)

    def wait_for_save(self) -> None:
        """Returns once the last save is whole, or raises its error. So do the next save, a load
        and the end of the script."""
        finish_saving()

    def load(self, path: Path) -> None:
        """Carries on from a checkpoint, or takes weights from safetensors, Hugging Face's shards of
        them (the index or its folder), or an .npz."""
        finish_saving()
        path, variables, options = os.fspath(path), self._variables(), self._engine.options
        if not _native.names_checkpoint(path):
            WeightFiles(path).load_into(variables)
            self._after_new_weights()
            return
        saved = Saved(path, options.for_cuda, options.timeout)
        found, own = saved.match(variables)
        if self._batch is not None:
            check_optimizer_state(saved, self._latest_step("loading").own_state)
        for variable, name in found.items():
            variable._hold(home=(saved, name))
        # A tied weight's optimizer state may be under any of its names.
        names = self._tracer.names
        weights = {name: (names.of(variable)[0], variable) for name, variable in variables.items()}
        self._engine.own_state.restore(saved, own, weights)
        self._progress = saved.checkpoint.progress()
        self._saver.carry_on_from(saved)

    def resume(self, folder: Path) -> bool:
        """Loads the folder's last checkpoint that is not damaged. False if it has none at all."""
        finish_saving()
        options = self._engine.options
        path, *warnings = _native.find_last_good(
            os.fspath(folder), options.for_cuda, options.timeout
        )
        warn(warnings, RuntimeWarning)
        if path:
            self.load(path)
        else:
            self._saver.start_in(os.fspath(folder))
        return bool(path)

    def save_mlir(self, path: Path, *arguments: Any, **keywords: Any) -> None:
        """Writes the model for `dist-compile`, with its shardings, optimizer and present weights.

        Without arguments it is for the last training batch's shapes.
        """
        if arguments or keywords:
            step = self._training_step(self._engine.signature.bind(arguments, keywords))
        else:
            step = self._latest_step("save_mlir")
        _reports.save_mlir(step, path)

    def explain(self, pattern: str = "*") -> str:
        """Why the values that match `pattern` lie as they do, and why they are communicated."""
        return _reports.explain(self._latest_step("explain"), pattern)

    def report(self) -> dict[str, Any]:
        """What `dist-compile --report` says of the training step: its memory and traffic."""
        return _reports.report(self._latest_step("report"))

    def save_report(self, path: Path) -> None:
        """Writes the training step's HTML report."""
        _reports.save_report(self._latest_step("save_report"), path, self._engine.title)
