"""A trainer's saves, which remove no checkpoint of another run."""

from __future__ import annotations

import os

from meshwright import _native
from meshwright._errors import warn
from meshwright._programs import Program, finish_saving, keep_until_saved
from meshwright._saved import Saved


class Saver:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._folders: dict[str, _native.KnownFolder] = {}

    def _folder(self, path: str) -> _native.KnownFolder:
        path = os.path.realpath(path)
        return self._folders.setdefault(path, _native.KnownFolder(path))

    def carry_on_from(self, saved: Saved) -> None:
        known = self._folder(_native.checkpoint_folder(saved.path))
        known.look(saved.checkpoint.generation(), saved.checkpoint.progress()[0])

    def start_in(self, folder: str) -> None:
        """Notes that the folder has no checkpoint, so that any which appears is another run's."""
        self._folder(folder).look(0, 0)

    def save(self, program: Program, folder: str, keep: int, wait: bool) -> None:
        finish_saving()
        known, runner = self._folder(folder), program.store.runner
        steps = runner.other_runs(known, keep) if _native.process_rank() == 0 else []
        runner.save(folder, known, keep, program.unchanged(), wait, self._timeout)
        if not wait:
            keep_until_saved(program.store)
        if steps:
            message = (
                f"'{folder}' holds step{'s' * (len(steps) > 1)} {', '.join(map(str, steps))} of "
                "another run, which this trainer does not carry on; it keeps them as "
                "checkpoint-STEP.json, and the folder's name means its own last save"
            )
            warn([message], UserWarning)
