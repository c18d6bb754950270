"""Trains a byte-level GPT on this repository's text: on a mesh of four ranks, then on one.

Run it with `tools/dev demo`.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

import models

ROOT = Path(__file__).resolve().parents[1]
TOOLS = Path(os.environ.get("MESHWRIGHT_BUILD") or ROOT / "build").resolve() / "bin"
STEPS, BATCH, LENGTH = 200, 16, 64
# Layouts add numbers in different orders, and so round differently.
TOLERANCE = 1e-5

LAYOUT = 'mesh: "dp=2, tp=2"' + models.DATA_PARALLEL + models.GPT_TENSOR_PARALLEL.lstrip()
TRAINING = f"""\
loss {{ output: "loss" }}
optimizer {{ adamw {{ lr: 1e-3 }}  clip_norm: 1.0  cosine {{ steps: {STEPS}  warmup: 20 }} }}
"""


def read_text() -> bytes:
    patterns = ("README.md", "docs/*.md", "dialects/**/*.td")
    return b"\n".join(path.read_bytes() for glob in patterns for path in sorted(ROOT.glob(glob)))


def write_model_and_data(folder: Path) -> None:
    text = np.frombuffer(read_text(), np.uint8).astype(np.int64)
    starts = np.random.default_rng(0).integers(len(text) - LENGTH, size=(STEPS * BATCH, 1))
    positions = starts + np.arange(LENGTH)
    data = {"x": text[positions], "y": text[positions + 1]}
    save_file(data, folder / "text.safetensors")

    torch.manual_seed(0)
    model = models.Gpt(layers=2, width=64, heads=4, vocabulary=256, length=LENGTH).eval()
    size = sum(parameter.numel() for parameter in model.parameters())
    print(f"Exporting a GPT of {size:,} parameters, to learn {len(text):,} bytes", flush=True)
    batch = {name: torch.from_numpy(tokens[:BATCH]) for name, tokens in data.items()}
    models.export(model, batch, folder / "gpt.onnx")


def compile_plan(folder: Path, name: str, plan: str) -> None:
    (folder / f"{name}.txtpb").write_text(plan)
    flags = ["--plan", f"{name}.txtpb", "-o", name, "--report", f"{name}.json"]
    subprocess.run([str(TOOLS / "dist-compile"), "gpt.onnx", *flags], cwd=folder, check=True)


def show_shardings(report: Path) -> None:
    rank_class = json.loads(report.read_text())["rank_classes"][0]
    print(f"  {'parameter':24}{'spec':10}{'whole':12}on ranks {rank_class['ranks']}")
    for parameter in rank_class["parameters"]:
        name, spec = parameter["name"], parameter["spec"]
        if not name.startswith("blocks.1."):
            print(f"  {name:24}{spec:10}{parameter['global_shape']!s:12}{parameter['local_shape']}")
    print("  (blocks.1 is not shown)\n")


def read_losses(metrics: Path) -> list[float]:
    lines = metrics.read_text().splitlines(keepends=True) if metrics.exists() else []
    return [json.loads(line)["loss"] for line in lines if line.endswith("\n")]


def train(folder: Path, name: str, title: str) -> list[float]:
    metrics = folder / f"{name}.jsonl"
    command = [str(TOOLS / "dist-run"), name, "--data", "text.safetensors"]
    command += ["--steps", str(STEPS), "--metrics", str(metrics)]
    start = time.monotonic()

    def progress(losses: list[float]) -> str:
        seconds = time.monotonic() - start
        return f"{title:12}step {len(losses):3}/{STEPS}  loss {losses[-1]:.4f}  {seconds:.1f} s"

    # Its own output is shown only on failure, so that it cannot cut into the progress line.
    log = folder / f"{name}.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process,
    ):
        while process.poll() is None:
            if sys.stdout.isatty() and (losses := read_losses(metrics)):
                print(progress(losses), end="\r", flush=True)
            time.sleep(0.1)
    if process.returncode != 0:
        sys.exit(f"\ndist-run ended with status {process.returncode}:\n{log.read_text()}")
    losses = read_losses(metrics)
    print(progress(losses), flush=True)
    return losses


def compare(mesh: list[float], single: list[float]) -> None:
    print(f"\n  step  {'dp=2, tp=2':>10}  {'one rank':>10}")
    for step in (0, *range(STEPS // 5 - 1, STEPS, STEPS // 5)):
        print(f"  {step + 1:4}  {mesh[step]:10.6f}  {single[step]:10.6f}")
    worst = np.max(np.abs(np.array(mesh) / np.array(single) - 1))
    if not worst <= TOLERANCE:
        sys.exit(f"\nThe losses differ by up to {worst:.1e}, where {TOLERANCE:.0e} is allowed.")
    print(f"\nThe losses are equal up to rounding: within {worst:.1e} over all {STEPS} steps.")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_model_and_data(folder)
        print(f"\nThe plan marks the inputs and the blocks' matrices:\n\n{LAYOUT}{TRAINING}")
        compile_plan(folder, "mesh", LAYOUT + TRAINING)
        print("The compiler infers the rest:\n")
        show_shardings(folder / "mesh.json")
        mesh = train(folder, "mesh", "dp=2, tp=2")
        compile_plan(folder, "single", TRAINING)
        compare(mesh, train(folder, "single", "one rank"))


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{Path(error.cmd[0]).name} ended with status {error.returncode}")
