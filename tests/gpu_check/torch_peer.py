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


def main(benchmark):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_default_device(device)
    module = getattr(models, benchmark["module"])(**benchmark["sizes"])
    module.load_state_dict(load("weights", device))
    data = load("data", device)
    optimizer = torch.optim.AdamW(module.parameters(), benchmark["lr"], fused=True)
    lines = []
    for _ in range(benchmark["steps"]):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = module(data["x"], data["y"])
        loss.backward()
        if benchmark["clip_norm"]:
            torch.nn.utils.clip_grad_norm_(module.parameters(), benchmark["clip_norm"])
        optimizer.step()
        lines.append({"loss": loss.item(), "step_ms": 1000 * (time.perf_counter() - start)})
    Path("peer").write_text("\n".join(map(json.dumps, lines)))
    Path("peer-name").write_text(f"eager PyTorch {torch.__version__} on {device}")


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
