"""Makes a workload's model, weights, data and plan."""

from __future__ import annotations

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

import models
from bench import workloads
from bench.workloads import Workload

MODEL_FILE = "model.onnx"


def make_module(workload: Workload) -> nn.Module:
    if workload.model == "gpt":
        return models.Gpt(**workloads.GPT_SIZES)
    if workload.model == "wide":
        return models.Wide(**workloads.WIDE_SIZES)
    if workload.model == "pinn":
        return models.Pinn(**workloads.PINN_SIZES)
    if workload.model == "alexnet":
        return models.AlexNet(**workloads.ALEXNET_SIZES)
    return models.Tiny(**workloads.TINY_SIZES)


def _make_data(workload: Workload) -> dict[str, Tensor]:
    rows = workload.batches * workload.batch
    if workload.model == "gpt":
        gpt = workloads.GPT_SIZES
        return {name: torch.randint(gpt["vocabulary"], (rows, gpt["length"])) for name in "xy"}
    if workload.model == "pinn":
        points = torch.rand(rows, workloads.PINN_SIZES["inputs"])
        return {"x": points, "y": (torch.pi * points).sin().prod(1, keepdim=True)}
    if workload.model == "alexnet":
        width, classes = workloads.ALEXNET_SIZES["width"], workloads.ALEXNET_SIZES["classes"]
        labels = torch.randint(classes, (rows * workloads.IMAGE_FEATURES // width,))
        return {"x": torch.randn(rows, *workloads.IMAGE_SHAPE), "y": labels}
    sizes = workloads.WIDE_SIZES if workload.model == "wide" else workloads.TINY_SIZES
    outputs = sizes.get("outputs", sizes["width"])
    return {"x": torch.randn(rows, sizes["width"]), "y": torch.randn(rows, outputs)}


def write_model(workload: Workload, folder: Path) -> None:
    torch.manual_seed(0)
    module, data = make_module(workload).eval(), _make_data(workload)
    save_file(module.state_dict(), folder / workloads.WEIGHTS_FILE)
    save_file(data, folder / workloads.DATA_FILE)
    if workload.model != "pinn":
        batch = {name: rows.chunk(workload.batches)[0] for name, rows in data.items()}
        models.export(module, batch, folder / MODEL_FILE)


def compiler_arguments(workload: Workload, folder: Path) -> list[str | Path]:
    """The model and the plan, for dist-compile."""
    if workload.model == "pinn":
        # The peers import this module too, and should not load our compiler.
        from bench import pinn

        path = folder / f"{workload.name}.mlir"
        pinn.write_mlir(workload, folder, path)
        return [path]
    (folder / "plan.txtpb").write_text(plan(workload))
    return [folder / MODEL_FILE, "--plan", folder / "plan.txtpb"]


def _layout(workload: Workload) -> str:
    mesh = f'mesh: "{"dp" if workload.splits_batch else workload.axis}={workloads.RANKS}"\n'
    if workload.axis == "pp":
        fields = f'micro_batches: {workload.micro_batches} segment: "0,{workload.cut}"'
        return mesh + f'pipeline {{ axis: "pp" schedule: "1f1b" loss: "mean" {fields} }}\n'
    if workload.axis == "tp":
        is_gpt = workload.model == "gpt"
        return mesh + (models.GPT_TENSOR_PARALLEL if is_gpt else models.WIDE_TENSOR_PARALLEL)
    zero = 'zero { axis: "dp" stage: 3 }\n' if workload.axis == "zero3" else ""
    return mesh + models.DATA_PARALLEL + zero


def plan(workload: Workload) -> str:
    clip = f"clip_norm: {workload.clip_norm}" if workload.clip_norm else ""
    return (
        _layout(workload)
        + 'loss { output: "loss" }\n'
        + f"optimizer {{ adamw {{ lr: {workloads.LEARNING_RATE} }} {clip} }}\n"
    )
