"""First values that are described and not stored, so that each rank makes only its own part."""

from __future__ import annotations

import itertools
from typing import NamedTuple

_seed = 0
_streams = itertools.count()


def manual_seed(seed: int) -> None:
    """Seeds the layers that are made from now on, and the random numbers of later trainers."""
    global _seed, _streams
    _seed, _streams = (int(seed) + 2**63) % 2**64 - 2**63, itertools.count()


def current_seed() -> int:
    return _seed


class Draw(NamedTuple):
    distribution: str
    first: float
    second: float
    seed: int
    stream: str
    # The name of a 16-bit type, or none.
    rounded_to: str = ""


def draw(distribution: str, first: float, second: float) -> Draw:
    return Draw(distribution, float(first), float(second), _seed, f"start {next(_streams)}")
