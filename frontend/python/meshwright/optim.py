"""Optimizers, and schedules for their learning rates."""

from meshwright._optimizers import SGD, Adam, AdamW, Optimizer
from meshwright._schedules import (
    CosineDecay,
    ExponentialDecay,
    LinearDecay,
    LinearWarmup,
    MultiStepDecay,
    Schedule,
    StepDecay,
)

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CosineDecay",
    "ExponentialDecay",
    "LinearDecay",
    "LinearWarmup",
    "MultiStepDecay",
    "Optimizer",
    "Schedule",
    "StepDecay",
]
