"""Traces a function once for each kind of batch, compiles it, and runs it on shared state."""

from __future__ import annotations

import enum
import json
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from meshwright import _clock, _gathering, _native
from meshwright._arrays import Array, precision_name
from meshwright._autograd import grad
from meshwright._batches import Batch, Input, Signature, with_inputs
from meshwright._captures import captured_numbers, number_text
from meshwright._errors import Error, error, warn, with_source
from meshwright._idle import park, unload_idle
from meshwright._mesh import ProcessMesh
from meshwright._naming import Names
from meshwright._pipeline import Pipeline, per_micro_batch
from meshwright._programs import Program, release_unused
from meshwright._starts import current_seed
from meshwright._state import Buffer, Parameter, Variable, lack_of_values
from meshwright._tensor import Tensor
from meshwright._tracing import Cursor, Trace, active, call_all, located, moved_to
from meshwright._trees import leaves, named_leaves, rebuilt
from meshwright._zero import Zero, with_settings
from meshwright.nn.module import Layer

if TYPE_CHECKING:
    from meshwright.optim import Optimizer

Path: TypeAlias = str | os.PathLike[str]
Model: TypeAlias = Layer | Mapping[str, Layer | Variable]
LOSS = "loss"
# Of one kind of batch. Each holds a compiled program.
_MOST_TRACES = 8
# Up to this size, a saved model has even the weights that it could describe beside it.
_MOST_DRAWN_BYTES = 64 << 20
_MODE_IS_FROZEN = (
    "the saved model has only what this does when `training` is true; `dist-run --eval` changes "
    "nothing of it but dropout and batch norm, so for the rest save an mw.function after eval()"
)
_TRACED_OFTEN = (
    "the step is compiled again and again, because a number or a layer that it uses keeps "
    "changing; pass such a number as a float argument, and give the optimizer a schedule"
)


class Mode(enum.Enum):
    CALL = enum.auto()
    TRAIN = enum.auto()
    EVALUATE = enum.auto()
    PREDICT = enum.auto()  # Evaluation with no loss.
    DIFFERENTIATE = enum.auto()


@dataclass(frozen=True)
class Options:
    """What Trainer, function and run take as keywords. docs/python.md describes each."""

    model: Model | None = None
    mesh: ProcessMesh | None = None
    plan: Path | None = None
    pipeline: Pipeline | None = None
    target: str = "cpu"
    seed: int | None = None
    threads: int = 0
    timeout: float = 1800
    tf32: bool = False
    zero: Zero | None = None
    recompute: str | Sequence[str] = ()
    precision: Any = None
    auto: int | None = None
    cpu: str | None = None

    def __post_init__(self) -> None:
        if self.target not in ("cpu", "cuda"):
            raise error(f"the target is 'cpu' or 'cuda', not {self.target!r}")
        if self.cpu is not None and (self.target != "cpu" or not isinstance(self.cpu, str)):
            raise error("cpu= takes a name such as 'x86-64-v3', and only with the target 'cpu'")
        if not 0 <= self.threads <= 4096 or not self.timeout > 0:
            raise error("threads is from 0 to 4096, and timeout is a number of seconds above 0")
        if self.precision is not None:
            precision_name(self.precision)
        if self.pipeline is not None and not isinstance(self.pipeline, Pipeline):
            raise error(f"pipeline= takes a meshwright.Pipeline, and not {self.pipeline!r}")


@dataclass
class Step:
    """A finished trace."""

    trace: Trace
    mode: Mode
    inputs: list[Input]
    # What the function returned, and each leaf's kind (metric, output or fixed) and name.
    result: Any
    leaves: list[tuple[str, str, Any]]
    compiled: _native.Program | None = None
    program: Program | None = None
    own_state: list[str] = field(default_factory=list)
    checked_at: int = -1
    settings: tuple[str | None, ...] = ()

    @property
    def trains(self) -> bool:
        return self.mode is Mode.TRAIN

    def results(self, metrics: Mapping[str, float]) -> Any:
        assert self.program is not None
        if isinstance(self.result, Tensor) and self.leaves[0][0] == "metric":
            return self.result.dtype.type(metrics[LOSS])
        has_outputs = any(kind == "output" for kind, _, _ in self.leaves)
        outputs = self.program.store.runner.outputs() if has_outputs else {}

        def value(kind: str, name: str, leaf: Any) -> Any:
            if kind == "metric":
                return leaf.dtype.type(metrics[LOSS])
            return outputs[name][()] if kind == "output" else leaf

        return rebuilt(self.result, (value(*entry) for entry in self.leaves))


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


class Engine:
    def __init__(
        self, function: Callable[..., Any], options: Options, optimizer: Optimizer | None = None
    ) -> None:
        if not callable(function) or type(function).__module__.startswith("torch."):
            raise error(
                f"cannot trace a {type(function).__name__}; give a function or a layer, such as "
                "from_torch() makes"
            )
        self.function, self.options, self.optimizer = function, options, optimizer
        self.names = Names(function, options.model)
        self.signature = Signature(function)
        # The optimizer's state and the random numbers' step, which no layer owns.
        self.own_state: dict[str, Variable] = {}
        self._first_values: dict[str, float] = {}
        self.before_loading: Callable[[Step], None] = lambda _step: None
        self._seed = current_seed() if options.seed is None else options.seed
        self._steps: dict[Hashable, list[Step]] = {}
        # Those that have been loaded, of which the last used comes first.
        self._loaded: list[Step] = []
        self._captured: list[Callable[[], object]] = []
        self._plan = ("", "")
        if isinstance(options.plan, os.PathLike):
            with open(options.plan, encoding="utf-8") as file:
                self._plan = (file.read(), os.fspath(options.plan))
        elif options.plan:
            self._plan = (options.plan, "plan")
        text = with_settings(self._plan[0], options.zero, options.recompute or (), options.auto)
        self._plan = (text, self._plan[1] or "plan" * bool(text))
        is_planned = options.plan or options.pipeline
        self.plan_trains = self._new_graph().plan_trains() if is_planned else False
        # Where the last compilation has cut the pipeline.
        self.segment = ""

    def _new_graph(self) -> _native.Graph:
        mesh = "" if self.options.mesh is None else self.options.mesh._text()
        with located():
            graph = _native.Graph(*self._plan, mesh, self._seed)
            if self.options.cpu is not None:
                graph.set_cpu(self.options.cpu)
            if (pipeline := self.options.pipeline) is not None:
                place = graph.place(graph.main(), *pipeline._line, [], [])
                graph.declare_pipeline(place, pipeline._text())
        return graph

    def _settings(self, mode: Mode) -> tuple[str | None, ...]:
        """What a trace freezes, and a script may change without our knowing."""
        trains = mode is Mode.TRAIN and self.optimizer is not None
        numbers = (number_text(read()) for read in self._captured)
        return (repr(self.optimizer) if trains else "", *numbers)

    def find(self, mode: Mode, batch: Batch) -> Step | None:
        settings = self._settings(mode)
        for step in self._steps.get((mode, batch.key), ()):
            if step.settings != settings:
                continue
            if step.checked_at == _clock.now or step.trace.is_current():
                step.checked_at = _clock.now
                return step
        return None

    def step(self, mode: Mode, batch: Batch) -> Step:
        if (step := self.find(mode, batch)) is None:
            if not self._steps:
                self._captured = captured_numbers(self.function)
            step = self._trace(mode, batch)
            step.settings = self._settings(mode)
            kept = self._steps.setdefault((mode, batch.key), [])
            kept.insert(0, step)
            if len(kept) > _MOST_TRACES:
                dropped = kept.pop()
                self._loaded = [other for other in self._loaded if other is not dropped]
                warn([_TRACED_OFTEN])
        return step

    def _trace(self, mode: Mode, batch: Batch) -> Step:
        if active() is not None:
            raise error("cannot run a step inside a traced function; call the function itself")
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
            if self.options.precision is not None:
                trace.graph.set_precision(precision_name(self.options.precision))
            # A checkpoint holds the whole model, even what this function does not use.
            for variable in self.names.all().values():
                variable._source(at)
            if mode is Mode.DIFFERENTIATE:
                result = self._gradients(_loss_of(result), trace)
            step = Step(trace, mode, inputs, result, self._add_results(mode, result, trace))
            for variable, value in trace.assigned.items():
                trace.graph.call(at.place(), "assign", (trace.sources[variable], value))
        warn(trace.graph.take_warnings())
        warn(
            f"{line}: nothing uses what shard_tensor returns, so its mark has no effect; write "
            "x = shard_tensor(x, ...)"
            for _, line in trace.unused_marks.values()
        )
        return step

    def _call(self, mode: Mode, inputs: list[Input], arguments: Any, keywords: Any) -> Any:
        pipeline = self.options.pipeline
        if pipeline is None or pipeline.loss == "exact":
            return self.function(*arguments, **keywords)
        count = pipeline.micro_batches
        rows = pipeline._cut_rows({entry.name: entry.shape for entry in inputs})
        result = per_micro_batch(self.function, count, rows, arguments, keywords)
        if mode in (Mode.CALL, Mode.PREDICT):
            return result
        total = _loss_of(result).sum()
        return _with_loss(result, total / count if pipeline.loss == "mean" else total)

    def _is_trained(self, variable: Variable) -> bool:
        chosen = self.optimizer is None or self.optimizer._trains(variable)
        return isinstance(variable, Parameter) and variable.requires_grad and chosen

    def _gradients(self, loss: Tensor, trace: Trace) -> dict[str, Tensor]:
        trained = list(filter(self._is_trained, trace.sources))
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
                    if isinstance(variable, Parameter) and not self._is_trained(variable):
                        trace.graph.freeze(source)
                call_all("minimize", total, self.optimizer._text())
        return found

    def restart(self, name: str) -> None:
        """Gives some of `own_state` the value that it has before the first step."""
        self.own_state[name]._start_as(self._first_values.get(name, 0))

    def prepare(self, step: Step) -> None:
        """Compiles, and loads too unless weights or this machine's memory are lacking."""
        with located():
            compiled = self._compiled(step)
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        is_here = _native.process_count() == 1 and self.options.target == "cpu"
        if not _lacking(step) and not (is_here and compiled.arena_bytes() > memory):
            self.program(step)

    def _compiled(self, step: Step) -> _native.Program:
        graph = self._planned(step)
        if step.compiled is None:
            step.compiled = graph.compile(step.trains, self.options.target == "cuda")
        warn(graph.take_warnings())
        self.segment = graph.segment()
        return step.compiled

    def program(self, step: Step) -> Program:
        """Compiled, loaded, and holding the present value of all its state."""
        try:
            if is_new := step.program is None or not self._loaded or self._loaded[0] is not step:
                others = (s for s in self._loaded if s is not step and s.program is not None)
                self._loaded = [step, *others]
            if step.program is None:
                self._make_room(step)
                step.program = self._load(step)
            step.program.sync()
            if is_new:
                unload_idle(self._loaded, step)
            if step.program.gathered:
                _gathering.release(step.program)
        except Error as failure:
            raise with_source(failure) from None
        return step.program

    def _make_room(self, step: Step) -> None:
        # Under a launcher no process may need the whole model.
        if step.trains and self.options.target == "cuda" and _native.process_count() == 1:
            for other in self._loaded:
                if other.program is not None:
                    park(other.program)
        unload_idle(self._loaded, step)

    def _planned(self, step: Step) -> _native.Graph:
        """The step's graph, once the search has settled what `auto` leaves to it."""
        step.trace.graph.search(step.trains, self.options.target == "cuda")
        return step.trace.graph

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
        state = runner.state()
        own = [entry for entry in state if entry[0] not in variables]
        step.own_state = [name for name, _, _, role in own if role == "OPTIMIZER_STATE"]
        self.before_loading(step)
        for name, shape, dtype, _ in own:
            known = self.own_state.get(name)
            self._first_values[name] = runner.filling(name)
            if known is None or (known.shape, known.dtype) != (tuple(shape), np.dtype(dtype)):
                self.own_state[name] = Buffer.zeros(shape, dtype)
                self.restart(name)
        changed = [name for name, _, _, _ in own] + [
            name
            for name, variable in variables.items()
            if variable in trace.assigned or (step.trains and self._is_trained(variable))
        ]
        variables = self.own_state | variables
        held = {name: variables[name] for name, _, _, _ in state}
        program = Program(runner, held, filter(held.__contains__, changed))
        if step.trains:
            program.betas = getattr(self.optimizer, "betas", None) or trace.graph.plan_betas()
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
        if changes:
            if step.mode is Mode.DIFFERENTIATE:
                program.disown()
            else:
                program.claim()
                step.checked_at = _clock.now
        try:
            names, values, seconds = program.store.runner.run(changes, count, arrays)
        except Error as failure:
            if program.store.runner.has_failed():
                program.store.is_spoilt = changes
                step.program = None
                program.withdraw()
                if changes:
                    # With weights that are loaded again, the optimizer starts afresh.
                    for name in self.own_state:
                        self.restart(name)
            raise with_source(failure) from None
        return names.split(), values, seconds

    def once(self, step: Step, batch: Batch, changes: bool) -> Any:
        self.program(step)
        names, values, _ = self.run(step, batch.arrays, 1, changes)
        return step.results(dict(zip(names, values, strict=True)))

    def save_mlir(self, step: Step, path: Path) -> None:
        variables = {name: v for name, v in step.trace.labels.items() if v._has_value()}
        starts = {n: s for n, v in variables.items() if (s := v._native_start()) is not None}
        size = sum(variables[name].numel() * variables[name].dtype.itemsize for name in starts)
        if size <= _MOST_DRAWN_BYTES:
            starts = {}
        weights = {name: v.numpy() for name, v in variables.items() if name not in starts}
        if _native.process_rank() == 0:
            with located():
                self._planned(step).save(step.trains, os.fspath(path), weights, starts)
            if step.trains and step.trace.mode_read_at is not None:
                warn([f"{step.trace.mode_read_at}: {_MODE_IS_FROZEN}"])
            warn(step.trace.graph.take_warnings())

    def explain(self, step: Step, pattern: str) -> str:
        with located():
            text = self._planned(step).explain(step.trains, pattern)
        step.trace.graph.take_warnings()
        if not text and pattern != "*":
            raise error(f'nothing matches {pattern!r}; explain("*") lists the names and places')
        return text

    def report(self, step: Step) -> dict[str, Any]:
        with located():
            text = self._planned(step).report(step.trains, self.options.target == "cuda")
        step.trace.graph.take_warnings()
        return dict(json.loads(text))

    def save_report(self, step: Step, path: Path) -> None:
        if not (name := os.fspath(path)).lower().endswith((".html", ".htm")):
            raise error(f"'{name}' would be a web page; name an .html file, or use report()")
        named = self.options.model if isinstance(self.options.model, Layer) else self.function
        title = getattr(named, "__name__", type(named).__name__)
        with located():
            page = self._planned(step).report_page(
                step.trains, self.options.target == "cuda", title
            )
        step.trace.graph.take_warnings()
        if _native.process_rank() == 0:
            with open(name, "w", encoding="utf-8") as file:
                file.write(page)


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
