"""Lets contestants take short turns, so that the machine's changing speed touches them alike."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from bench.processes import BenchError

# The later ones follow updates, so they also show that the gradients and the optimizers agree.
WARM_UP_STEPS = 3
MOST_TURN_STEPS = 2000
# How many times as long as the best peer's steps another's may be, for it to stay in the contest.
HOPELESS = 1.5
# A first step that takes this many times as long as the best peer's is not followed by a second.
FAR_BEHIND = 5
LEAST_SKIPPED_MS = 5000


@dataclass
class Steps:
    losses: list[float]
    ms: list[float]


@dataclass
class Contestant:
    system: str
    # Takes at least that many steps.
    run: Callable[[int], Steps]
    variant: str = ""
    losses: list[float] = field(default_factory=list)
    # The least that a step took in the warm-up, and the median of each turn since.
    warm_ms: float = math.inf
    turns: list[float] = field(default_factory=list)

    @property
    def ms(self) -> float:
        return statistics.median(self.turns)

    def warm_up(self, count: int) -> None:
        steps = self.run(count)
        self.losses += steps.losses
        self.warm_ms = min(self.warm_ms, *steps.ms)

    def take_turn(self, seconds: float) -> None:
        count = min(math.ceil(1000 * seconds / self.warm_ms), MOST_TURN_STEPS)
        self.turns.append(statistics.median(self.run(count).ms))


def warm_up(ours: list[Contestant], peers: list[Contestant], tolerance: float) -> None:
    """Fails unless all that have losses train as the first of ours does."""
    for contestant in ours:
        contestant.warm_up(WARM_UP_STEPS)
    for peer in peers:
        peer.warm_up(1)
    for peer in sorted(peers, key=lambda each: each.warm_ms):
        if peer.warm_ms < max(LEAST_SKIPPED_MS, FAR_BEHIND * min(p.warm_ms for p in peers)):
            peer.warm_up(WARM_UP_STEPS - 1)
        else:
            peer.turns.append(peer.warm_ms)
    expected = ours[0].losses[:WARM_UP_STEPS]
    for other in (*ours, *peers):
        pairs = zip(expected, other.losses, strict=False)
        if not all(math.isclose(a, b, rel_tol=tolerance) for a, b in pairs):
            theirs = other.losses[:WARM_UP_STEPS]
            raise BenchError(f"our first losses are {expected}, and {other.system}'s {theirs}")


def take_turns(
    ours: list[Contestant], peers: list[Contestant], rounds: int, seconds: float
) -> None:
    """A peer that is behind both in the warm-up and in the first round takes no more turns."""
    running = [*ours, *(peer for peer in peers if not peer.turns)]
    for index in range(rounds):
        for contestant in running if index % 2 == 0 else reversed(running):
            contestant.take_turn(seconds)
        if index == 0 and peers:
            limit = HOPELESS * min(peer.ms for peer in peers)
            running = [c for c in running if c in ours or min(c.ms, c.warm_ms) <= limit]


def fastest(contestants: list[Contestant], system: str | None = None) -> Contestant | None:
    """Of a system's variants, or else of all who took every turn."""
    most = max((len(each.turns) for each in contestants), default=0)
    chosen = [c for c in contestants if (c.system == system if system else len(c.turns) == most)]
    return min(chosen, key=lambda each: each.ms, default=None)
