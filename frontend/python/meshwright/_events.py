"""Writes a trainer's metrics for TensorBoard."""

from __future__ import annotations

from meshwright import _native


class EventLog:
    """Of several processes only the first writes."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._writes = _native.process_rank() == 0
        self._file: _native.EventFile | None = None
        self._next_step = 0
        if self._writes:
            _native.check_event_folder(folder)

    def write(self, first_step: int, names: list[str], values: list[float]) -> None:
        """`values` has a row for each step, with an entry for each name."""
        if not self._writes:
            return
        # After a checkpoint is loaded, a new file has TensorBoard drop the steps that were undone.
        if self._file is None or first_step != self._next_step:
            self._file = _native.create_event_file(self._folder, first_step)
        self._file.write(first_step, names, values)
        self._next_step = first_step + len(values) // len(names)
