"""Notices when Adam's one count of steps stops being what PyTorch counts for each parameter."""

from __future__ import annotations

from meshwright._errors import warn

_MOMENT = ".moment1_0"


class MissedSteps:
    def __init__(self) -> None:
        self._last: list[str] | None = None
        self._has_warned = False

    def before_step(self, state: list[str]) -> None:
        """`state` names the optimizer's state that the step updates."""
        last, self._last = self._last, state
        if last is None or last is state or self._has_warned:
            return
        if joining := sorted(name for name in {*state} - {*last} if name.endswith(_MOMENT)):
            self._has_warned = True
            message = (
                f"this step updates '{joining[0].removesuffix(_MOMENT)}', which the last one did "
                "not. Adam's bias correction counts all the trainer's steps, and PyTorch's only "
                "a parameter's own, so its first updates are larger than there; give each set of "
                "parameters a trainer of its own, or warm the learning rate up"
            )
            warn([message])
