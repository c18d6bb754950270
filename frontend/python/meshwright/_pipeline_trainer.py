"""Trains a PipelineLayer, in the same way on one stage as on many."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from meshwright import _native
from meshwright._amp import GradScaler
from meshwright._errors import error
from meshwright._mesh import ProcessMesh, get_mesh
from meshwright._micro_batches import whole_batch
from meshwright._optimizers import Optimizer
from meshwright._pipeline import BatchesOnly
from meshwright._schedule_picture import schedule_svg
from meshwright._schedules import Schedule
from meshwright._state import Parameter
from meshwright._steps import Mode
from meshwright._trainer import Trainer
from meshwright._trees import map_with_paths
from meshwright.nn._pipeline import PipelineLayer


class PipelineTrainer:
    """Runs `model` on `micro_batches` parts of each batch, with a stage on each slice of `mesh`
    along `axis`. By default the mesh is that of `set_mesh`, or else has a rank for each stage.

    With `loss` "mean" or "sum" the layers and the loss function see one micro-batch at a time. With
    "exact" they see the whole batch. Other options are those of Trainer.
    """

    def __init__(
        self,
        model: PipelineLayer,
        optimizer: Optimizer | None = None,
        micro_batches: int = 1,
        *,
        schedule: str = "1f1b",
        table: Sequence[str] = (),
        loss: str = "mean",
        mesh: ProcessMesh | None = None,
        axis: str = "pp",
        **options: Any,
    ) -> None:
        if not isinstance(model, PipelineLayer):
            raise error(
                f"a {type(model).__qualname__} is no PipelineLayer; for any other model, give "
                "Trainer the option pipeline="
            )
        self.model = model
        self._mesh = mesh or get_mesh() or ProcessMesh(range(model.num_stages), [axis])
        has_axis = axis in self._mesh.dim_names
        if (self._mesh.get_dim_size(axis) if has_axis else 1) != model.num_stages:
            raise error(
                f"the model has {model.num_stages} stages, so the mesh needs an axis '{axis}' of "
                f"that size; it is a {self._mesh!r}"
            )
        virtual_stages = model._virtual_stages_for(schedule)
        self._chunks = model.num_stages * virtual_stages
        self._cuts = cuts = model._cuts(virtual_stages)
        self._pipeline = BatchesOnly(
            axis if has_axis else None,
            micro_batches,
            schedule,
            virtual_stages=virtual_stages,
            segment=model.segment if cuts is None else cuts[:-1],
            loss=loss,
            table=table,
        )
        #: For checkpoints, weights, metrics and explanations.
        self.trainer = Trainer(
            self._results,
            optimizer,
            model=model,
            mesh=self._mesh,
            pipeline=self._pipeline,
            **options,
        )

    def _repr_svg_(self) -> str | None:
        return schedule_svg(self._pipeline, self.model.num_stages)

    def _results(self, inputs: Any, labels: Any, loss_index: int | None) -> Any:
        outputs = self.model(inputs)
        if loss_index is None:
            return outputs
        loss = self.model.loss(outputs, labels, loss_index)
        return loss if self._pipeline.loss == "exact" else {"loss": loss, "parts": loss.sum()}

    def _loss(self, results: Any, per_micro_batch: bool) -> Any:
        if self._pipeline.loss == "exact":
            return results.sum()
        return results["parts" if per_micro_batch else "loss"]

    def _batch(self, data: Any, per_micro_batch: bool) -> tuple[Any, Any]:
        if per_micro_batch and self._pipeline.loss == "exact":
            raise error(
                'with loss="exact" a micro-batch has no loss of its own; use "mean" or "sum"'
            )
        return whole_batch(data, self._pipeline.micro_batches, self._pipeline.loss != "exact")

    def train_batch(
        self,
        data: Any,
        lr_schedule: Schedule | None = None,
        scaler: GradScaler | None = None,
        *,
        loss_fn_idx: int = 0,
        return_micro_batch_loss: bool = False,
    ) -> Any:
        """Takes a step, and returns the loss from before it, or each micro-batch's.

        `lr_schedule` and `scaler` hold from this step on, as if they were assigned to `trainer`.
        """
        batch = self._batch(data, return_micro_batch_loss)
        if lr_schedule is not None:
            self.trainer.lr_schedule = lr_schedule
        if scaler is not None:
            self.trainer.scaler = scaler
        return self._loss(self.trainer.train_batch(*batch, loss_fn_idx), return_micro_batch_loss)

    def eval_batch(
        self,
        data: Any,
        compute_loss: bool = False,
        *,
        loss_fn_idx: int = 0,
        return_micro_batch_loss: bool = False,
    ) -> Any:
        """A list of each micro-batch's outputs, as NumPy, or else the loss. Nothing changes."""
        inputs, labels = self._batch(data, return_micro_batch_loss)
        if compute_loss or return_micro_batch_loss:
            results = self.trainer.eval_batch(inputs, labels, loss_fn_idx)
            return self._loss(results, return_micro_batch_loss)
        engine = self.trainer._engine
        batch = engine.signature.bind((inputs, None, None), {})
        call = self.trainer._call_name("eval_batch")
        outputs = engine.once(engine.step(Mode.PREDICT, batch), batch, changes=False, call=call)
        return [self._part(outputs, number) for number in range(self._pipeline.micro_batches)]

    def _part(self, outputs: Any, number: int) -> Any:
        def part(_path: str, leaf: Any) -> Any:
            if not isinstance(leaf, np.ndarray):
                return leaf
            if self._pipeline.loss != "exact":
                return leaf[number]
            return np.array_split(leaf, self._pipeline.micro_batches)[number] if leaf.ndim else leaf

        return map_with_paths(part, outputs, "output")

    @property
    def cuts(self) -> list[int]:
        """Chunk k has the model's entries from `cuts[k]` up to `cuts[k + 1]`."""
        if self._pipeline.axis is None:
            return [0, len(self.model)]
        if self._cuts is not None:
            return list(self._cuts)
        if not (chosen := self.trainer._engine.segment):
            raise error("balanced cuts depend on the batch's shapes; run a batch first")
        return [int(cut) for cut in chosen.split(",")]

    def stages(self, rank: int | None = None) -> list[int]:
        """The chunks that `rank` holds. By default it is this process's."""
        rank = _native.process_rank() if rank is None else rank
        if rank not in self._mesh:
            raise error(f"there is no rank {rank} in {self._mesh!r}")
        axis, count = self._pipeline.axis, self.model.num_stages
        if axis is None:
            return [0]
        stage = np.argwhere(self._mesh.mesh == rank)[0][self._mesh._axis(axis)]
        turns = self._pipeline.schedule == "zb-v"
        chunks = range(self._chunks)
        return [chunk for chunk in chunks if _native.stage_of_chunk(chunk, count, turns) == stage]

    def has_last_stage(self, rank: int | None = None) -> bool:
        return self._pipeline.axis is None or self._chunks - 1 in self.stages(rank)

    def parameters(self, rank: int | None = None) -> list[Parameter]:
        """Those that `rank` holds a part of. A tied one lies with the first layer that has it."""
        cuts, own = self.cuts, self.stages(rank)
        homes: dict[int, tuple[Parameter, int]] = {}
        for chunk in range(len(cuts) - 1):
            for layer in self.model[cuts[chunk] : cuts[chunk + 1]]:
                for parameter in layer.parameters():
                    homes.setdefault(id(parameter), (parameter, chunk))
        return [parameter for parameter, chunk in homes.values() if chunk in own]
