"""Times loading and saving a checkpoint of 1 GB, beside a plain copy of its files."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from bench.workloads import RANKS
from devtool.host import build_dir

NAME = "checkpoint"
# With AdamW's two moments, 20 of these matrices are 1.007 GB.
LAYERS, WIDTH = 20, 2048
COPY_BUFFER_BYTES = 1 << 20


def model_text() -> str:
    rows, matrix = f"tensor<{RANKS}x{WIDTH}xf32>", f"tensor<{WIDTH}x{WIDTH}xf32>"
    lines = [f'%h0 = nn.buffer "x" init(dense<1.0> : {rows}) : {rows}']
    for n in range(LAYERS):
        lines += [
            f'%w{n} = nn.parameter "w{n}" init(#nn.draw<uniform -0.03, 0.03>) : {matrix}',
            f'%h{n + 1} = nn.dot "bi,io->bo" %h{n}, %w{n} : {rows}, {matrix} -> {rows}',
        ]
    lines += [
        f"%loss = nn.reduce sum %h{LAYERS} over [0, 1] : {rows} -> tensor<f32>",
        'nn.minimize %loss "adamw {}" : tensor<f32>',
    ]
    return "\n".join(["func.func @main() {", *lines, "return }"])


def tool(name: str, *arguments: str | Path) -> None:
    subprocess.run([build_dir() / "bin" / name, *arguments], check=True, capture_output=True)


def copy_with_fsync(source: Path, destination: Path) -> None:
    destination.mkdir()
    for path in source.iterdir():
        with path.open("rb") as read, (destination / path.name).open("wb") as written:
            shutil.copyfileobj(read, written, COPY_BUFFER_BYTES)
            written.flush()
            os.fsync(written.fileno())


def measure(folder: Path, rounds: int) -> str:
    folder.mkdir()
    (folder / "model.mlir").write_text(model_text())
    layouts = {"flat": 'zero { axis: "x" stage: 3 }', "split": 'shard { match: "w*" spec: "_, x" }'}
    for name, text in layouts.items():
        plan = folder / "plan.txtpb"
        plan.write_text(f'mesh: "x={RANKS}" {text}')
        tool("dist-compile", folder / "model.mlir", "--plan", plan, "-o", folder / name)
    saved, again = folder / "saved", folder / "again"
    tool("dist-run", folder / "flat", "--save", saved)

    def resume(layout: str, *flags: str | Path) -> Callable[[], None]:
        return lambda: tool("dist-run", folder / layout, "--steps=0", "--load", saved, *flags)

    actions = {
        "copy with fsync": lambda: copy_with_fsync(saved, again),
        "load": resume("flat"),
        "load and save": resume("flat", "--save", again),
        "the same, in another layout": resume("split", "--save", again),
    }
    times: dict[str, list[float]] = {name: [] for name in actions}
    for _ in range(rounds):
        for name, action in actions.items():
            os.sync()
            start = time.perf_counter()
            action()
            times[name].append(time.perf_counter() - start)
            shutil.rmtree(again, ignore_errors=True)
    size = sum(path.stat().st_size for path in saved.iterdir())
    shutil.rmtree(folder)
    copy = statistics.median(times["copy with fsync"])
    lines = [f"A checkpoint of {size / 1e9:.2f} GB on {RANKS} ranks, and its time over the copy's:"]
    for name, seconds in times.items():
        median, spread = statistics.median(seconds), f"{min(seconds):.2f}-{max(seconds):.2f}"
        lines.append(f"{name:30}{median:6.2f} s  ({spread}){median / copy:8.2f}")
    return "\n".join(lines)
