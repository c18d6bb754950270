"""A list of layers that is to be cut into a pipeline's stages."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from meshwright import _native
from meshwright._errors import Error, error
from meshwright._pipeline import segment_text
from meshwright._tensor import Tensor
from meshwright._tracing import cursor, moved_to
from meshwright._trees import map_with_paths
from meshwright.nn._containers import LayerList
from meshwright.nn._module import Layer

LossFunction = Callable[..., Tensor]


class LayerDesc:
    """Says how to make a layer. Each place of a pipeline at which it stands gets a new one."""

    def __init__(self, make: Callable[..., Layer], /, *arguments: Any, **keywords: Any) -> None:
        if not callable(make) or isinstance(make, Layer):
            raise error(f"a LayerDesc takes a layer's class and its arguments, and not {make!r}")
        self._build = functools.partial(make, *arguments, **keywords)


class _Function(Layer):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def forward(self, x: Any) -> Any:
        return self.function(x)


def _built(entry: object, index: int) -> Layer:
    if isinstance(entry, type):
        entry = LayerDesc(entry)
    made = entry._build() if isinstance(entry, LayerDesc) else entry
    if isinstance(made, Layer):
        return made
    if callable(made) and not type(made).__module__.startswith("torch."):
        return _Function(made)
    raise error(
        f"the pipeline's entry {index} is a {type(made).__qualname__}; give a LayerDesc, a layer "
        "or a function, and wrap a PyTorch module in from_torch()"
    )


def _class_of(layer: Layer) -> str:
    made_by = layer.function if isinstance(layer, _Function) else None
    return str(getattr(made_by, "__name__", type(layer).__name__))


class PipelineLayer(LayerList):
    """Calls its entries in order. An entry is a LayerDesc, a layer, its class or a function.

    `segment` says where to cut them into `num_stages * virtual_stages` chunks. `loss_fn` takes
    the last entry's result and the labels, and may be a list of such functions. `virtual_stages`
    is 1 by default, but a PipelineTrainer then takes 2 for the schedules "vpp" and "zb-v".
    """

    def __init__(
        self,
        layers: Iterable[LayerDesc | Callable[..., Any]],
        loss_fn: LossFunction | Sequence[LossFunction] | None = None,
        num_stages: int = 1,
        *,
        segment: str | Sequence[int] = "uniform",
        virtual_stages: int | None = None,
    ) -> None:
        super().__init__(_built(entry, index) for index, entry in enumerate(layers))
        # In a list they are no members, so that they do not count as entries.
        self._loss_functions = [loss_fn] if callable(loss_fn) else list(loss_fn or ())
        self._has_virtual_stages = virtual_stages is not None
        self.num_stages = operator.index(num_stages)
        self.virtual_stages = 1 if virtual_stages is None else operator.index(virtual_stages)
        if min(self.num_stages, self.virtual_stages) < 1:
            raise error("a pipeline needs at least one stage, and at least one virtual stage")
        self.segment = segment_text(segment)
        self._cuts(self.virtual_stages)

    def _cuts(self, virtual_stages: int) -> list[int] | None:
        chunks = self.num_stages * virtual_stages
        try:
            cuts = _native.cut_layers([*map(_class_of, self)], self.segment, chunks)
        except Error as failure:
            remedy = ". This schedule has two chunks on each stage, unless virtual_stages= is given"
            raise error(f"{failure}{remedy * (virtual_stages != self.virtual_stages)}") from None
        return None if self.segment == "balanced" else cuts

    def _virtual_stages_for(self, schedule: str) -> int:
        is_interleaved = schedule in ("vpp", "zb-v") and self.num_stages > 1
        return 2 if is_interleaved and not self._has_virtual_stages else self.virtual_stages

    @property
    def cuts(self) -> list[int] | None:
        """Chunk k has the entries from `cuts[k]` up to `cuts[k + 1]`. None if that depends on the
        batch, as with "balanced"."""
        return self._cuts(self.virtual_stages)

    def _inside(self, index: int, layer: Layer) -> contextlib.AbstractContextManager[None]:
        """Ops belong to the entry's place, even if its layer stands at another too."""
        at = cursor()
        prefix = at.trace.names.path(self)
        path = f"{prefix}.{index}" if prefix else str(index)
        scopes, classes = (*at.scopes, path), (*at.classes, _class_of(layer))
        return moved_to(dataclasses.replace(at, scopes=scopes, classes=classes))

    def forward(self, x: Any) -> Any:
        for index, layer in enumerate(self):
            with self._inside(index, layer):
                # The compiler counts the entries by their ops, and an identity would have none.
                x = map_with_paths(lambda _, y: y.clone() if isinstance(y, Tensor) else y, layer(x))
        return x

    def loss(self, outputs: Any, labels: Any, index: int = 0) -> Tensor:
        """That loss function's result, which is computed on the last stage."""
        if not 0 <= index < len(self._loss_functions):
            raise error(
                f"the pipeline has {len(self._loss_functions)} loss functions, and none with the "
                f"index {index}; give it one as loss_fn="
            )
        function = self._loss_functions[index]
        with self._inside(len(self) - 1, self[-1]):
            loss = function(outputs) if labels is None else function(outputs, labels)
        if not isinstance(loss, Tensor) or not loss.is_floating_point():
            raise error(f"the loss function returned {loss!r}; return a float tensor")
        return loss
