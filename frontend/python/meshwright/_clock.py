"""Counts changes to weights and to models, so that a step can tell at once that there are none."""

import itertools

_ticks = itertools.count(1)
now = 0


def tick() -> int:
    global now  # noqa: PLW0603
    now = moment = next(_ticks)
    return moment
