"""PyTorch's turn at a benchmark of check.py, which passes it as JSON and provides the folder."""

import json
import sys
import time
from pathlib import Path

import torch
from check import read_tensors

import models


def load(name, device):
    types = {"f": torch.float32, "q": torch.int64}
    return {
        key: torch.frombuffer(values, dtype=types[values.typecode]).view(shape).to(device)
        for key, (shape, values) in read_tensors(Path(name)).items()
    }


class Clock:
    """Marks the ends of steps. On a GPU the host does not wait for them, and so runs ahead."""

    def __init__(self, device):
        self.on_gpu = device == "cuda"
        self.marks = []

    def mark(self):
        self.marks.append(
            torch.cuda.Event(enable_timing=True) if self.on_gpu else time.perf_counter()
        )
        if self.on_gpu:
            self.marks[-1].record()

    def intervals_ms(self):
        pairs = [(self.marks[i - 1], self.marks[i]) for i in range(1, len(self.marks))]
        if not self.on_gpu:
            return [1000 * (end - start) for start, end in pairs]
        torch.cuda.synchronize()
        return [start.elapsed_time(end) for start, end in pairs]


def main(benchmark):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    module = getattr(models, benchmark["module"])(**benchmark["sizes"]).to(device)
    module.load_state_dict(load("weights", device))
    data = load("data", device)
    optimizer = torch.optim.AdamW(module.parameters(), benchmark["lr"], fused=True)
    name, forward = "eager PyTorch", module
    if benchmark["compiles"]:
        # On the CPU this only tries the script out, and Inductor would need a C++ compiler.
        backend = "inductor" if device == "cuda" else "aot_eager"
        name, forward = f"torch.compile ({backend})", torch.compile(module, backend=backend)
    clock, losses = Clock(device), []
    clock.mark()
    for _ in range(benchmark["steps"]):
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=benchmark["precision"] == "bf16"):
            loss = forward(data["x"], data["y"])
        loss.backward()
        if benchmark["clip_norm"]:
            torch.nn.utils.clip_grad_norm_(module.parameters(), benchmark["clip_norm"])
        optimizer.step()
        losses.append(loss.detach())
        clock.mark()
    times = clock.intervals_ms()
    lines = [{"loss": loss.item(), "step_ms": times[step]} for step, loss in enumerate(losses)]
    Path("peer").write_text("\n".join(map(json.dumps, lines)))
    Path("peer-name").write_text(f"{name} {torch.__version__} on {device}")


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
