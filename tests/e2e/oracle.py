"""Trains with PyTorch in float64, and says whether a float32 run matches.

A run matches when its losses are within 1e-5 of the oracle's (relative), its tensors within 1e-4
in relative norm, and each parameter's update within 1% in norm.
"""

import copy
import math
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np
import torch

LOSS_TOLERANCE = 1e-5
TENSOR_TOLERANCE = 1e-4
UPDATE_TOLERANCE = 1e-2
# For a run in 16 bits under SGD: of the loss, and of each update in norm.
HALF_LOSS_TOLERANCE = 5e-3
HALF_UPDATE_TOLERANCE = 5e-2
PROGRAM_TOLERANCES = {"f32": 1e-4, "f64": 1e-11}
# A float64 gradient that is this small a part of the whole one is rounding noise around zero.
ZERO_GRADIENT_SHARE = 1e-12


@dataclass(frozen=True)
class Optimizer:
    """One description for both the plan and PyTorch. What is None is left to each one's default."""

    kind: str
    lr: float
    momentum: float | None = None
    weight_decay: float | None = None
    clip_norm: float | None = None
    cosine_steps: int | None = None
    warmup: int = 0

    def _settings(self):
        settings = {"lr": self.lr, "momentum": self.momentum, "weight_decay": self.weight_decay}
        return {name: value for name, value in settings.items() if value is not None}

    def plan(self):
        settings = " ".join(f"{name}: {value}" for name, value in self._settings().items())
        parts = [f"{self.kind} {{ {settings} }}"]
        if self.clip_norm is not None:
            parts.append(f"clip_norm: {self.clip_norm}")
        if self.cosine_steps is not None:
            parts.append(f"cosine {{ steps: {self.cosine_steps} warmup: {self.warmup} }}")
        return f"optimizer {{ {' '.join(parts)} }}\n"

    def for_torch(self, parameters):
        kind = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[self.kind]
        return kind(parameters, **self._settings())

    def lr_at(self, step):
        if self.cosine_steps is None:
            return self.lr
        if step < self.warmup:
            return self.lr * step / self.warmup
        progress = min(1, (step - self.warmup) / (self.cosine_steps - self.warmup))
        return self.lr * 0.5 * (1 + math.cos(math.pi * progress))


@dataclass
class Run:
    """What training or evaluation gave, by our tools or by PyTorch."""

    metrics: list[dict]
    outputs: dict[str, np.ndarray]
    parameters: dict[str, np.ndarray]

    @property
    def losses(self):
        return [line["loss"] for line in self.metrics]


@dataclass
class Reference(Run):
    optimizer: Optimizer
    initial: dict[str, np.ndarray]
    frozen: set[str]
    zero_gradient: set[str]
    # Every name of each parameter, as an export keeps only one of a tied weight's.
    aliases: dict[str, str] = field(default_factory=dict)


def _as_torch(batch, dtype):
    tensors = [torch.from_numpy(array) for array in batch.values()]
    return [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]


def _values(parameters):
    return {name: value.detach().numpy().copy() for name, value in parameters.items()}


def forward(module, batch, parameters=None):
    """The module's output in float64, with `parameters` in place of its own if given."""
    module = copy.deepcopy(module).double()
    if parameters is not None:
        module.load_state_dict({name: torch.tensor(value) for name, value in parameters.items()})
    with torch.no_grad():
        return module(*_as_torch(batch, torch.float64)).numpy()


def train(module, batches, optimizer, *, freeze=(), dtype=torch.float64, gradient_scale=1):
    """Trains a copy of `module`, which returns its loss, for a step on each of `batches`."""
    module = copy.deepcopy(module).to(dtype)
    parameters = dict(module.named_parameters())
    initial = _values(parameters)
    frozen = {name for name in parameters if any(fnmatchcase(name, glob) for glob in freeze)}
    trained = {name: value for name, value in parameters.items() if name not in frozen}
    stepper = optimizer.for_torch(trained.values())
    zero_gradient = set(trained)
    metrics = []
    for step, batch in enumerate(batches):
        module.zero_grad()
        loss = module(*_as_torch(batch, dtype))
        (loss * gradient_scale).backward()
        norms = {name: value.grad.double().norm().item() for name, value in trained.items()}
        norm = math.hypot(*norms.values())
        zero_gradient &= {name for name in trained if norms[name] <= ZERO_GRADIENT_SHARE * norm}
        if optimizer.clip_norm is not None:
            for value in trained.values():
                value.grad *= optimizer.clip_norm / max(norm, optimizer.clip_norm)
        stepper.param_groups[0]["lr"] = optimizer.lr_at(step)
        stepper.step()
        metrics.append({"loss": loss.item(), "grad_norm": norm, "lr": optimizer.lr_at(step)})
    first_names = {id(value): name for name, value in parameters.items()}
    every_name = module.named_parameters(remove_duplicate=False)
    return Reference(
        metrics=metrics,
        outputs={"loss": loss.detach().numpy()},
        parameters=_values(parameters),
        optimizer=optimizer,
        initial=initial,
        frozen=frozen,
        zero_gradient=zero_gradient,
        aliases={name: first_names[id(value)] for name, value in every_name},
    )


def _norm(array):
    return np.linalg.norm(np.asarray(array, np.float64).ravel())


def assert_close(actual, expected, what, tolerance=TENSOR_TOLERANCE):
    """Compares in relative norm. NaN is never close."""
    assert np.shape(actual) == np.shape(expected), f"{what} has the wrong shape"
    error = _norm(np.asarray(actual, np.float64) - expected)
    size = _norm(expected)
    assert error <= tolerance * size, (
        f"{what} is off by {error:.3g} in norm; {tolerance:g} of {size:.3g} is allowed"
    )


def assert_losses_match(actual, expected):
    assert len(actual) == len(expected), "the number of steps differs"
    for step, (loss, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert_close(loss, wanted, f"the loss of step {step}, {loss},", LOSS_TOLERANCE)


def assert_metrics_match(run, reference):
    assert_losses_match(run.losses, reference.losses)
    optimizer = reference.optimizer
    for step, (line, wanted) in enumerate(zip(run.metrics, reference.metrics, strict=True)):
        if "grad_norm" in line or optimizer.clip_norm is not None:
            assert_close(line["grad_norm"], wanted["grad_norm"], f"grad_norm of step {step}")
        if "lr" in line or optimizer.cosine_steps is not None:
            # Relative to the peak, as the schedule passes through zero.
            assert abs(line["lr"] - wanted["lr"]) <= LOSS_TOLERANCE * optimizer.lr, (
                f"lr of step {step} is {line['lr']}, not {wanted['lr']}"
            )


def assert_parameters_match(run, reference):
    aliases = reference.aliases
    found = {aliases[name]: value for name, value in run.parameters.items() if name in aliases}
    assert found.keys() == reference.parameters.keys(), "parameters are missing"
    for name, expected in reference.parameters.items():
        actual, initial = found[name], reference.initial[name]
        if name in reference.frozen:
            assert np.array_equal(actual, initial), f"the frozen {name} has changed"
        elif name not in reference.zero_gradient:
            update = actual.astype(np.float64) - initial
            assert_close(update, expected - initial, f"the update of {name}", UPDATE_TOLERANCE)
            assert_close(actual, expected, name)
        elif reference.optimizer.kind != "adamw":
            # 1% of an update of zero leaves room for nothing but each step's rounding.
            rounding = len(reference.metrics) * np.finfo(np.float32).eps
            assert_close(actual, expected, f"{name}, whose gradient is zero,", rounding)
        else:
            # AdamW turns the gradient's rounding noise into a step.
            assert np.isfinite(actual).all(), f"{name} is not finite"


def assert_matches(run, reference):
    assert_metrics_match(run, reference)
    assert_parameters_match(run, reference)
    for name, expected in reference.outputs.items():
        assert_close(run.outputs[name], expected, f"the output {name}")


def allowed_program_error(expected, element):
    """In norm, for an output of a program in MLIR that computes in the type `element`."""
    # The inputs are of size 1, so that is the scale of the rounding errors in a true zero.
    return PROGRAM_TOLERANCES[element] * max(_norm(expected), math.sqrt(expected.size))


def assert_outputs_match(outputs, expected, element, context=""):
    for name, wanted in expected.items():
        assert outputs[name].shape == wanted.shape, name
        error = _norm(outputs[name].astype(np.float64) - wanted)
        allowed = allowed_program_error(wanted, element)
        assert error <= allowed, f"{name} is off by {error}; {allowed} is allowed\n{context}"


def assert_program_matches(outputs, program):
    assert outputs.keys() == program.outputs.keys()
    assert_outputs_match(outputs, program.outputs, program.element, program.text)


def assert_identical(run, other):
    """Bit for bit, in everything but time."""
    assert [{**line, "step_ms": 0} for line in run.metrics] == [
        {**line, "step_ms": 0} for line in other.metrics
    ]
    for ours, theirs in ((run.parameters, other.parameters), (run.outputs, other.outputs)):
        assert ours.keys() == theirs.keys()
        for name, value in ours.items():
            assert value.tobytes() == theirs[name].tobytes(), f"{name} differs"
