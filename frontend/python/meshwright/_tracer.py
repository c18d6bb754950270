"""Traces a user's function into a step."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from meshwright._amp import GradScaler
from meshwright._arrays import precision_name
from meshwright._autograd import grad
from meshwright._batches import Batch, Input, with_inputs
from meshwright._captures import captured_numbers, number_text
from meshwright._errors import error, warn
from meshwright._naming import Names
from meshwright._optimizers import Optimizer
from meshwright._options import GraphMaker, Options
from meshwright._pipeline import per_micro_batch
from meshwright._schedules import Schedule, checked_schedule
from meshwright._starts import current_seed
from meshwright._state import Parameter, Variable
from meshwright._steps import LOSS, Mode, Step
from meshwright._tensor import Tensor
from meshwright._tracing import Cursor, Trace, active, call_all, located, moved_to
from meshwright._trees import leaves, named_leaves, rebuilt


def _loss_of(result: Any) -> Tensor:
    loss = result
    if isinstance(result, Mapping):
        loss = result.get(LOSS)
    elif isinstance(result, tuple | list):
        loss = result[0] if result else None
    if not isinstance(loss, Tensor) or not loss.is_floating_point():
        raise error(
            f"the function returned {result!r}; return a float tensor as the loss, or a tuple that "
            'starts with it, or a dictionary that has it under "loss"'
        )
    return loss


def _with_loss(result: Any, loss: Tensor) -> Any:
    if isinstance(result, Mapping):
        return {**result, LOSS: loss}
    return rebuilt(result, [loss, *leaves(result)[1:]])


class Tracer:
    def __init__(
        self, function: Callable[..., Any], options: Options, optimizer: Optimizer | None
    ) -> None:
        if not callable(function) or type(function).__module__.startswith("torch."):
            raise error(
                f"cannot trace a {type(function).__name__}; give a function or a layer, such as "
                "from_torch() makes"
            )
        self.function, self._options, self.optimizer = function, options, optimizer
        self.names = Names(function, options.model)
        self.scaler: GradScaler | None = None
        # A schedule for this trainer alone, and the optimizer's in whose place it stands.
        self._own_schedule: tuple[Schedule | None, Schedule | None] | None = None
        self._captured: list[Callable[[], object]] | None = None
        seed = current_seed() if options.seed is None else options.seed
        self._new_graph = GraphMaker(options, seed)
        is_planned = options.plan or options.pipeline
        self.plan_trains = self._new_graph().plan_trains() if is_planned else False

    @property
    def schedule(self) -> Schedule | None:
        """The last that was given, to the optimizer or here."""
        given = None if self.optimizer is None else self.optimizer._schedule
        if self._own_schedule is not None and self._own_schedule[1] is not given:
            self._own_schedule = None
        return given if self._own_schedule is None else self._own_schedule[0]

    @schedule.setter
    def schedule(self, schedule: Schedule | None) -> None:
        if self.optimizer is None:
            raise error("only an optimizer that was given to the trainer can change its schedule")
        self._own_schedule = checked_schedule(schedule), self.optimizer._schedule

    def _optimizer_text(self) -> str:
        return "" if self.optimizer is None else self.optimizer._text(self.schedule, self.scaler)

    def settings(self, mode: Mode) -> Hashable:
        """What a trace freezes, and a script may change without our knowing."""
        numbers = (number_text(read()) for read in self._captured or ())
        return (self._optimizer_text() if mode is Mode.TRAIN else "", *numbers)

    def trace(self, mode: Mode, batch: Batch) -> Step:
        if active() is not None:
            raise error("cannot run a step inside a traced function; call the function itself")
        if self._captured is None:
            self._captured = captured_numbers(self.function)
        self.names.refresh()
        evaluates = mode in (Mode.EVALUATE, Mode.PREDICT)
        trace = Trace(self._new_graph(), self.names, evaluates)
        at = Cursor(trace, trace.main)
        inputs: list[Input] = []

        def declare(entry: Input) -> Tensor:
            inputs.append(entry)
            value = trace.graph.source(
                at.place(), "input", [entry.name], entry.shape, entry.dtype.name
            )
            if entry.mark is not None:
                trace.graph.annotate(at.place(entry.mark.line), value, entry.mark.text)
            return at.wrap(value)

        with moved_to(at), located():
            arguments, keywords = with_inputs(batch, declare)
            result = self._call(mode, inputs, arguments, keywords)
            if self._options.precision is not None:
                trace.graph.set_precision(precision_name(self._options.precision))
            # A checkpoint holds the whole model, even what this function does not use.
            for variable in self.names.all().values():
                variable._source(at)
            # Its containers too, which are read and never called.
            for layer in self.names.layers():
                layer._watch(trace)
            if mode is Mode.DIFFERENTIATE:
                result = self._gradients(_loss_of(result), trace)
            found = self._add_results(mode, result, trace)
            step = Step(trace, mode, self._options.for_cuda, inputs, result, found)
            for variable, value in trace.assigned.items():
                trace.graph.call(at.place(), "assign", (trace.sources[variable], value))
        step.settings = self.settings(mode)
        warn(trace.graph.take_warnings())
        warn(
            f"{line}: nothing uses what shard_tensor returns, so its mark has no effect; write "
            "x = shard_tensor(x, ...)"
            for _, line in trace.unused_marks.values()
        )
        return step

    def _call(self, mode: Mode, inputs: list[Input], arguments: Any, keywords: Any) -> Any:
        pipeline = self._options.pipeline
        if pipeline is None or pipeline.loss == "exact":
            return self.function(*arguments, **keywords)
        count = pipeline.micro_batches
        rows = pipeline._cut_rows({entry.name: entry.shape for entry in inputs})
        result = per_micro_batch(self.function, count, rows, arguments, keywords)
        if mode in (Mode.CALL, Mode.PREDICT):
            return result
        total = _loss_of(result).sum()
        return _with_loss(result, total / count if pipeline.loss == "mean" else total)

    def is_trained(self, variable: Variable) -> bool:
        chosen = self.optimizer is None or self.optimizer._trains(variable)
        return isinstance(variable, Parameter) and variable.requires_grad and chosen

    def _gradients(self, loss: Tensor, trace: Trace) -> dict[str, Tensor]:
        trained = list(filter(self.is_trained, trace.sources))
        gradients = dict(zip(trained, grad(loss, trained, allow_unused=True), strict=True))
        return {name: gradients[v] for name, v in self.names.all().items() if v in gradients}

    def _add_results(self, mode: Mode, result: Any, trace: Trace) -> list[tuple[str, str, Any]]:
        loss = _loss_of(result) if mode in (Mode.TRAIN, Mode.EVALUATE) else None
        found: list[tuple[str, str, Any]] = []
        for path, leaf in named_leaves(result):
            name = f"output_{path}" if path[:1].isdigit() else path or "output"
            if loss is not None and leaf is loss and not loss.shape:
                found.append(("metric", name, leaf))
            elif isinstance(leaf, Tensor):
                call_all("output", leaf, name)
                found.append(("output", name, leaf))
            else:
                found.append(("fixed", name, leaf))
        if all(kind == "fixed" for kind, _, _ in found) and not trace.assigned:
            raise error(f"the function returned {result!r}; return at least one tensor")
        if loss is not None:
            total = loss.sum() if loss.shape else loss
            call_all("metric", total, LOSS)
            if mode is Mode.TRAIN and self.optimizer is not None:
                for variable, source in trace.sources.items():
                    if isinstance(variable, Parameter) and not self.is_trained(variable):
                        trace.graph.freeze(source)
                call_all("minimize", total, self._optimizer_text())
        return found
