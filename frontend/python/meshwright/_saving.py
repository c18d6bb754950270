"""A trainer's saves, which remove no checkpoint of another run."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from meshwright import _native
from meshwright._errors import warn
from meshwright._programs import Store, finish_saving, save
from meshwright._saved import Saved


@dataclass
class _Folder:
    # Of the checkpoint there that the trainer has last loaded or saved.
    generation: int = 0
    step: int = 0
    spared: set[int] = field(default_factory=set)


class Saver:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._folders: dict[str, _Folder] = {}

    def _folder(self, path: str) -> _Folder:
        return self._folders.setdefault(os.path.realpath(path), _Folder())

    def carry_on_from(self, saved: Saved) -> None:
        known = self._folder(_native.checkpoint_folder(saved.path))
        known.generation, known.step = saved.checkpoint.generation(), saved.checkpoint.progress()[0]

    def save(self, store: Store, folder: str, keep: int, wait: bool) -> None:
        finish_saving()
        known = self._folder(folder)
        others: dict[int, int] = {}
        newest = 0
        if _native.process_rank() == 0:
            others, newest = store.runner.other_runs(folder, known.generation, known.step, keep)
        spared = {generation for generation in known.spared if generation <= newest}
        steps = sorted({step for generation, step in others.items() if generation not in spared})
        known.spared = spared | others.keys()
        save(store, folder, keep, sorted(known.spared), wait, self._timeout)
        known.generation, known.step = newest + 1, store.runner.progress()[0]
        if steps:
            message = (
                f"'{folder}' holds step{'s' * (len(steps) > 1)} {', '.join(map(str, steps))} of "
                "another run, which this trainer does not carry on; it keeps them as "
                "checkpoint-STEP.json, and the folder's name means its own last save"
            )
            warn([message], UserWarning)
