"""Usage: torch_peer RANK STORE.  One of PyTorch's ranks, on gloo."""

from __future__ import annotations

import functools
import itertools
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional

from bench.prepare import make_module
from bench.serving import Step, serve
from bench.torch_pipeline import Stage
from bench.workloads import DATA_FILE, LEARNING_RATE, RANKS, WEIGHTS_FILE, Workload

CHANNELS_LAST = "channels last"


class SumForward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor) -> Tensor:
        distributed.all_reduce(value)
        return value

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient


class SumBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor) -> Tensor:
        return value

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        distributed.all_reduce(gradient)
        return gradient


class RowParallel(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.weight, self.bias = layer.get_parameter("weight"), layer.get_parameter("bias")

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = SumForward.apply(functional.linear(x, self.weight))
        return total + self.bias


def split_as_megatron(module: nn.Module, workload: Workload, rank: int) -> None:
    for name, parameter in module.named_parameters():
        dimension = workload.split_dimension(name)
        if dimension is not None:
            parameter.data = parameter.data.chunk(RANKS, dimension)[rank].clone().contiguous()
    for name, layer in list(module.named_modules()):
        if name.endswith(("proj", "down")):
            module.set_submodule(name, RowParallel(layer))
        elif name.endswith(("norm1", "norm2")):
            # One all-reduce serves all the column-parallel layers that read the norm.
            layer.register_forward_hook(lambda _, inputs, output: SumBackward.apply(output))


def split_all_state(module: nn.Module) -> None:
    mesh = init_device_mesh("cpu", (RANKS,))
    for part in (*module.get_submodule("blocks").children(), module):
        fully_shard(part, mesh=mesh)


def clip(module: nn.Module, workload: Workload, limit: float) -> None:
    whole, split = torch.zeros(()), torch.zeros(())
    for name, parameter in module.named_parameters():
        assert parameter.grad is not None
        square = torch.dot(parameter.grad.view(-1), parameter.grad.view(-1))
        (whole if workload.split_dimension(name) is None else split).add_(square)
    if workload.axis == "tp":
        distributed.all_reduce(split)
    nn.utils.clip_grads_with_norm_(module.parameters(), limit, (whole + split).sqrt())


def make_step(rank: int, workload: Workload, folder: Path, variant: str) -> Step:
    module = make_module(workload)
    module.load_state_dict(load_file(folder / WEIGHTS_FILE), strict=False)
    data = load_file(folder / DATA_FILE)
    if variant == CHANNELS_LAST:
        data["x"] = data["x"].contiguous(memory_format=torch.channels_last)
        for weight in module.parameters():
            if weight.dim() == data["x"].dim():
                weight.data = weight.data.to(memory_format=torch.channels_last)
    batches = list(zip(*(data[name].chunk(workload.batches) for name in "xy"), strict=True))
    if workload.model == "pinn":
        # The Laplacian does not depend on it, and DDP would wait for its gradient.
        [*module.parameters()][-1].requires_grad_(False)
    if workload.splits_batch:
        batches = [(x.chunk(RANKS)[rank], y.chunk(RANKS)[rank]) for x, y in batches]

    def accumulate(x: Tensor, y: Tensor) -> float:
        with torch.autocast("cpu", torch.bfloat16, enabled=workload.bf16):
            loss = module(x, y)
        loss.backward()
        return float(loss.item())

    stage = Stage(module, workload, rank) if workload.axis == "pp" else None
    if stage:
        module = stage.module
    elif workload.axis == "zero3":
        split_all_state(module)
    elif workload.axis == "dp":
        module = nn.parallel.DistributedDataParallel(
            module, broadcast_buffers=False, gradient_as_bucket_view=True
        )
    else:
        split_as_megatron(module, workload, rank)
    optimizer = torch.optim.AdamW(module.parameters(), LEARNING_RATE, fused=True)
    turns = itertools.cycle(batches)

    def step() -> float:
        optimizer.zero_grad()
        loss = (stage.accumulate if stage else accumulate)(*next(turns))
        if workload.clip_norm:
            clip(module, workload, workload.clip_norm)
        optimizer.step()
        return loss

    return step


def variants_of(workload: Workload) -> list[str]:
    return ["eager", CHANNELS_LAST] if "side" in workload.sizes else ["eager"]


def main(rank: str, store: str) -> None:
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", Path(store).as_uri(), rank=int(rank), world_size=RANKS)
    serve(variants_of, functools.partial(make_step, int(rank)), distributed.barrier)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
