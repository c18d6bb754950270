"""Makes a workload's model, weights, data and plan."""

from __future__ import annotations

import hashlib
import shutil
from importlib import metadata
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

import models
from bench import workloads
from bench.workloads import Workload
from devtool.host import cache_dir

MODEL_FILE = "model.onnx"


def make_module(workload: Workload) -> nn.Module:
    """In evaluation mode: it has no dropout, and its batch norms keep their statistics."""
    sizes = workload.sizes
    if workload.model in workloads.FINE_TUNED:
        # Importing transformers takes seconds.
        from bench import pretrained

        return pretrained.make_module(workload).eval()
    if workload.model == "alexnet":
        return models.AlexNet(sizes["width"], sizes["classes"]).eval()
    module: nn.Module = getattr(models, workload.model.capitalize())(**sizes)
    return module.eval()


def _make_data(workload: Workload, module: nn.Module) -> dict[str, Tensor]:
    rows, sizes = workload.batches * workload.batch, workload.sizes
    if "vocabulary" in sizes:
        x, y = (torch.randint(sizes["vocabulary"], (rows, sizes["length"])) for _ in "xy")
        return {"x": x, "y": x.clone() if workload.model == "gpt2" else y}
    if workload.model == "pinn":
        points = torch.rand(rows, sizes["inputs"])
        return {"x": points, "y": (torch.pi * points).sin().prod(1, keepdim=True)}
    if "side" not in sizes:
        outputs = sizes.get("outputs", sizes["width"])
        return {"x": torch.randn(rows, sizes["width"]), "y": torch.randn(rows, outputs)}
    images = torch.randn(rows, 3, sizes["side"], sizes["side"])
    if isinstance(module, models.AlexNet):
        rows = rows * module.layers[:-2](images[:1]).numel() // sizes["width"]
    return {"x": images, "y": torch.randint(sizes.get("classes", 10), (rows,))}


def write_model(workload: Workload, folder: Path) -> None:
    torch.manual_seed(0)
    module = make_module(workload)
    if workload.model in workloads.FINE_TUNED:
        from bench import pretrained

        pretrained.load_published_weights(module, workload)
    data = _make_data(workload, module)
    # A tied weight is listed once.
    state = {
        name: each.data for name, each in (*module.named_parameters(), *module.named_buffers())
    }
    save_file(state, folder / workloads.WEIGHTS_FILE)
    save_file(data, folder / workloads.DATA_FILE)
    if workload.model != "pinn":
        batch = {name: rows.chunk(workload.batches)[0] for name, rows in data.items()}
        models.export(module, batch, folder / MODEL_FILE)


def _digest(*things: object) -> str:
    return hashlib.sha256(repr(things).encode()).hexdigest()[:12]


def cached_model(workload: Workload) -> Path:
    """A folder that `write_model` has filled, which is kept until what made it changes."""
    here = Path(__file__)
    sources = [Path(models.__file__), here, here.with_name("pretrained.py")]
    versions = [metadata.version(name) for name in ("torch", "onnxscript", "transformers")]
    stem = f"{workload.model}-{_digest(workload.sizes, workload.batch, workload.batches)}"
    cache = cache_dir() / "bench"
    folder = cache / f"{stem}-{_digest(versions, *(path.read_text() for path in sources))}"
    if not folder.exists():
        for outdated in cache.glob(f"{stem}-*"):
            shutil.rmtree(outdated)
        unfinished = cache / f"{stem}-unfinished"
        unfinished.mkdir(parents=True)
        write_model(workload, unfinished)
        unfinished.rename(folder)
    return folder


def compiler_arguments(
    workload: Workload, folder: Path, scratch: Path | None = None
) -> list[str | Path]:
    """The model and the plan, for dist-compile. What this writes goes to `scratch`, if given."""
    scratch = scratch or folder
    if workload.model == "pinn":
        # The peers import this module too, and should not load our compiler.
        from bench import pinn

        path = scratch / f"{workload.name}.mlir"
        pinn.write_mlir(workload, folder, path)
        return [path]
    (scratch / "plan.txtpb").write_text(plan(workload))
    return [folder / MODEL_FILE, "--plan", scratch / "plan.txtpb"]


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


def training(workload: Workload) -> str:
    clip = f"clip_norm: {workload.clip_norm}" if workload.clip_norm else ""
    return (
        'precision: "bf16"\n' * workload.bf16
        + 'loss { output: "loss" }\n'
        + f"optimizer {{ adamw {{ lr: {workloads.LEARNING_RATE} }} {clip} }}\n"
    )


def plan(workload: Workload) -> str:
    return _layout(workload) + training(workload)
