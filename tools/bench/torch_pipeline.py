"""A rank's stage of a model, under the 1F1B schedule of torch.distributed.pipelining."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, distributed, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn import functional

import models
from bench.workloads import RANKS, Workload

Loss = Callable[[Tensor, Tensor], Tensor]


class Embeddings(nn.Module):
    def __init__(self, gpt: models.Gpt) -> None:
        super().__init__()
        self.tok, self.pos = gpt.tok, gpt.pos

    def forward(self, x: Tensor) -> Tensor:
        hidden: Tensor = self.tok(x) + self.pos.weight
        return hidden


def _token_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def _halves(module: nn.Module, cut: int) -> tuple[list[nn.Sequential], Loss]:
    """`cut` counts the layers as a plan's `segment` does."""
    if isinstance(module, models.Gpt):
        head = nn.Linear(module.tok.embedding_dim, module.tok.num_embeddings, bias=False)
        head.weight = module.tok.weight
        blocks = [*module.blocks]
        first = nn.Sequential(Embeddings(module), *blocks[: cut - 2])
        return [first, nn.Sequential(*blocks[cut - 2 :], module.norm, head)], _token_loss
    layers = [*module.get_submodule("layers").children()]
    loss = functional.mse_loss if isinstance(module, models.Tiny) else functional.cross_entropy
    return [nn.Sequential(*layers[:cut]), nn.Sequential(*layers[cut:])], loss


class Stage:
    def __init__(self, module: nn.Module, workload: Workload, rank: int) -> None:
        halves, loss = _halves(module, workload.cut)
        self.module, self._is_first = halves[rank], rank == 0
        # What is sent must be row-major, whichever layout the convolutions work in.
        self.module.register_forward_hook(lambda _, inputs, output: output.contiguous())
        self._tied = module.tok.weight if isinstance(module, models.Gpt) else None
        stage = PipelineStage(self.module, rank, RANKS, torch.device("cpu"))
        self._schedule = Schedule1F1B(stage, workload.micro_batches, loss)

    def accumulate(self, x: Tensor, y: Tensor) -> float:
        """Computes the gradients. The mean of what the ranks return is the loss."""
        losses: list[Tensor] = []
        if self._is_first:
            self._schedule.step(x)
        else:
            self._schedule.step(target=y, losses=losses, return_outputs=False)
        if self._tied is not None:
            distributed.all_reduce(self._tied.grad)
        return RANKS * torch.stack(losses).mean().item() if losses else 0.0
