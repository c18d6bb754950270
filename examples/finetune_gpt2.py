"""Fine-tunes Hugging Face's GPT-2 on a text file, in two stages on two replicas.

    tools/dev python examples/finetune_gpt2.py TEXT_FILE OUTPUT_FOLDER

The folder then holds a model that `transformers.AutoModelForCausalLM.from_pretrained` loads.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

import models

ROOT = Path(__file__).resolve().parents[1]
TOOLS = Path(os.environ.get("MESHWRIGHT_BUILD") or ROOT / "build").resolve() / "bin"

PLAN = """\
mesh: "pp=2, dp=2"
shard {{ match: "tokens"  spec: "dp" }}
pipeline {{ axis: "pp"  micro_batches: 2 }}
optimizer {{ adamw {{ lr: {lr} }}  clip_norm: 1.0 }}
"""


class WithLoss(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.model(input_ids=tokens, labels=tokens, use_cache=False).loss


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("output", type=Path, help="the folder for the tuned model")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=4, help="rows of text in each step")
    parser.add_argument("--length", type=int, default=64, help="tokens in each row")
    parser.add_argument("--lr", type=float, default=5e-5)
    options = parser.parse_args(arguments)
    if not options.text.is_file():
        parser.error(f"there is no file {options.text}")
    if options.batch < 1 or options.length < 2:
        parser.error("a step needs at least one row of two tokens")
    return options


def whole_batches(tokens: list[int], batch: int, length: int) -> torch.Tensor:
    """Rows of `length` tokens. The last batch is filled from the text's start."""
    rows = -(-len(tokens) // (batch * length)) * batch
    return torch.tensor(tokens)[torch.arange(rows * length) % len(tokens)].view(rows, length)


def run(folder: Path, tool: str, *arguments: object) -> None:
    command = [str(TOOLS / tool), *map(str, arguments)]
    if subprocess.run(command, cwd=folder, check=False).returncode != 0:
        sys.exit(f"{tool} failed")


def main(arguments: list[str] | None = None) -> list[float]:
    """Returns the losses."""
    options = parse_arguments(arguments)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(options.text.read_text("utf-8"), verbose=False).input_ids
    if not tokens:
        sys.exit(f"{options.text} is empty")
    rows = whole_batches(tokens, options.batch, options.length)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    # Training mode puts the dropout into the export.
    module = WithLoss(model).train()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(f"Exporting {options.model}, to learn {len(tokens):,} tokens", flush=True)
        models.export(module, {"tokens": rows[: options.batch]}, folder / "gpt2.onnx")
        save_file({"tokens": rows}, folder / "text.safetensors")
        (folder / "plan.txtpb").write_text(PLAN.format(lr=options.lr))
        run(folder, "dist-compile", "gpt2.onnx", "--plan", "plan.txtpb", "-o", "program")
        flags = ("--steps", options.steps, "--metrics", "metrics.jsonl", "--save", "checkpoint")
        run(folder, "dist-run", "program", "--data", "text.safetensors", *flags)
        run(folder, "dist-ckpt", "merge", "checkpoint", "-o", "tuned.safetensors")
        tuned = load_file(folder / "tuned.safetensors")
        module.load_state_dict({name: tuned[name] for name in module.state_dict()})
        lines = (folder / "metrics.jsonl").read_text().splitlines()

    model.save_pretrained(options.output)
    tokenizer.save_pretrained(options.output)
    print(f"Saved the tuned model in {options.output}")
    return [json.loads(line)["loss"] for line in lines]


if __name__ == "__main__":
    main()
